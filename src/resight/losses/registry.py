"""Losses by name, and sums of them from one line of text."""

from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from torch import nn

from resight.errors import InputError, require_one_of
from resight.losses.average_precision import FastAPLoss, SmoothAPLoss
from resight.losses.base import Loss
from resight.losses.center import CenterLoss
from resight.losses.circle import CircleLoss, CircleSoftmaxLoss
from resight.losses.class_base import ClassLoss
from resight.losses.contrastive import (
    ContrastiveLoss,
    LiftedStructureLoss,
    MultiSimilarityLoss,
    NCALoss,
    NTXentLoss,
    SupConLoss,
)
from resight.losses.proxy import ProxyAnchorLoss, ProxyNCALoss, SoftTripleLoss
from resight.losses.softmax import ArcFaceLoss, CosFaceLoss, NormSoftmaxLoss, SoftmaxLoss
from resight.losses.text import Written, plain_name, read_terms
from resight.losses.triplet import TripletLoss
from resight.losses.weighted import Term, WeightedSum, name_of
from resight.losses.wrappers import MemoryBank

LOSSES: dict[str, type[Loss]] = {
    name_of(kind): kind
    for kind in (
        TripletLoss,
        CircleLoss,
        ContrastiveLoss,
        SupConLoss,
        NTXentLoss,
        MultiSimilarityLoss,
        LiftedStructureLoss,
        NCALoss,
        SmoothAPLoss,
        FastAPLoss,
        SoftmaxLoss,
        NormSoftmaxLoss,
        CosFaceLoss,
        ArcFaceLoss,
        CircleSoftmaxLoss,
        ProxyAnchorLoss,
        ProxyNCALoss,
        SoftTripleLoss,
        CenterLoss,
    )
}
_SIZES = ("num_classes", "dim")


def create(
    name: str, num_classes: int | None = None, dim: int | None = None, **options: Any
) -> Loss:
    """A loss by name. Case, hyphens and underscores do not matter; only class losses need sizes.

    >>> create("Multi-Similarity", beta=40).beta
    40
    """
    kind = _kind(name)
    sizes = [num_classes, dim] if issubclass(kind, ClassLoss) else []
    if None in sizes:
        raise InputError(f"The {name} loss needs num_classes and dim.")
    allowed = get_type_hints(kind.__init__)
    for option, value in options.items():
        require_one_of(f"{name} option", option, [key for key in allowed if key not in _SIZES])
        if not _fits(value, allowed[option]):
            raise InputError(f"The {option} of {name} cannot be {value!r}.")
    return kind(*sizes, **options)


def parse(text: str, num_classes: int, dim: int) -> WeightedSum:
    """A sum from text, which is read and never run.

    Beside its own options a term takes `reads=features`, and `memory=N` with `memory_warmup=N`.

    >>> loss = parse("softmax(smoothing=0.1) + triplet(mining=all) + 5e-4 * center", 751, 512)
    >>> loss.weights
    {'softmax': 1.0, 'triplet': 1.0, 'center': 0.0005}
    """
    return WeightedSum(*(_weighted(term, num_classes, dim) for term in read_terms(text)))


def _kind(name: str) -> type[Loss]:
    plain = plain_name(name)
    require_one_of("loss", plain, LOSSES)
    return LOSSES[plain]


def _fits(value: Any, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return isinstance(value, str)  # the loss itself lists the choices
    if get_args(hint):
        return any(_fits(value, member) for member in get_args(hint))
    return isinstance(value, {float: Real, int: Integral}.get(hint, hint))


def _weighted(written: Written, num_classes: int, dim: int) -> Term:
    term = _named(written.name, written.options, num_classes, dim)
    for factor in reversed(written.factors):
        term = Term(WeightedSum(term), factor)
    return term


def _named(name: str, options: dict[str, Any], num_classes: int, dim: int) -> Term:
    reads = options.pop("reads", "features" if _kind(name) is CenterLoss else "embeddings")
    memory, warmup = options.pop("memory", 0), options.pop("memory_warmup", 0)
    if not isinstance(memory, int) or not isinstance(warmup, int):
        raise InputError("memory and memory_warmup are whole numbers, of rows and of batches.")
    for size in {"name", *_SIZES} & options.keys():
        raise InputError(
            f"Leave {size} out of {name}(...): it follows from the data and the model."
        )
    loss: nn.Module = create(name, num_classes, dim, **options)
    return Term(MemoryBank(loss, memory, warmup) if memory else loss, reads=reads)
