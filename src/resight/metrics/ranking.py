"""Ranking metrics, from a count of the non-matches ahead of each match."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resight.errors import InputError, require_count
from resight.metrics.inputs import Bonus, Labels, Protocol, Vectors, device_of, labelled_sides
from resight.metrics.rerank import Rerank, Reranker, expanded
from resight.metrics.scorer import Metric, Scorer, Strip
from resight.metrics.scores import Scores, measure

_WORTH_COMPILING = 2**22  # pairs
_FEW_MATCHES = 128  # past this, a pass over the row for each match costs more than sorting it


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
    bonus: Bonus = None,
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
        bonus: A SciPy sparse array [queries, items] that is added to the cosines, for evidence such
            as keypoints. Also sets `plain`.

    >>> scores = evaluate([[0]], ["a"], [[1], [2], [3]], ["a", "b", "a"], metric="euclidean")
    >>> round(scores.map, 4), scores.scored
    (0.8333, 1)
    """
    require_count(max_rank=max_rank)
    require_count(0, expand=expand)
    if not isinstance(rerank, Rerank) and rerank not in (True, False):
        raise InputError(f"rerank is True, False or a resight.metrics.Rerank, not {rerank!r}.")
    if bonus is not None and (rerank or expand):
        raise InputError("A bonus cannot go with re-ranking or query expansion.")
    device = device_of(query, device)
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )

    def scores(scorer: Scorer, reranker: Reranker | None = None) -> Scores:
        if not reranker and scorer.bonus is None and _suits_counting(protocol):
            tiles = scorer.map_strips(partial(_by_counting, protocol))
        else:
            tiles = scorer.map_rows(partial(_by_sorting, protocol, reranker))
        return Scores.of(np.concatenate(tiles), protocol, max_rank)

    scorer = Scorer(queries, items, metric, device)
    plain = scores(scorer)
    if bonus is not None:
        return replace(scores(Scorer(queries, items, metric, device, bonus=bonus)), plain=plain)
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


def _suits_counting(protocol: Protocol) -> bool:
    """A large problem, with few matches to a query in every stretch of the queries."""
    relatives = protocol.members.sizes[protocol.query_ids]
    stretches = np.array_split(relatives, len(relatives) // 512 + 1)
    large = len(protocol.query_ids) * len(protocol.gallery_ids) > _WORTH_COMPILING
    return large and all(stretch.mean() <= _FEW_MATCHES for stretch in stretches)


def _by_counting(protocol: Protocol, strip: Strip) -> np.ndarray:
    """A vectorised pass over each block for each match that anything in the block reaches."""
    from resight.metrics.kernels import count_reaching

    rows, items, is_match = protocol.all_relatives(strip.queries)
    marks = strip.scores_of(rows[is_match], items[is_match])
    marks = marks[np.lexsort((-marks, rows[is_match]))]
    matches = np.bincount(rows[is_match], minlength=len(strip.queries))
    bounds, ahead = np.append(0, matches.cumsum()), np.zeros(len(marks), int)
    for _, scores in strip.blocks(rows, items, fill=-np.inf):
        count_reaching(scores, marks, bounds, ahead)
    return measure(matches, ahead)


def _by_sorting(
    protocol: Protocol, reranker: Reranker | None, queries: range, scores: np.ndarray
) -> np.ndarray:
    def ahead(query: int) -> np.ndarray:
        row = scores[query - queries.start]
        row = reranker.rescored(query, row) if reranker else row
        own, matches = protocol.relatives(query)
        marks = np.sort(row[matches])[::-1]
        row[own] = -np.inf
        row.sort()
        return len(row) - row.searchsorted(marks)

    # A few rows at a time: with large classes, the ranks of a whole tile would dwarf its scores.
    step = max(1, 2**20 // scores.shape[1])
    batches = (
        list(map(ahead, queries[first : first + step])) for first in range(0, len(queries), step)
    )
    return np.concatenate(
        [measure(np.array(list(map(len, b))), np.concatenate(b)) for b in batches]
    )
