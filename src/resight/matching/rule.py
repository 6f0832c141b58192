"""The numbers that turn a standing into probabilities and into "unknown", and their fit."""

from typing import NamedTuple

import numpy as np

from resight.matching.margins import RIVALS, Standing

#: Of all photos that are searched for, the share that the probabilities expect to be strangers'.
STRANGER_SHARE = 0.1
#: Known photos do no worse than strangers', so it is safe to turn away this share of the latter.
SAFELY_UNKNOWN = 0.07
_SAFE_PROMINENCE = 1.7  # which about that share of strangers fall short of, on any data
_KNOWN_UNKNOWN = 0.04  # later sightings fare a little worse than those that were held back
_USUAL = 1.4, 0.8, -0.8  # sharpness, slope and offset
_PRECISIONS = 0.3, 0.3, 0.03  # of the prior on each
_PRIOR_IDENTITIES = 3


class Rule(NamedTuple):
    """For a gallery of one size and depth.

    scale: Of strangers' margins. The leads are divided by it.
    sharpness: Among the individuals, each one's logit is this × its lead.
    slope, offset: The logit that it is any of them is slope × the first one's lead + offset.
    least_prominence, most_distance: A probe that is beyond both is unknown.
    """

    scale: float
    sharpness: float
    slope: float
    offset: float
    least_prominence: float
    most_distance: float

    @classmethod
    def from_strangers(cls, scale: float, identities: int, most_distance: float) -> "Rule":
        """Where nothing shows how new photos of known individuals fare.

        `most_distance` is what the safe share of strangers lie beyond.
        """
        if identities >= RIVALS:
            return cls(scale, *_USUAL, _SAFE_PROMINENCE, -100)
        return cls(scale, *_USUAL, RIVALS, most_distance)

    @classmethod
    def fitted(
        cls, scale: float, strangers: Standing, known: Standing, ranks: np.ndarray, identities: int
    ) -> "Rule":
        """`ranks` are those of the known probes' own identities, from 0."""
        weights = _likeliest(known.leads / scale, ranks, strangers.leads / scale, identities)
        return cls(scale, *weights, *_limits(known, identities))

    def probabilities(self, standing: Standing) -> np.ndarray:
        """[probes, individuals]. What they leave of 1 is the chance that it is none of them."""
        leads = standing.leads / self.scale
        shares = np.exp(self.sharpness * (leads - leads[:, :1]))
        listed = np.exp(_log_sigmoid(self.slope * leads[:, :1] + self.offset))
        shares *= listed / shares[:, :RIVALS].sum(1, keepdims=True)
        # Any further ones take their small shares out of what is left.
        left, further = 1 - listed, shares[:, RIVALS:]
        further *= left / (left + further.sum(1, keepdims=True)).clip(1e-300)
        return shares

    def is_unknown(self, standing: Standing) -> np.ndarray:
        """Either limit alone would turn known photos away: the distance when the photos change in
        kind, and the prominence when the gallery grows.
        """
        is_distant = standing.distance > self.most_distance
        return is_distant & (standing.prominence < self.least_prominence)


def _limits(known: Standing, identities: int) -> tuple[float, float]:
    """Both lie at one rank: the one that leaves few known probes beyond the two together."""
    signs = np.stack([known.prominence.round(3), -known.distance])
    rising = np.sort(signs)
    places = np.max([own.searchsorted(s) for own, s in zip(rising, signs, strict=True)], axis=0)
    # The worst of a few identities may well be better than the worst to come.
    share, error = _KNOWN_UNKNOWN * identities / (identities + 20), 4 / identities
    # Each must also do alone, since the delivered model's distances are not quite the rehearsal's.
    place = min(np.quantile(places, share), 2 * share * len(places))
    prominence, nearness = rising[:, int(place)]
    return float(prominence) + 1e-3, float(error * known.distance.std() - nearness)


def _likeliest(
    leads: np.ndarray, ranks: np.ndarray, strangers: np.ndarray, identities: int
) -> tuple[float, float, float]:
    """Sharpness, slope and offset, drawn towards the usual ones if the evidence is thin."""
    from scipy.optimize import minimize

    is_listed = ranks < leads.shape[1]
    gaps = (leads - leads[:, :1])[is_listed]
    right_gap = gaps[np.arange(len(gaps)), ranks[is_listed]].sum()
    signs, usual = np.where(is_listed, 1, -1), np.array(_USUAL)
    prior_weight = _PRIOR_IDENTITIES / identities

    def cost(values: np.ndarray) -> float:
        sharpness, slope, offset = values
        which = np.log(np.exp(sharpness * gaps).sum(1)).sum() - sharpness * right_gap
        known = which / len(leads) - _log_sigmoid(signs * (slope * leads[:, 0] + offset)).mean()
        new = -_log_sigmoid(-slope * strangers[:, 0] - offset).mean()
        prior = prior_weight * np.sum((values - usual) ** 2 * _PRECISIONS) / 2
        return (1 - STRANGER_SHARE) * known + STRANGER_SHARE * new + prior

    bounds = [(0.1, None), (0.1, None), (None, None)]
    sharpness, slope, offset = minimize(cost, usual, bounds=bounds, tol=1e-6).x.tolist()
    return sharpness, slope, offset


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits)
