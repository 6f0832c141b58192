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
_USUAL_SLOPE, _USUAL_NOBODY = 1.2, 2.5
_PRIOR_IDENTITIES = 3


class Rule(NamedTuple):
    """For a gallery of one size and depth.

    scale: Of strangers' margins.
    slope, nobody: An individual's logit is slope × lead / scale. That of none of them is nobody.
    least_prominence, most_distance: A probe that is beyond both is unknown.
    """

    scale: float
    slope: float
    nobody: float
    least_prominence: float
    most_distance: float

    @classmethod
    def from_strangers(cls, scale: float, identities: int, far_distance: float) -> "Rule":
        """Where nothing shows how new photos of known individuals fare.

        `far_distance` is what the safe share of strangers lie beyond.
        """
        if identities >= RIVALS:
            return cls(scale, _USUAL_SLOPE, _USUAL_NOBODY, _SAFE_PROMINENCE, -100)
        return cls(scale, _USUAL_SLOPE, _USUAL_NOBODY, RIVALS, far_distance)

    @classmethod
    def fitted(
        cls, scale: float, strangers: Standing, known: Standing, ranks: np.ndarray, identities: int
    ) -> "Rule":
        """`ranks` are those of the known probes' own identities, from 0."""
        # The worst of a few identities may well be better than the worst to come.
        share = _KNOWN_UNKNOWN * identities / (identities + 20)
        signs = np.stack([known.prominence.round(3), -known.distance])
        rising = np.sort(signs)
        # Both limits lie at one rank: the one that leaves this share beyond the two together.
        places = np.max([own.searchsorted(s) for own, s in zip(rising, signs, strict=True)], axis=0)
        prominence, nearness = rising[:, int(np.quantile(places, share))]
        slope, nobody = _softmax_fit(
            known.leads / scale, ranks, strangers.leads / scale, identities
        )
        return cls(scale, slope, nobody, float(prominence) + 1e-3, -float(nearness))

    def probabilities(self, standing: Standing) -> np.ndarray:
        """[probes, individuals]. What they leave of 1 is the chance that it is none of them."""
        logits = self.slope / self.scale * standing.leads
        total = np.logaddexp.reduce(logits[:, :RIVALS], axis=1, initial=self.nobody, keepdims=True)
        shares = np.exp(logits - total)
        # Any further ones take their small shares out of nobody's.
        left, further = np.exp(self.nobody - total), shares[:, RIVALS:]
        further *= left / (left + further.sum(1, keepdims=True)).clip(1e-300)
        return shares

    def is_unknown(self, standing: Standing) -> np.ndarray:
        """Either limit alone would turn known photos away: the distance when the photos change in
        kind, and the prominence when the gallery grows.
        """
        is_far = standing.distance > self.most_distance
        return is_far & (standing.prominence < self.least_prominence)


def _softmax_fit(
    leads: np.ndarray, ranks: np.ndarray, strangers: np.ndarray, identities: int
) -> tuple[float, float]:
    """The likeliest slope and logit of nobody, drawn towards the usual ones if evidence is thin."""
    from scipy.optimize import minimize

    is_listed = ranks < leads.shape[1]
    right_lead = leads[is_listed, ranks[is_listed]].sum() / len(leads)
    usual = np.array([np.log(_USUAL_SLOPE), _USUAL_NOBODY])

    def log_total(leads: np.ndarray, slope: float, nobody: float) -> float:
        top = slope * leads[:, :1]
        rest = np.log(np.exp(slope * leads - top).sum(1))
        return np.logaddexp(top[:, 0] + rest, nobody).mean()

    def cost(values: np.ndarray) -> float:
        slope, nobody = np.exp(values[0]), values[1]
        known = log_total(leads, slope, nobody) - slope * right_lead - nobody * np.mean(~is_listed)
        new = log_total(strangers, slope, nobody) - nobody
        prior = np.sum((values - usual) ** 2 * [1, 0.1]) * _PRIOR_IDENTITIES / identities / 2
        return (1 - STRANGER_SHARE) * known + STRANGER_SHARE * new + prior

    log_slope, nobody = minimize(cost, usual, method="L-BFGS-B", tol=1e-5).x
    return float(np.exp(log_slope)), float(nobody)
