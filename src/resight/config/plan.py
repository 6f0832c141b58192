"""The settings while they are being chosen, and what their budget buys on this hardware."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from operator import mul
from types import SimpleNamespace
from typing import Any

from resight.config.asked import Config
from resight.config.backbones import OTHER_RATE, RATES
from resight.config.conditions import Hardware, Profile
from resight.config.group import Kind
from resight.config.keypoints import keypoint_seconds
from resight.config.settings import FineTuningSettings
from resight.config.values import WHOLE_PICTURE, edges, pixels, seconds

#: The share of a time budget for the trainings that only measure, where a refit follows.
MEASURING_SHARE = 0.25
_START_UP = 10  # seconds


@dataclass
class Plan:
    """repeats: How many times all of it is done within the budget, as when losses are compared.
    reasons: For each reason given, the settings that were chosen for it.
    stands_without: Whether it would be the same plan, had no probe looked at these identities.
    """

    asked: Config
    profile: Profile
    hardware: Hardware
    repeats: int = 1
    reasons: dict[str, dict[str, Any]] = field(default_factory=dict)
    stands_without: Callable[[set[Any]], bool] = lambda _: True

    def __post_init__(self) -> None:
        self.chosen = SimpleNamespace(**dict(self.asked))  # as asked, with the gaps filled so far

    def choose(self, reason: str | None, **settings: Any) -> None:
        """Whatever was given, or chosen before, stays."""
        new = {name: v for name, v in settings.items() if getattr(self.chosen, name) is None}
        vars(self.chosen).update(new)
        if new and reason:
            self.reasons.setdefault(reason, {}).update(new)

    def overrule(self, reason: str, **settings: Any) -> None:
        for chosen in self.reasons.values():
            for name in settings:
                chosen.pop(name, None)
        vars(self.chosen).update(settings)
        self.reasons = {reason: settings} | {k: v for k, v in self.reasons.items() if v}

    def group(self, kind: type[Kind], **changes: Any) -> Kind:
        """One group, for a step that comes before the rest are chosen."""
        return kind.among(vars(self.chosen) | changes)

    def resolved(self) -> FineTuningSettings:
        return FineTuningSettings.of(vars(self.chosen))

    @property
    def measures_apart(self) -> bool:
        """Whether the model that is scored is another than the one that is delivered."""
        return bool(self.chosen.refit) and not self.profile.has_test

    @property
    def training_samples(self) -> float:
        """Of the delivered model."""
        is_whole = self.profile.has_test or self.chosen.refit
        return self.profile.samples * (1 if is_whole else 1 - self.chosen.test_share)

    @property
    def folds(self) -> int:
        return round(1 / self.chosen.test_share) if self.chosen.cross_validate else 1

    def scored_share(self, folds: float) -> float:
        """Of a time budget, for each training that is scored."""
        return (MEASURING_SHARE if self.measures_apart else 1) / folds / self.repeats

    @property
    def delivered_share(self) -> float:
        """A refit carries on from the scored model, so that one's time is not lost."""
        refit = 1 - MEASURING_SHARE if self.measures_apart else 0
        return refit + self.scored_share(self.folds)

    @property
    def total_seconds(self) -> float:
        if self.chosen.epochs:
            each = self.chosen.epochs * self.epoch_seconds(self.chosen.backbone or "", self.area)
            return each * (self.folds + 1 if self.measures_apart else self.folds) * self.repeats
        total = seconds(self.chosen.time or "")
        total = max(total - _START_UP, total / 2)
        return max(total - self.keypoint_seconds, total / 2) if self.chosen.keypoints else total

    @property
    def keypoint_seconds(self) -> float:
        photos, size = self.profile.samples + self.profile.others, self.profile.size
        return keypoint_seconds(photos, size, self.hardware.cores) if size else 0

    @property
    def training_seconds(self) -> float:
        """Of the delivered model."""
        if self.chosen.epochs:
            return self.chosen.epochs * self.epoch_seconds(self.chosen.backbone or "", self.area)
        return self.total_seconds * self.delivered_share

    @property
    def area(self) -> int:
        """That the network sees."""
        if not (self.chosen.size and self.profile.size):
            return 1
        return round(prod(pixels(self.chosen.size)) * prod(self._seen_shares))

    @property
    def seen_size(self) -> tuple[float, ...]:
        """The region's height and width in a typical photo."""
        assert self.profile.size
        return tuple(map(mul, self.profile.size, self._seen_shares))

    @property
    def _seen_shares(self) -> tuple[float, float]:
        left, top, right, bottom = edges(self.chosen.region or WHOLE_PICTURE)
        return bottom - top, right - left

    def epoch_seconds(self, backbone: str, area: float) -> float:
        return self.training_samples * area / self._rate(backbone)

    def epochs(self, backbone: str, area: float) -> float:
        """How many the budget buys for the delivered model."""
        return self.chosen.epochs or self.training_seconds / self.epoch_seconds(backbone, area)

    def embeddable_area(self, backbone: str) -> float:
        """The pixels a picture may have, for a pass over them all to take half of the budget."""
        half = self.total_seconds / 2
        return half * 3 * self._rate(backbone) / (self.profile.samples + self.profile.others)

    def shaped(self, area: float, multiple: int, most_zoom: float = 1) -> str:
        """The data's shape, such that the network sees no more than about `area` pixels."""
        size = self.seen_size
        zoom = min(most_zoom, (area / prod(size)) ** 0.5)
        # The shorter side is rounded first, and the longer follows it.
        zoom = max(1, round(min(size) * zoom / multiple)) * multiple / min(size)
        sides = (
            round(min(round(side * zoom / multiple), 2048 * share // multiple) * multiple / share)
            for side, share in zip(size, self._seen_shares, strict=True)
        )
        return "x".join(map(str, sides))

    def _rate(self, backbone: str) -> float:
        return RATES.get(backbone, OTHER_RATE) * self.hardware.speed
