"""Ranking metrics, from a count of the non-matches ahead of each match. No gallery is sorted."""

import numpy as np

from resight.metrics.inputs import Labels, Protocol, Vectors, labelled_sides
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
    *,
    max_rank: int = 50,
) -> Scores:
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )
    scorer = Scorer(queries, items, metric)
    tiles = scorer.map(lambda rows, scores: measure_tile(protocol, rows, scores))
    return Scores.of(np.concatenate(tiles), protocol, max_rank)


def measure_tile(protocol: Protocol, queries: range, scores: np.ndarray) -> np.ndarray:
    count_few = count_by_sorting
    if len(protocol.query_ids) * len(protocol.gallery_ids) > _WORTH_COMPILING:
        from resight.metrics.kernels import count_by_scanning as count_few
    ahead = []
    for query, row in zip(queries, scores, strict=True):
        own, matches = protocol.relatives(query)
        marks = row[matches]
        marks.sort()
        row[own] = -np.inf
        count = count_few if len(marks) <= _FEW_MATCHES else count_by_sorting
        ahead.append(count(row, marks)[::-1])
    return measure(ahead)


def count_by_sorting(scores: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """For each of the rising marks, how many scores reach it."""
    scores.sort()
    return len(scores) - scores.searchsorted(marks)
