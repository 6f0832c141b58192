"""Run folders as each released format wrote them. Never regenerate these: add a new format's."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import resight
from resight.models.architecture import Architecture
from resight.models.network import Network
from resight.report.run_page import write_report


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/format-*")), ids=lambda p: p.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_finished_run_embeds_scores_and_reports_as_it_did(stored):
    run = resight.Run.open(stored / "images")
    np.testing.assert_allclose(
        run.model().embed(stored / "first.jpg")[0], run.embeddings[0], atol=0.01
    )
    assert resight.evaluate_run(run).scores.map == pytest.approx(run.metrics["test"]["map"])
    write_report(run)
    assert "data:image/jpeg" in run.report.read_text(encoding="utf-8")


def test_a_stored_config_replays_as_it_was_written(stored):
    before = resight.Run.open(stored / "vectors-cut-short")
    run = resight.train(stored / "vectors.npz", stored / "new", config=before.path / "config.json")
    assert run.config == before.config
    assert run.samples.splits.tolist() == before.samples.splits.tolist()


def test_a_run_that_was_cut_short_resumes(stored):
    run = resight.train(stored / "vectors.npz", stored / "vectors-cut-short", resume=True)
    assert [r["epoch"] for r in run.log if r["event"] == "validated"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("backbone", "checksum"), [("medium", 1811801534), ("lean", 690622707)])
def test_our_backbones_keep_the_layouts_that_runs_hold(backbone, checksum):
    """A new design needs a new name."""
    state = Network(Architecture(backbone, (32, 32))).state_dict()
    assert zlib.crc32(str({key: list(t.shape) for key, t in state.items()}).encode()) == checksum
