"""Ranking scores: each query's, and their means."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from resight.errors import InputError
from resight.labels import Groups, LabelEncoder
from resight.metrics.inputs import Protocol

_RATES = ["ap", "ap_trapezoid", "inp", "ap_at_r", "r_precision"]
_MEASURES = np.dtype([("matches", int), ("first_rank", int), *((name, float) for name in _RATES)])
_QUERIES = np.dtype([("row", int), ("identity", object), ("camera", object), *_MEASURES.descr])


def measure(matches: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """A record for each query, from its number of matches and the non-matches ahead of each."""
    records = np.zeros(len(matches), _MEASURES)
    records["matches"] = matches
    scored = records["matches"] > 0
    total = records["matches"][scored]
    starts = total.cumsum() - total
    found = np.arange(1, total.sum() + 1) - starts.repeat(total)
    rank = ahead + found
    precision, early = found / rank, rank <= total.repeat(total)
    before = np.divide(found - 1, rank - 1, out=np.ones(len(rank)), where=rank > 1)
    for name, terms in {
        "ap": precision,
        "ap_trapezoid": (before + precision) / 2,
        "ap_at_r": precision * early,
        "r_precision": early,
    }.items():
        records[name][scored] = np.add.reduceat(terms, starts, dtype=float) / total
    records["first_rank"][scored] = rank[starts]
    records["inp"][scored] = precision[starts + total - 1]
    return records


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Rates in [0, 1], each a mean over the queries that have a match.

    queries: A record for each such query: row, identity, camera, matches, first_rank, ap,
        ap_trapezoid, inp, ap_at_r and r_precision.
    plain: The scores before re-ranking, query expansion or a bonus, if one was used.
    """

    queries: np.ndarray
    skipped: int
    gallery_size: int
    max_rank: int = 50
    plain: "Scores | None" = field(default=None)

    @classmethod
    def of(cls, measures: np.ndarray, protocol: Protocol, max_rank: int) -> "Scores":
        rows = np.flatnonzero(measures["matches"])
        queries = np.empty(len(rows), _QUERIES)
        queries["row"] = rows
        queries["identity"] = np.fromiter(protocol.id_names, object)[protocol.query_ids[rows]]
        if protocol.query_cameras is not None:
            queries["camera"] = np.fromiter(protocol.camera_names, object)[
                protocol.query_cameras[rows]
            ]
        queries[["matches", "first_rank", *_RATES]] = measures[rows]
        return cls(queries, len(measures) - len(rows), len(protocol.gallery_ids), max_rank)

    @classmethod
    def pooled(cls, folds: "list[Scores]") -> "Scores":
        """Over the queries of all folds. The gallery's size is their mean."""
        size = round(sum(fold.gallery_size for fold in folds) / len(folds))
        queries = np.concatenate([fold.queries for fold in folds])
        return cls(queries, sum(fold.skipped for fold in folds), size, folds[0].max_rank)

    @property
    def scored(self) -> int:
        return len(self.queries)

    @cached_property
    def identities(self) -> int:
        """How many identities the scored queries come from."""
        return len(set(self.queries["identity"]))

    @property
    def map(self) -> float:
        return self._mean("map")

    @property
    def map_trapezoid(self) -> float:
        """mAP as Market-1501's MATLAB code integrates it."""
        return self._mean("map_trapezoid")

    @property
    def minp(self) -> float:
        return self._mean("minp")

    @property
    def map_at_r(self) -> float:
        return self._mean("map_at_r")

    @property
    def r_precision(self) -> float:
        return self._mean("r_precision")

    @property
    def mrr(self) -> float:
        return self._mean("mrr")

    @cached_property
    def cmc(self) -> np.ndarray:
        """cmc[k - 1] is the share of queries with a match in their first k."""
        ranks = np.minimum(self.queries["first_rank"] - 1, self.max_rank)
        return np.bincount(ranks, minlength=self.max_rank)[: self.max_rank].cumsum() / self.scored

    def recall_at(self, k: int) -> float:
        """CMC at any rank."""
        return self._mean(f"rank{k}")

    def interval(
        self, score: str = "map", level: float = 0.95, seed: int = 0
    ) -> tuple[float, float]:
        """A percentile bootstrap over identities, since one identity's queries are not independent.

        `score` is a property's name, or "rank1", "rank5" and so on. One identity gives (0, 1).
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}.")
        codes = LabelEncoder().encode(self.queries["identity"])
        sums, sizes = np.bincount(codes, self._of_each_query(score)), np.bincount(codes)
        if len(sizes) < 2:
            return 0.0, 1.0
        rng = np.random.default_rng(seed)
        draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(1000))
        means = [sums[draw].sum() / sizes[draw].sum() for draw in draws]
        low, high = np.quantile(means, [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    def by_identity(self) -> dict[Any, "Scores"]:
        return self._grouped("identity")

    def by_camera(self) -> dict[Any, "Scores"]:
        """By the query's camera. Empty without cameras."""
        return {} if self.queries["camera"][0] is None else self._grouped("camera")

    def summary(self) -> dict[str, Any]:
        """The figures as plain numbers and lists, ready for JSON."""
        rates = ["map", "rank1", "rank5", "rank10", "minp", "map_at_r", "r_precision", "mrr"]
        return {
            **{name: self._mean(name) for name in [*rates, "map_trapezoid"]},
            "intervals": {name: list(self.interval(name)) for name in ("map", "rank1")},
            "cmc": self.cmc.tolist(),
            "scored": self.scored,
            "skipped": self.skipped,
            "identities": self.identities,
            "gallery_size": self.gallery_size,
        }

    def __repr__(self) -> str:
        return (
            f"Scores(map={self.map:.4f}, rank1={self.cmc[0]:.4f}, minp={self.minp:.4f}, "
            f"scored={self.scored}, skipped={self.skipped}, identities={self.identities}, "
            f"gallery_size={self.gallery_size})"
        )

    def _mean(self, score: str) -> float:
        return float(self._of_each_query(score).mean())

    def _of_each_query(self, score: str) -> np.ndarray:
        if score == "mrr":
            return 1 / self.queries["first_rank"]
        if score.removeprefix("rank").isdigit():
            return self.queries["first_rank"] <= int(score.removeprefix("rank"))
        if score.removeprefix("m") in _RATES:
            return self.queries[score.removeprefix("m")]
        raise InputError(f"Unknown score {score!r}. Try map, rank1, minp, map_at_r or mrr.")

    def _grouped(self, column: str) -> dict[Any, "Scores"]:
        encoder = LabelEncoder()
        groups = Groups.of(encoder.encode(self.queries[column]))
        return {
            name: Scores(self.queries[groups.rows(code)], 0, self.gallery_size, self.max_rank)
            for code, name in enumerate(encoder.names)
        }
