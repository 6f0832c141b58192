"""Which labels do the embeddings speak against?"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from resight.diagnosis.centres import Centres, squares, sums_by
from resight.diagnosis.identities import Mixture, Twins, mixtures, twins
from resight.errors import InputError
from resight.labels import Codebook
from resight.metrics.geometry import unit_rows
from resight.metrics.inputs import Labels, Vectors, as_rows, require_same_length

_FALSE_ALARMS = 0.2  # the share of those called wrong that may be merely hard


@dataclass(frozen=True, eq=False)
class LabelAudit:
    """The arrays have an entry for each row.

    suspicion: The log of how much better another identity fits than the row's own. It is -inf
        where the row is its identity's only one.
    likely: That other identity.
    is_wrong: Whether the suspicion is more than hard but rightly labelled rows would give.
    twins: One individual under two names, the surest first.
    mixtures: Two individuals under one name, the surest first.
    """

    suspicion: np.ndarray
    likely: np.ndarray
    is_wrong: np.ndarray
    twins: list[Twins]
    mixtures: list[Mixture]

    @property
    def agreement(self) -> float:
        """The share of the judged rows that fit their own identity best."""
        judged = self.suspicion[np.isfinite(self.suspicion)]
        return float(np.mean(judged < 0)) if len(judged) else 0.0


def audit_labels(embeddings: Vectors, labels: Labels, bursts: Labels | None = None) -> LabelAudit:
    """The embeddings must come from a model that has not been trained on these labels.

    Rows of one label and one of `bursts` are no evidence for each other.

    >>> rows = [[1, 0], [1, 0.1], [1, 0.2], [0, 1], [0.1, 1], [0.2, 1], [0.15, 1]]
    >>> audit = audit_labels(rows, ["a", "a", "a", "b", "b", "b", "a"])
    >>> int(audit.suspicion.argmax()), audit.likely[6]
    (6, 'b')
    """
    x, book = unit_rows(as_rows(embeddings, "embeddings")), Codebook()
    codes, names = book.encode(labels), np.fromiter(book.names, object)
    require_same_length("labels", len(codes), "embeddings", len(x))
    if len(names) < 2:
        raise InputError("An audit needs two identities or more.")
    groups = _independent(codes, bursts)
    alone = 1 / np.bincount(groups)[groups]
    # Twice, since the wrong labels have pulled the first centres towards themselves.
    suspicion, others = _suspicion(x, codes, groups, alone)
    trusted = alone * (expit(-8 * (suspicion - 0.2)) + 1e-3)
    suspicion, others = _suspicion(x, codes, groups, trusted)
    pairs = twins(Centres.of(x, codes, alone))
    # Between twins neither name is wrong, and which one a row has is chance.
    links = [a * len(names) + b for pair in pairs for a, b in (pair[:2], pair[1::-1])]
    is_wrong = _beyond_chance(suspicion) & ~np.isin(codes * len(names) + others, links)
    named = [Twins(names[first], names[second], gap) for first, second, gap in pairs]
    return LabelAudit(suspicion, names[others], is_wrong, named, mixtures(x, codes, groups, names))


def _independent(codes: np.ndarray, bursts: Labels | None) -> np.ndarray:
    """A number for each burst of each identity. One that has a single burst is taken apart."""
    rows = np.arange(len(codes))
    if bursts is None:
        return rows
    marks = Codebook().encode(bursts, "bursts")
    require_same_length("bursts", len(marks), "embeddings", len(codes))
    _, first, groups = np.unique(marks * len(codes) + codes, return_index=True, return_inverse=True)
    is_single = np.bincount(codes[first])[codes] == 1
    return np.unique(np.where(is_single, rows, first[groups]), return_inverse=True)[1]


def _suspicion(
    x: np.ndarray, codes: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    centres = Centres.of(x, codes, weights)
    others, misfit = centres.nearest_others(x, codes, centres.allowance(slice(None), centres.sizes))
    # Its own identity's mean, without the row and its burst.
    total, total_squares = (
        np.bincount(codes, w)[codes] - np.bincount(groups, w)[groups] for w in (weights, weights**2)
    )
    is_judged = np.bincount(codes)[codes] > 1
    total, total_squares = (np.where(is_judged, part, 1) for part in (total, total_squares))
    rest = sums_by(codes, x, weights)[codes] - sums_by(groups, x, weights)[groups]
    own = squares(x - rest / total[:, None].astype(np.float32))
    own = own / centres.allowance(codes, total**2 / total_squares.clip(1e-12))
    floor = 0.1 * np.median(own[is_judged]) + 1e-9 if is_judged.any() else 1  # for exact copies
    return np.where(is_judged, np.log((own + floor) / (misfit + floor)), -np.inf), others


def _beyond_chance(suspicion: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's rule, taking the bulk of the rows for normal and for right."""
    judged = np.sort(suspicion[np.isfinite(suspicion)])[::-1]
    if not len(judged):
        return np.zeros(len(suspicion), bool)
    middle, upper = np.quantile(judged, [0.5, 0.75])
    expected = len(judged) * ndtr((middle - judged) / max((upper - middle) / 0.6745, 1e-6))
    passing = judged[(expected <= _FALSE_ALARMS * np.arange(1, len(judged) + 1)) & (judged > 0)]
    return suspicion >= passing.min(initial=np.inf)
