import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from pytorch_metric_learning.distances import CosineSimilarity
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN

from benchmarks.peers import fastreid_scores
from resight import InputError, evaluate
from tests.metrics.reference import figures, problem, ranking

ON_A_LINE = {
    "query": [[0.0]],
    "query_ids": [1],
    "gallery": [[1.0], [2.0], [3.0]],
    "metric": "euclidean",
}


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("seed", range(8))
def test_scores_match_the_definitions(seed, metric, tiling):
    data = problem(
        seed,
        items=[0, 20, 150, 1100][seed % 4],
        identities=[30, 3][seed // 4],
        cameras=seed % 3 > 0,
    )
    expected = ranking(data, metric)
    assert figures(evaluate(**data, metric=metric), expected) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_ties_between_whole_numbers_count_against_the_model(seed, tiling):
    data = problem(seed, dim=3, items=150 * (seed % 2))
    data |= {side: data[side].round() + 1000 for side in ("query", "gallery") if side in data}
    expected = ranking(data, "euclidean")
    assert figures(evaluate(**data, metric="euclidean"), expected) == approx(expected)


@pytest.mark.parametrize("noise", [0.5, 2.0])
def test_agrees_with_fastreid(noise):
    data = problem(0, 1500, 3000, identities=400, dim=32, noise=noise)
    cmc, ap, inp = fastreid_scores(**data)
    scores = evaluate(**data)
    assert (scores.map, scores.minp) == approx((np.mean(ap), np.mean(inp)), abs=1e-5)
    assert scores.cmc == approx(cmc, abs=1e-6)
    assert scores.scored == len(ap)


def test_agrees_with_pytorch_metric_learning():
    data = problem(0, 300, 0, cameras=False)
    names = ("mean_average_precision_at_r", "r_precision", "precision_at_1")
    calculator = AccuracyCalculator(
        names, k="max_bin_count", knn_func=CustomKNN(CosineSimilarity())
    )
    theirs, scores = calculator.get_accuracy(data["query"], data["query_ids"]), evaluate(**data)
    assert [scores.map_at_r, scores.r_precision, scores.cmc[0]] == approx(
        [theirs[n] for n in names]
    )


def test_hit_miss_hit():
    scores = evaluate(**ON_A_LINE, gallery_ids=[1, 2, 1])
    assert (scores.map, scores.map_trapezoid, scores.minp) == approx(
        (0.8333, 0.7917, 2 / 3), abs=1e-4
    )


def test_a_short_gallery_pads_the_curve():
    scores = evaluate(**ON_A_LINE, gallery_ids=[2, 2, 1])
    assert scores.cmc[:10].tolist() == [0, 0, *[1] * 8]
    assert scores.recall_at(1000) == 1


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("seed", range(10))
def test_copies_tie_in_any_order(seed, metric, tiling):
    rng = np.random.default_rng(seed)
    query, item = rng.normal(size=(seed + 1, 512)), rng.normal(size=(1, 512))
    ids = np.roll([1, 1, *range(2, 10)], seed)
    scores = evaluate(query, [1] * len(query), item.repeat(10, axis=0), ids, metric=metric)
    assert (scores.cmc[0], scores.map) == approx((0, 0.1556), abs=1e-4)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_collapsed_model_scores_nothing(value):
    assert evaluate(np.full((40, 8), value), np.arange(40) // 4).cmc[35] == 0


DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rerank", [False, True])
def test_order_tiles_and_device_move_nothing(device, rerank, tiling):
    data = problem(0, 500, 2000, identities=100, dim=64, noise=2)
    order = np.random.default_rng(0).permutation(2000)
    shuffled = {name: v[order] if "gallery" in name else v for name, v in data.items()}
    expected = evaluate(**data, rerank=rerank).map
    assert evaluate(**shuffled, rerank=rerank, device=device).map == approx(expected, abs=1e-5)


@pytest.mark.parametrize("side", ["query", "gallery"])
@pytest.mark.parametrize("poison", [np.nan, -np.inf])
def test_a_non_finite_row_is_named(side, poison):
    data = problem(0)
    data[side][17, 2] = poison
    with pytest.raises(InputError, match=f"{side} .* row 17"):
        evaluate(**data)


def test_a_query_with_no_match_is_skipped_and_counted():
    scores = evaluate(np.eye(2), [0, 9], np.eye(2), [0, 1])
    assert (scores.scored, scores.skipped, scores.map) == (1, 1, 1)
    assert "scored=1, skipped=1" in repr(scores)


def test_identities_come_back_as_given():
    names = ["007", "7", "NA", 2**24, 2**24 + 1]
    scores = evaluate(np.eye(5), names, np.eye(5), names)
    assert (list(scores.by_identity()), scores.identities, scores.map) == (names, 5, 1)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_container_gives_the_same_result(dtype, metric):
    data = problem(0, 100, 0, cameras=False)
    x, ids = (
        (300 * torch.nn.functional.normalize(torch.tensor(data["query"]))).to(dtype),
        data["query_ids"],
    )
    expected = evaluate(x.double().numpy(), ids, metric=metric).map
    assert evaluate(x.requires_grad_(), torch.tensor(ids).int(), metric=metric).map == expected
    assert evaluate(x.tolist(), ids.tolist(), metric=metric).map == expected
    assert evaluate(list(x), list(torch.tensor(ids)), metric=metric).map == expected


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_embeddings_does_not_matter(scale, metric):
    data = problem(0, 100, 0)
    expected = evaluate(**data, metric=metric).map
    assert evaluate(**data | {"query": data["query"] * scale}, metric=metric).map == approx(
        expected
    )


def test_breakdowns_are_the_scores_of_those_queries():
    data = problem(0)
    scores = evaluate(**data)
    for column, groups in (
        ("query_cameras", scores.by_camera()),
        ("query_ids", scores.by_identity()),
    ):
        assert sum(group.scored for group in groups.values()) == scores.scored
        for name, group in groups.items():
            part = {
                key: v[data[column] == name] if "query" in key else v for key, v in data.items()
            }
            assert group.map == approx(ranking(part)["map"])


def test_the_interval_covers_the_truth_and_counts_identities():
    pool = problem(0, 6000, 0, identities=1000, dim=16, noise=0.8, cameras=False)
    scores = evaluate(**pool)
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        chosen = np.isin(scores.queries["identity"].astype(int), rng.choice(1000, 60))
        low, high = type(scores)(scores.queries[chosen], 0, 6000).interval()
        covered += low <= scores.map <= high
    assert 88 <= covered < 100
    repeated = type(scores)(scores.queries.repeat(5), 0, 6000)
    assert repeated.interval("rank1") == approx(scores.interval("rank1"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gallery_ids": None}, "both gallery and gallery_ids"),
        ({"gallery_ids": [1, 2]}, "gallery_ids has 2 rows, but gallery has 3"),
        (
            {"gallery_ids": ["1", "2", "1"]},
            r"No query identity \(1\) is in the gallery \('1', '2'\)",
        ),
        ({"gallery_ids": [1, None, 1]}, "Row 1 of gallery_ids"),
        ({"query": [[0.0, 1.0]]}, "one model"),
        ({"query": []}, "shape"),
        ({"query_cameras": [1]}, "both the query and the gallery"),
        ({"query_cameras": ["gate"], "gallery_cameras": ["gate", "pond", "gate"]}, "gate, pond"),
        ({"metric": "l2"}, "cosine, euclidean"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        evaluate(**ON_A_LINE | {"gallery_ids": [1, 2, 1]} | change)


def test_a_small_call_loads_neither_numba_nor_torch():
    program = (
        "import sys, numpy, resight; x = numpy.random.rand(1000, 8);"
        "resight.evaluate(x[:100], range(100), x, range(1000));"
        "sys.exit('numba' in sys.modules or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("scale", [1, 48**-0.5])
def test_hash_codes_tie_under_cosine_too(scale, tiling):
    data = problem(0, 200, 0, dim=48, noise=1.5)
    data["query"] = np.sign(data["query"])
    expected = ranking(data, "euclidean")
    assert figures(evaluate(**data | {"query": data["query"] * scale}), expected) == approx(
        expected
    )
