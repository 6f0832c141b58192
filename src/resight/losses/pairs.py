"""The scores between the rows of a batch, a tile of anchors at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from resight.losses import numerics
from resight.losses.entries import Entries
from resight.losses.roles import Roles, read_labels

Distance = Literal["euclidean", "squared", "cosine"]
Score = Literal["similarity"] | Distance


class Bank(NamedTuple):
    """Extra positives and negatives, which get no gradient."""

    embeddings: Tensor
    labels: Tensor


class Tile(NamedTuple):
    """Some anchors' scores against every column: s for similarity, d for a distance."""

    positives: Entries
    negatives: Entries
    roles: Roles
    rows: slice
    columns: Tensor  # the vectors that were multiplied
    inverse_distances: Tensor | None  # for Euclidean scores, and 0 where d is

    @property
    def valid(self) -> Tensor:
        return self.roles.valid

    @property
    def valid_pairs(self) -> Tensor:
        return self.valid * ~self.positives.hidden

    def column_of(self, positive: Tensor) -> Tensor:
        return self.roles.positives.gather(1, positive)


class Pairs:
    """A batch's rows (`points`) as anchors, against themselves and a bank as `columns`."""

    def __init__(self, x: Tensor, labels: Tensor, normalize: bool, bank: Bank | None = None):
        self.source, self.columns = x, x.detach()
        self.wants_gradient = x.requires_grad and torch.is_grad_enabled()
        if bank:
            self.columns = torch.cat([self.columns, bank.embeddings.detach().to(x)])
            labels = torch.cat([labels, bank.labels])
        self.inverse_norms = numerics.inverse_norms(self.columns) if normalize else None
        if self.inverse_norms is not None:
            self.columns = self.columns * self.inverse_norms
        self.points = self.columns[: len(x)] if bank else self.columns
        self.column_labels, self.labels = labels, read_labels(labels, self.points)
        step = max(1, numerics.tile_entries(x.device) // len(labels))
        self.spans = [slice(first, min(first + step, len(x))) for first in range(0, len(x), step)]

    def tiles(self, score: Score) -> Iterator[Tile]:
        columns, lengths = self._placed(score)
        for rows in self.spans:
            inverse = None
            if lengths is None:
                scores = columns[rows] @ columns.T
                scores = 1 - scores if score == "cosine" else scores
            else:
                own = lengths[rows]
                scores = torch.addmm(lengths.T, columns[rows], columns.T, alpha=-2).add_(own)
                inverse = _root_(scores, own) if score == "euclidean" else None
            roles = self.labels.roles(rows)
            positives = Entries(scores.gather(1, roles.positives), roles.padding)
            yield Tile(positives, Entries(scores, roles.own_class), roles, rows, columns, inverse)

    def mine(self, kind: Distance, choose: Callable[[Tile], Sequence[Tensor]]) -> Sequence[Tensor]:
        """Join what `choose` picks in each tile. Euclidean distances come squared."""
        picks = [choose(tile) for tile in self.tiles("squared" if kind == "euclidean" else kind)]
        return picks[0] if len(picks) == 1 else [torch.cat(p) for p in zip(*picks, strict=True)]

    def attach(self, value: Tensor, gradient: Tensor | None) -> Tensor:
        """Put a value on the batch's graph, given its gradient for `points`."""
        value = numerics.nan_if_unsound(value, self.points)
        if gradient is None:
            return value
        if self.inverse_norms is not None:
            numerics.through_unit_(gradient, self.points, self.inverse_norms[: len(gradient)])
        return numerics.with_gradient(value, self.source, gradient)

    def _placed(self, score: Score) -> tuple[Tensor, Tensor | None]:
        """The vectors to multiply and, for Euclidean scores, their squared lengths."""
        if score in ("similarity", "cosine"):
            return self.columns, None
        if score == "squared" and self.inverse_norms is not None:
            return self.columns, self.inverse_norms.sign()
        # Moving the origin into the batch keeps small distances from cancelling to noise.
        moved = self.columns - self.columns[0]
        return moved, numerics.row_dots(moved, moved)


def _root_(squared: Tensor, lengths: Tensor) -> Tensor:
    """Turn squares into distances, taking those within rounding of 0 for 0. Returns 1 / d."""
    noise = lengths * (8 * torch.finfo(squared.dtype).eps)
    real = torch.gt(squared, noise, out=torch.empty_like(squared))
    return real.div_(squared.mul_(real).sqrt_()).nan_to_num_()
