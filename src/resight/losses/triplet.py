"""The triplet loss and its ways of mining."""

from typing import Literal, get_args

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import softplus

from resight.errors import InputError, require_one_of
from resight.losses.base import PairLoss, Stats, hardest
from resight.losses.entries import Curve, Entries
from resight.losses.numerics import nan_if_unsound, no_autocast
from resight.losses.pairs import Bank, Distance, Mean, Pairs, Tile, distance

Mining = Literal["hard", "semihard", "all", "weighted", "hard-semihard", "easy-positive", "random"]

_SOFTPLUS = Curve(
    value=lambda gap: softplus(gap.clamp_min_(-40)),
    slope=lambda gap: torch.threshold_(gap.clamp_min_(-40).sigmoid_(), 1e-15, 0),
)


class TripletLoss(PairLoss):
    """relu(d_ap - d_an + margin), or softplus(d_ap - d_an) if `soft`, over the mined triplets.

    Schroff et al. 2015 (FaceNet); Hermans et al. 2017 (In Defense of the Triplet Loss).

    >>> points, labels = torch.tensor([[0.0], [2.0], [1.0], [10.0]]), torch.tensor([0, 0, 1, 1])
    >>> TripletLoss(margin=0.3, normalize=False)(points, labels)
    tensor(3.0500)
    """

    def __init__(
        self,
        margin: float = 0.3,
        mining: Mining = "hard",
        distance: Distance = "euclidean",
        normalize: bool = True,
        soft: bool = False,
    ):
        super().__init__()
        require_one_of("mining", mining, get_args(Mining))
        require_one_of("distance", distance, get_args(Distance))
        self.margin, self.mining, self.distance, self.soft = margin, mining, distance, soft
        self.normalize = normalize or distance == "cosine"

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor | ArrayLike,
        negatives: Tensor | None = None,
        *,
        bank: Bank | None = None,
    ) -> Tensor:
        """Call as `loss(embeddings, labels)`, or as `loss(anchors, positives, negatives)`."""
        if negatives is None:
            return super().forward(embeddings, labels, bank=bank)
        return self._explicit(embeddings, torch.as_tensor(labels), negatives)

    def compute(self, x: Tensor, labels: Tensor, bank: Bank | None) -> tuple[Tensor, Stats]:
        pairs = Pairs(x, labels, self.distance, bank)
        if self.mining in _DENSE:
            cost, active = pairs.means(lambda tile: _DENSE[self.mining](self, tile))
        else:
            cost, active = self._one_for_each_anchor(pairs)
        return cost.value(), {"valid_anchors": pairs.valid.sum(), "active_share": active.value()}

    def _means(self, mask: Tensor, d_ap: Tensor, d_an: Tensor) -> tuple[Mean, Mean]:
        """The mean cost of the triplets in `mask`, and the share of them inside the margin."""
        gap = d_ap - d_an
        cost = Mean.over(mask, softplus(gap) if self.soft else (gap + self.margin).relu())
        return cost, Mean((mask & (gap > -self.margin)).sum(), cost.size)

    def _one_for_each_anchor(self, pairs: Pairs) -> tuple[Mean, Mean]:
        mined = _draw(pairs) if self.mining == "random" else pairs.mine(_MINERS[self.mining])
        positive, negative, found = mined
        d_ap, d_an = pairs.distances_to(positive), pairs.distances_to(negative)
        if self.mining != "hard-semihard":
            return self._means(found, d_ap, d_an)
        cost, active = self._means(found & (d_an < d_ap + self.margin), d_ap, d_an)
        return cost, Mean(active.total, pairs.valid.sum())

    def _semihard(self, tile: Tile) -> tuple[Mean, Mean]:
        d_ap = tile.positives.values
        d_an = tile.negatives.values.gather(1, _beyond_or_farthest(tile, d_ap.detach()))
        return self._means(tile.valid_pairs, d_ap, d_an)

    def _weighted(self, tile: Tile) -> tuple[Mean, Mean]:
        return self._means(
            tile.valid, tile.positives.softmax_mean(1), tile.negatives.softmax_mean(-1)
        )

    def _all(self, tile: Tile) -> tuple[Mean, Mean]:
        (d_ap, hidden), (d_an, members) = tile.positives, tile.negatives
        positives = (~hidden).sum(1)
        triplets = (positives * (d_an.shape[1] - 1 - positives)).sum()
        total, active = tile.negatives.shortfall_sum(Entries(d_ap + self.margin, hidden))
        if self.soft:
            costs = Entries(-d_an, members).curve_sum(_SOFTPLUS, -d_ap)
            cost = Mean(Mean.over(tile.valid_pairs, costs).total, triplets)
        else:
            cost = Mean(total.sum(), active.sum())
        return cost, Mean(active.sum(), triplets)

    def _explicit(self, *rows: Tensor) -> Tensor:
        shapes = [list(part.shape) for part in rows]
        if len(shapes[0]) != 2 or shapes.count(shapes[0]) != 3:
            raise InputError(
                f"Anchors, positives and negatives need one shape [rows, dim]: {shapes}."
            )
        with no_autocast(rows[0].device):
            anchors, positives, negatives = map(self.prepared, rows)
            d_ap = distance(anchors, positives, self.distance)
            d_an = distance(anchors, negatives, self.distance)
        every = torch.ones_like(d_ap, dtype=torch.bool)
        cost, active = self._means(every, d_ap, d_an)
        stats = {
            "valid_anchors": cost.size,
            "active_share": active.value(),
            "d_ap": Mean.over(every, d_ap.detach()).value(),
            "d_an": Mean.over(every, d_an.detach()).value(),
        }
        self.remember(anchors, every, stats)
        return nan_if_unsound(cost.value(), d_ap + d_an)


def _beyond_or_farthest(tile: Tile, d_ap: Tensor) -> Tensor:
    beyond, found = tile.negatives.next_above(d_ap)
    return torch.where(found, beyond, tile.negatives.largest()[1])


def _hard_semihard(tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
    d_ap, positive = tile.positives.largest()
    negative, found = tile.negatives.next_above(d_ap)
    return tile.column_of(positive), negative, tile.valid & found


def _easy_positive(tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
    d_ap, positive = tile.positives.smallest()
    return tile.column_of(positive), _beyond_or_farthest(tile, d_ap), tile.valid


def _draw(pairs: Pairs) -> list[Tensor]:
    """A uniform positive and negative for each anchor, from torch's global generator."""
    order, start, size = pairs.order, pairs.start, pairs.size
    inside, outside = torch.randint(2**62, (2, len(size), 1), device=size.device)
    place = order.argsort()[: len(size), None] - start
    positive = start + (place + 1 + inside % (size - 1).clamp_min(1)) % size
    negative = (start + size + outside % (len(order) - size).clamp_min(1)) % len(order)
    return [order[positive], order[negative], pairs.valid]


# Miners that pick one triplet for each anchor need no graph of the score matrix.
_MINERS = {"hard": hardest, "hard-semihard": _hard_semihard, "easy-positive": _easy_positive}
_DENSE = {
    "semihard": TripletLoss._semihard,
    "all": TripletLoss._all,
    "weighted": TripletLoss._weighted,
}
