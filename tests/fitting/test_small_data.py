"""Cross-validation, refitting, and keeping a backbone frozen."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import resight
from resight import InputError, losses
from resight.config import backbones
from resight.config.asked import Config
from resight.config.conditions import Hardware
from resight.data.eval_set import EvalSet
from resight.data.samples import SCORED, TEST, TRAIN, VALIDATION
from resight.events import Working
from resight.fitting import backbone_selection, probe
from resight.fitting.fitted import Fitted
from resight.runs import layout
from resight.training.state import TrainState
from tests.pictures import write, write_identities
from tests.preparing import prepare

QUICK = {"backbone": "small", "p": 8, "epochs": 2}


def names(samples, *splits):
    return set(samples.labels[samples.rows_in(*splits)])


@pytest.mark.parametrize("identities", [6, 7, 11, 23])
def test_folds_test_each_identity_once_and_none_uses_a_shared_photo(tmp_path, identities):
    data = write_identities(tmp_path / "data", identities + 4)
    (data / "id1" / "copy.png").write_bytes((data / "id0" / "0.png").read_bytes())
    prepared = prepare(data, Config(epochs=1, cross_validate=True), tmp_path, lambda _: None)
    folds = [prepared.samples, *prepared.folds]
    tested = [name for fold in folds for name in names(fold, TEST)]
    assert sorted(tested) == sorted(prepared.samples.names)
    assert 3 <= len(folds) <= 5
    for fold in folds:
        assert not names(fold, TEST) & names(fold, TRAIN, VALIDATION)
        assert set(fold.paths[fold.rows_in("unused")]) == {"id0/0.png", "id1/copy.png"}


def test_cross_validation_scores_everyone_and_resumes_within_a_fold(command, beetles, tmp_path):
    settings = {**QUICK, "cross_validate": True}
    whole = resight.train(beetles, "whole", **settings)
    folds = whole.metrics["cross_validation"]
    assert (folds["folds"], folds["test"]["identities"], folds["test"]["scored"]) == (5, 24, 96)
    assert folds["test"]["gallery_size"] == 19
    assert "Cross-validated" in whole.report.read_text(encoding="utf-8")
    assert [r["epoch"] for r in whole.log if r["event"] == "validated"] == [0, 1, 2]

    def interrupt(event):
        if isinstance(event, Working) and event.stage == "Fold 3 of 5":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resight.train(beetles, "cut", on_event=interrupt, **settings)
    code, out, _ = command("train", beetles, "--out", "cut", "--resume")
    assert resight.Run.open("cut").metrics["cross_validation"] == folds
    assert code == 0
    assert "Cross-validated over 5 folds" in out


def test_a_given_test_split_is_not_cross_validated(tmp_path):
    for part in ("train", "test"):
        write_identities(tmp_path / "data" / part)
    with pytest.raises(InputError, match="brings one"):
        resight.train(tmp_path / "data", tmp_path / "run", cross_validate=True)


def test_a_refit_is_delivered_but_never_scored(run, beetles, tmp_path):
    plain = resight.train(beetles, tmp_path / "run", epochs=8, backbone="small", p=8, refit=False)
    test = EvalSet.of(run.samples, TEST)
    scored, delivered = (
        test.scores(run.model(held_out=held_out).embed(test.samples.sources)).map
        for held_out in (True, False)
    )
    assert run.metrics["test"]["map"] == resight.evaluate_run(run).scores.map
    assert run.metrics["test"]["map"] == pytest.approx(scored) != delivered
    np.testing.assert_allclose(run.model().embed(run.samples.sources), run.embeddings, atol=1e-5)
    assert not np.allclose(plain.embeddings, run.embeddings, atol=0.01)
    state = torch.load(run.path / layout.FINAL_CHECKPOINT, weights_only=True)
    assert len(state["loss"]["losses.cosface.weight"]) == 24
    training = run.metrics["training"]
    best = training["best_step"] / training["steps"]  # which rounding can move
    assert training["refit_epochs"] == pytest.approx(8 * (best if 0 < best < 0.6 else 1), abs=0.3)

    (tmp_path / "tested").mkdir()
    for name in names(run.samples, *SCORED):
        (tmp_path / "tested" / name).symlink_to(beetles / name)
    assert resight.evaluate_run(plain, tmp_path / "tested").caveats == []
    assert resight.evaluate_run(run, tmp_path / "tested").caveats == ["seen identities"]
    again = shutil.copytree(run.path, tmp_path / "again")
    again = resight.train(beetles, again, overwrite=True, refit=False, **QUICK)
    assert not again.is_refitted
    assert not list(again.path.glob("checkpoint-*"))


@pytest.mark.parametrize("dim", [0, 16])
def test_a_trained_model_embeds_as_it_was_whitened(beetles, tmp_path, dim):
    settings = QUICK | {"dim": dim, "validation_share": 0}
    plain, white = (
        resight.train(beetles, tmp_path / str(s), shrinkage=s, **settings) for s in (1, 0.5)
    )
    for held_out, stored in [(True, white.held_out_embeddings), (False, white.embeddings)]:
        vectors = white.model(held_out=held_out).embed(white.samples.sources)
        np.testing.assert_allclose(vectors, stored, atol=1e-4)
    before, after = (resight.evaluate(r.embeddings, r.samples.labels).map for r in (plain, white))
    assert after > before


def test_a_loss_object_serves_one_training(beetles, tmp_path):
    with pytest.raises(InputError, match="function of"):
        resight.train(beetles, tmp_path / "run", loss=losses.TripletLoss(), refit=True, **QUICK)


@pytest.fixture
def stand_ins(monkeypatch):
    """Seeded random weights in place of the published ones, so that nothing is downloaded."""
    create = timm.create_model

    def untrained(name, **options):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            shallow = {"depth": 1} if name == backbones.DINO else {}
            return create(name, **options | shallow | {"pretrained": False})

    monkeypatch.setattr(timm, "create_model", untrained)


@pytest.mark.parametrize("dim", [None, 16, 2100])
def test_a_whitened_model_embeds_as_it_was_scored_and_replays(stand_ins, beetles, tmp_path, dim):
    run = resight.train(beetles, tmp_path / "run", fit="whitening", size=56, dim=dim, refit=True)
    paths = [beetles / path for path in run.samples.paths]
    for held_out, stored in [(True, run.held_out_embeddings), (False, run.embeddings)]:
        np.testing.assert_allclose(run.model(held_out=held_out).embed(paths), stored, atol=2e-3)
    assert run.model().dim == run.config.dim == (dim or run.config.dim)
    assert run.metrics["cross_validation"]["test"]["identities"] == 24
    again = resight.train(beetles, tmp_path / "again", config=run.path / "config.json")
    assert again.config == run.config
    np.testing.assert_allclose(again.embeddings, run.embeddings, atol=1e-5)
    assert not any("Tried" in record.get("text", "") for record in again.log)


def test_no_test_identity_has_a_say_in_the_choice(stand_ins, beetles, tmp_path, monkeypatch):
    heard, attempts = [], probe.attempts

    def listening(options, config, samples, rows):
        heard.append((set(samples.labels[rows]), names(samples, TEST)))
        return attempts(options, config, samples, rows)

    monkeypatch.setattr(probe, "attempts", listening)
    run = resight.train(beetles, tmp_path / "run", fit="whitening", size=56, backbone="lean")
    assert len(heard) == 5
    assert not any(voters & tested for voters, tested in heard)
    folds = run.metrics["cross_validation"]
    assert folds["test"]["map"] > folds["untrained"]["map"]


@pytest.mark.parametrize(
    ("planned", "large", "are_few", "time", "expected"),
    [
        ("fair", "DINO", True, "9h", ("whitening", None)),
        ("fair", "DINO", False, "40s", ("whitening", None)),
        ("fair", "DINO", False, "9h", ("descent", backbones.DINO)),
        ("fair", "CONVNEXT", True, "9h", ("whitening", backbones.CONVNEXT)),
        ("fair", "CONVNEXT", False, "9h", ("descent", backbones.CONVNEXT)),
        ("poor", "never tried", True, "9h", ("descent", "lean")),
        ("good", "poor", True, "9h", ("whitening", None)),
        ("good", "poor", False, "9h", ("descent", "lean")),
        ("fair", "poor", True, "9h", ("descent", "lean")),
        ("good", "offline", True, "9h", ("whitening", backbones.MOBILENET)),
    ],
)
def test_untrained_backbones_decide_the_fit(
    stand_ins, beetles, tmp_path, monkeypatch, planned, large, are_few, time, expected
):
    candidates = probe.candidates

    def of_known_quality(config, poolings, inputs, rows, *rest):
        quality = planned if config.backbone == "lean" else large
        assert quality != "never tried"
        if quality == "offline":
            raise InputError("no route")
        (option,) = candidates(config, poolings, inputs, rows, *rest)
        is_good = quality == "good" or getattr(backbones, quality, None) == config.backbone
        is_alike = is_good | (quality == "fair") & (rows % 12 < 4)  # for a third of the beetles
        features = torch.eye(96)[np.where(is_alike, rows // 4 * 4, rows)]
        return [probe.Candidate(option.network, option.pooling, features)]

    monkeypatch.setattr(probe, "candidates", of_known_quality)
    monkeypatch.setattr(backbone_selection, "_FEW_PHOTOS", 1000 * are_few)
    monkeypatch.setattr("resight.fitting.prepare.examine", lambda *_, timed: Hardware())
    prepared = prepare(beetles, Config(time=time), tmp_path, lambda _: None)
    assert (prepared.plan.chosen.fit, prepared.plan.chosen.backbone) == expected
    assert "{}x{}".format(*prepared.inputs.shape[1:3]) == prepared.plan.chosen.size


def test_whitening_is_chosen_at_the_length_that_is_delivered(stand_ins, beetles, tmp_path):
    settings = {"fit": "whitening", "size": 56, "backbone": "lean", "cross_validate": False}
    whole, short = (resight.train(beetles, tmp_path / str(d), dim=d, **settings) for d in (0, 2))
    assert abs(short.metrics["validation"]["map"] - whole.metrics["validation"]["map"]) > 0.01


def test_training_on_single_photos_alone_is_pointed_out(tmp_path):
    data, notes = write(write_identities(tmp_path, 4), "a/a.png", "b/b.png", "c/c.png"), []
    prepare(data, Config(epochs=1), tmp_path, notes.append)
    assert any("left for training has a match" in str(note) for note in notes)


def test_folds_that_were_not_asked_for_never_refuse_the_data(tmp_path):
    data = write(write_identities(tmp_path, 4), "single/a.png", "other/a.png")
    assert not prepare(data, Config(time="1h"), tmp_path, lambda _: None).plan.chosen.cross_validate
    with pytest.raises(InputError, match="Too few identities for --cross-validate"):
        prepare(data, Config(time="1h", cross_validate=True), tmp_path, lambda _: None)


def test_a_refit_is_as_short_as_validation_chose(beetles, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainState, "is_bettered_by", lambda at, _: at.step <= 6)
    training = resight.train(beetles, tmp_path / "run", **QUICK | {"epochs": 4}).metrics["training"]
    assert (training["best_step"], training["steps"]) == (6, 12)
    assert training["refit_epochs"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(("lr", "is_refitted"), [(0.01, True), (1e4, False)])
def test_held_back_samples_overrule_a_validation_that_saw_no_gain(
    tmp_path, monkeypatch, lr, is_refitted
):
    monkeypatch.setattr(TrainState, "is_bettered_by", lambda at, _: not at.step)
    data = resight.gaussian_clusters(60, difficulty=0.3)
    run = resight.train(data, tmp_path, epochs=10, lr=lr, weight_decay=0)
    assert run.is_refitted == is_refitted


def test_with_lighting_the_whitening_damps_what_light_does(beetles, tmp_path, monkeypatch):
    def moved_by_grey(name):
        settings = {"backbone": "small", "epochs": 2, "refit": False, "validation_share": 0}
        model = resight.load(
            resight.train(beetles, tmp_path / name, lighting=1, shrinkage=0.1, **settings)
        )
        photos = [Image.open(path) for path in sorted(beetles.glob("*/*_c1_0.jpg"))]
        return (
            1 - np.vecdot(model.embed(photos), model.embed(p.convert("L") for p in photos)).mean()
        )

    relit = moved_by_grey("relit")
    whitened = Fitted.whitened
    monkeypatch.setattr(
        Fitted, "whitened", lambda own, samples, shrinkage, _: whitened(own, samples, shrinkage)
    )
    assert relit < 0.9 * moved_by_grey("plain")
