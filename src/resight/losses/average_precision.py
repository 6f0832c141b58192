"""Pair losses that are 1 - a differentiable estimate of average precision."""

import torch
from torch import Tensor

from resight.errors import require_positive
from resight.losses.base import PairLoss
from resight.losses.entries import Curve, Entries
from resight.losses.pairs import Mean, Tile


def _step(gap: Tensor) -> Tensor:
    return gap.clamp_(-40, 40).sigmoid_()


def _step_slope(gap: Tensor) -> Tensor:
    step = _step(gap)
    return torch.threshold_(step.addcmul_(step, step, value=-1), 1e-15, 0)


_SIGMOID = Curve(_step, _step_slope)


class SmoothAPLoss(PairLoss):
    """Ranks are counted with a sigmoid in place of a step. Brown et al. 2020."""

    def __init__(self, temperature: float = 0.01):
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def cost(self, tile: Tile) -> Mean:
        positives, negatives = (
            Entries(values / self.temperature, hidden)
            for values, hidden in (tile.positives, tile.negatives)
        )
        # Against itself a positive scores σ(0) = 0.5, where its rank needs 1.
        among_positives = positives.curve_sum(_SIGMOID, positives.values) + 0.5
        ahead = negatives.curve_sum(_SIGMOID, positives.values)
        return tile.mean(Entries(ahead / (ahead + among_positives), positives.hidden).mean())


class FastAPLoss(PairLoss):
    """Ranks are read from soft histograms of squared distance. Cakir et al. 2019."""

    score = "squared"

    def __init__(self, bins: int = 10):
        super().__init__()
        require_positive(bins=bins)
        self.bins = bins

    def cost(self, tile: Tile) -> Mean:
        found = tile.positives.soft_histogram(self.bins, top=4)
        wrong = tile.negatives.soft_histogram(self.bins, top=4)
        precision = found / (found + wrong).clamp_min(1e-12)
        gained = found.diff(dim=1, prepend=torch.zeros_like(found[:, :1]))
        positives = (~tile.positives.hidden).sum(1, keepdim=True).clamp_min_(1)
        return tile.mean(1 - (gained * precision).sum(1, keepdim=True) / positives)
