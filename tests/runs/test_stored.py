"""What users store, as each format wrote it. Never regenerate these: add a new format's."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

import resight
from resight.models.architecture import Architecture
from resight.models.network import Network
from resight.report.run_page import write_report

RULE = {
    "scale": 0.6963,
    "sharpness": 1.4,
    "slope": 0.8,
    "offset": -0.8,
    "least_prominence": 16.0,
    "most_distance": -0.303,
}


@pytest.fixture(
    params=sorted(Path(__file__).parents[1].glob("stored/format-*")), ids=lambda p: p.name
)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_finished_run_embeds_scores_and_reports_as_it_did(stored):
    run = resight.Run.open(stored / "images")
    np.testing.assert_allclose(
        run.model().embed(stored / "first.jpg")[0], run.embeddings[0], atol=0.01
    )
    assert resight.evaluate_run(run, keypoints=False).scores.map == pytest.approx(
        run.metrics["test"]["map"]
    )
    write_report(run)
    assert "data:image/jpeg" in run.report.read_text(encoding="utf-8")


def test_every_format_can_be_searched(stored):
    run = resight.Run.open(stored / "images")
    found = resight.search(run, stored / "first.jpg", far=0.5)
    (answer,) = found.answers
    assert (answer.decision, answer.name) == ("match", run.samples.labels[0])
    assert answer.candidates[0].probability > 0.9


@pytest.mark.parametrize("number", [3, 4, 5])
def test_a_stored_gallery_opens_whole_with_its_run_and_its_export(tmp_path, number):
    stored = shutil.copytree(
        Path(__file__).parents[1] / f"stored/format-{number}", tmp_path / "stored"
    )
    for model in map(resight.load, (stored / "images", stored / "model.onnx")):
        with resight.Gallery(stored / "gallery.db", model) as gallery:
            assert gallery.list() == [(1, "0001", "a.jpg"), (2, 7, None), (3, "斑马", "c.jpg")]
            assert gallery.thumbnail(1) == b"jpeg"
            assert gallery.search(model.embed(stored / "first.jpg"), far=0.5)[0][0].name == "0001"


def test_a_stored_calibration_and_forecast_keep_their_meaning():
    stored = Path(__file__).parents[1] / "stored/format-4"
    run = resight.Run.open(stored / "images")
    assert run.metrics["in_use"]["identities"] == 10
    for model in map(resight.load, (run, stored / "model.onnx")):
        assert model.calibrated.rule(4, 16)._asdict() == pytest.approx(RULE, abs=1e-3)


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


def test_a_stored_gallery_keeps_its_digests_and_its_history(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-4"
    model = resight.load(stored / "images")
    with resight.Gallery(shutil.copy(stored / "gallery-2.db", tmp_path), model) as gallery:
        assert gallery.names() == {"Ann": 2}
        assert gallery.undo() == (0, 1)
        assert gallery.list() == [(1, "Ann", "a.jpg"), (2, 7, None)]
        assert gallery.add_photos(["0123456789abcdef"], -gallery.vectors("Ann")[1], "Ann").ids == [
            1
        ]


def test_stored_keypoints_and_details_still_find_their_individual(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "stored/format-5", tmp_path / "stored")
    for model in (stored / "images", stored / "model.onnx"):
        how = {"gallery": stored / "gallery.db", "where": "side=left", "far": 0.1}
        (answer,) = resight.search(model, stored / "later.jpg", **how).answers
        assert (answer.name, len(answer.candidates)) == ("0001", 2)
    (answer,) = resight.search(stored / "images", stored / "later.jpg").answers
    assert answer.candidates[0].name == "id0"


def test_the_fingerprint_is_the_one_that_galleries_hold():
    stored = Path(__file__).parents[1] / "stored/format-3"
    assert resight.load(stored / "images").fingerprint == "c47d3d1086bb72b6f1a1ddb51c4387ab"


def keys_of(content):
    if isinstance(content, dict):
        return {key: keys_of(value) for key, value in content.items()}
    return None


def stored_keys(run):
    with safe_open(run.path / "model.safetensors", "np") as model:
        found = {name: json.loads(text) for name, text in model.metadata().items()}
    for name in ("config", "metrics"):
        found[name] = json.loads((run.path / f"{name}.json").read_bytes())
    found["log"] = {line["event"]: dict.fromkeys(line) for line in run.log}
    return keys_of(found)


def flattened(keys, prefix=""):
    for key, inner in keys.items():
        yield prefix + key
        yield from flattened(inner or {}, f"{prefix}{key}.")


def test_a_new_run_has_every_key_of_the_latest_format(run, spots):
    """So renaming a class or a field cannot change what is stored."""
    stored = Path(__file__).parents[1] / "stored/format-5"
    runs = resight.Run(stored / "images"), run, spots.run
    before, plain, with_keypoints = (set(flattened(stored_keys(each))) for each in runs)
    assert before <= plain | with_keypoints
    before, now = (
        torch.load(path / "checkpoint.pt", weights_only=True)
        for path in (stored / "vectors-cut-short", run.path)
    )
    assert before.keys() - {"best", "average"} <= now.keys()
    for part in ("position", "watch"):
        assert before[part].keys() == now[part].keys()
