"""The three answers, on Gaussian individuals whose truth is known."""

import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

from resight import Gallery, InputError
from resight.evaluation.calibration import calibrate
from resight.gallery import identifier
from resight.matching.calibration import Calibration
from resight.matching.decision import Strictness, Verified
from resight.matching.forecast import forecast
from resight.matching.rehearsal import Rehearsal
from resight.metrics.geometry import unit_rows
from resight.models.embedder import Embedder

DIM = 32


def centres(count, seed):
    return np.random.default_rng(seed).normal(size=(count, DIM))


def photos(of, each, seed, noise=0.7):
    labels = np.arange(len(of)).repeat(each)
    rows = of[labels] + noise * np.random.default_rng([seed, 1]).normal(size=(len(labels), DIM))
    return unit_rows(rows.astype("float32")), labels


def rehearsal(identities, seed=0, noise=0.7):
    vectors, codes = photos(centres(identities, seed), 10, seed, noise)
    rows = np.arange(len(codes))
    return Rehearsal(vectors, codes, rows[rows % 10 > 2], rows[rows % 10 <= 2], rows)


class Calibrated(Embedder):
    shape, dim, fingerprint, _embed = (DIM,), DIM, "test", None

    def __init__(self, rehearsed, one_sitting=False):
        self.calibration = calibrate([rehearsed], rehearsed, [], not one_sitting)


@pytest.fixture(scope="module")
def model():
    return Calibrated(rehearsal(200))


def gallery_of(model, people, each, seed=11):
    gallery = Gallery(None, model)
    gallery.add(*photos(people, each, seed))
    return gallery


def share(answers, decision):
    return np.mean([answer.decision == decision for answer in answers])


def tried(model, identities, each, **asked):
    """Answers for new photos of the gallery's individuals, their names, and strangers' answers.

    A small gallery is drawn many times, since one alone may be lucky.
    """
    known, names, strangers, draws = [], [], [], max(1, 100 // identities)
    for seed in range(100, 100 + draws):
        people = centres(identities, seed)
        gallery = gallery_of(model, people, each, seed)
        probes, own = photos(people, 4000 // (identities * draws), seed + 1000)
        others = photos(centres(4000 // draws, seed + 2000), 1, seed + 2000)[0]
        known, names = known + gallery.identify(probes, **asked), [*names, *own]
        strangers += gallery.identify(others, **asked)
    return known, np.array(names), strangers


@pytest.mark.parametrize(
    ("identities", "each"),
    [(1, 1), (3, 1), (3, 7), (10, 1), (40, 300), (200, 1), (200, 7), (2000, 2)],
)
def test_the_rates_hold_in_other_galleries_of_any_size_and_depth(model, identities, each):
    known, names, strangers = tried(model, identities, each)
    is_right = np.array([a.name for a in known], object) == names
    assert share(strangers, "match") < 0.02
    assert share(known, "match") - is_right.mean() < 0.02
    assert is_right.mean() > (0.5 if each > 2 else 0.2)
    assert share(known, "unknown") < 0.1 < share(strangers, "unknown") + 0.08


@pytest.mark.parametrize("each", [1, 7])
def test_probabilities_come_true(model, each):
    known, names, strangers = tried(model, 200, each)
    answers = known + strangers[: len(known) // 9]
    said = np.array([answer.candidates[0].probability for answer in answers])
    is_right = np.zeros(len(answers))
    is_right[: len(known)] = [answer.candidates[0].name for answer in known] == names
    assert np.abs(np.bincount((9.99 * said).astype(int), said - is_right)).sum() / len(said) < 0.04


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("identities", "each"), [(2, 5), (300, 5), (300, 1)])
def test_six_identities_promise_no_more_than_they_show(seed, identities, each):
    known, _, strangers = tried(Calibrated(rehearsal(6, seed)), identities, each)
    assert share(strangers, "match") < 0.02
    assert share(known, "unknown") < 0.1


def test_a_gallery_of_look_alikes_raises_the_bar(model):
    """Strangers here have a sibling in the gallery, as nobody had in the calibration."""
    families = centres(300, seed=20)
    siblings = families[np.r_[0:300, 0:150, 150:300]] + 0.5 * centres(600, seed=21)
    gallery = gallery_of(model, siblings[:450], 7)
    strangers = photos(np.vstack([siblings[450:], centres(450, seed=22)]), 4, seed=23)[0]
    assert share(gallery.identify(strangers), "match") < 0.02


def test_one_sitting_does_not_turn_later_photos_away():
    too_easy = rehearsal(200, noise=0.1)
    trusting, wary = (tried(Calibrated(too_easy, doubt), 200, 1)[0] for doubt in (False, True))
    assert share(wary, "unknown") < 0.1 < share(trusting, "unknown")


@pytest.mark.parametrize(("identities", "each"), [(3, 3), (200, 7)])
def test_a_model_with_only_cosines_gives_three_answers(identities, each):
    model = Calibrated(rehearsal(200))
    model.calibration = replace(model.calibration, rules=None)
    known, _, strangers = tried(model, identities, each)
    assert {answer.decision for answer in known + strangers} == {"match", "unsure", "unknown"}
    assert share(strangers, "match") < 0.02 < 0.5 < share(known, "match")
    assert share(known, "unknown") < 0.1


def test_candidates_are_individuals_and_only_a_match_has_a_name(model):
    known, _, strangers = tried(model, 50, 7, k=30)
    for answer in known[:200] + strangers[:200]:
        names, chances, _ = zip(*answer.candidates, strict=True)
        assert len(set(names)) == len(answer.matches) == 30
        assert list(chances) == sorted(chances, reverse=True)
        assert sum(chances) <= 1 + 1e-9
        assert answer.known == (answer.decision == "match")
        assert answer.name == (names[0] if answer.known else "unknown")
        assert all(match.known == (match.label == answer.name) for match in answer.matches)


def test_far_and_threshold_set_what_a_match_needs(model):
    assert share(tried(model, 200, 1, far=1)[2], "match") == 1
    assert 0.05 < share(tried(model, 200, 1, far=0.1)[2], "match") < 0.15
    for answer in tried(model, 200, 1, threshold=0.6)[0]:
        assert answer.known == (answer.candidates[0].probability >= 0.6)
    assert share(tried(model, 200, 1, threshold=0.1, far=0.01)[2], "match") < 0.02
    for slip, message in [({"far": 0}, "between 0 and 1"), ({"threshold": 90}, "probability")]:
        with pytest.raises(InputError, match=message):
            tried(model, 2, 1, **slip)


def test_one_photo_competes_with_hundreds(model):
    people = centres(100, seed=10)
    gallery = gallery_of(model, people[:50], 100)
    vectors, labels = photos(people[50:], 1, seed=15)
    gallery.add(vectors, labels + 50)
    probes, names = photos(people[50:], 20, seed=16)
    assert np.mean([a.candidates[0].name for a in gallery.identify(probes)] == names + 50) > 0.9


def test_one_individual_under_two_names_is_unsure_and_harms_nobody_else(model):
    people = centres(60, seed=10)
    gallery, (probes, names) = gallery_of(model, people, 7), photos(people, 20, seed=12)
    gallery.add(photos(people, 7, seed=11)[0][:7], "twin")
    answers = np.array(gallery.identify(probes))
    assert share(answers[names == 0], "unsure") > 0.8
    assert share(answers[names == 0], "match") == 0
    assert share(answers[names > 0], "match") > 0.5


def test_an_encounter_gets_one_answer_and_a_better_one(model):
    people = centres(200, seed=10)
    gallery, (probes, names) = gallery_of(model, people, 1), photos(people, 4, seed=12)
    apart, together = (gallery.identify(probes, encounters=given) for given in (None, names))
    assert all(
        a.candidates == together[4 * n].candidates for a, n in zip(together, names, strict=True)
    )
    assert [a.matches[0].id for a in together] == [a.matches[0].id for a in apart]
    assert share(together, "match") > share(apart, "match")
    strangers, groups = photos(centres(1000, seed=13), 4, seed=14)
    assert share(gallery.identify(strangers, encounters=groups), "match") < 0.02


@pytest.mark.parametrize("each", [1, 40])
def test_a_very_large_gallery_answers_from_shortlists(model, monkeypatch, each):
    people = centres(200, seed=10)
    probes = photos(people, 1, seed=12)[0]
    whole = gallery_of(model, people, each).identify(probes)
    monkeypatch.setattr(identifier, "_MOST_ITEMS", 0)
    monkeypatch.setattr(identifier, "_MOST_IDENTITIES", 0)
    for ours, theirs in zip(gallery_of(model, people, each).identify(probes), whole, strict=True):
        assert ours.candidates[0].id == theirs.candidates[0].id
        assert ours.candidates[0].probability == pytest.approx(theirs.candidates[0][1], abs=0.02)


def test_answers_follow_the_gallery_as_it_changes(model):
    gallery, photo = Gallery(None, model), photos(centres(1, seed=10), 1, seed=11)[0]

    def answer():
        (found,) = gallery.identify(photo)
        return found.decision, [candidate.name for candidate in found.candidates]

    assert answer() == ("unknown", [])
    gallery.add(photo, "unknown")
    assert answer() == ("unknown", [])
    gallery.rename("unknown", "Ada")
    assert answer() == ("match", ["Ada"])
    gallery.remove("Ada")
    assert answer() == ("unknown", [])


def test_pairs_get_three_answers_and_even_odds(model):
    vectors = photos(centres(1000, seed=10), 2, seed=11, noise=0.7)[0]
    same, different = (
        [Verified.of(a, b, model.calibration, Strictness()) for a, b in zip(*sides, strict=True)]
        for sides in [(vectors[::2], vectors[1::2]), (vectors[1:-1:2], vectors[2::2])]
    )
    assert share(different, "match") < 0.02 < 0.8 < share(same, "match")
    assert share(same, "unknown") < 0.1 < 0.8 < share(different, "unknown")
    assert np.mean([pair.probability for pair in same + different]) == pytest.approx(0.5, abs=0.03)


def test_the_forecast_is_what_searches_then_give():
    rehearsed = rehearsal(200, noise=1.3)
    model, people = Calibrated(rehearsed), centres(200, seed=0)
    said, (probes, names) = forecast(rehearsed, model.calibration), photos(people, 10, 30, 1.3)
    gallery = Gallery(None, model)
    gallery.add(rehearsed.vectors[rehearsed.gallery], rehearsed.codes[rehearsed.gallery])
    answers = gallery.identify(probes)
    low, high = said["top1_interval"]
    assert 0.5 < low < np.mean([a.candidates[0].name for a in answers] == names) < high < 0.95
    assert said["matched"] == pytest.approx(share(answers, "match"), abs=0.05)
    outcomes = ("matched", "matched_wrongly", "unsure", "unknown")
    assert sum(map(said.get, outcomes)) == pytest.approx(1)


def test_a_calibration_is_plain_numbers(model):
    stored = json.dumps(asdict(model.calibration), allow_nan=False)
    assert Calibration.from_json(json.loads(stored)) == model.calibration


def test_by_default_a_pair_is_the_same_only_if_that_is_the_likelier(model):
    lenient = SimpleNamespace(
        rule=model.calibration.rule,
        stranger_distance=model.calibration.stranger_distance,
        threshold=lambda _: SimpleNamespace(score=-1),
    )
    lenient.for_scores = lambda _: lenient
    first, second = photos(centres(2, seed=10), 1, seed=11, noise=0.7)[0]
    usual, by_rate = (Verified.of(first, second, lenient, Strictness(far)) for far in (None, 0.01))
    assert usual.probability < 0.5
    assert (usual.same, by_rate.same) == (False, True)
