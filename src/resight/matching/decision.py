"""The three answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resight.errors import InputError
from resight.matching.calibration import Calibration
from resight.matching.correspondence import PairMatcher
from resight.matching.individuals import Individuals, log_distance
from resight.matching.keypoints import Keypoints
from resight.matching.margins import RIVALS, Standing, least_margin, margin_scale
from resight.matching.rule import STRANGER_SHARE
from resight.metrics.calibration import FAR, Threshold, require_rate

MATCH, UNSURE, UNKNOWN = "match", "unsure", "unknown"

_TRIED_AS_STRANGERS = 500
# A gallery of so many individuals says as much about its strangers as the calibration does.
_EVEN_WEIGHT = 20
# A model that has learnt the gallery's photos by heart shows small margins on them.
_LEAST_OF_CALIBRATED = 0.8
# In identities. However many there are, they cannot show how far strangers get on another day.
_WORTH_OF_ONE_SITTING = 10


@dataclass(frozen=True)
class Strictness:
    """What a match must meet. Given neither, `far` is 0.01.

    far: The share of strangers that may be matched. threshold: The least probability.
    """

    far: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        require_rate(self.rate)
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"The threshold is a probability, from 0 to 1, not {self.threshold}.")

    @property
    def rate(self) -> float:
        return self.far if self.far is not None else FAR if self.threshold is None else 1


class Decider:
    """For one gallery as it stands. Its individuals play strangers to each other, which shows how
    alike they are, even if the calibration never met their kind.
    """

    def __init__(
        self,
        calibration: Calibration,
        gallery: Individuals | tuple[int, int],
        with_keypoints: bool = False,
    ):
        """A gallery that is too large to hold is given by its numbers of individuals and items."""
        size = gallery if isinstance(gallery, tuple) else (len(gallery), len(gallery.items))
        plain, calibration = calibration.rule(*size), calibration.for_scores(with_keypoints)
        self._rule, self._typical = calibration.rule(*size), calibration.stranger_distance
        self._scale, self._evidence = self._rule.scale, calibration.evidence
        if isinstance(gallery, Individuals) and len(gallery) > RIVALS / 2:
            weight = len(gallery) / (len(gallery) + _EVEN_WEIGHT)
            # Comparing its keypoints would take minutes. They widen margins as they did before.
            among = _scale_among(gallery) * self._scale / plain.scale
            blend = weight * among + (1 - weight) * self._scale
            self._scale = max(blend, _LEAST_OF_CALIBRATED * self._scale)
            self._evidence = max(self._evidence, len(gallery))
            if not calibration.rules:  # its own scale was only an estimate
                self._rule = self._rule._replace(scale=blend)
        if calibration.rules and not calibration.rules.is_like_use:
            self._evidence = min(self._evidence, _WORTH_OF_ONE_SITTING)

    def decide(self, rising: np.ndarray, strictness: Strictness) -> tuple[np.ndarray, np.ndarray]:
        """From each probe's distances to its nearest individuals: its decision, and a probability
        for each of them.
        """
        standing = Standing.of(rising, self._typical)
        probabilities = self._rule.probabilities(standing)
        is_match = probabilities[:, 0] >= (strictness.threshold or 0)
        if strictness.rate < 1:
            needed = self._scale * least_margin(strictness.rate, self._evidence)
            is_match &= standing.margin > needed
        otherwise = np.where(self._rule.is_unknown(standing), UNKNOWN, UNSURE)
        return np.where(is_match, MATCH, otherwise), probabilities


def _scale_among(gallery: Individuals) -> float:
    rows = np.random.default_rng(0).permutation(len(gallery.items))[:_TRIED_AS_STRANGERS]
    codes, rising, _ = gallery.nearest(gallery.items[rows], 3)
    rivals = np.sort(np.where(codes == gallery.codes[rows, None], np.inf, rising))
    return margin_scale(rivals[:, 1] - rivals[:, 0])


@dataclass(frozen=True)
class Verified:
    """same: Whether the decision is a match. "unknown" means that they are two individuals.
    probability: That they are one, from even odds.
    score: Their cosine, raised by any keypoints that agree.
    """

    same: bool
    decision: str
    probability: float
    score: float
    threshold: Threshold

    @classmethod
    def of(
        cls,
        first: np.ndarray,
        second: np.ndarray,
        calibration: Calibration,
        asked: Strictness,
        keypoints: Sequence[Keypoints] | None = None,
    ) -> "Verified":
        """As a search in a gallery of one photo, except that a match goes by the pair threshold,
        which rests on far more trials.
        """
        score = float(first @ second)
        if keypoints and (fusion := calibration.fusion):
            scores = PairMatcher(keypoints[0])(keypoints[1]).scores
            score = float(fusion.cosines(np.array(score), np.array(scores)))
        calibration = calibration.for_scores(bool(keypoints))
        rule = calibration.rule(1, 1)
        standing = Standing.of(log_distance(np.array([[score]])), calibration.stranger_distance)
        one = float(rule.probabilities(standing)[0, 0])
        one, two = one * STRANGER_SHARE, (1 - one) * (1 - STRANGER_SHARE)
        threshold, probability = calibration.threshold(asked.rate), one / (one + two)
        passes = asked.rate == 1 or score > threshold.score
        least = 0.5 if asked.far is None else 0  # "same" must not be the less likely answer
        same = passes and probability >= (least if asked.threshold is None else asked.threshold)
        decision = MATCH if same else UNKNOWN if rule.is_unknown(standing)[0] else UNSURE
        return cls(same, decision, probability, score, threshold)
