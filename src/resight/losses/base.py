"""What every loss has in common: checked input, full precision, and statistics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from resight.errors import InputError
from resight.losses.numerics import nan_if_unsound, no_autocast, unit, widen
from resight.losses.pairs import Bank, Distance, Mean, Pairs, Score, Tile

if TYPE_CHECKING:
    from resight.losses.weighted import WeightedSum

Stats = dict[str, Tensor]


class Summable(nn.Module):
    """Lets losses be written as sums: `ArcFaceLoss(751, 512) + 0.5 * TripletLoss()`."""

    def __add__(self, other: nn.Module) -> "WeightedSum":
        from resight.losses.weighted import WeightedSum

        return WeightedSum(self, other)

    def __radd__(self, other: nn.Module) -> "WeightedSum":
        from resight.losses.weighted import WeightedSum

        return WeightedSum(other, self)

    def __mul__(self, weight: float | Sequence[float]) -> "WeightedSum":
        from resight.losses.weighted import Term, WeightedSum

        return WeightedSum(Term(self, weight))

    __rmul__ = __mul__


class _Batch(NamedTuple):
    points: Tensor
    labels: Tensor
    known: Stats


class Loss(Summable):
    """Called as `loss(embeddings [B, D], labels [B])`, it returns a scalar."""

    distance: Distance = "euclidean"
    normalize = True

    def __init__(self) -> None:
        super().__init__()
        self._last: list[_Batch] = []

    def compute(self, x: Tensor, labels: Tensor, bank: Bank | None) -> tuple[Tensor, Stats]:
        """The loss on at least one prepared row, and any statistics that it has to hand."""
        raise NotImplementedError

    def forward(
        self, embeddings: Tensor, labels: Tensor | ArrayLike, *, bank: Bank | None = None
    ) -> Tensor:
        labels = checked_labels(embeddings, labels)
        with no_autocast(embeddings.device):
            x = self.prepared(embeddings)
            if bank:
                bank = Bank(self.prepared(bank.embeddings.detach()).to(x), bank.labels)
            value, known = self.compute(x, labels, bank) if len(x) else (x.sum(), {})
        self.remember(x, labels, known)
        return nan_if_unsound(value, x)

    def prepared(self, embeddings: Tensor) -> Tensor:
        return unit(widen(embeddings)) if self.normalize else widen(embeddings)

    def remember(self, x: Tensor, labels: Tensor, known: Stats) -> None:
        points = x.detach() if self.normalize else x.detach().clone()
        self._last[:] = [_Batch(points, labels.clone(), known)]

    @property
    def stats(self) -> Stats:
        """The last batch as detached tensors, worked out when first read.

        valid_anchors: rows that the loss could learn from.
        active_share: the share of its terms that still have something to learn.
        d_ap, d_an: an anchor's mean distance to its farthest positive and nearest negative.
        """
        if not self._last:
            return {}
        points, labels, known = self._last[0]
        if "d_ap" not in known:
            with no_autocast(points.device):
                known.update(_batch_stats(points, labels, self.distance) | known)
        return known


class PairLoss(Loss):
    """A loss on the scores between a batch's rows. A subclass gives the cost of one tile."""

    score: Score = "similarity"

    def cost(self, tile: Tile) -> Mean:
        raise NotImplementedError

    def compute(self, x: Tensor, labels: Tensor, bank: Bank | None) -> tuple[Tensor, Stats]:
        pairs = Pairs(x, labels, self.score, bank)
        (mean,) = pairs.means(lambda tile: [self.cost(tile)])
        return mean.value(), {"valid_anchors": pairs.valid.sum()}


def hardest(tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
    """The columns of the farthest positive and nearest negative, and which anchors have both."""
    return tile.column_of(tile.positives.largest()[1]), tile.negatives.smallest()[1], tile.valid


def checked_labels(embeddings: Tensor, labels: Tensor | ArrayLike) -> Tensor:
    if embeddings.ndim != 2:
        raise InputError(f"Embeddings must have shape [rows, dim], not {list(embeddings.shape)}.")
    try:
        labels = torch.as_tensor(labels)
    except (TypeError, ValueError) as error:
        raise InputError("Labels must be integers: number the identities first.") from error
    if labels.shape != embeddings.shape[:1]:
        raise InputError(
            f"{len(embeddings)} embeddings need labels of shape [{len(embeddings)}], "
            f"not {list(labels.shape)}."
        )
    if labels.is_floating_point() and len(labels):
        raise InputError(f"Labels must be integers, not {labels.dtype}, which merges large ones.")
    return labels.long().contiguous()


def _batch_stats(points: Tensor, labels: Tensor, distance: Distance) -> Stats:
    if len(points):
        pairs = Pairs(points, labels, distance)
        positive, negative, valid = pairs.mine(hardest)
        d_ap, d_an = pairs.distances_to(positive), pairs.distances_to(negative)
    else:
        d_ap = d_an = points.sum(1)
        valid = d_ap.bool()
    return {
        "valid_anchors": valid.sum(),
        "active_share": Mean.over(valid, d_ap >= d_an).value(),
        "d_ap": Mean.over(valid, d_ap).value(),
        "d_an": Mean.over(valid, d_an).value(),
    }
