"""Each identity as a centre and a spread, and how well a sample fits one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from resight.metrics.scorer import Scorer

_PRIOR = 4  # samples' worth of the usual spread that each identity is lent
_TINY = 1e-6


def sums_by(codes: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return csr_array((weights.astype(np.float32), (codes, np.arange(len(codes))))) @ rows


def squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@dataclass(frozen=True)
class Centres:
    """sizes: In samples' worth. spreads: The mean squared distance from the true centre."""

    means: np.ndarray
    sizes: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> "Centres":
        totals = np.bincount(codes, weights)
        means = sums_by(codes, x, weights / totals[codes])
        sizes = totals**2 / np.bincount(codes, weights**2)
        scatters = sizes * (np.bincount(codes, weights * squares(x)) / totals - squares(means))
        usual = max(scatters.sum() / max((sizes - 1).sum(), _TINY), _TINY)
        return cls(means, sizes, (scatters.clip(0) + _PRIOR * usual) / (sizes - 1 + _PRIOR))

    def allowance(self, codes: np.ndarray | slice, sizes: np.ndarray) -> np.ndarray:
        """What a squared distance from a mean of so many samples is divided by.

        A loose identity is allowed more, but only by the root: wrong labels loosen one too.
        """
        return (1 + 1 / sizes) * np.sqrt(self.spreads[codes])

    def nearest_others(
        self, x: np.ndarray, codes: np.ndarray, allowance: np.ndarray, softness: float = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: the identity other than its own that fits it best, the misfit, and the
        crowd, which is Σ exp(-misfit / softness) over all others, as a multiple of the best's.
        """
        scorer = Scorer(x, self.means, "euclidean")
        factors = (scorer.in_user_units(-1.0) ** 2 / allowance).astype(np.float32)

        def best(rows: range, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores *= factors
            scores[np.arange(len(rows)), codes[rows]] = -np.inf
            others = scores.argmax(1)
            if not softness:
                return others, np.ones(len(rows))
            scores -= scores[np.arange(len(rows)), others, None]
            scores.clip(-30 * softness, None, out=scores)  # denormal numbers are slow
            scores /= np.float32(softness)
            return others, np.exp(scores, out=scores).sum(1)

        others, crowd = map(np.concatenate, zip(*scorer.map_rows(best), strict=True))
        return others, squares(x - self.means[others]) / allowance[others], crowd
