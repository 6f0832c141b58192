"""How far a probe is from each individual, given all of that one's items."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resight.labels import Groups
from resight.metrics.geometry import unit_rows

_LEAST_GAP = 1e-6  # to a cosine of 1: about what rounding leaves
_NEAREST_ITEM = 1 / 3  # its weight, beside the centroid's
_SCORES_AT_ONCE = 2**22


def log_distance(cosines: np.ndarray | float) -> np.ndarray:
    """On this scale a difference is a ratio of distances, as in Lowe's ratio test."""
    return np.log(np.maximum(1 - np.asarray(cosines), _LEAST_GAP))


class Nearest(NamedTuple):
    """A row for each probe, with the nearest individual first.

    items: For each individual, the row of its item that is nearest.
    """

    codes: np.ndarray
    distances: np.ndarray
    items: np.ndarray


class Individuals:
    """Unit rows, with codes that run from 0 and leave none out.

    Many items bring even strangers nearer. `depth_bias` takes that back, or an individual who was
    enrolled from one photo would seldom win.
    """

    def __init__(self, vectors: np.ndarray, codes: np.ndarray, depth_bias: float = 0):
        self._groups = groups = Groups.of(codes)
        self.items, self.codes = vectors[groups.order], codes[groups.order]
        #: 0 for an individual with one item, rising towards 1.
        self.depths = (1 - groups.sizes**-0.5).astype(np.float32)
        self._starts, self._handicaps = groups.bounds[:-1], self.depths * np.float32(depth_bias)
        self._centroids = unit_rows(np.add.reduceat(self.items, self._starts))

    def __len__(self) -> int:
        return len(self._starts)

    def distances(self, probes: np.ndarray) -> np.ndarray:
        """[probes, individuals], from the log distances to the nearest item and to the centroid."""
        return np.concatenate([distances for _, distances in self._in_parts(probes)])

    def nearest(
        self, probes: np.ndarray, count: int, with_items: int = 0, leads: np.ndarray | None = None
    ) -> Nearest:
        """Up to `count` individuals for each probe, and the items of the first `with_items`.

        `leads` [probes, individuals] are what keypoints take off the distances.
        """
        parts, count = [], min(count, len(self))
        for cosines, distances in self._in_parts(probes):
            rows = np.arange(len(distances))[:, None]
            if leads is not None:
                distances, leads = distances - leads[: len(rows)], leads[len(rows) :]
            some = np.sort(distances.argpartition(count - 1)[:, :count])
            codes = some[rows, distances[rows, some].argsort(kind="stable")]
            items = self._nearest_items(cosines, codes[:, :with_items])
            parts.append((codes, distances[rows, codes], items))
        return Nearest(*map(np.concatenate, zip(*parts, strict=True)))

    def _in_parts(self, probes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Cosines with the items, and distances to the individuals."""
        step = max(1, _SCORES_AT_ONCE // len(self.items))
        for start in range(0, len(probes), step):
            some = probes[start : start + step]
            cosines = some @ self.items.T
            item = log_distance(np.maximum.reduceat(cosines, self._starts, axis=1))
            centroid = log_distance(some @ self._centroids.T)
            yield cosines, _NEAREST_ITEM * item + (1 - _NEAREST_ITEM) * centroid + self._handicaps

    def _nearest_items(self, cosines: np.ndarray, codes: np.ndarray) -> np.ndarray:
        order, bounds = self._groups
        places = [
            [bounds[code] + own[bounds[code] : bounds[code + 1]].argmax() for code in listed]
            for own, listed in zip(cosines, codes.tolist(), strict=True)
        ]
        return order[np.array(places, int)]
