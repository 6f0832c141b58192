"""Circle loss (Sun et al. 2020), between rows and against class weights."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from resight.errors import require_positive
from resight.losses.base import PairLoss
from resight.losses.class_base import CrossEntropyLoss
from resight.losses.pairs import Mean, Tile


def _negative(s: Tensor, margin: float, scale: float) -> tuple[Tensor, Tensor]:
    slope = (s + margin).relu_().mul_(scale)
    return (s - margin).mul_(slope), slope


def _positive(s: Tensor, margin: float, scale: float) -> tuple[Tensor, Tensor]:
    slope = (s.detach() - (1 + margin)).clamp_max_(0).mul_(scale)
    return (s - (1 - margin)) * slope, slope


class CircleLoss(PairLoss):
    """softplus(LSE_n[γ a_n (s_n - m)] + LSE_p[-γ a_p (s_p - 1 + m)]), with a_n and a_p detached.

    >>> points = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [1.0, 0.0]])
    >>> CircleLoss(margin=0.25, scale=256)(points, torch.tensor([0, 0, 1]))
    tensor(1128.)
    """

    def __init__(self, margin: float = 0.25, scale: float = 128):
        super().__init__()
        require_positive(scale=scale)
        self.margin, self.scale = margin, scale

    def cost(self, tile: Tile) -> Mean:
        push = tile.negatives.logsumexp(partial(_negative, margin=self.margin, scale=self.scale))
        pull = tile.positives.logsumexp(partial(_positive, margin=self.margin, scale=self.scale))
        return tile.mean(softplus(push + pull))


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
        logits, slope = _negative(s, self.margin, self.scale)
        return logits[:, 0], slope

    def target_logit(self, x: Tensor, own: Tensor) -> Tensor:
        return -_positive(torch.linalg.vecdot(x, own[:, 0]), self.margin, self.scale)[0]
