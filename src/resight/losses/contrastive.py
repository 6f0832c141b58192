"""Pair losses that pull an anchor's positives in and push its negatives out."""

import torch

from resight.errors import require_positive
from resight.losses.base import PairLoss, Stats
from resight.losses.descent import Cost, Descent
from resight.losses.numerics import FAR, hinge, row_dots, softplus
from resight.losses.pairs import Outcome, Pairs, Tile


class ContrastiveLoss(PairLoss):
    """The mean non-zero relu(d_ap - pos_margin) plus the mean non-zero relu(neg_margin - d_an).

    Hadsell et al. 2006.
    """

    def __init__(self, pos_margin: float = 0.0, neg_margin: float = 1.0):
        super().__init__()
        self.pos_margin, self.neg_margin = pos_margin, neg_margin

    def descend(self, pairs: Pairs, stats: Stats) -> Outcome:
        pull, push = (Descent(pairs, "euclidean", symmetric=True) for _ in range(2))
        any_valid = pairs.points.new_zeros(())
        for tile in pairs.tiles("euclidean"):
            pulled, by_p = tile.positives.hinge_sum_(1, self.pos_margin)
            pushed, by_n = tile.negatives.hinge_sum_(-1, self.neg_margin)
            pulling, pushing = by_p.sum(), by_n.sum().neg_()
            if len(pairs.spans) == 1:
                # Both means' sizes are known, so they can share a denominator and a product.
                size = pushing.clamp_min(1)
                ratio = size / pulling.clamp_min(1)
                push.add(tile, Cost(pushed.addcmul_(pulled, ratio), size, by_p.mul_(ratio), by_n))
                return push.outcome().times(tile.valid.amax())
            push.add(tile, Cost(pushed, pushing, torch.zeros_like(by_p), by_n))
            pull.add(tile, Cost(pulled, pulling, by_p, by_n.zero_()))
            any_valid.clamp_min_(tile.valid.amax())
        near, far = pull.outcome(), push.outcome()
        if near.direction is not None and far.direction is not None:
            near.direction.addcmul_(far.direction, far.factor / near.factor)
        return near._replace(value=near.value + far.value).times(any_valid)


class _TemperedLoss(PairLoss):
    def __init__(self, temperature: float):
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature


class SupConLoss(_TemperedLoss):
    """LSE_{j≠i}[s_j / t] - mean_p(s_p / t). Khosla et al. 2020."""

    def __init__(self, temperature: float = 0.1):
        super().__init__(temperature)

    def cost(self, tile: Tile) -> Cost:
        sharpness, valid = 1 / self.temperature, tile.valid
        shares = (~tile.positives.hidden).to(tile.positives.values.dtype)
        shares *= valid / shares.sum(1, keepdim=True).clamp_min_(1)
        everyone, by_everyone = tile.others.logsumexp_(sharpness)
        costs = everyone.sub_(row_dots(tile.positives.values, shares), alpha=sharpness)
        return Cost.over(valid, costs, shares.mul_(-sharpness), by_everyone(valid))


class NTXentLoss(_TemperedLoss):
    """softplus(LSE_n[s_n / t] - s_p / t), over positive pairs. Chen et al. 2020 (SimCLR)."""

    def __init__(self, temperature: float = 0.07):
        super().__init__(temperature)

    def cost(self, tile: Tile) -> Cost:
        sharpness, counted = 1 / self.temperature, tile.valid_pairs
        push, by_n = tile.negatives.logsumexp_(sharpness)
        costs, slopes = softplus(push.sub(tile.positives.values, alpha=sharpness))
        slopes *= counted
        return Cost.over(counted, costs, slopes * -sharpness, by_n(slopes.sum(1, keepdim=True)))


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

    def cost(self, tile: Tile) -> Cost:
        if self.mining_margin is not None:
            _drop_easy_pairs_(tile, self.mining_margin)
        pull, by_p = tile.positives.logsumexp_(-self.alpha)
        push, by_n = tile.negatives.logsumexp_(self.beta)
        pulled, pull_slope = softplus(pull.add_(self.alpha * self.base))
        pushed, push_slope = softplus(push.sub_(self.beta * self.base))
        return Cost.over(
            tile.valid,
            pulled.div_(self.alpha).add_(pushed, alpha=1 / self.beta),
            by_p(pull_slope.mul_(tile.valid).div_(self.alpha)),
            by_n(push_slope.mul_(tile.valid).div_(self.beta)),
        )


def _drop_easy_pairs_(tile: Tile, margin: float) -> None:
    s_p, s_n = tile.positives.filled_(FAR), tile.negatives.filled_(-FAR)
    floor = s_p.amin(1, keepdim=True).clamp_max_(2).sub_(margin)
    s_p.masked_fill_(s_p >= s_n.amax(1, keepdim=True).add_(margin), FAR)
    torch.threshold_(s_n.sub_(floor), 0, -FAR).add_(floor)


class LiftedStructureLoss(PairLoss):
    """relu(LSE_p[d_p - pos_margin] + LSE_n[neg_margin - d_n]).

    The generalised form, from Hermans et al. 2017. Distances between unit rows are too alike for
    its LSE to single out the hard pairs, so it learns far better with `normalize=False`.
    """

    score = "euclidean"

    def __init__(self, pos_margin: float = 0.0, neg_margin: float = 1.0, normalize: bool = True):
        super().__init__()
        self.pos_margin, self.neg_margin, self.normalize = pos_margin, neg_margin, normalize

    def cost(self, tile: Tile) -> Cost:
        pull, by_p = tile.positives.logsumexp_(1)
        push, by_n = tile.negatives.logsumexp_(-1)
        costs, slope = hinge(pull.add_(push).add_(self.neg_margin - self.pos_margin))
        slope *= tile.valid
        return Cost.over(tile.valid, costs, by_p(slope), by_n(slope))


class NCALoss(PairLoss):
    """-log of the chance that a neighbour drawn by softmax(-scale · d²) is a positive.

    Goldberger et al. 2004.
    """

    score = "chord"

    def __init__(self, scale: float = 1.0):
        super().__init__()
        require_positive(scale=scale)
        self.scale = scale

    def cost(self, tile: Tile) -> Cost:
        right, by_p = tile.positives.logsumexp_(-self.scale)
        wrong, by_n = tile.negatives.logsumexp_(-self.scale)
        costs, slope = softplus(wrong - right)
        slope *= tile.valid
        return Cost.over(tile.valid, costs, by_p(-slope), by_n(slope))
