"""The gallery rows with the highest products, exactly."""

import numpy as np

from resight.metrics.scorer import Best, Scorer, Strip

_WORTH_COMPILING = 2**22  # scores
_FEW = 8  # queries, which one pass over the gallery serves better than a thread each


def nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> np.ndarray:
    """For each query, k rows of the gallery in no order. Both are taken as they are."""
    if k >= len(gallery):
        return np.tile(np.arange(len(gallery)), (len(queries), 1))
    if len(queries) <= _FEW or len(queries) * len(gallery) <= _WORTH_COMPILING:
        return (queries @ gallery.T).argpartition(-k)[:, -k:].copy()

    def best_of(strip: Strip) -> np.ndarray:
        best, none = Best(len(strip.queries), k), np.empty(0, int)
        for first, scores in strip.blocks(none, none, fill=0):
            best.merge(first, scores)
        return best.columns

    return np.concatenate(Scorer(queries, gallery, "cosine", as_is=True).map_strips(best_of))
