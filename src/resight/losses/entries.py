"""Reductions over the rows of a masked score matrix. The pair losses are written in these.

None builds a graph. Each gives its value and its slopes: d value / d entry, 0 where hidden.
One whose name ends in an underscore overwrites the scores.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from resight.losses import numerics
from resight.losses.numerics import FAR, exponentiate_, softmax_mean_

#: Turns an outer derivative for each row into slopes for the entries. Call it once.
Slopes = Callable[[Tensor], Tensor]

# Up to here, a vectorised pass for each limit beats a binary search for each value.
_FEW_LIMITS = 8


class Entries(NamedTuple):
    """Some entries of each row of `values`: an anchor's positives, say, or its negatives.

    `hidden` is a mask of the entries to leave out or, where those are few, their column numbers.
    """

    values: Tensor
    hidden: Tensor

    def hide_(self, like_values: Tensor, fill: float) -> Tensor:
        if self.hidden.dtype == torch.bool:
            return like_values.masked_fill_(self.hidden, fill)
        return like_values.scatter_(1, self.hidden, fill)

    def filled_(self, fill: float) -> Tensor:
        """The values, with `fill` where they are hidden. The others stay as they are."""
        return self.hide_(self.values, fill)

    def smallest(self) -> tuple[Tensor, Tensor]:
        """The value and the column."""
        return self.filled_(FAR).min(1, keepdim=True)

    def largest(self) -> tuple[Tensor, Tensor]:
        return self.filled_(-FAR).max(1, keepdim=True)

    def logsumexp_(self, sharpness: float = 1) -> tuple[Tensor, Slopes]:
        """LSE[sharpness · value]."""
        weights = self.filled_(-FAR if sharpness > 0 else FAR)
        value, divisor = exponentiate_(weights, 1, sharpness)
        return value, lambda outer: weights.mul_(outer.div(divisor).mul_(sharpness))

    def softmax_mean_(self, sharpness: float) -> tuple[Tensor, Slopes]:
        """The mean of the values, weighted by softmax(sharpness · value)."""
        masked = self.hide_(self.values.clone(), -FAR if sharpness > 0 else FAR)
        mean, slopes = softmax_mean_(self.values, masked, sharpness, dim=1)
        return mean, slopes.mul_

    def hinge_sum_(self, sign: int, margin: float) -> tuple[Tensor, Tensor]:
        """Σ relu(sign · (value - margin)) over all rows, and its slopes."""
        gaps = self.filled_(margin).sub_(margin)
        gaps = gaps.clamp_min_(0) if sign > 0 else gaps.clamp_max_(0)
        return gaps.sum().abs_(), gaps.sign_()

    def count_below(self, limits: Tensor) -> tuple[Tensor, Tensor]:
        """For each limit, the values below it; and for each value, minus the limits above it.

        These are the slopes of Σ relu(limit - value), found without listing its terms.
        """
        values = self.filled_(FAR)
        if limits.shape[1] <= 3 * _FEW_LIMITS:
            below, above, passed = [], torch.zeros_like(values), torch.empty_like(values)
            for limit in limits.split(1, dim=1):
                below.append(torch.lt(values, limit, out=passed).sum(1))
                above -= passed
            return torch.stack(below, dim=1), above
        ordered, order = limits.sort(1)
        slots = torch.searchsorted(ordered, values, right=True)
        below_ordered = _slot_sums(slots, values.new_ones(()), limits.shape[1] + 1).cumsum(1)
        return ordered.scatter_(1, order, below_ordered), slots.to(values.dtype).sub_(
            limits.shape[1]
        )

    def next_above(self, limits: Tensor) -> Tensor:
        """For each limit, the column of the smallest value above it, or else of the largest."""
        values = self.filled_(-FAR)
        if limits.shape[1] <= _FEW_LIMITS:
            # 1 / gap is largest for the nearest value above, and negative for every value below.
            slabs = (
                gaps.reciprocal_().nan_to_num_(posinf=-1).max(2)
                for _, gaps in _gaps(values, limits)
            )
            nearness, columns = (torch.cat(part, dim=1) for part in zip(*slabs, strict=True))
            found = nearness > 0
        else:
            columns, found = _next_above_by_slots(values, limits)
        return torch.where(found, columns, values.max(1, keepdim=True)[1])

    def gaps(self, pivots: Tensor, far: float) -> Iterator[tuple[slice, Tensor]]:
        """value - pivot, as [rows, pivots, values], for a slab of pivots at a time."""
        return _gaps(self.filled_(far), pivots)

    def soft_histogram_(self, bins: int, top: float) -> tuple[Tensor, Slopes]:
        """Cumulative counts at bins + 1 even steps from 0 to top, each value split between two."""
        position = self.hide_(self.values.mul_(bins / top).clamp_(0, bins), bins + 1).nan_to_num_()
        slots = position.long()
        sizes = _slot_sums(slots, position.new_ones(()), bins + 2)
        counts = sizes.cumsum(1).sub_(_slot_sums(slots, position.frac_(), bins + 2))
        return counts[:, :-1], lambda outer: pad(outer * (-bins / top), (0, 1)).gather(1, slots)


def _gaps(values: Tensor, pivots: Tensor) -> Iterator[tuple[slice, Tensor]]:
    step = max(1, numerics.tile_entries(values.device) // values.numel())
    for first in range(0, pivots.shape[1], step):
        slab = slice(first, first + step)
        yield slab, values[:, None] - pivots[:, slab, None]


def _slot_sums(slots: Tensor, amounts: Tensor, count: int) -> Tensor:
    return amounts.new_zeros(len(slots), count).scatter_add_(1, slots, amounts.expand_as(slots))


def _next_above_by_slots(values: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = limits.sort(1)
    slots = torch.searchsorted(ordered, values)
    least = values.new_full((len(values), limits.shape[1] + 1), FAR)
    least.scatter_reduce_(1, slots, values, "amin")
    # Slot 0 lies above no limit, so it can take every column that is not its slot's least.
    slots.mul_(least.gather(1, slots) == values)
    numbers = torch.arange(values.shape[1], device=values.device).expand_as(slots)
    holders = torch.zeros_like(least, dtype=torch.long).scatter_(1, slots, numbers)
    nearest, slot = least.flip(1).cummin(1)
    back = limits.shape[1] - 1 - order.argsort(1)
    return holders.flip(1).gather(1, slot.gather(1, back)), nearest.gather(1, back) < FAR
