"""Circle loss (Sun et al. 2020), between rows and against class weights."""

from torch import Tensor

from resight.errors import require_positive
from resight.losses.base import PairLoss
from resight.losses.class_base import CrossEntropyLoss
from resight.losses.descent import Cost
from resight.losses.numerics import softplus
from resight.losses.pairs import Tile


def _weigh_negatives_(s: Tensor, margin: float) -> Tensor:
    """Turn s into a_n (s - m). Returns a_n."""
    weights = (s + margin).relu_()
    s.sub_(margin).mul_(weights)
    return weights


def _positive_weights(s: Tensor, margin: float) -> Tensor:
    return (1 + margin - s).relu_()


class CircleLoss(PairLoss):
    """softplus(LSE_n[γ a_n (s_n - m)] + LSE_p[-γ a_p (s_p - 1 + m)]), with a_n and a_p detached.

    >>> import torch
    >>> points = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [1.0, 0.0]])
    >>> CircleLoss(margin=0.25, scale=256)(points, torch.tensor([0, 0, 1]))
    tensor(1128.)
    """

    def __init__(self, margin: float = 0.25, scale: float = 128):
        super().__init__()
        require_positive(scale=scale)
        self.margin, self.scale = margin, scale

    def cost(self, tile: Tile) -> Cost:
        a_n = _weigh_negatives_(tile.negatives.values, self.margin)
        a_p = _positive_weights(tile.positives.values, self.margin)
        tile.positives.values.sub_(1 - self.margin).mul_(a_p)
        push, by_n = tile.negatives.logsumexp_(self.scale)
        pull, by_p = tile.positives.logsumexp_(-self.scale)
        costs, slope = softplus(push + pull)
        slope *= tile.valid
        return Cost.over(tile.valid, costs, by_p(slope).mul_(a_p), by_n(slope).mul_(a_n))


class CircleSoftmaxLoss(CrossEntropyLoss):
    """Cross-entropy on γ a_p (s - 1 + m) for the target class and γ a_n (s - m) for the others."""

    def __init__(
        self,
        num_classes: int,
        dim: int,
        margin: float = 0.35,
        scale: float = 64,
        *,
        smoothing: float = 0.0,
        sample_rate: float = 1.0,
    ):
        super().__init__(num_classes, dim, smoothing=smoothing, sample_rate=sample_rate)
        require_positive(scale=scale)
        self.margin, self.scale = margin, scale

    def other_logits(self, s: Tensor) -> tuple[Tensor, Tensor]:
        weights = _weigh_negatives_(s, self.margin)
        return s[:, 0].mul_(self.scale), weights.mul_(self.scale)

    def target_logit(self, x: Tensor, own: Tensor) -> Tensor:
        s = super().target_logit(x, own)
        return self.scale * _positive_weights(s.detach(), self.margin) * (s - 1 + self.margin)
