"""What a watch remembers of a training: a look at every few steps."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from torch import nn

from resight.diagnosis.batch import Batch


@dataclass(frozen=True)
class Look:
    """values: Each term's unweighted mean since the last look.
    jitter: The loss's standard deviation over those steps.
    gradients: The norm of each weighted term's gradient, at embeddings scaled to length 1.
    stats: As "term/statistic", for triplet terms and for scales that move.
    """

    step: int
    batch: Batch
    values: dict[str, float]
    jitter: float
    gradients: dict[str, float]
    stats: dict[str, float]


@dataclass(frozen=True)
class History:
    """terms: The loss's, by name and without their wrappers. weights: Theirs at present."""

    looks: list[Look]
    terms: dict[str, nn.Module]
    weights: dict[str, float]

    @property
    def step(self) -> int:
        return self.looks[-1].step

    def between(self, start: float, stop: float = 1) -> list[Look]:
        """The looks in a part of the run so far, or else the last."""
        first = self.looks[0].step
        low, high = (first + share * (self.step - first) for share in (start, stop))
        return [look for look in self.looks if low <= look.step <= high] or self.looks[-1:]

    def typical(self, read: Callable[[Look], float], start: float, stop: float = 1) -> float:
        return median(map(read, self.between(start, stop)))

    def loss(self, look: Look) -> float:
        """Under the present weights, so that a schedule does not pass for a trend."""
        return sum(self.weights[name] * value for name, value in look.values.items())
