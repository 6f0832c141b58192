"""Scoring probes against some of a gallery's individuals, with or without keypoints."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from resight.gallery.answers import Candidate
from resight.gallery.entries import Name
from resight.labels import Groups, LabelEncoder
from resight.matching.decision import UNKNOWN, Decider, Strictness
from resight.matching.fusion import Fusion
from resight.matching.individuals import Individuals, Nearest
from resight.matching.keypoint_search import Compared, KeypointSearch
from resight.matching.keypoints import Keypoints
from resight.matching.margins import RIVALS
from resight.metrics.inputs import require_same_length

_ENCOUNTERS_AT_ONCE = 64


class Identified(NamedTuple):
    decision: str
    candidates: list[Candidate]


def pooled(
    probes: np.ndarray, encounters: Iterable[Hashable] | None
) -> tuple[np.ndarray, Sequence[int]]:
    """Each encounter's mean, and which is each probe's.

    The means are not scaled to length 1, so that a product with one is still the mean cosine.
    """
    if encounters is None:
        return probes, range(len(probes))
    codes = LabelEncoder().encode(encounters, "encounters")
    require_same_length("encounters", len(codes), "vectors", len(probes))
    groups = Groups.of(codes)
    sums = np.add.reduceat(probes[groups.order], groups.bounds[:-1])
    return sums / groups.sizes[:, None].astype(np.float32), codes.tolist()


class Probes(NamedTuple):
    """vectors, keypoints: Of each photo. means, encounters: As `pooled` gives them."""

    vectors: np.ndarray
    keypoints: list[Keypoints] | None
    means: np.ndarray
    encounters: Sequence[int]


class Enrolled:
    """The individuals of some items. Those under the name "unknown" are nobody's."""

    def __init__(self, ids: np.ndarray, vectors: np.ndarray, names: list[Name], depth_bias: float):
        encoder, self._rows = LabelEncoder(), np.flatnonzero([name != UNKNOWN for name in names])
        codes = encoder.encode(name for name in names if name != UNKNOWN)
        self._names, self._ids, self._vectors = encoder.names, ids, vectors
        self._owners = np.full(len(ids), -1)
        self._owners[self._rows] = codes
        self.individuals = (
            Individuals(vectors[self._rows], codes, depth_bias) if len(codes) else None
        )

    def decisions(
        self, means: np.ndarray, k: int, decider: Decider, strictness: Strictness
    ) -> list[Identified]:
        if not self.individuals:
            return [Identified(UNKNOWN, []) for _ in means]
        return self._decided(self._nearest(means, k), k, decider, strictness)

    def fused_decisions(
        self,
        probes: Probes,
        search: KeypointSearch,
        fusion: Fusion,
        k: int,
        decider: Decider,
        strictness: Strictness,
    ) -> list[Identified]:
        """The search's rows are these items'. An encounter's lead is the mean of its photos'."""
        (order, bounds), decisions = Groups.of(np.array(probes.encounters)), []
        for start in range(0, len(probes.means), _ENCOUNTERS_AT_ONCE):
            edges = bounds[start : start + _ENCOUNTERS_AT_ONCE + 1]
            photos, sizes = order[edges[0] : edges[-1]], np.diff(edges)
            compared, cosines = self._compared(probes, photos, search)
            owners = self._owners[compared.items]
            leads = fusion.leads(compared._replace(items=owners), (len(photos), len(self._names)))
            leads = np.add.reduceat(leads, edges[:-1] - edges[0]) / sizes[:, None]
            nearest = self._nearest(probes.means[start : start + len(sizes)], k, leads)
            # A candidate is shown by the item that is nearest once keypoints count.
            encounters = np.arange(len(sizes)).repeat(sizes)[compared.probes]
            for pair in fusion.cosines(cosines, compared.scores).argsort():
                row = encounters[pair]
                nearest.items[row, nearest.codes[row, :k] == owners[pair]] = compared.items[pair]
            decisions += self._decided(nearest, k, decider, strictness)
        return decisions

    def _compared(
        self, probes: Probes, photos: np.ndarray, search: KeypointSearch
    ) -> tuple[Compared, np.ndarray]:
        """And the cosine of each pair."""
        assert probes.keypoints
        vectors = probes.vectors[photos]
        cosines = np.where(self._owners < 0, -np.inf, vectors @ self._vectors.T)
        compared = search.compared(
            [probes.keypoints[row] for row in photos], cosines.__getitem__, self._owners
        )
        return compared, cosines[compared.probes, compared.items]

    def _nearest(self, means: np.ndarray, k: int, leads: np.ndarray | None = None) -> Nearest:
        assert self.individuals
        nearest = self.individuals.nearest(means, max(k, RIVALS), k, leads)
        return nearest._replace(items=self._rows[nearest.items])

    def _decided(
        self, nearest: Nearest, k: int, decider: Decider, strictness: Strictness
    ) -> list[Identified]:
        decisions, probabilities = decider.decide(nearest.distances, strictness)
        lists = (
            each[:, :k].tolist()
            for each in (nearest.codes, probabilities, self._ids[nearest.items])
        )
        return [
            Identified(decision, [*map(Candidate, map(self._names.__getitem__, own), shares, ids)])
            for decision, own, shares, ids in zip(decisions.tolist(), *lists, strict=True)
        ]
