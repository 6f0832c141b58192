"""Searches whose right answers are known, for photos that the model never trained on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resight.matching.individuals import Individuals
from resight.matching.margins import RIVALS, Standing

_MOST_PROBES, _SEARCHES = 2000, 2000


@dataclass(frozen=True)
class Rehearsal:
    """One model's unit embeddings, their identities' codes, and three sets of their rows.

    gallery: What is searched. It has every identity of the other two.
    known: Probes that are not in the gallery.
    strangers: Probes that are searched for with their own identity taken out of the gallery.
    """

    vectors: np.ndarray
    codes: np.ndarray
    gallery: np.ndarray
    known: np.ndarray
    strangers: np.ndarray

    @cached_property
    def enrolled(self) -> np.ndarray:
        """The codes in the gallery, rising."""
        return np.unique(self.codes[self.gallery])

    @property
    def identities(self) -> int:
        """How many the evidence comes from."""
        return len(np.unique(self.codes[self.strangers]))

    def individuals(self, depth_bias: float, one_each: bool = False) -> Individuals:
        rows = np.random.default_rng(0).permutation(self.gallery)
        _, first, codes = np.unique(self.codes[rows], return_index=True, return_inverse=True)
        kept = first if one_each else np.arange(len(rows))
        return Individuals(self.vectors[rows[kept]], codes[kept], depth_bias)

    def searches(self, among: Individuals, are_known: bool) -> "Searches":
        rows = self.known if are_known else self.strangers
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_PROBES]
        own = self.enrolled.searchsorted(self.codes[rows])
        return Searches(among.distances(self.vectors[rows]), own, are_known)

    def depth_bias(self) -> float:
        """How much nearer strangers come to an individual of endless items than to one of one."""
        deep, shallow = self.individuals(0), self.individuals(0, one_each=True)
        to_deep, to_shallow = (self.searches(each, False).to_others() for each in (deep, shallow))
        depth = deep.depths[to_deep.argmin(1)].mean()
        return float(max(0, (to_shallow.min(1) - to_deep.min(1)).mean() / depth)) if depth else 0.0


@dataclass(frozen=True)
class Searches:
    """distances: [probes, individuals]. own: The column of each probe's own identity."""

    distances: np.ndarray
    own: np.ndarray
    are_known: bool

    def to_others(self) -> np.ndarray:
        is_own = np.arange(self.distances.shape[1]) == self.own[:, None]
        return np.where(is_own, np.inf, self.distances)

    @cached_property
    def stranger_distance(self) -> float:
        """Between a photo and an individual that it does not show."""
        return float(np.median(self._rivals(np.arange(len(self.own)), RIVALS)))

    def among(self, size: int, stranger_distance: float) -> tuple[Standing, np.ndarray]:
        """In random galleries of this many individuals: the standings, and the true ranks."""
        rows = np.resize(np.arange(len(self.own)), _SEARCHES)
        field, ranks = self._rivals(rows, size - self.are_known), np.full(len(rows), RIVALS)
        if self.are_known:
            right = self.distances[rows, self.own[rows], None]
            field, ranks = np.hstack([field, right]), (field <= right).sum(1)
        return Standing.of(np.sort(field)[:, :RIVALS], stranger_distance), ranks

    def _rivals(self, rows: np.ndarray, count: int) -> np.ndarray:
        """A run of the other individuals, in a random order, from a random place for each row."""
        others, rng = self.distances.shape[1] - 1, np.random.default_rng(0)
        order, starts = rng.permutation(others), rng.integers(others, size=(len(rows), 1))
        columns = order[(starts + np.arange(min(count, others))) % others]
        return self.distances[rows[:, None], columns + (columns >= self.own[rows, None])]
