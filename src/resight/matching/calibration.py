"""What a model knows of its own scores. It is stored with the weights, as plain numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from resight import metrics
from resight.matching.fusion import Fusion
from resight.matching.individuals import log_distance
from resight.matching.margins import RIVALS, least_margin, margin_scale
from resight.matching.rehearsal import Rehearsal
from resight.matching.rule import SAFELY_UNKNOWN, Rule

_LARGEST_GALLERY = 4096
_SEARCHES_EACH = 3  # an identity's further photos repeat its errors
_FEWEST_KNOWN = 20  # probes, to show what the worst of them are like
_SIZES = [1, 2, 3, 4, 8, RIVALS - 1, RIVALS, 64, 256, 1024]


@dataclass(frozen=True)
class Rules:
    """table: [depth, size, field of a `Rule`], for galleries of `sizes` individuals with `depths`
        items each.
    identities: How many the evidence comes from.
    is_like_use: Whether its probes were as hard as later sightings will be.
    """

    depths: list[float]
    sizes: list[int]
    table: list[list[list[float]]]
    identities: int
    depth_bias: float
    stranger_distance: float
    is_like_use: bool

    @classmethod
    def of(cls, rehearsal: Rehearsal, others: list[Rehearsal], is_like_use: bool) -> "Rules":
        """`others` are of like models, whose strangers are identities that they never met. Theirs
        count where they get further than the rehearsal's own.
        """
        trusts_known = is_like_use and len(rehearsal.known) >= _FEWEST_KNOWN
        most, bias = min(len(rehearsal.enrolled), _LARGEST_GALLERY), rehearsal.depth_bias()
        sizes = [*(size for size in _SIZES if size < most), most]
        depths, table = sorted({1.0, len(rehearsal.gallery) / len(rehearsal.enrolled)}), []
        typical = rehearsal.searches(bias, one_each=True).stranger_distance
        for depth in depths:
            strangers, rules = rehearsal.searches(bias, depth == 1), []
            known = trusts_known and rehearsal.searches(bias, depth == 1, are_known=True)
            unmet = [each.searches(bias, depth == 1) for each in others]
            for size in sizes:
                standing, _ = strangers.among(size, typical)
                margins = [each.among(size, each.stranger_distance)[0].margin for each in unmet]
                scale = margin_scale(standing.margin)
                scale = max(scale, margin_scale(np.concatenate(margins))) if others else scale
                if known:
                    found = known.among(size, typical)
                    rules.append(Rule.fitted(scale, standing, *found, rehearsal.identities))
                else:
                    most_distance = float(np.quantile(standing.distance, 1 - SAFELY_UNKNOWN))
                    rules.append(Rule.from_strangers(scale, size, most_distance))
            table.append(np.round(rules, 7).tolist())
        return cls(depths, sizes, table, rehearsal.identities, bias, typical, is_like_use)

    def at(self, identities: int, items: int) -> Rule:
        """Beyond the largest gallery that was tried, strangers' margins only shrink."""
        by_depth = [_between(identities, self.sizes, rules) for rules in self.table]
        return Rule(*_between(items / identities, self.depths, by_depth))


def _between(place: float, places: Any, rows: list[list[float]]) -> list[float]:
    return [float(np.interp(np.log(place), np.log(places), own)) for own in zip(*rows, strict=True)]


@dataclass(frozen=True)
class Calibration(metrics.Calibration):
    """The cosines that strangers reach, and the `rules` for searches. A model that was saved before
    run format 4 has no rules, and then they are estimated from the cosines.

    fusion: How keypoints count, where they were found to help.
    fused: Then, the calibration of the scores that they are part of.
    """

    rules: Rules | None = None
    fusion: Fusion | None = None
    fused: "Calibration | None" = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibration":
        rules, fusion, fused = map(saved.get, ("rules", "fusion", "fused"))
        parts: dict[str, Any] = {
            "rules": rules and Rules(**rules),
            "fusion": fusion and Fusion(**fusion),
            "fused": fused and cls.from_json(fused),
        }
        return cls(**saved | parts)

    def for_scores(self, with_keypoints: bool) -> "Calibration":
        return self.fused if with_keypoints and self.fused else self

    @property
    def evidence(self) -> int:
        """How many identities played strangers."""
        return self.rules.identities if self.rules else self.identities[-1] + 1

    @property
    def lowest_far(self) -> float:
        """The least share of strangers that searches were seen to keep to."""
        return 1 / (_SEARCHES_EACH * self.evidence)

    @property
    def depth_bias(self) -> float:
        return self.rules.depth_bias if self.rules else 0.0

    @property
    def stranger_distance(self) -> float:
        return self.rules.stranger_distance if self.rules else self._distance_within(0.5, 1, 1)

    def rule(self, identities: int, items: int) -> Rule:
        if self.rules:
            return self.rules.at(identities, items)
        # The gap between the two nearest is at most about as wide as the nearest one's own spread.
        size = min(identities, max(1, self.identities[-1] // 2))
        few, many = (self._distance_within(share, size, size) for share in (0.01, 0.63))
        most_distance = self._distance_within(1 - SAFELY_UNKNOWN, identities, items)
        scale = max(1e-6, (many - few) / least_margin(0.01))
        return Rule.from_strangers(scale, identities, most_distance)

    def _distance_within(self, share: float, identities: int, items: int) -> float:
        """That this share of strangers come."""
        return float(log_distance(self.threshold(share, identities, items).score))
