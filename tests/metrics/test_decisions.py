"""Verification, open-set identification, votes and one-shot trials."""

from collections import Counter

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import roc_auc_score, roc_curve

from resight import InputError, evaluate
from resight.metrics import knn_accuracy, one_shot, open_set, verification
from tests.metrics.reference import candidates, problem


def user_units(distance, metric):
    return 1 - distance**2 / 2 if metric == "cosine" else distance


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("form", ["gallery", "leave one out", "ties"])
def test_verification_matches_a_list_of_all_pairs(metric, form, tiling):
    data = problem(0, 150, 0 if form == "leave one out" else 300)
    if form == "ties":
        data["gallery"] = data["gallery"][np.arange(300) % 20]
    pairs = [
        (d, match)
        for q, ranked in enumerate(candidates(data, metric))
        for d, match, _, g in ranked
        if g > q or "gallery" in data
    ]
    d, same = map(np.array, zip(*pairs, strict=True))
    result = verification(**data, metric=metric, fars=[0.29, 0.01, 1e-3, 0])
    assert (result.same_pairs, result.different_pairs) == (same.sum(), (~same).sum())
    assert result.auc == approx(roc_auc_score(same, -d), abs=1e-5)
    far, tar, _ = roc_curve(same, -d)
    assert result.eer == approx(np.interp(0, far + tar - 1, far), abs=1e-6)
    for rate, point in result.tar_at_far.items():
        edge = np.sort(d[~same])[int(rate * (~same).sum())]
        assert point.accepted == np.mean(d[same] < edge)
        assert point.threshold == approx(user_units(edge, metric), abs=1e-5)
        assert point.supported == (rate > 0)


def test_a_nearly_collapsed_model_keeps_its_auc():
    data = problem(0, 200, 0)
    spread = verification(**data, metric="euclidean")
    squeezed = np.hstack([data["query"] * 2e-3, np.ones((200, 1))])
    assert verification(**data | {"query": squeezed}).auc == approx(spread.auc, abs=1e-3)
    flat = verification(np.ones((20, 4)), np.arange(20) // 2)
    assert (flat.auc, flat.eer, flat.tar_at_far[0.01].accepted) == (0.5, 0.5, 0)


def test_too_few_pairs_for_a_rate_is_said():
    result = verification(np.eye(10).repeat(3, axis=0), np.arange(30) // 3)
    assert result.different_pairs == 405
    assert [point.supported for point in result.tar_at_far.values()] == [True, False, False]
    assert (result.auc, result.eer, result.tar_at_far[0.01].accepted) == (1, 0, 1)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("absent", [0, 10])
def test_open_set_matches_its_definition(metric, absent, tiling):
    data = problem(0, 300, 400, identities=20, noise=0.5, cameras=False)
    data |= {
        name: v[data["gallery_ids"] >= absent] for name, v in data.items() if "gallery" in name
    }
    lists = list(candidates(data, metric))
    known = [ranked for ranked in lists if any(item[1] for item in ranked)]
    strangers = [ranked for ranked in lists if not absent or ranked not in known]
    best = sorted(next(item[0] for item in ranked if not item[1]) for ranked in strangers)
    result = open_set(**data, metric=metric, fpirs=[0.1, 0.001])
    assert (result.known, result.strangers) == (len(known), len(strangers))
    for rate, point in result.dir_at_fpir.items():
        edge = best[int(rate * len(best))]
        assert point.accepted == np.mean([ranked[0][1] and ranked[0][0] < edge for ranked in known])
        assert point.threshold == approx(user_units(edge, metric), abs=1e-5)
        assert point.supported == (rate == 0.1)


@pytest.mark.parametrize("k", [1, 5, 500])
@pytest.mark.parametrize("items", [0, 150])
def test_knn_matches_a_vote(k, items, tiling):
    data = problem(0, 80, items, dim=3)
    data |= {
        side: data[side].round(0 if k == 1 else 6) for side in ("query", "gallery") if side in data
    }
    right = [
        Counter(item[2] for item in ranked[:k]).most_common(1)[0][0] == identity
        for identity, ranked in zip(data["query_ids"], candidates(data, "euclidean"), strict=True)
        if any(item[1] for item in ranked)
    ]
    assert knn_accuracy(**data, metric="euclidean", k=k) == np.mean(right)
    assert knn_accuracy(**data, k=1) == evaluate(**data).cmc[0]


def test_one_shot_runs_from_chance_to_perfect():
    ids = np.arange(1000) // 20
    noise = np.random.default_rng(0).normal(size=(1000, 16))
    assert one_shot(noise, ids, ways=5, trials=4000) == approx(0.2, abs=0.03)
    assert one_shot(np.eye(50)[ids], ids, trials=200) == 1
    assert one_shot(np.ones((1000, 3)), ids, trials=200) == 0


def test_one_shot_draws_rivals_from_the_querys_group():
    ids = np.arange(200) // 4
    by_group = np.eye(10)[ids // 5]  # tells the groups apart, and nothing within them
    assert one_shot(by_group, ids, ways=2, trials=3000) == approx(45 / 49, abs=0.02)
    assert one_shot(by_group, ids, ways=2, groups=ids // 5, trials=200) == 0
    with pytest.raises(InputError, match="2 to 5 identities here, not 20"):
        one_shot(by_group, ids, groups=ids // 5)
