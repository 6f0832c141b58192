"""Reductions over the rows of a masked score matrix. The pair losses are written in these."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import pad

from resight.losses import numerics
from resight.losses.numerics import FAR, Logit, exponentiate_, softmax_mean_, with_gradient


class Curve(NamedTuple):
    """A function that is flat at 0 far to the left, and its derivative. Both may work in place."""

    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


class Entries(NamedTuple):
    """Some entries of each row of `values`: an anchor's positives, say, or its negatives.

    `hidden` is a mask of the entries to leave out or, where those are few, their column numbers.
    Each reduction returns one row for each anchor.
    """

    values: Tensor
    hidden: Tensor

    def hide_(self, like_values: Tensor, fill: float) -> Tensor:
        if self.hidden.dtype == torch.bool:
            return like_values.masked_fill_(self.hidden, fill)
        return like_values.scatter_(1, self.hidden, fill)

    def filled(self, fill: float) -> Tensor:
        """A detached copy of the values, with `fill` where they are hidden."""
        return self.hide_(self.values.detach().clone(), fill)

    def smallest(self) -> tuple[Tensor, Tensor]:
        """The value, detached, and the column."""
        return self.filled(FAR).min(1, keepdim=True)

    def largest(self) -> tuple[Tensor, Tensor]:
        return self.filled(-FAR).max(1, keepdim=True)

    def mean(self) -> Tensor:
        shown = self.hide_(torch.ones_like(self.values), 0)
        return numerics.row_dots(self.values, shown.div_(shown.sum(1, keepdim=True).clamp_min_(1)))

    def logsumexp(self, logit: Logit) -> Tensor:
        logits, slope = logit(self.values.detach())
        value, divisor = exponentiate_(self.hide_(logits, -FAR), dim=1)
        return with_gradient(value, self.values, logits.mul_(slope).div_(divisor))

    def softmax_mean(self, sharpness: float) -> Tensor:
        """The mean of the values, weighted by softmax(sharpness · values)."""
        values = self.values.detach()
        logits = self.hide_(values * sharpness, -FAR)
        mean, slopes = softmax_mean_(values, logits, sharpness, dim=1)
        return with_gradient(mean, self.values, slopes)

    def hinge_sum(self, sign: float, margin: float) -> tuple[Tensor, Tensor]:
        """Σ relu(sign · (value - margin)), and how many of its terms are above 0."""
        costs = self.hide_((self.values.detach() - margin).mul_(sign).relu_(), 0)
        total = costs.sum(1, keepdim=True)
        count = costs.sign_().sum(1, keepdim=True)
        return with_gradient(total, self.values, costs.mul_(sign)), count

    def shortfall_sum(self, limits: "Entries") -> tuple[Tensor, Tensor]:
        """Σ relu(limit - value) over every limit and value, and how many terms are above 0.

        The sum is linear in both, weighted by how often each takes part, so counts are enough.
        """
        ordered, order = limits.filled(-FAR).sort(1)
        slots = _slots(ordered, self.filled(FAR), right=True)
        below = _slot_sizes(slots, ordered).cumsum(1)[:, :-1]
        above = slots.to(ordered.dtype).neg_().add_(ordered.shape[1])
        total = numerics.row_dots(limits.values.gather(1, order), below)
        return total - numerics.row_dots(self.values, above), below.sum(1, keepdim=True)

    def next_above(self, limits: Tensor) -> tuple[Tensor, Tensor]:
        """For each limit, the column of the smallest value above it, and whether there is one."""
        values = self.filled(-FAR)
        if limits.shape[1] <= _FEW_LIMITS:
            gaps = (_above_zero_(values - limit).min(1) for limit in limits.split(1, dim=1))
            gap, columns = (torch.stack(part, dim=1) for part in zip(*gaps, strict=True))
            return columns, gap < FAR
        ordered, order = limits.sort(1)
        slots = _slots(ordered, values, right=False)
        least = pad(torch.full_like(ordered, FAR), (0, 1), value=FAR)
        least.scatter_reduce_(1, slots, values, "amin")
        # Slot 0 lies above no limit, so it can take every column that is not its slot's least.
        slots.mul_(least.gather(1, slots) == values)
        numbers = torch.arange(values.shape[1], device=values.device).expand_as(slots)
        holders = torch.zeros_like(least, dtype=torch.long).scatter_(1, slots, numbers)
        nearest, slot = least.flip(1).cummin(1)
        back = ordered.shape[1] - 1 - order.argsort(1)
        return holders.flip(1).gather(1, slot.gather(1, back)), nearest.gather(1, back) < FAR

    def curve_sum(self, curve: Curve, pivots: Tensor) -> Tensor:
        """For each pivot, Σ curve(value - pivot)."""
        # The view is for torch.compile, which refuses a function that is given one tensor twice.
        return _CurveSum.apply(self.values, pivots.view_as(pivots), self.filled(-FAR), curve)

    def soft_histogram(self, bins: int, top: float) -> Tensor:
        """Cumulative counts at bins + 1 even steps from 0 to top, each value split between two."""
        position = self.values * (bins / top)
        slots = self.hide_(position.detach().nan_to_num().clamp_(0, bins).long(), bins + 1)
        steps = torch.arange(bins + 1, device=slots.device, dtype=position.dtype)
        sizes = _slot_sizes(slots, steps)[:, :-1]
        sums = position.new_zeros(len(slots), bins + 2).scatter_add(1, slots, position)[:, :-1]
        return sizes.cumsum(1) - (sums - sizes * steps)


# Up to here, a vectorised pass for each limit beats a binary search for each value.
_FEW_LIMITS = 12


def _above_zero_(gaps: Tensor) -> Tensor:
    return torch.threshold_(gaps, 0, FAR)


def _slots(ordered: Tensor, values: Tensor, right: bool) -> Tensor:
    """How many of a row's ordered limits lie below each of its values (or on it, if `right`)."""
    if ordered.shape[1] > 2 * _FEW_LIMITS:
        return torch.searchsorted(ordered, values, right=right)
    compare = torch.ge if right else torch.gt
    count, passed = torch.zeros_like(values), torch.empty_like(values)
    for limit in ordered.split(1, dim=1):
        count += compare(values, limit, out=passed)
    return count.long()


def _slot_sizes(slots: Tensor, limits: Tensor) -> Tensor:
    sizes = limits.new_zeros(len(slots), limits.shape[-1] + 1)
    return sizes.scatter_add_(1, slots, limits.new_ones(()).expand_as(slots))


class _CurveSum(Function):
    """Visits the anchors × pivots × values terms a slab at a time, on the way there and back."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, pivots: Tensor, values: Tensor, curve: Curve) -> Tensor:
        ctx.save_for_backward(pivots, values)
        ctx.curve = curve
        ctx.slab = max(1, numerics.tile_entries(values.device) // values.numel())
        slabs = pivots.split(ctx.slab, dim=1)
        return torch.cat([curve.value(values[:, None] - p[..., None]).sum(2) for p in slabs], 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        numerics.refuse_second_derivative()
        pivots, values = ctx.saved_tensors
        grad_values, grad_pivots = torch.zeros_like(values), []
        grad = numerics.flush_tiny(grad)
        for slab, weights in zip(pivots.split(ctx.slab, 1), grad.split(ctx.slab, 1), strict=True):
            slopes = ctx.curve.slope(values[:, None] - slab[..., None]).mul_(weights[..., None])
            grad_values += slopes.sum(1)
            grad_pivots.append(slopes.sum(2))
        return grad_values, -torch.cat(grad_pivots, 1), None, None
