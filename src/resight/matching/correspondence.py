"""Which keypoints of two photos are the same marks."""

from typing import NamedTuple

import numpy as np

from resight.matching.keypoints import Keypoints

_MOST_PAIRS, _HYPOTHESES = 120, 48
_MOST_ZOOM, _SIZE_TOLERANCE = 2.5, 1.6
# A body bends, so a point may stray further the further it lies from the hypothesis.
_TOLERANCE, _BENDING = 0.04, 0.15


class Correspondence(NamedTuple):
    """A row for each pair of keypoints that are each other's nearest.

    first, second: Their places in the two photos.
    weights: How much nearer they are than the runner-up, as in Lowe's ratio test.
    is_inlier: Whether they fit the shift and zoom that most weight agrees on.
    """

    first: np.ndarray
    second: np.ndarray
    weights: np.ndarray
    is_inlier: np.ndarray

    @property
    def scores(self) -> tuple[float, float]:
        """The weight of the inliers, and of all."""
        return float(self.weights @ self.is_inlier), float(self.weights.sum())


class PairMatcher:
    """Compares one photo with others. A result depends on those two photos alone."""

    def __init__(self, probe: Keypoints):
        self._places, self._descriptors = probe.places, probe.descriptors

    def __call__(self, other: Keypoints) -> Correspondence:
        if not len(self._places) or len(other) < 2:
            return Correspondence(
                np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0, bool)
            )
        cosines = self._descriptors @ other.descriptors.T
        nearest = cosines.argmax(1)
        best = cosines[np.arange(len(cosines)), nearest]
        rows = np.flatnonzero(cosines.max(0)[nearest] == best)
        rest = cosines[rows]
        rest[np.arange(len(rows)), nearest[rows]] = 0
        closest, runner_up = np.sqrt((2 - 2 * np.stack([best[rows], rest.max(1)])).clip(0))
        order = np.argsort(closest - runner_up, kind="stable")[:_MOST_PAIRS]
        first, second = self._places[rows[order]], other.places[nearest[rows[order]]]
        weights = (runner_up - closest)[order]
        return Correspondence(first, second, weights, _inliers(first, second, weights))


def _inliers(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Upright keypoints have a size, so one pair makes a hypothesis, and no draw is needed."""
    here, there = (places[:, 0] + 1j * places[:, 1] for places in (first, second))
    zooms = second[:, 2] / first[:, 2]
    zoom, steps = zooms[:_HYPOTHESES, None], here - here[:_HYPOTHESES, None]
    errors = np.abs(there - there[:_HYPOTHESES, None] - zoom * steps)
    fits = errors**2 < zoom * (_TOLERANCE**2 + (_BENDING * np.abs(steps)) ** 2)
    fits &= _is_within(zooms / zoom, _SIZE_TOLERANCE) & _is_within(zoom, _MOST_ZOOM)
    return fits[(fits @ weights).argmax()]


def _is_within(ratios: np.ndarray, most: float) -> np.ndarray:
    return (ratios < most) & (ratios > 1 / most)
