"""What one batch shows, and the faults that one batch is enough to prove."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from resight.errors import counted
from resight.findings import Finding
from resight.losses import ClassLoss, PairLoss
from resight.metrics.geometry import unit_rows

_MOST_ROWS = 256
_FEWEST_FOR_BATCH_NORM = 8


@dataclass(frozen=True)
class Batch:
    """Each range is a lowest and a highest value.

    paired: The share of rows that have a positive.
    spread: The variance of the unit rows. It is 0 at one point, and near 1 over a whole sphere.
    directions: How many dimensions that variance fills, in effect.
    separation: How far a positive's cosine lies above a negative's, in standard deviations.
    """

    rows: int
    identities: int
    dim: int
    paired: float
    labels: tuple[int, int]
    norms: tuple[float, float]
    cosines: tuple[float, float]
    is_rectified: bool
    spread: float
    directions: float
    separation: float

    @classmethod
    def of(cls, embeddings: Tensor, labels: Tensor) -> "Batch":
        codes, x = labels.cpu().numpy(), embeddings.detach().float()
        norms, sizes = x.norm(dim=1).cpu().numpy(), np.unique(codes, return_counts=True)[1]
        some = codes.argsort(kind="stable")[:_MOST_ROWS]
        x = x.cpu()[some]
        units = x.new_tensor(unit_rows(x.numpy()))
        # Centred before multiplying, or a collapse would be lost in the rounding.
        centred, centre = units - units.mean(0), units.mean(0)
        gram, shift = (centred @ centred.T).numpy(), (centred @ centre).numpy()
        cosines = gram + shift + shift[:, None]
        same, others = codes[some, None] == codes[some], ~np.eye(len(some), dtype=bool)
        positives, negatives = cosines[same & others], cosines[~same]
        separation = 0.0
        if len(positives) and len(negatives) and negatives.std():
            separation = (positives.mean() - negatives.mean()) / negatives.std()
        pairs = cosines[others] + float(centre @ centre) if len(some) > 1 else np.ones(1)
        return cls(
            rows=len(codes),
            identities=len(sizes),
            dim=x.shape[1],
            paired=float(sizes[sizes > 1].sum() / len(codes)),
            labels=(int(codes.min()), int(codes.max())),
            norms=(float(norms.min()), float(norms.max())),
            cosines=(float(pairs.min()), float(pairs.max())),
            is_rectified=bool(x.min() >= 0 and x.max() > 0),
            spread=float(gram.trace() / len(some)),
            directions=float(gram.trace() ** 2 / max((gram**2).sum(dtype=float), 1e-60)),
            separation=float(separation),
        )

    def __str__(self) -> str:
        return (
            f"{counted(self.rows, 'row')} of {counted(self.identities, 'identity')}, "
            f"{self.paired:.0%} with a positive; labels {self.labels[0]} to {self.labels[1]}; "
            f"norms {self.norms[0]:.3g} to {self.norms[1]:.3g}; "
            f"cosines {self.cosines[0]:.2f} to {self.cosines[1]:.2f}"
        )


def first_batch_faults(batch: Batch, terms: Iterable[nn.Module]) -> Iterator[Finding]:
    classes = [term.num_classes for term in terms if isinstance(term, ClassLoss)]
    if classes and not 0 <= batch.labels[0] <= batch.labels[1] < min(classes):
        yield Finding(
            "label-range",
            "Some labels have no class.",
            f"They run from {batch.labels[0]} to {batch.labels[1]}, and the loss has "
            f"{min(classes):,} classes.",
            "Number the identities from 0, without gaps.",
        )
    if batch.norms[0] == 0 or batch.norms[1] > 1e4:
        yield Finding(
            "norms",
            "Some embeddings are zero." if batch.norms[0] == 0 else "The embeddings are huge.",
            f"Their norms run from {batch.norms[0]:.3g} to {batch.norms[1]:.3g}.",
            "Normalise the inputs, and end the model on a norm layer.",
        )
    if batch.is_rectified and batch.rows * batch.dim >= 64:
        yield Finding(
            "rectified",
            "The embeddings can use only one corner of their space.",
            f"No value is negative, so the cosines lie from {batch.cosines[0]:.2f} to "
            f"{batch.cosines[1]:.2f}.",
            "End the model on a norm layer, with no ReLU after it.",
        )


def batch_norm_faults(model: nn.Module, rows: int) -> Iterator[Finding]:
    """`rows` is how many pass through the model at once."""
    kinds = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
    layers = sum(isinstance(layer, kinds) and layer.training for layer in model.modules())
    if layers and rows < _FEWEST_FOR_BATCH_NORM:
        yield Finding(
            "batch-norm",
            "The batches are too small for batch norm.",
            f"{counted(layers, 'layer')} will take statistics from only {counted(rows, 'row')}, "
            "so the model will act differently once it is trained.",
            "Pass 16 rows or more at once (--p, --k, --micro-batch), or use layer or group norm.",
        )


def make_up_faults(batches: list[Batch], terms: dict[str, nn.Module]) -> Iterator[Finding]:
    """Only for bare pair losses: a wrapped one finds its pairs in a memory, or on other ranks."""
    name = next((name for name, term in terms.items() if isinstance(term, PairLoss)), None)
    fix = "Draw P identities with K samples each (resight.PKSampler; --p and --k)."
    paired, last = np.mean([batch.paired for batch in batches]), batches[-1]
    # A triplet loss may have been handed its triplets, and have no need of pairs in the batch.
    used = getattr(terms.get(name or ""), "stats", {}).get("valid_anchors", 0)
    if name and paired < 0.25 and used < last.rows:
        evidence = f"Only {paired:.0%} of a batch's {last.rows:,} rows share a label with another."
        yield Finding("no-positives", f"The {name} loss finds hardly any positives.", evidence, fix)
    elif name and all(batch.identities == 1 for batch in batches):
        evidence = f"All {last.rows:,} rows of a batch have one label."
        yield Finding("no-negatives", f"The {name} loss finds no negatives.", evidence, fix)
