"""The manual's snippets run, page by page, beside a folder called photos."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from resight import losses
from resight.cli import commands
from resight.config import layered

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, beetles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(beetles)
    names = {}
    for language, code in snippets(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            losses.parse(layered(tomllib.loads(code)).loss, 2, 2)
        else:
            for line in code.splitlines():
                assert commands.run(shlex.split(line)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        text = (page.parent / path if path else page).read_text(encoding="utf-8")
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text.lower()


def test_every_loss_is_documented():
    page = (ROOT / "docs" / "losses.md").read_text(encoding="utf-8")
    assert all(f"| `{name}` | `{kind.__name__}(" in page for name, kind in losses.LOSSES.items())
