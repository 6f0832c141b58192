"""Searches whose right answers are known, for photos that the model never trained on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from resight.matching.fusion import Fusion
from resight.matching.individuals import Individuals
from resight.matching.keypoint_search import Compared, KeypointSearch
from resight.matching.margins import RIVALS, Standing

_MOST_PROBES, _SEARCHES = 2000, 2000
MOST_COMPARED = 400  # probes, whose keypoints take a twentieth of a second each


@dataclass(frozen=True)
class Rehearsal:
    """One model's unit embeddings, their identities' codes, and three sets of their rows.

    gallery: What is searched. It has every identity of the other two.
    known: Probes that are not in the gallery.
    strangers: Probes that are searched for with their own identity taken out of the gallery.
    keypoints: Of every row. They count once there is a `fusion`.
    """

    vectors: np.ndarray
    codes: np.ndarray
    gallery: np.ndarray
    known: np.ndarray
    strangers: np.ndarray
    keypoints: np.ndarray | None = None
    fusion: Fusion | None = None
    _comparisons: dict[bool, Compared] = field(default_factory=dict)  # which `replace` keeps

    @cached_property
    def enrolled(self) -> np.ndarray:
        """The codes in the gallery, rising."""
        return np.unique(self.codes[self.gallery])

    @property
    def identities(self) -> int:
        """How many the evidence comes from."""
        return len(np.unique(self.codes[self.strangers]))

    def with_keypoints(self, keypoints: np.ndarray) -> "Rehearsal":
        """On fewer probes, if there are many."""
        rng = np.random.default_rng(0)
        known = np.sort(rng.permutation(self.known)[:MOST_COMPARED])
        others = rng.permutation(np.setdiff1d(self.strangers, known))[: MOST_COMPARED - len(known)]
        return Rehearsal(
            self.vectors, self.codes, self.gallery, known, np.union1d(known, others), keypoints
        )

    def best_fusion(self, probes: np.ndarray) -> Fusion | None:
        """For these of the known rows. None if keypoints do not help to find them."""
        gallery, own = self.individuals(0), self.enrolled.searchsorted(self.codes[probes])
        distances = gallery.distances(self.vectors[probes])
        return Fusion.fitted(self._compared(probes, False), distances, own, gallery.depths)

    def individuals(self, depth_bias: float, one_each: bool = False) -> Individuals:
        rows, codes = self._items(one_each)
        return Individuals(self.vectors[rows], codes, depth_bias)

    def leads(self, probes: np.ndarray, one_each: bool = False) -> np.ndarray | None:
        """What keypoints take off these rows' distances to the individuals."""
        shape = len(probes), len(self.enrolled)
        return self.fusion.leads(self._compared(probes, one_each), shape) if self.fusion else None

    def searches(self, depth_bias: float, one_each: bool, are_known: bool = False) -> "Searches":
        rows = self.known if are_known else self.strangers
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_PROBES]
        distances = self.individuals(depth_bias, one_each).distances(self.vectors[rows])
        if (leads := self.leads(rows, one_each)) is not None:
            distances -= leads
        return Searches(distances, self.enrolled.searchsorted(self.codes[rows]), are_known)

    def depth_bias(self) -> float:
        """How much nearer strangers come to an individual of endless items than to one of one."""
        to_deep, to_shallow = (self.searches(0, one_each).to_others() for one_each in (False, True))
        depth = self.individuals(0).depths[to_deep.argmin(1)].mean()
        return float(max(0, (to_shallow.min(1) - to_deep.min(1)).mean() / depth)) if depth else 0.0

    def _items(self, one_each: bool) -> tuple[np.ndarray, np.ndarray]:
        """Their rows, and their individuals."""
        rows = np.random.default_rng(0).permutation(self.gallery)
        _, first, codes = np.unique(self.codes[rows], return_index=True, return_inverse=True)
        return (rows[first], codes[first]) if one_each else (rows, codes)

    def _compared(self, probes: np.ndarray, one_each: bool) -> Compared:
        """Some of the strangers' rows, which include the known ones, with the individuals."""
        if one_each not in self._comparisons:
            assert self.keypoints is not None
            rows, codes = self._items(one_each)
            items, search = self.vectors[rows], KeypointSearch(self.keypoints[rows].__getitem__)
            numbers, found, scores = search.compared(
                list(self.keypoints[self.strangers]),
                lambda number: items @ self.vectors[self.strangers[number]],
                codes,
            )
            self._comparisons[one_each] = Compared(self.strangers[numbers], codes[found], scores)
        rows, codes, scores = self._comparisons[one_each]
        places = np.full(len(self.codes), -1)
        places[probes] = np.arange(len(probes))
        is_asked = places[rows] >= 0
        return Compared(places[rows[is_asked]], codes[is_asked], scores[is_asked])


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
