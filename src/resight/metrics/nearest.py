"""The gallery rows with the highest products, exactly."""

from functools import partial

import numpy as np

from resight.metrics.products import blas_threads
from resight.metrics.scorer import Best

_WORTH_COMPILING = 2**22  # scores
_TILE, _MOST_QUERIES = 2**20, 1024
_GROUP = 16


def nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> np.ndarray:
    """For each query, k rows of the gallery in no order. Both are taken as they are."""
    if k >= len(gallery):
        return np.tile(np.arange(len(gallery)), (len(queries), 1))
    if len(queries) == 1 or len(queries) * len(gallery) <= _WORTH_COMPILING:
        return _highest((gallery @ queries.T).T, k)  # BLAS is quicker with the tall side first
    # The threads share out the gallery, so that it is read once however few the queries are.
    with blas_threads(len(gallery) // k) as (pool, workers):
        bounds, parts = np.linspace(0, len(gallery), workers + 1, dtype=int), []
        for some in np.array_split(queries, -(-len(queries) // _MOST_QUERIES)):
            bests = list(pool.map(partial(_best, some, gallery, k), bounds[:-1], bounds[1:]))
            chosen = _highest(np.hstack([best.scores for best in bests]), k)
            parts.append(np.take_along_axis(np.hstack([b.columns for b in bests]), chosen, 1))
    return np.concatenate(parts)


def _best(queries: np.ndarray, gallery: np.ndarray, k: int, start: int, stop: int) -> Best:
    best, width = Best(len(queries), k), min(_TILE // len(queries), 2048)
    for first in range(start, stop, width):
        best.merge(first, queries @ gallery[first : min(first + width, stop)].T)
    return best


def _highest(scores: np.ndarray, k: int) -> np.ndarray:
    """They lie in the k groups with the highest maxima, which a vectorised pass finds."""
    (rows, count), groups = scores.shape, scores.shape[1] // _GROUP
    if groups <= k or scores.size < 2**15:
        return scores.argpartition(-k)[:, -k:]
    tops = scores[:, : groups * _GROUP].reshape(rows, _GROUP, groups).max(1)
    members = tops.argpartition(-k)[:, -k:, None] + groups * np.arange(_GROUP)
    rest = np.tile(np.arange(groups * _GROUP, count), (rows, 1))
    columns, each = np.hstack([members.reshape(rows, -1), rest]), np.arange(rows)[:, None]
    return columns[each, scores[each, columns].argpartition(-k)[:, -k:]]
