"""The triplet loss and its ways of mining."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from resight.errors import InputError, require_one_of
from resight.losses.base import PairLoss, Stats, hardest
from resight.losses.descent import Cost, Descent, Spokes
from resight.losses.numerics import FAR, hinge, no_autocast, row_dots, softplus, widen
from resight.losses.pairs import Bank, Distance, Outcome, Pairs, Tile

Mining = Literal["hard", "semihard", "all", "weighted", "hard-semihard", "easy-positive", "random"]
Mined = Sequence[Tensor]  # for each anchor: a positive's column, a negative's, and 1.0 if it counts
Counted = tuple[
    Cost, Tensor, Tensor
]  # with how many triplets are inside the margin, and of how many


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

    def descend(self, pairs: Pairs, stats: Stats) -> Outcome:
        if self.mining == "random":
            return self._one_each(pairs, _draw(pairs), stats)
        if self.mining in _MINERS:
            mined = pairs.mine(self.distance, _MINERS[self.mining])
            return self._one_each(pairs, mined, stats, self.mining == "hard-semihard")
        count = {"semihard": self._semihard, "weighted": self._weighted, "all": self._all}[
            self.mining
        ]
        descent = Descent(pairs, self.distance)
        active: Tensor | int = 0
        triplets: Tensor | int = 0
        for tile in pairs.tiles(self.distance):
            cost, inside, among = count(tile)
            descent.add(tile, cost)
            active, triplets = inside + active, among + triplets
        stats["active_share"] = active / torch.as_tensor(triplets).clamp_min(1)
        return descent.outcome()

    def _terms(self, counted: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From d_ap - d_an: the total cost, its slopes, and the triplets inside the margin."""
        costs, inside = hinge(gaps + self.margin)
        slopes = inside.mul_(counted)
        if self.soft:
            costs, slopes = softplus(gaps)
            slopes *= counted
        return costs.mul_(counted).sum(), slopes, inside.sum()

    def _one_each(
        self, pairs: Pairs, mined: Mined, stats: Stats, semihard_only: bool = False
    ) -> Outcome:
        """Only the chosen distances have a slope, so the gradient needs no matrix product."""
        positive, negative, counted = mined
        spokes = Spokes(pairs, self.distance, positive, negative)
        gaps = torch.sub(*spokes.lengths.unbind())
        anchors = size = counted.sum().clamp_min_(1)
        if semihard_only:
            counted = counted * ((gaps < 0) & (gaps > -self.margin))
            size = counted.sum().clamp_min_(1)
        total, slopes, active = self._terms(counted, gaps)
        stats["active_share"] = active / anchors
        share = size.to(total.dtype).reciprocal()
        return Outcome(
            total * share, spokes.gradient_(slopes) if pairs.wants_gradient else None, share
        )

    def _semihard(self, tile: Tile) -> Counted:
        d_ap, counted = tile.positives.values, tile.valid_pairs
        chosen, d_an = tile.negatives.next_above(d_ap), tile.negatives.values
        total, slopes, active = self._terms(counted, d_ap - d_an.gather(1, chosen))
        size = counted.sum()
        return (
            Cost(total, size, slopes, d_an.zero_().scatter_add_(1, chosen, -slopes)),
            active,
            size,
        )

    def _weighted(self, tile: Tile) -> Counted:
        d_ap, by_p = tile.positives.softmax_mean_(1)
        d_an, by_n = tile.negatives.softmax_mean_(-1)
        total, slope, active = self._terms(tile.valid, d_ap - d_an)
        size = tile.valid.sum()
        return Cost(total, size, by_p(slope), by_n(-slope)), active, size

    def _all(self, tile: Tile) -> Counted:
        d_ap, d_an = tile.positives.filled_(-FAR), tile.negatives.values
        positives = (~tile.positives.hidden).sum(1, dtype=d_ap.dtype)
        triplets = positives.dot(d_an.shape[1] - 1 - positives)
        limits = d_ap + self.margin
        by_p, by_n = tile.negatives.count_below(limits)
        active = by_p.sum()
        if not self.soft:
            total = row_dots(by_p, limits).add_(row_dots(by_n, d_an)).sum()
            return Cost(total, active, by_p, by_n), active, triplets
        total, by_n = torch.zeros_like(active), by_n.zero_()
        for slab, gaps in tile.negatives.gaps(d_ap, FAR):
            costs, slopes = softplus(gaps.neg_().clamp_min_(-40))
            total += costs.sum()
            by_p[:, slab] = slopes.sum(2)
            by_n -= slopes.sum(1)
        return Cost(total * triplets.sign(), triplets, by_p, by_n), active, triplets

    def _explicit(self, *rows: Tensor) -> Tensor:
        shapes = [list(part.shape) for part in rows]
        if len(shapes[0]) != 2 or shapes.count(shapes[0]) != 3:
            raise InputError(
                f"Anchors, positives and negatives need one shape [rows, dim]: {shapes}."
            )
        x, count = widen(torch.cat(rows)), len(rows[0])
        if not count:
            return super().forward(x, [])
        # One batch of all the rows, in which the anchors alone count.
        columns = torch.arange(len(x), device=x.device)[:, None]
        counted = (columns < count).to(x.dtype)
        mined = (columns + count) % len(x), (columns + 2 * count) % len(x), counted
        stats = {"valid_anchors": counted.sum().long()}
        with no_autocast(x.device):
            pairs = Pairs(x, columns[:, 0], self.normalize)
            value = pairs.attach(self._one_each(pairs, mined, stats))
        lengths = Spokes(pairs, self.distance, *mined[:2]).lengths
        stats["d_ap"], stats["d_an"] = lengths[:, :count].mean((1, 2))
        self.remember(pairs.points, columns, stats)
        return value


def _hard_semihard(tile: Tile) -> Mined:
    d_ap, positive = tile.positives.largest()
    return tile.column_of(positive), tile.negatives.next_above(d_ap), tile.valid


def _easy_positive(tile: Tile) -> Mined:
    d_ap, positive = tile.positives.smallest()
    return tile.column_of(positive), tile.negatives.next_above(d_ap), tile.valid


def _draw(pairs: Pairs) -> Mined:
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
    return [part[:, None].to(pairs.points.device, non_blocking=True) for part in mined]


_MINERS = {"hard": hardest, "hard-semihard": _hard_semihard, "easy-positive": _easy_positive}
