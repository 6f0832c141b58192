"""Pair losses that pull an anchor's positives in and push its negatives out."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from resight.errors import require_positive
from resight.losses.base import PairLoss, Stats
from resight.losses.numerics import FAR, Logit, linear
from resight.losses.pairs import Bank, Mean, Pairs, Tile


class ContrastiveLoss(PairLoss):
    """The mean non-zero relu(d_ap - pos_margin) plus the mean non-zero relu(neg_margin - d_an).

    Hadsell et al. 2006.
    """

    def __init__(self, pos_margin: float = 0.0, neg_margin: float = 1.0):
        super().__init__()
        self.pos_margin, self.neg_margin = pos_margin, neg_margin

    def compute(self, x: Tensor, labels: Tensor, bank: Bank | None) -> tuple[Tensor, Stats]:
        pairs = Pairs(x, labels, "euclidean", bank)
        pull, push = pairs.means(self._hinges)
        valid = pairs.valid.sum()
        return (pull.value() + push.value()) * (valid > 0), {"valid_anchors": valid}

    def _hinges(self, tile: Tile) -> list[Mean]:
        pull = tile.positives.hinge_sum(1, self.pos_margin)
        push = tile.negatives.hinge_sum(-1, self.neg_margin)
        return [Mean(total.sum(), count.sum()) for total, count in (pull, push)]


class _TemperedLoss(PairLoss):
    def __init__(self, temperature: float):
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature


class SupConLoss(_TemperedLoss):
    """LSE_{j≠i}[s_j / t] - mean_p(s_p / t). Khosla et al. 2020."""

    def __init__(self, temperature: float = 0.1):
        super().__init__(temperature)

    def cost(self, tile: Tile) -> Mean:
        sharpness = 1 / self.temperature
        everyone = tile.others.logsumexp(linear(sharpness))
        return tile.mean(everyone.sub(tile.positives.mean(), alpha=sharpness))


class NTXentLoss(_TemperedLoss):
    """softplus(LSE_n[s_n / t] - s_p / t), over positive pairs. Chen et al. 2020 (SimCLR)."""

    def __init__(self, temperature: float = 0.07):
        super().__init__(temperature)

    def cost(self, tile: Tile) -> Mean:
        sharpness = 1 / self.temperature
        push = tile.negatives.logsumexp(linear(sharpness))
        return Mean.over(
            tile.valid_pairs, softplus(push.sub(tile.positives.values, alpha=sharpness))
        )


class MultiSimilarityLoss(PairLoss):
    """log(1 + Σ_p e^(-α(s_p - base))) / α + log(1 + Σ_n e^(β(s_n - base))) / β. Wang et al. 2019.

    With `mining_margin` (0.1 in the paper), a pair counts only if it comes that close to the
    hardest pair of the other kind.
    """

    def __init__(
        self,
        alpha: float = 2,
        beta: float = 50,
        base: float = 0.5,
        mining_margin: float | None = None,
    ):
        super().__init__()
        require_positive(alpha=alpha, beta=beta)
        self.alpha, self.beta, self.base, self.mining_margin = alpha, beta, base, mining_margin

    def cost(self, tile: Tile) -> Mean:
        pull, push = linear(-self.alpha), linear(self.beta)
        if self.mining_margin is not None:
            pull = _past(tile.negatives.largest()[0] + self.mining_margin, -self.alpha)
            push = _past(tile.positives.smallest()[0] - self.mining_margin, self.beta)
        pulled = softplus(tile.positives.logsumexp(pull) + self.alpha * self.base)
        pushed = softplus(tile.negatives.logsumexp(push) - self.beta * self.base)
        return tile.mean((pulled / self.alpha).add(pushed, alpha=1 / self.beta))


def _past(limit: Tensor, slope: float) -> Logit:
    """slope · s, for the scores past the limit in the slope's direction alone."""
    edge = limit.clamp(-3, 3) * slope  # an anchor with no hardest pair has a limit of ±FAR
    return lambda s: (torch.threshold_((s * slope).sub_(edge), 0, -FAR).add_(edge), slope)


class LiftedStructureLoss(PairLoss):
    """relu(LSE_p[d_p - pos_margin] + LSE_n[neg_margin - d_n]).

    The generalised form, from Hermans et al. 2017.
    """

    score = "euclidean"

    def __init__(self, pos_margin: float = 0.0, neg_margin: float = 1.0):
        super().__init__()
        self.pos_margin, self.neg_margin = pos_margin, neg_margin

    def cost(self, tile: Tile) -> Mean:
        gap = tile.positives.logsumexp(linear(1)) + tile.negatives.logsumexp(linear(-1))
        return tile.mean((gap + (self.neg_margin - self.pos_margin)).relu())


class NCALoss(PairLoss):
    """-log of the chance that a neighbour drawn by softmax(-scale · d²) is a positive.

    Goldberger et al. 2004.
    """

    score = "squared"

    def __init__(self, scale: float = 1.0):
        super().__init__()
        require_positive(scale=scale)
        self.scale = scale

    def cost(self, tile: Tile) -> Mean:
        logit = linear(-self.scale)
        return tile.mean(
            softplus(tile.negatives.logsumexp(logit) - tile.positives.logsumexp(logit))
        )
