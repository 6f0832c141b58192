import gc
import json
import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pillow_heif
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright
from threadpoolctl import threadpool_limits

import resight
from resight.cli import commands
from resight.data.synthetic import write_beetles
from tests.pictures import write_spotted

pillow_heif.register_heif_opener()  # to write such files

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    torch.set_num_threads(1)
    threadpool_limits(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and the tests have loaded


@pytest.fixture(autouse=True)
def undrawn_plots(request, monkeypatch):
    """Drawing is most of a tiny training's time, so only the report's own tests do it."""
    if request.path.parent.name not in ("report", "runs"):
        blank = Image.new("RGB", (1, 1))
        monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: blank.save(file, "png"))


@pytest.fixture(scope="session")
def beetles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "甲虫 photos"
    write_beetles(folder, identities=24, cameras=2, shots=2)
    return folder


@pytest.fixture(scope="session")
def run(beetles, tmp_path_factory):
    """A finished run, which tests must leave as it is."""
    return resight.train(
        beetles, tmp_path_factory.mktemp("runs") / "run", epochs=8, backbone="small", p=8
    )


@pytest.fixture(scope="session")
def omniglot(tmp_path_factory):
    default = Path(__file__).parents[2] / "shared" / "data" / "omniglot.tar.xz"
    archive = Path(os.environ.get("OMNIGLOT_ARCHIVE", default))
    if not archive.is_file():
        pytest.skip("needs Omniglot: point OMNIGLOT_ARCHIVE at omniglot.tar.xz")
    folder = tmp_path_factory.mktemp("omniglot")
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder / "omniglot"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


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


@pytest.fixture(scope="session")
def spots(tmp_path_factory):
    """A run whose embedding is next to useless, so that its right answers come from keypoints.

    Its table gives each individual's first two photos the side "left", and the third "right".
    """
    root = tmp_path_factory.mktemp("spots")
    paths = write_spotted(root / "data", range(20), range(3))
    rows = (f"{p},{p.parent.name},{'right' if p.stem[-1] == '2' else 'left'}\n" for p in paths)
    (root / "data.csv").write_text("path,label,Side\n" + "".join(rows))
    run = resight.train(
        root / "data.csv",
        root / "run",
        backbone="small",
        epochs=4,
        p=4,
        shrinkage=0.5,
        validation_share=0,
    )
    later, strangers = (write_spotted(root / "new", own, [9]) for own in (range(8), range(50, 56)))
    return SimpleNamespace(run=run, data=root / "data", later=later, strangers=strangers)
