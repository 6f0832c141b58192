"""Weighing keypoints against the embedding, as each data set deserves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from resight.matching.keypoint_search import PHOTOS_EACH, Compared, KeypointSearch
from resight.matching.keypoints import Keypoints
from resight.metrics.inputs import Bonus

# The logit of an individual weighs its distance, its depth, and the two scores of its keypoints.
_USUAL, _DEVIATIONS = np.array([12, 0, 1.5, 0]), np.array([8, 8, 1, 1])
_LEAST_GAIN = 0.02  # as a share of the log loss
_LEAST_CHANCE = 0.05


@dataclass(frozen=True)
class Fusion:
    """Keypoints take a lead off the log distance. The lists go with a pair's two scores.

    chance: What photos of two look-alikes typically score. Only what exceeds it is evidence.
    weights: Of the logarithm of that evidence.
    """

    chance: list[float]
    weights: list[float]

    @classmethod
    def fitted(
        cls, compared: Compared, distances: np.ndarray, own: np.ndarray, depths: np.ndarray
    ) -> "Fusion | None":
        """The weights under which the probes' `own` individuals are likeliest. None if they are
        hardly likelier than without keypoints.

        `distances` is [probes, individuals], and the items of `compared` are those individuals.
        """
        if not (is_rival := compared.items != own[compared.probes]).any():
            return None
        chance = np.median(compared.scores[is_rival], axis=0).clip(_LEAST_CHANCE).round(4).tolist()
        plain = np.stack(np.broadcast_arrays(-distances, depths), axis=-1)
        evidence = cls(chance, [])._evidence(compared, distances.shape)
        _, before = _likeliest(plain, own)
        values, after = _likeliest(np.concatenate([plain, evidence], axis=-1), own)
        if after >= (1 - _LEAST_GAIN) * before:
            return None
        return cls(chance, (values[2:] / values[0]).round(4).tolist())

    def leads(self, compared: Compared, shape: tuple[int, ...]) -> np.ndarray:
        """[probes, individuals], where the items of `compared` are those individuals."""
        return self._evidence(compared, shape) @ self.weights

    def cosines(self, cosines: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Of pairs of photos, raised by the lead that their keypoints' scores give."""
        leads = np.log1p(self._excess(scores)) @ self.weights
        return 1 - (1 - cosines).clip(0) * np.exp(-leads)

    def bonus(
        self,
        probes: Sequence[Keypoints],
        items: Sequence[Keypoints],
        cosines: Callable[[int], np.ndarray],
    ) -> Bonus:
        """What keypoints add to the cosines between photos. `cosines` is as for `compared`."""
        from scipy.sparse import csr_array

        search = KeypointSearch(items.__getitem__)
        rows, columns, scores = search.compared(probes, cosines, np.arange(len(items)))
        each = np.split(columns, rows.searchsorted(np.arange(1, len(probes))))
        plain = np.concatenate([cosines(row)[own] for row, own in enumerate(each)])
        gains = (self.cosines(plain, scores) - plain).clip(0).astype(np.float32)
        return csr_array((gains, (rows, columns)), (len(probes), len(items)))

    def bonus_among(self, keypoints: Sequence[Keypoints], units: np.ndarray) -> Bonus:
        """Symmetric, between each photo and the others."""

        def cosines(row: int) -> np.ndarray:
            return np.where(np.arange(len(units)) == row, -np.inf, units @ units[row])

        bonus = self.bonus(keypoints, keypoints, cosines)
        return bonus.maximum(bonus.T).tocsr()

    def _excess(self, scores: np.ndarray) -> np.ndarray:
        return (scores / self.chance - 1).clip(0)

    def _evidence(self, compared: Compared, shape: tuple[int, ...]) -> np.ndarray:
        cells, totals = compared.probes * shape[1] + compared.items, []
        for excess in self._excess(compared.scores).T:
            order = np.lexsort((-excess, cells))
            best = order[
                np.arange(len(order)) - cells[order].searchsorted(cells[order]) < PHOTOS_EACH
            ]
            totals.append(np.bincount(cells[best], excess[best], shape[0] * shape[1]))
        return np.log1p(np.stack(totals, axis=-1)).reshape(*shape, len(totals))


def _likeliest(features: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, float]:
    """A conditional logit over [probes, individuals, features]: its weights, and its log loss."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    rows, count = np.arange(len(own)), features.shape[-1]

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs, strays = (
            log_softmax(features @ values, 1),
            (values - _USUAL[:count]) / _DEVIATIONS[:count],
        )
        gradient = np.tensordot(np.exp(logs), features) - features[rows, own].sum(0)
        return strays @ strays / 2 - logs[rows, own].sum(), gradient + strays / _DEVIATIONS[:count]

    bounds = [(1, None), (None, None), (0, None), (0, None)][:count]
    values = minimize(cost, _USUAL[:count], jac=True, bounds=bounds).x
    return values, float(-log_softmax(features @ values, 1)[rows, own].sum())
