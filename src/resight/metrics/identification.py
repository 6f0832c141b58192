"""Who is this? By a vote of neighbours, with strangers about, or from one example of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from resight.errors import InputError, require_count
from resight.labels import Groups, LabelEncoder
from resight.metrics.inputs import (
    Bonus,
    Labels,
    Vectors,
    device_of,
    labelled_sides,
    require_same_length,
)
from resight.metrics.scorer import Best, Metric, Scorer
from resight.metrics.verification import OperatingPoint, errors_allowed

FPIRS = (0.1, 0.01)
_OWN = -1


def knn_accuracy(
    query: Vectors,
    query_ids: Labels,
    gallery: Vectors | None = None,
    gallery_ids: Labels | None = None,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
    metric: Metric = "cosine",
    *,
    k: int = 5,
    device: Any = None,
    bonus: Bonus = None,
) -> float:
    """The share of queries whose k nearest items vote for the right identity.

    A tied vote goes to the identity with the nearest item. Queries with no match are skipped.
    """
    require_count(k=k)
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )

    def count_right(rows: range, scores: np.ndarray) -> int:
        right = 0
        for row, values in zip(rows, scores, strict=True):
            own, matches = protocol.relatives(row)
            marks = np.sort(values[matches])[-k:]
            values[own] = -np.inf
            best = Best(1, min(k, len(items)))
            best.merge(0, values[None])
            rivals = best.columns[best.columns >= 0]
            voters = np.append(protocol.gallery_ids[rivals], np.full(len(marks), _OWN))
            # Rivals stand first and the sort is stable, so a tie goes against the model.
            nearest = np.argsort(-np.append(values[rivals], marks), kind="stable")[:k]
            right += bool(len(marks)) and Counter(voters[nearest]).most_common(1)[0][0] == _OWN
        return right

    right = Scorer(queries, items, metric, device_of(query, device), bonus=bonus).map_rows(
        count_right
    )
    return float(sum(right) / np.count_nonzero(protocol.match_counts()))


@dataclass(frozen=True)
class OpenSet:
    """For each FPIR, the share of known queries that are both accepted and named rightly."""

    dir_at_fpir: dict[float, OperatingPoint]
    known: int
    strangers: int

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"dir_at_fpir": [asdict(point) for point in self.dir_at_fpir.values()]}


def open_set(
    query: Vectors,
    query_ids: Labels,
    gallery: Vectors | None = None,
    gallery_ids: Labels | None = None,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
    metric: Metric = "cosine",
    *,
    fpirs: Sequence[float] = FPIRS,
    all_as_strangers: bool = False,
    device: Any = None,
    bonus: Bonus = None,
) -> OpenSet:
    """Detection and identification rates, with thresholds set on strangers' best scores.

    Strangers are the queries whose identity the gallery lacks. If there are none, or with
    `all_as_strangers`, every query also plays one, against the gallery less its own identity.
    """
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )

    def bests(rows: range, scores: np.ndarray) -> np.ndarray:
        right = np.empty(len(rows), np.float32)
        for place, (row, values) in enumerate(zip(rows, scores, strict=True)):
            own, matches = protocol.relatives(row)
            right[place] = values[matches].max(initial=-np.inf)
            values[own] = -np.inf
        return np.stack([right, scores.max(1)])

    scorer = Scorer(queries, items, metric, device_of(query, device), bonus=bonus)
    right, wrong = np.hstack(scorer.map_rows(bests))
    absent = protocol.members.sizes[protocol.query_ids] == protocol.leave_one_out
    strangers = np.sort(wrong if all_as_strangers or not absent.any() else wrong[absent])[::-1]
    if np.isinf(strangers).any():
        raise InputError("Open-set identification needs at least two identities in the gallery.")
    known, points = int(np.isfinite(right).sum()), {}
    for fpir in fpirs:
        threshold = strangers[errors_allowed(fpir, len(strangers))]
        found = np.count_nonzero(right > np.maximum(wrong, threshold)) / known
        points[fpir] = OperatingPoint.of(
            fpir, found, scorer.in_user_units(threshold), len(strangers)
        )
    return OpenSet(points, known, len(strangers))


def one_shot(
    embeddings: Vectors,
    ids: Labels,
    cameras: Labels | None = None,
    metric: Metric = "cosine",
    *,
    ways: int = 20,
    groups: Labels | None = None,
    trials: int = 10_000,
    seed: int = 0,
    bonus: Bonus = None,
) -> float:
    """N-way one-shot accuracy: how often a query is nearest its match, among one row each of N.

    With `groups` (a label for each row, such as its alphabet), rivals share the query's group.
    """
    require_count(trials=trials)
    rows, _, protocol = labelled_sides(embeddings, ids, None, None, cameras, None)
    members = protocol.members
    group = np.zeros(len(rows), int) if groups is None else LabelEncoder().encode(groups, "groups")
    require_same_length("groups", len(group), "embeddings", len(rows))
    home = group[members.order[members.bounds[:-1]]]  # of each identity
    if (home[protocol.query_ids] != group).any():
        raise InputError("Each identity must lie in one group.")
    peers = Groups.of(home)
    usable = np.flatnonzero((protocol.match_counts() > 0) & (peers.sizes[group] >= ways))
    if ways < 2 or not len(usable):
        raise InputError(f"A trial takes 2 to {peers.sizes.max():,} identities here, not {ways}.")
    rng, sizes = np.random.default_rng(seed), members.sizes
    queries, shown = rng.choice(usable, trials), np.empty((trials, ways), int)
    for query, trial in zip(queries, shown, strict=True):
        drawn = rng.choice(peers.rows(group[query]), ways, replace=False)
        rivals = drawn[drawn != protocol.query_ids[query]][: ways - 1]
        trial[0] = rng.choice(protocol.relatives(query)[1])
        trial[1:] = members.order[members.bounds[rivals] + rng.integers(sizes[rivals])]
    scorer = Scorer(rows, rows, metric, bonus=bonus)
    scores = scorer.pairs(queries.repeat(ways), shown.ravel()).reshape(trials, ways)
    return float(np.mean(scores[:, 0] > scores[:, 1:].max(1)))
