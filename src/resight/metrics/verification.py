"""Same or different? Error rates over all pairs, from histograms of their scores' bits."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from resight.errors import InputError
from resight.metrics.inputs import Bonus, Labels, Protocol, Vectors, device_of, labelled_sides
from resight.metrics.scorer import Metric, Scorer

FARS = (1e-2, 1e-3, 1e-4)

# A first pass counts scores by their high 20 bits. A second splits the cells that matter into
# their single float32 values.
_LOW_BITS = 12
_MIXED_CELLS = 256
_ENOUGH_ERRORS = 3  # with fewer expected, even seeing none would not show the rate is that low


@dataclass(frozen=True)
class OperatingPoint:
    """The lowest threshold that keeps false accepts within `rate`, and what it then accepts.

    threshold: Accept a cosine above it, or a Euclidean distance below it.
    supported: Whether there were enough wrong pairs, or strangers, to measure so low a rate.
    """

    rate: float
    accepted: float
    threshold: float
    supported: bool

    @classmethod
    def of(cls, rate: float, accepted: float, threshold: float, trials: int) -> "OperatingPoint":
        return cls(
            rate, float(accepted), float(threshold), errors_allowed(rate, trials) >= _ENOUGH_ERRORS
        )


class Roc(NamedTuple):
    """Exact points of the curve, from accepting nothing to accepting everything."""

    far: np.ndarray
    tar: np.ndarray
    thresholds: np.ndarray


@dataclass(frozen=True, eq=False)
class Verification:
    auc: float
    eer: float
    eer_threshold: float
    tar_at_far: dict[float, OperatingPoint]
    same_pairs: int
    different_pairs: int
    roc: Roc

    def summary(self) -> dict[str, Any]:
        """All but the curve, ready for JSON."""
        plain = {name: value for name, value in vars(self).items() if name != "roc"}
        return plain | {"tar_at_far": [asdict(point) for point in self.tar_at_far.values()]}


def verification(
    query: Vectors,
    query_ids: Labels,
    gallery: Vectors | None = None,
    gallery_ids: Labels | None = None,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
    metric: Metric = "cosine",
    *,
    fars: Sequence[float] = FARS,
    device: Any = None,
    bonus: Bonus = None,
) -> Verification:
    """ROC, AUC, EER and TAR at each FAR, over every query and gallery pair.

    With no gallery, every pair of rows counts once. The other arguments are those of `evaluate`.
    """
    queries, items, protocol = labelled_sides(
        query, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras
    )
    scorer = Scorer(queries, items, metric, device_of(query, device), bonus=bonus)
    fars = list(fars)
    tops, same, different = _cells(scorer, protocol, fars)
    # Point i accepts the cells before i: all that score above the top of cell i.
    hits, errors = (np.concatenate([[0], counts.cumsum()]) for counts in (same, different))
    roc = Roc(errors / errors[-1], hits / hits[-1], scorer.in_user_units(np.append(tops, -np.inf)))
    points = {}
    for far in fars:
        at = errors.searchsorted(errors_allowed(far, errors[-1]), "right") - 1
        points[far] = OperatingPoint.of(far, roc.tar[at], roc.thresholds[at], errors[-1])
    balance = roc.far + roc.tar - 1  # false accepts less false rejects, which only rises
    return Verification(
        auc=float(np.trapezoid(roc.tar, roc.far)),
        eer=float(np.interp(0, balance, roc.far)),
        eer_threshold=float(roc.thresholds[np.abs(balance[:-1]).argmin()]),
        tar_at_far=points,
        same_pairs=int(hits[-1]),
        different_pairs=int(errors[-1]),
        roc=roc,
    )


def errors_allowed(rate: float, trials: int) -> int:
    if not 0 <= rate < 1:
        raise InputError(f"An error rate is a share from 0 to below 1, such as 0.01, not {rate}.")
    # 0.29 × 100 is 28.999… in floats.
    return min(math.floor(rate * trials * (1 + 1e-14)), int(trials) - 1)


def _cells(scorer: Scorer, protocol: Protocol, fars: Sequence[float]) -> tuple[np.ndarray, ...]:
    """Ranges of score, highest first: each one's top, and its same and different pairs."""
    from resight.metrics.kernels import float_of_key

    coarse = _tally(scorer, protocol, np.empty(0, np.int32))
    if not coarse[1].any():
        raise InputError("Verification needs at least two identities.")
    split = _worth_splitting(coarse, fars)
    slots = np.full(coarse.shape[1], -1, np.int32)
    slots[split] = np.arange(len(split))
    fine = _tally(scorer, protocol, slots)
    coarse[:, split] = 0
    whole, single = (np.flatnonzero(counts.any(0)) for counts in (coarse, fine))
    slot, offset = np.divmod(single, 2**_LOW_BITS)
    tops = np.concatenate([((whole + 1) << _LOW_BITS) - 1, (split[slot] << _LOW_BITS) + offset])
    order = np.argsort(-tops)
    return float_of_key(tops[order]), *np.hstack([coarse[:, whole], fine[:, single]])[:, order]


def _worth_splitting(coarse: np.ndarray, fars: Sequence[float]) -> np.ndarray:
    """The cells that hold a threshold, and those whose inner order moves the AUC most."""
    same, different = coarse[:, ::-1]  # highest first
    errors = different.cumsum()
    at_fars = errors.searchsorted([errors_allowed(far, errors[-1]) for far in fars], "right")
    at_eer = (errors / errors[-1] + same.cumsum() / same.sum()).searchsorted(1)
    mixed = np.flatnonzero(np.minimum(same, different))
    most_mixed = mixed[np.argsort(same[mixed] / errors[-1] * different[mixed])[-_MIXED_CELLS:]]
    return len(same) - 1 - np.unique([*at_fars, at_eer, *most_mixed])


def _tally(scorer: Scorer, protocol: Protocol, slots: np.ndarray) -> np.ndarray:
    """Counts [same or different, cell]. See `tally_bits` for the slots."""
    from resight.metrics.kernels import tally_bits

    cells = (int(slots.max()) + 1) << _LOW_BITS if len(slots) else 2 ** (32 - _LOW_BITS)
    total, lock = np.zeros((3, cells), np.int64), Lock()

    def visit(queries: range, scores: np.ndarray) -> None:
        counts = np.zeros(total.shape, np.int64)
        for query, row in zip(queries, scores, strict=True):
            first = query + 1 if protocol.leave_one_out else 0
            own, matches = (row[items[items >= first]] for items in protocol.relatives(query))
            for kind, values in enumerate((matches, own, row[first:])):
                tally_bits(values, _LOW_BITS, slots, counts[kind])
        with lock:
            np.add(total, counts, out=total)

    scorer.map_rows(visit)
    matches, own, everything = total
    return np.stack([matches, everything - own])
