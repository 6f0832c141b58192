"""Keypoints through the commands: from training to searches, and what is shown and stored."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resight
from resight import InputError
from resight.config.asked import Config
from resight.config.automatic import make_plan
from resight.config.conditions import Hardware, Profile
from resight.config.values import edges
from resight.matching.keypoints import Keypoints
from resight.matching.rehearsal import Rehearsal
from tests.pictures import spotted, write_spotted
from tests.preparing import prepare


def owners(paths):
    return [Path(path).parent.name for path in paths]


def firsts(answers):
    return [answer.candidates[0].name for answer in answers]


def test_they_name_new_photos_that_the_embedding_cannot_as_the_run_forecast(spots):
    answers = resight.search(spots.run, spots.later + spots.strangers).answers
    assert [answer.name for answer in answers] == [*owners(spots.later), *["unknown"] * 6]
    in_use = spots.run.metrics["in_use"]
    assert in_use["top1"] > 0.9 > 0.7 > in_use["top1_without_keypoints"]
    assert "without keypoints" in spots.run.report.read_text(encoding="utf-8")


def test_the_network_is_given_the_band_with_the_marks_alone(spots):
    left, top, right, bottom = edges(spots.run.config.region)
    assert max(left, top - 0.2) < 0.1
    assert right > 0.9 > 0.75 > bottom > 0.52
    model, pixels = resight.load(spots.run), np.array(spotted(0, 0))
    changed = pixels.copy()
    changed[110:] = 0
    np.testing.assert_allclose(*model.embed([pixels, changed]), atol=1e-6)


def test_pairs_groups_and_scores_use_them_too(spots, tmp_path, result):
    new = write_spotted(tmp_path / "new", range(60, 64), range(3))
    assert resight.verify(spots.run, new[0], new[1], threshold=0.5).same
    assert not resight.verify(spots.run, new[0], new[3], threshold=0.5).same
    groups = resight.cluster(spots.run, new, threshold=0.8).groups
    assert len(set(resight.metrics.cluster(resight.load(spots.run).embed(new), 0.8))) > 4
    assert sorted(map(owners, groups)) == [[f"id{n}"] * 3 for n in range(60, 64)]
    scores = result("evaluate", spots.run, tmp_path / "new", "--one-shot", 3)
    assert scores["map"] == scores["one_shot"] == 1 > scores["plain"]["map"]
    own, alone = (result("evaluate", spots.run, *flag) for flag in ([], ["--no-keypoints"]))
    assert own["map"] > own["plain"]["map"] == alone["map"] == spots.run.metrics["test"]["map"]


def test_a_new_gallery_serves_from_its_first_photos_and_follows_changes(spots, tmp_path):
    model = resight.load(spots.run)
    photos, probes = ([spotted(n, shot) for n in (70, 71, 72)] for shot in (0, 1))
    vectors, keypoints = model.embed(probes), model.keypoints(probes)
    with resight.Gallery(tmp_path / "new.db", model) as gallery:
        for number, photo in enumerate(photos):
            gallery.add(model.embed(photo), number, keypoints=model.keypoints(photo))
            assert firsts(gallery.identify(vectors, keypoints=keypoints))[number] == number
        gallery.remove(0)
        answers = gallery.identify(vectors, keypoints=keypoints)
        assert (answers[0].known, firsts(answers[1:])) == (False, [1, 2])
        pooled = gallery.identify(
            vectors[[1, 2, 1]], keypoints=[keypoints[n] for n in (1, 2, 1)], encounters="aba"
        )
        assert firsts(pooled) == [1, 2, 1]


def test_vectors_alone_go_on_working_on_either_side(spots):
    model = resight.load(spots.run)
    vectors, keypoints = model.embed(spots.later), model.keypoints(spots.later)
    bare, full = resight.Gallery(None, model), resight.Gallery(None, model)
    bare.add(vectors, owners(spots.later))
    full.add(vectors, owners(spots.later), keypoints=keypoints)
    expected = bare.identify(vectors)
    assert bare.identify(vectors, keypoints=keypoints) == full.identify(vectors) == expected
    full.add(model.embed(spots.strangers[0]), "bare")
    assert firsts(full.identify(vectors, keypoints=keypoints)) == owners(spots.later)


def test_a_removal_takes_keypoints_pictures_and_details_from_every_file(spots, tmp_path, result):
    run = resight.Run(shutil.copytree(spots.run.path, tmp_path / "run"))
    (tmp_path / "t.csv").write_text(f"path,label,note\n{spots.later[0]},id0,limps badly\n")
    resight.enroll(run, tmp_path / "t.csv")
    (gone,) = run.keypoints([0])
    traces = [gone.points[700:770], gone.picture[900:970], b"limps badly"]

    def files_with_traces():
        return {f.name for f in run.path.iterdir() if any(t in f.read_bytes() for t in traces)}

    assert files_with_traces() == {"gallery.db", "keypoints.zip"}
    result("gallery", "remove", run, "id0")
    assert files_with_traces() == set()
    (run.path / "gallery.db").unlink()
    assert firsts(resight.search(run, spots.later[1:3]).answers) == ["id1", "id2"]


def test_where_restricts_candidates_and_matches(spots, tmp_path, result):
    def sides(answer):
        return {"right" if m["source"].endswith("-2.png") else "left" for m in answer["matches"]}

    (answer,) = result("search", spots.run, spots.later[1], "--where", "side= Right")["answers"]
    assert (answer["candidates"][0]["id"], sides(answer)) == (6, {"right"})
    rows = (f"{p},{side}\n" for p, side in zip(spots.later, ["right", "LEFT", ""], strict=False))
    (tmp_path / "t.csv").write_text("path,side\n" + "".join(rows))
    answers = result("search", spots.run, "t.csv", "--where", "side", "--k", 60)["answers"]
    assert list(map(sides, answers)) == [{"right"}, {"left"}, {"left", "right"}]


def test_conditions_on_two_columns_must_both_hold_and_a_later_table_corrects_them(run):
    model = resight.load(run)
    vectors, gallery = np.eye(3, model.dim), resight.Gallery(None, model)
    gallery.add(
        vectors, list("abc"), details=[{"side": "l", "year": 1}, {"side": "r", "year": 1}, None]
    )

    def names(**where):
        return sorted(each.name for each in gallery.identify(vectors[2], where=where)[0].candidates)

    assert (names(), names(side=["l", "r"]), names(side="r", year=1)) == ([*"abc"], [*"ab"], ["b"])
    assert names(side="r", year=2) == []
    gallery.add(vectors[0], "a", details=[{"Side": "r"}])
    assert names(side="r", year=1) == ["a", "b"]
    assert (gallery.undo(), names(side="r", year=1), len(gallery)) == ((0, 1), ["b"], 3)
    assert gallery.identify(vectors[2], where="side=l")[0].candidates[0].name == "a"
    with pytest.raises(InputError, match="a Keypoints for each row"):
        gallery.add(vectors[0], "a", keypoints=["a.jpg"])


def test_a_photo_whose_own_value_no_item_has_is_pointed_out(spots, tmp_path, command):
    (tmp_path / "t.csv").write_text(f"path,side\n{spots.later[0]},Lft\n")
    assert "No item has side=lft" in command("search", spots.run, "t.csv", "--where", "side")[2]


def test_items_that_lack_keypoints_are_pointed_out_and_can_get_them(spots, tmp_path, command):
    model, paths = resight.load(spots.run), sorted(spots.data.glob("*/*"))
    vectors, keypoints = model.embed(paths), model.keypoints(paths)
    with resight.Gallery(tmp_path / "g.db", model) as gallery:
        gallery.add(vectors, range(60), keypoints=[*keypoints[:5], *[None] * 55])
        assert "of 55 items" in command("search", spots.run, paths[0], "--gallery", "g.db")[2]
        far_off = {"vectors": -vectors[59], "keypoints": keypoints[59], "k": 60}
        gallery.identify(**far_off)
        gallery.add(vectors, range(60), keypoints=keypoints)
        assert gallery.identify(**far_off) == resight.Gallery(gallery.path, model).identify(
            **far_off
        )


def test_a_fold_whose_identities_tipped_the_region_is_left_out(spots, tmp_path):
    asked = Config(backbone="small", epochs=1, cross_validate=True)
    plan = prepare(spots.data, asked, tmp_path, lambda _: None).plan
    assert plan.stands_without({"someone else"})
    assert not plan.stands_without({f"id{n}" for n in range(18)})


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site=north", "no column 'site'. It has: side"),
        ("side=lfet", "are: left"),
        ("side", "These photos have no 'side'"),
    ],
)
def test_a_slip_in_where_is_named(spots, where, message):
    with pytest.raises(InputError, match=message):
        resight.search(spots.run, spots.later[0], where=where)


def coloured_share(file):
    """The photos are grey, so colour is what was drawn."""
    return (np.ptp(np.asarray(Image.open(file)), axis=2) > 100).mean()


def test_why_draws_each_candidate_and_replaces_nothing(spots, tmp_path, command):
    assert command("search", spots.run, spots.later[3], "--k", 2, "--why", "why")[0] == 0
    right, wrong = sorted((tmp_path / "why").iterdir())
    assert right.name == "1-3_9-1-id3.jpg"
    assert coloured_share(right) > 1.5 * coloured_share(wrong)
    assert command("verify", spots.run, *spots.later[:2], "--why", "pair.jpg")[0] == 0
    assert coloured_share(tmp_path / "pair.jpg") > 0
    assert "in use" in command("verify", spots.run, *spots.later[:2], "--why", "pair.jpg")[2]
    assert "in use" in command("search", spots.run, spots.later[3], "--why", "why")[2]


def test_why_makes_do_with_thumbnails_and_keeps_names_out_of_paths(run, beetles, tmp_path):
    photo, gallery = next(beetles.glob("0001/*")), tmp_path / "g.db"
    resight.enroll(run, photo, "../../a", gallery=gallery)
    resight.search(run, photo, gallery=gallery, why=tmp_path / "why")
    resight.search(run, photo, k=1, why=tmp_path / "own")
    assert [len(list((tmp_path / each).iterdir())) for each in ("why", "own")] == [1, 1]
    with closing(sqlite3.connect(gallery)) as sql:
        assert sql.execute("SELECT count(*) FROM keypoints").fetchone() == (0,)


def test_where_they_tell_nothing_they_are_tried_on_a_few_photos_and_then_cost_nothing(
    tmp_path, monkeypatch
):
    write_spotted(tmp_path / "data", range(12), range(3), lambda i, n: spotted(100 + 3 * i + n, 0))
    monkeypatch.setattr("resight.fitting.keypoint_trial._IDENTITIES", 8)
    found, of = [], Keypoints.of
    monkeypatch.setattr(Keypoints, "of", lambda pixels: found.append(1) or of(pixels))
    run = resight.train(tmp_path / "data", tmp_path / "run", backbone="small", epochs=1, p=4)
    resight.search(run, tmp_path / "data/id0")
    assert (len(found), run.config.keypoints, run.has("keypoints.zip")) == (24, False, False)


@pytest.mark.parametrize("refit", [True, False])
def test_a_given_test_part_has_no_say_in_their_weights(spots, tmp_path, monkeypatch, refit):
    rows = [
        f"{spots.data}/id{i}/{i}-{n}.png,id{i},{'test' if i > 8 else 'train'}\n"
        for i in range(12)
        for n in range(3)
    ]
    (tmp_path / "t.csv").write_text("path,label,split\n" + "".join(rows))
    heard, best_fusion = [], Rehearsal.best_fusion
    monkeypatch.setattr(
        Rehearsal,
        "best_fusion",
        lambda own, probes: heard.extend([*probes, *own.gallery]) or best_fusion(own, probes),
    )
    run = resight.train(
        tmp_path / "t.csv", tmp_path / "run", backbone="small", epochs=1, p=4, refit=refit
    )
    assert "test" not in set(run.samples.splits[heard]) >= {"train", "validation"}
    assert resight.evaluate_run(run).scores.map == 1


@pytest.mark.parametrize(
    ("size", "strokes", "photos", "time", "expected"),
    [
        ((900, 1200), False, 1500, "10m", True),
        ((900, 1200), False, 1500, "1m", False),
        ((900, 1200), False, 60_000, "9h", False),
        ((128, 64), False, 1500, "10m", False),
        ((200, 200), True, 1500, "10m", False),
    ],
)
def test_they_are_planned_for_photos_with_detail_if_there_is_time(
    size, strokes, photos, time, expected
):
    plan = make_plan(Config(time=time), Profile(size, strokes, photos, 200), Hardware())
    assert plan.chosen.keypoints is expected


@pytest.mark.parametrize("region", ["0,0,1", "0.5,0,0.4,1", "0,0,1,2", "nan,0,1,1", "middle"])
def test_a_bad_region_is_explained(region):
    assert Config(region="0.2 0.2 0.3 0.3").region == "0.2,0.2,0.3,0.3"
    with pytest.raises(InputError, match="is not a region"):
        Config.checked({"region": region})
