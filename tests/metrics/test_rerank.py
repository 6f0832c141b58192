import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from benchmarks.peers import fastreid
from resight import evaluate
from resight.metrics import Rerank
from tests.metrics.reference import distances, figures, problem, ranking


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("settings", [Rerank(), Rerank(7, 1, 0.5), Rerank(5, 9, 0.1)])
@pytest.mark.parametrize("items", [12, 300])
def test_reranking_agrees_with_fastreid(metric, settings, items, tiling):
    data = problem(1, queries=items // 2, items=items, identities=2 + items // 10)
    q, g = data["query"], data["gallery"]
    parts = [distances(*sides, metric) for sides in ((q, g), (q, q), (g, g))]
    matrix = fastreid("evaluation", "rerank").re_ranking(
        *parts, settings.k1, settings.k2, settings.blend
    )
    scores, expected = (
        evaluate(**data, metric=metric, rerank=settings),
        ranking(data, matrix=matrix),
    )
    assert figures(scores, expected) == approx(expected, abs=1e-4)
    assert scores.plain.map == evaluate(**data, metric=metric).map
    assert scores.plain.plain is None


def test_leaving_one_out_counts_each_item_once():
    data = problem(0, 120, 0)
    x, matrix = data["query"], np.empty((120, 120))
    for half in (np.arange(120) == row for row in range(120)):
        parts = [
            distances(x[a], x[b], "cosine")
            for a, b in ((half, ~half), (half, half), (~half, ~half))
        ]
        matrix[half, ~half] = fastreid("evaluation", "rerank").re_ranking(*parts, 6, 3)[0]
    expected = ranking(data, matrix=matrix)
    assert figures(evaluate(**data, rerank=Rerank(6, 3)), expected) == approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("value", [0.0, 0.3])
@pytest.mark.parametrize("items", [2, 10, 100])
def test_equal_embeddings_gain_nothing(metric, value, items):
    gallery, ids = np.full((items, 9), value), np.arange(items) // (items // 2)
    scores = evaluate(gallery[:1], [0], gallery, ids, metric=metric, rerank=True, expand=3)
    assert scores.map == approx(scores.plain.map)
    assert scores.cmc[0] == 0


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("items", [0, 150])
def test_query_expansion_matches_its_definition(metric, items):
    data = problem(2, 60, items)
    q, g = data["query"].astype(float), data.get("gallery", data["query"]).astype(float)
    if metric == "cosine":
        q, g = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (q, g))
    grown = []
    for row, order in zip(q, distances(q, g, metric).argsort(1), strict=True):
        near = g[order[:3] if items else order[1:4]]
        weights = (near @ row).clip(0) ** 3 if metric == "cosine" else np.ones(3)
        grown.append((row + weights @ near) / (1 + weights.sum()))
    expected = ranking(data, matrix=distances(grown, g, metric))
    assert figures(evaluate(**data, metric=metric, expand=3), expected) == approx(
        expected, abs=1e-5
    )
