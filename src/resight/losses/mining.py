"""Choosing one triplet for each anchor, whose gradient then needs no matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from resight.losses.numerics import sent
from resight.losses.pairs import Distance, Pairs, Tile

#: For each anchor: a positive's column, a negative's, and 1.0 if it has both.
Mined = Sequence[Tensor]


def hardest(tile: Tile) -> Mined:
    return tile.column_of(tile.positives.largest()[1]), tile.negatives.smallest()[1], tile.valid


def hard_semihard(tile: Tile) -> Mined:
    d_ap, positive = tile.positives.largest()
    return tile.column_of(positive), tile.negatives.next_above(d_ap), tile.valid


def easy_positive(tile: Tile) -> Mined:
    d_ap, positive = tile.positives.smallest()
    return tile.column_of(positive), tile.negatives.next_above(d_ap), tile.valid


def draw(pairs: Pairs) -> Mined:
    """A uniform positive and negative for each anchor, from torch's global generator."""
    ordered, order = pairs.labels.sort(stable=True)
    labels = pairs.labels[: len(pairs.points)].contiguous()
    start = torch.searchsorted(ordered, labels)
    size = torch.searchsorted(ordered, labels, right=True) - start
    inside, outside = torch.randint(2**62, (2, len(size)), device=size.device)
    place = order.argsort()[: len(size)] - start
    positive = start + (place + 1 + inside % (size - 1).clamp_min(1)) % size
    negative = (start + size + outside % (len(order) - size).clamp_min(1)) % len(order)
    mined = order[positive], order[negative], ((size > 1) & (size < len(order))).float()
    return [sent(part[:, None], pairs.points.device) for part in mined]


class Spokes:
    """Exact distances from each anchor to two columns of its own choosing."""

    def __init__(self, pairs: Pairs, kind: Distance, *chosen: Tensor):
        self.pairs, self.kind, self.chosen = pairs, kind, torch.cat(chosen).view(-1)
        self.ends = pairs.columns.index_select(0, self.chosen).view(-1, *pairs.points.shape)
        if kind == "cosine":
            self.lengths = 1 - (self.ends * pairs.points).sum(2, keepdim=True)
        else:
            self.lengths = torch.linalg.vector_norm(
                self.ends.sub_(pairs.points), dim=2, keepdim=True
            )
            self.lengths = self.lengths.square_() if kind == "squared" else self.lengths

    def gradient_(self, slopes: Tensor) -> Tensor:
        """Of Σ slopes · (first length - second length), for the points."""
        points, columns = self.pairs.points, self.pairs.columns
        signed = torch.stack([slopes, -slopes])
        if self.kind == "cosine":
            at_ends, at_anchors = points * -signed, self.ends.mul_(signed)
        else:
            stretch = (
                signed * 2
                if self.kind == "squared"
                else (signed / self.lengths).nan_to_num_(0, 0, 0)
            )
            at_ends = at_anchors = self.ends.mul_(stretch)
        gradient = torch.add(*at_anchors.unbind()).neg_()
        if points is columns:
            return gradient.index_add_(0, self.chosen, at_ends.flatten(0, 1))
        return (
            gradient
            + torch.zeros_like(columns).index_add_(0, self.chosen, at_ends.flatten(0, 1))[
                : len(points)
            ]
        )
