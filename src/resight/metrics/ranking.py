"""Ranking metrics, from a count of the non-matches ahead of each match."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from resight.errors import InputError, require_positive
from resight.metrics.inputs import Labels, Protocol, Vectors, device_of, labelled_sides
from resight.metrics.rerank import Rerank, Reranker, expanded
from resight.metrics.scorer import Metric, Scorer
from resight.metrics.scores import Scores, measure

_WORTH_COMPILING = 2**22  # pairs
_FEW_MATCHES = 96  # past this, a pass over the row for each match costs more than sorting it


def evaluate(
    query: Vectors,
    query_ids: Labels,
    gallery: Vectors | None = None,
    gallery_ids: Labels | None = None,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
    metric: Metric = "cosine",
    rerank: bool | Rerank = False,
    *,
    expand: int = 0,
    max_rank: int = 50,
    device: Any = None,
) -> Scores:
    """Rank the gallery for each query, and score the rankings. Ties count against the model.

    Args:
        query: Embeddings [queries, dim].
        query_ids: An identity for each, of any hashable kind.
        gallery: Embeddings [items, dim]. Without it, each query is ranked against the others.
        gallery_ids: An identity for each item.
        query_cameras: With cameras, items of the query's identity and camera are ignored.
        gallery_cameras: A camera for each item.
        metric: "cosine" or "euclidean".
        rerank: Use k-reciprocal re-ranking. The result's `plain` holds the scores without it.
        expand: First average each query with this many of its nearest items. Also sets `plain`.
        max_rank: The length of the CMC curve.
        device: Where to take the matrix products. The default is where the query lies.

    >>> scores = evaluate([[0]], ["a"], [[1], [2], [3]], ["a", "b", "a"], metric="euclidean")
    >>> round(scores.map, 4), scores.scored
    (0.8333, 1)
    """
    require_positive(max_rank=max_rank)
    if expand < 0:
        raise InputError(f"expand is a number of neighbours, not {expand}.")
    device = device or device_of(query)
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )

    def scores(scorer: Scorer, reranker: Reranker | None = None) -> Scores:
        tiles = scorer.map(lambda rows, tile: _measured(protocol, rows, tile, reranker))
        return Scores.of(np.concatenate(tiles), protocol, max_rank)

    scorer = Scorer(queries, items, metric, device)
    plain = scores(scorer)
    if not (rerank or expand):
        return plain
    if expand:
        queries = expanded(scorer, queries, items, expand)
        scorer = Scorer(queries, items, metric, device)
    reranker = None
    if rerank:
        everyone = items if queries is items else np.concatenate([queries, items])
        settings = rerank if isinstance(rerank, Rerank) else Rerank()
        reranker = Reranker(scorer, Scorer(everyone, everyone, metric, device), settings)
    return replace(scores(scorer, reranker), plain=plain)


def _measured(
    protocol: Protocol, queries: range, scores: np.ndarray, reranker: Reranker | None
) -> np.ndarray:
    count_few: Callable[[np.ndarray, np.ndarray], np.ndarray] = _count_by_sorting
    if len(protocol.query_ids) * len(protocol.gallery_ids) > _WORTH_COMPILING:
        from resight.metrics.kernels import count_by_scanning as count_few
    ahead = []
    for query, row in zip(queries, scores, strict=True):
        if reranker:
            row = reranker.rescored(query, row)
        own, matches = protocol.relatives(query)
        marks = row[matches]
        marks.sort()
        row[own] = -np.inf
        count = count_few if len(marks) <= _FEW_MATCHES else _count_by_sorting
        ahead.append(count(row, marks)[::-1])
    return measure(ahead)


def _count_by_sorting(scores: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """For each of the rising marks, how many scores reach it."""
    scores.sort()
    return len(scores) - scores.searchsorted(marks)
