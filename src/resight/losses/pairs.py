"""The scores between the rows of a batch, visited a tile of anchors at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from resight.losses import numerics
from resight.losses.entries import Entries

Distance = Literal["euclidean", "squared", "cosine"]
Score = Literal["similarity"] | Distance


class Bank(NamedTuple):
    """Extra positives and negatives, which get no gradient."""

    embeddings: Tensor
    labels: Tensor


class Mean(NamedTuple):
    """A mean kept as a fraction, so that tiles add up."""

    total: Tensor
    size: Tensor

    @classmethod
    def over(cls, mask: Tensor, costs: Tensor) -> "Mean":
        return cls(torch.where(mask, costs, 0).sum(), mask.sum())

    def value(self) -> Tensor:
        return self.total / self.size.clamp_min(1)


class Tile(NamedTuple):
    """Some anchors' scores against every column: s for similarity, d for a distance."""

    positives: Entries
    negatives: Entries
    valid: Tensor  # [anchors, 1]: has a positive and a negative
    anchors: Tensor  # [anchors, 1]: the anchor's own column

    @property
    def others(self) -> Entries:
        return Entries(self.negatives.values, self.anchors)

    @property
    def valid_pairs(self) -> Tensor:
        return self.valid & ~self.positives.hidden

    def mean(self, costs: Tensor) -> Mean:
        """The mean of one cost for each anchor, over the valid ones."""
        return Mean.over(self.valid, costs)

    def column_of(self, positive: Tensor) -> Tensor:
        return self.negatives.hidden.gather(1, positive)


class Pairs:
    """A batch's rows as anchors, against themselves and a bank as columns."""

    def __init__(self, points: Tensor, labels: Tensor, score: Score, bank: Bank | None = None):
        self.score, self.points = score, points
        self.columns = torch.cat([points, bank.embeddings]) if bank else points
        ordered, order = (torch.cat([labels, bank.labels]) if bank else labels).sort(stable=True)
        # An identity is a run of `order`, so its members can be listed without comparing labels.
        start = torch.searchsorted(ordered, labels)[:, None]
        size = torch.searchsorted(ordered, labels, right=True)[:, None] - start
        # Reading the largest size would stall a GPU, which can afford the upper bound.
        readable = labels.is_cpu and not torch.compiler.is_compiling()
        self.width = int(size.max()) if readable else len(order)
        self.order, self.start, self.size = (
            part.to(points.device, non_blocking=True) for part in (order, start, size)
        )
        self.valid = (self.size > 1) & (self.size < len(order))

    def means(self, costs: Callable[[Tile], Sequence[Mean]]) -> list[Mean]:
        """Add up each tile's means. With several tiles, each is differentiated and then dropped."""
        if len(self._spans()) == 1:
            return list(costs(next(self._tiles(self.columns, self.score))))
        columns = self.columns.detach().requires_grad_(self.columns.requires_grad)
        sums: dict[int, list[Tensor]] = {}
        for tile in self._tiles(columns, self.score):
            for index, (total, size) in enumerate(costs(tile)):
                parts = [total.detach(), size]
                if total.requires_grad:
                    parts += torch.autograd.grad(total, columns, retain_graph=True)
                earlier = sums.setdefault(index, [torch.zeros_like(part) for part in parts])
                for so_far, part in zip(earlier, parts, strict=True):
                    so_far += part
        return [
            Mean(numerics.with_gradient(total, self.columns, *slopes) if slopes else total, size)
            for total, size, *slopes in sums.values()
        ]

    def mine(self, choose: Callable[[Tile], Sequence[Tensor]]) -> list[Tensor]:
        """Join what `choose` picks in each tile. Its scores have the right order, and no graph."""
        score = "squared" if self.score == "euclidean" else self.score
        picks = [choose(tile) for tile in self._tiles(self.columns.detach(), score)]
        return [torch.cat(parts) for parts in zip(*picks, strict=True)]

    def distances_to(self, chosen: Tensor) -> Tensor:
        """From each anchor to one chosen column: exact, and cheap to differentiate."""
        return distance(self.points, self.columns.index_select(0, chosen[:, 0]), self.score)

    def _spans(self) -> range:
        step = numerics.tile_entries(self.points.device) // len(self.columns)
        return range(0, len(self.points), max(1, step))

    def _tiles(self, columns: Tensor, score: Score) -> Iterator[Tile]:
        batch, spans, device = len(self.points), self._spans(), columns.device
        if euclidean := score in ("euclidean", "squared"):
            # Moving the origin into the batch keeps small distances from cancelling to noise.
            columns = columns - columns.detach()[0]
            lengths = numerics.row_dots(columns.detach(), columns.detach())
        offsets = torch.arange(self.width, device=device)
        for first in spans:
            rows = slice(first, min(first + spans.step, batch))
            scores = _Products.apply(columns, rows, batch, lengths if euclidean else None)
            if score == "euclidean":
                scores = numerics.root(scores, lengths[rows] * (8 * torch.finfo(scores.dtype).eps))
            elif score == "cosine":
                scores = 1 - scores
            anchors = torch.arange(rows.start, rows.stop, device=device)[:, None]
            members = self.order.take((self.start[rows] + offsets).clamp_max_(len(self.order) - 1))
            members = torch.where(offsets < self.size[rows], members, anchors)
            positives = Entries(scores.gather(1, members), members == anchors)
            yield Tile(positives, Entries(scores, members), self.valid[rows], anchors)


def distance(a: Tensor, b: Tensor, kind: Score) -> Tensor:
    """Between matching rows, as a column."""
    if kind == "cosine":
        return 1 - numerics.row_dots(a, b)
    length = torch.linalg.vector_norm(a - b, dim=1, keepdim=True)
    return length.square() if kind == "squared" else length


class _Products(Function):
    """Dot products of some rows with all, or squared distances if given the squared lengths."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: slice, batch: int, lengths: Tensor | None) -> Tensor:
        ctx.save_for_backward(x)
        ctx.rows, ctx.batch, ctx.squared = rows, batch, lengths is not None
        if lengths is None:
            return x[rows] @ x.T
        return (lengths[rows] + lengths.T).addmm_(x[rows], x.T, alpha=-2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        numerics.refuse_second_derivative()
        (x,), rows, batch = ctx.saved_tensors, ctx.rows, slice(ctx.batch)
        with numerics.no_autocast(x.device):
            if len(grad) == len(x):
                both_ways = grad.T.clone(memory_format=torch.contiguous_format).add_(grad)
                pull = both_ways @ x
                if ctx.squared:
                    pull.addcmul_(x, both_ways.sum(1, keepdim=True), value=-1)
            else:
                pull = torch.zeros_like(x)
                pull[batch].addmm_(grad[:, batch].T, x[rows])
                pull[rows].addmm_(grad, x)
                if ctx.squared:
                    pull[batch].addcmul_(x[batch], grad[:, batch].sum(0)[:, None], value=-1)
                    pull[rows].addcmul_(x[rows], grad.sum(1, keepdim=True), value=-1)
        return pull.mul_(-2) if ctx.squared else pull, None, None, None
