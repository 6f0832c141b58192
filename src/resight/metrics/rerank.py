"""Re-ranking and query expansion: both use the neighbours within the test set."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from resight.errors import InputError, require_count
from resight.metrics.geometry import unit_rows
from resight.metrics.scorer import Best, Scorer, Strip

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Rerank:
    """k-reciprocal re-ranking (Zhong et al. 2017). `blend` is λ, the plain distance's share."""

    k1: int = 20
    k2: int = 6
    blend: float = 0.3

    def __post_init__(self) -> None:
        require_count(k1=self.k1, k2=self.k2)
        if not 0 <= self.blend <= 1:
            raise InputError(f"blend must lie from 0 to 1, not {self.blend}.")


class Reranker:
    """Holds each item's sparse neighbourhood vector V. No dense N × N array is ever made.

    `everyone` scores the queries and the gallery, in that order, against themselves.
    """

    def __init__(self, scorer: Scorer, everyone: Scorer, settings: Rerank):
        self.scorer, self.blend = scorer, settings.blend
        queries, items = scorer.shape
        nearest, self.farthest = _nearest_and_farthest(everyone, max(settings.k1 + 1, settings.k2))
        vectors = _neighbourhoods(nearest, settings.k1)
        rows = np.repeat(np.arange(len(nearest)), np.diff(vectors.indptr))
        distances = everyone.squared_distances(everyone.pairs(rows, vectors.indices))
        weights = np.exp(-np.clip(distances / self.farthest[rows], 0, 1))
        vectors.data = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
        k2 = min(settings.k2, len(nearest))
        vectors = _links(nearest, k2) @ vectors / np.float32(k2)
        self.queries, self.gallery = (
            (part.indptr, part.indices, part.data)
            for part in (vectors[:queries], vectors[-items:].tocsc())
        )

    def rescored(self, query: int, scores: np.ndarray) -> np.ndarray:
        """A query's row of scores, as a constant minus the re-ranked distance."""
        from resight.metrics.kernels import overlaps

        shared = overlaps(query, self.queries, self.gallery, len(scores))
        plain = self.scorer.squared_distances(scores) * (self.blend / self.farthest[query])
        # Neighbours tie by index, which must not rank one copy above another.
        return self.scorer.tie_twins((1 - self.blend) * shared / (2 - shared) - plain)


def expanded(scorer: Scorer, query: np.ndarray, gallery: np.ndarray, k: int) -> np.ndarray:
    """Each query as the mean of itself and its k nearest items.

    Under cosine, unit rows are weighted by similarity cubed (Radenović et al. 2018).
    """
    alone = query is gallery

    def visit(strip: Strip) -> Best:
        best = Best(len(strip.queries), min(k, len(gallery) - alone))
        own = np.arange(len(strip.queries) if alone else 0)
        for first, scores in strip.blocks(own, own + strip.queries.start, fill=-np.inf):
            best.merge(first, scores)
        return best

    found = scorer.map_strips(visit)
    nearest = np.concatenate([best.columns for best in found])
    weights = np.ones(nearest.shape, np.float32)
    if scorer.metric == "cosine":
        query, gallery = unit_rows(query), unit_rows(gallery)
        weights = np.concatenate([best.scores for best in found]).clip(0) ** 3
    total = query + sum(w[:, None] * gallery[c] for w, c in zip(weights.T, nearest.T, strict=True))
    return total / (1 + weights.sum(1, keepdims=True))


def _nearest_and_farthest(everyone: Scorer, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's k nearest, itself first, and its largest squared distance."""

    def visit(strip: Strip) -> tuple[np.ndarray, np.ndarray]:
        own = np.arange(len(strip.queries))
        best = Best(len(own), min(k, len(everyone.gallery)))
        lowest = np.full(len(own), np.inf, np.float32)
        for first, scores in strip.blocks(own, own + strip.queries.start, fill=np.inf):
            np.minimum(lowest, scores.min(1), out=lowest)
            best.merge(first, scores)
        return best.columns, lowest

    nearest, lowest = map(np.concatenate, zip(*everyone.map_strips(visit), strict=True))
    farthest = everyone.squared_distances(lowest)
    return nearest, np.where(farthest > 0, farthest, 1)


def _neighbourhoods(nearest: np.ndarray, k1: int) -> "csr_array":
    """R(i, k1), with each member's R(j, k1 / 2) if over 2/3 of that lies within it."""
    wide, narrow = (
        links.multiply(links.T).tocsr()
        for links in (_links(nearest, k + 1) for k in (k1, round(k1 / 2)))
    )
    agreeing = (wide @ narrow.T).multiply(wide).tocsr()
    agreeing.data = (3 * agreeing.data > 2 * narrow.sum(1)[agreeing.indices]).astype(np.float32)
    agreeing.eliminate_zeros()
    return (wide + agreeing @ narrow).tocsr()


def _links(nearest: np.ndarray, k: int) -> "csr_array":
    from scipy.sparse import csr_array

    columns = nearest[:, :k]
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return csr_array(
        (np.ones(columns.size, np.float32), columns.flatten(), starts), (len(nearest),) * 2
    )
