import json
from types import SimpleNamespace

import pytest

import resight
from resight.cli import commands
from resight.data.synthetic import write_beetles


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `resight ...` in an empty folder. Returns the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        code = commands.run([str(getattr(word, "path", word)) for word in arguments])
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def result(command):
    """Runs a command that must succeed, and returns its JSON."""

    def call(*arguments):
        code, out, err = command(*arguments, "--json")
        assert code == 0, err
        return json.loads(out)

    return call


@pytest.fixture(scope="session")
def field(tmp_path_factory):
    """A run on three cameras' photos of 60 beetles, a fourth's photos of them, and strangers."""
    root = tmp_path_factory.mktemp("field")
    write_beetles(root / "all", identities=90, cameras=4, shots=2)
    later, strangers = [], []
    for path in sorted(root.glob("all/*/*.jpg")):
        number, camera = int(path.name[:4]), int(path.name[6])
        if number > 60:
            strangers.append(path)
        elif camera == number % 4 + 1:
            later.append(path)
        else:
            (root / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
            path.rename(root / "data" / path.parent.name / path.name)
    run = resight.train(root / "data", root / "run", backbone="small", epochs=30, p=16)
    return SimpleNamespace(run=run, data=root / "data", later=later, strangers=strangers)
