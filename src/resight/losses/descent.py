"""From the costs of tiles to a mean and its gradient.

The gradient is worked out with the value, while each tile is at hand. So no score outlives its
tile, and the backward pass is one multiplication.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from resight.losses.pairs import Outcome, Pairs, Score, Tile

_SLOPE_OF_PRODUCT = {"similarity": 1, "cosine": -1, "squared": -2, "chord": -2, "euclidean": -1}


class Cost(NamedTuple):
    """A tile's part of a mean, total / size, and the total's slopes for the tile's scores."""

    total: Tensor
    size: Tensor
    by_positives: Tensor
    by_negatives: Tensor

    @classmethod
    def over(
        cls, counted: Tensor, costs: Tensor, by_positives: Tensor, by_negatives: Tensor
    ) -> "Cost":
        """For the terms where `counted` is 1. The slopes must leave out the others already."""
        return cls(costs.mul_(counted).sum(), counted.sum(), by_positives, by_negatives)


class Descent:
    """`symmetric` promises that (i, j) has the slope of (j, i), which saves a matrix product."""

    def __init__(self, pairs: Pairs, score: Score, symmetric: bool = False):
        self.pairs, self.score, self.symmetric = pairs, score, symmetric
        self._sums: tuple[Tensor, Tensor] | None = None
        self._pull: Tensor | None = None

    def add(self, tile: Tile, cost: Cost) -> None:
        total, size = cost.total, cost.size
        if self._sums is not None:
            total, size = total + self._sums[0], size + self._sums[1]
        self._sums = total, size
        if not self.pairs.wants_gradient:
            return
        slopes = cost.by_negatives.scatter_add_(1, tile.roles.positives, cost.by_positives)
        if tile.inverse_distances is not None:
            slopes.mul_(tile.inverse_distances)
        if len(slopes) == len(tile.columns):
            self._pull = self._from_all_rows(slopes, tile)
        else:
            self._add_some_rows(slopes, tile)

    # A distance pulls along x_j - x_i. Taking a row's sum off its diagonal gives the -x_i part,
    # which unit rows that were not recentred can do without: it is projected out later.

    def _from_all_rows(self, slopes: Tensor, tile: Tile) -> Tensor:
        both_ways = slopes.add_(slopes) if self.symmetric else _plus_transpose(slopes)
        if tile.recentred:
            both_ways.diagonal().sub_(both_ways.sum(1))
        return both_ways @ tile.columns

    def _add_some_rows(self, slopes: Tensor, tile: Tile) -> None:
        x, rows, batch = tile.columns, tile.rows, len(self.pairs.points)
        if self._pull is None:
            self._pull = torch.zeros_like(self.pairs.points)
        if self.symmetric:
            slopes[:, batch:].div_(2)  # a bank's columns are no anchors, so they count once
        else:
            self._pull.addmm_(slopes[:, :batch].T, x[rows])
            if tile.recentred:
                self._pull.addcmul_(x[:batch], slopes[:, :batch].sum(0)[:, None], value=-1)
        if tile.recentred:
            slopes[:, rows].diagonal().sub_(slopes.sum(1))
        self._pull[rows].addmm_(slopes, x, alpha=2 if self.symmetric else 1)

    def outcome(self) -> Outcome:
        assert self._sums is not None
        total, size = self._sums
        share = size.to(total.dtype).clamp_min(1).reciprocal_()
        slope = _SLOPE_OF_PRODUCT[self.score]
        return Outcome(total * share, self._pull, share if slope == 1 else share * slope)


def _plus_transpose(square: Tensor) -> Tensor:
    # At such a width a column's entries compete for the same cache lines; a copy goes by blocks.
    if len(square) % 512 == 0:
        return square.T.contiguous().add_(square)
    return square + square.T
