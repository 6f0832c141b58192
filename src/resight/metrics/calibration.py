"""How high a stranger scores, measured on held-out identities, for a gallery of any size."""

from dataclasses import dataclass
from itertools import pairwise
from math import expm1, log1p
from statistics import NormalDist
from typing import Self

import numpy as np

from resight.errors import InputError
from resight.labels import Groups, LabelEncoder
from resight.metrics.clustering import best_threshold
from resight.metrics.geometry import unit_rows
from resight.metrics.inputs import Bonus, Labels, Vectors, as_rows, require_same_length
from resight.metrics.scorer import Scorer

FAR = 0.01

_RATES = np.geomspace(1e-7, 1, 57)
_MOST_EACH, _MOST_IDENTITIES, _MOST_ROWS = 32, 4096, 40_000
_MOST_PROBES, _MOST_CLUSTERED = 4000, 2000
_INDEPENDENT = 10  # an identity's further photos repeat its errors, and are no more evidence
_ENOUGH_ERRORS = 3


@dataclass(frozen=True)
class Threshold:
    """score: Accept a cosine above this.
    far: The share of strangers that it is meant to accept.
    lowest_far: The least that the held-out identities can vouch for, at this size of gallery.
    supported: Whether that is low enough. If not, the score is an estimate.
    """

    score: float
    far: float
    lowest_far: float
    supported: bool


def require_rate(far: float) -> None:
    if not 0 < far <= 1:
        raise InputError(f"A false-accept rate lies between 0 and 1, such as 0.01, not {far}.")


@dataclass(frozen=True)
class Calibration:
    """scores: [photos of each identity, identities, rate]. A stranger's best score in such a
        gallery passes this one at that rate.
    trials: How many of the strangers that were tried count as independent.
    linkage: The threshold at which the identities clustered best.
    caveat: Why they were not quite held out, if so.
    """

    photos: list[int]
    identities: list[int]
    scores: list[list[list[float]]]
    trials: int
    linkage: float
    caveat: str = ""

    @classmethod
    def of(cls, embeddings: Vectors, labels: Labels, caveat: str = "", bonus: Bonus = None) -> Self:
        """From identities that the model was not trained on."""
        units, codes = unit_rows(as_rows(embeddings, "embeddings")), LabelEncoder().encode(labels)
        require_same_length("labels", len(codes), "embeddings", len(units))
        if not codes.max():
            raise InputError("Thresholds need two held-out identities or more.")
        groups, rng = Groups.of(codes), np.random.default_rng(0)
        most = int(min(np.median(groups.sizes), _MOST_EACH))
        drawn = rng.permutation(len(groups.sizes))[: min(_MOST_ROWS // most, _MOST_IDENTITIES)]
        members = [rng.permutation(groups.rows(code))[:_MOST_EACH] for code in drawn]
        rows, owners = np.concatenate(members), np.arange(len(drawn)).repeat([*map(len, members)])
        probes = rng.permutation(len(rows))[:_MOST_PROBES]
        gallery = np.stack([np.resize(own, most) for own in members], axis=1)  # [photo, identity]
        photos, identities = _doublings(most), _doublings(len(drawn) - 1)
        scores = _tails(units, bonus, rows[probes], owners[probes], gallery, photos, identities)
        trials = int(np.bincount(owners[probes]).clip(0, _INDEPENDENT).sum())
        some = rows[:_MOST_CLUSTERED]
        cosines = units[some] @ units[some].T
        cosines += 0 if bonus is None else bonus[some][:, some].toarray()
        linkage = best_threshold(cosines, owners[:_MOST_CLUSTERED])
        return cls(photos, identities, scores.round(6).tolist(), trials, linkage, caveat)

    def threshold(self, far: float = FAR, identities: int = 1, items: int = 1) -> Threshold:
        """For a gallery of so many items of so many identities. The default is for one pair."""
        require_rate(far)
        if far == 1:
            return Threshold(-1.0, far, far, True)
        each = max(1, items / max(1, identities))
        # A photo beyond those that were measured adds less risk than a new identity would.
        size = max(1, identities) * max(1, each / self.photos[-1]) ** 0.5
        column = int(np.searchsorted(self.identities, size, "right")) - 1
        # Such a gallery is several of the nearest measured one, each with a chance to err.
        times = size / self.identities[column]
        rate = -expm1(log1p(-far) / times)
        least = _ENOUGH_ERRORS * self.identities[column] / (self.trials * self.identities[-1])
        by_photos = [_score_at(rate, own[column], least) for own in self.scores]
        score = float(np.interp(np.log(each), np.log(self.photos), by_photos))
        score = 1 - (1 - score) * self._caution(self.scores[0][column], rate)
        lowest = 1 - (1 - min(least, 1)) ** times
        return Threshold(score, far, lowest, far >= lowest)

    def _caution(self, scores: list[float], rate: float) -> float:
        """Shrinks the gap to a cosine of 1 by the standard error that so few identities leave."""
        middle, high = 1 - np.interp(np.log([0.5, 0.16]), np.log(_RATES), scores)
        deviation = np.log(max(middle, 1e-6) / max(high, 1e-6))
        reach = max(0.0, -NormalDist().inv_cdf(min(max(rate, 1e-15), 0.5)))
        return float(np.exp(-deviation * reach / np.sqrt(2 * (self.identities[-1] + 1))))


def _score_at(rate: float, scores: list[float], least: float) -> float:
    """Below the `least` measurable rate, the gap to a cosine of 1 goes on shrinking as it did."""
    least = min(least, 0.1)
    wide = min(30 * least, 0.6)
    measured, near, far = np.interp(np.log([rate, least, wide]), np.log(_RATES), scores)
    if rate >= least or near >= 1:
        return measured
    slope = np.log((1 - far) / (1 - near)) / np.log(wide / least)
    return max(measured, 1 - (1 - near) * (rate / least) ** slope)


def _doublings(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))})


def _tails(
    units: np.ndarray,
    bonus: Bonus,
    probes: np.ndarray,
    owners: np.ndarray,
    gallery: np.ndarray,
    photos: list[int],
    sizes: list[int],
) -> np.ndarray:
    """Each probe is a stranger to the other identities, dealt into galleries of each size."""
    count, rng = gallery.shape[1], np.random.default_rng(0)
    best, tails = np.full((len(probes), count), -1, np.float32), []
    others = np.arange(count) != owners[:, None]
    for first, last in pairwise([0, *photos]):
        items = gallery[first:last].ravel()
        own = None if bonus is None else bonus[probes][:, items]
        scorer = Scorer(units[probes], units[items], "cosine", as_is=True, bonus=own)
        tops = scorer.map_rows(lambda rows, scores: scores.reshape(len(rows), -1, count).max(1))
        rivals = np.maximum(best, np.concatenate(tops), out=best)[others].reshape(len(best), -1)
        rivals = rng.permuted(rivals, axis=1).T.copy()
        for size in sizes:
            dealt = rivals[: len(rivals) // size * size].reshape(size, -1)
            rising = np.sort(dealt.max(0))
            tails.append(rising[-1 - (_RATES * (len(rising) - 1)).astype(int)])
    return np.array(tails, float).reshape(len(photos), len(sizes), -1)
