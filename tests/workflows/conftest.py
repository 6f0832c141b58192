import pytest

from resight.cli import commands


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `resight ...` in an empty folder. Returns the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        code = commands.run([str(getattr(word, "path", word)) for word in arguments])
        return code, *capsys.readouterr()

    return call
