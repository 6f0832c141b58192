"""Choosing the photos that a probe's keypoints are compared with, and comparing them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from resight.config.keypoints import MOST_PHOTOS
from resight.matching.correspondence import PairMatcher
from resight.matching.keypoints import Keypoints
from resight.metrics.products import blas_threads

if TYPE_CHECKING:
    from resight.matching.keypoint_index import KeypointIndex

#: An individual's evidence is that of its best few photos.
PHOTOS_EACH = 3

_BY_EMBEDDING, _BY_INDEX = 32, 24
_EXAMPLES = 40


class Compared(NamedTuple):
    """A row for each pair: the probe's number, the item's, and their `Correspondence.scores`."""

    probes: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class KeypointSearch:
    """`item` gives the keypoints of a row. Rows may be added later, but none may change."""

    def __init__(self, item: Callable[[int], Keypoints]):
        self._item = item
        self._index: KeypointIndex | None = None

    def compared(
        self, probes: Sequence[Keypoints], cosines: Callable[[int], np.ndarray], owners: np.ndarray
    ) -> Compared:
        """Each probe, with the items that its embedding or the index puts first.

        cosines: From a probe's number to its cosines with the items, or -inf to rule one out.
        owners: Each item's individual, so that a few of those cannot take every place.
        """
        index = self._index_of(len(owners))

        def shortlist(number: int) -> np.ndarray:
            scores = cosines(number)
            if len(allowed := np.flatnonzero(scores > -np.inf)) <= _BY_EMBEDDING + _BY_INDEX:
                return allowed
            nearest = _first(allowed, scores, owners, _BY_EMBEDDING)
            if not index:
                return nearest
            votes = index.votes(probes[number])
            return np.union1d(nearest, _first(allowed, votes, owners, _BY_INDEX))

        with blas_threads(_BY_EMBEDDING) as (pool, _):
            shortlists, scores = [np.empty(0, int), *pool.map(shortlist, range(len(probes)))], []
            for probe, rows in zip(probes, shortlists[1:], strict=True):
                pairs = pool.map(PairMatcher(probe), map(self._item, rows.tolist()))
                scores += [pair.scores for pair in pairs]
        numbers = np.arange(-1, len(probes)).repeat([*map(len, shortlists)])
        return Compared(numbers, np.concatenate(shortlists), np.reshape(scores, (-1, 2)))

    def _index_of(self, count: int) -> "KeypointIndex | None":
        if not _BY_EMBEDDING + _BY_INDEX < count <= MOST_PHOTOS:
            return None
        from resight.matching.keypoint_index import KeypointIndex  # numba

        if not self._index:
            examples = range(0, count, count // _EXAMPLES)
            self._index = KeypointIndex([*map(self._item, examples)])
        if self._index.photos < count:
            self._index.add(map(self._item, range(self._index.photos, count)))
        return self._index


def _first(rows: np.ndarray, scores: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    taken, chosen = Counter[int](), []
    for row in rows[np.argsort(-scores[rows])]:
        taken[owners[row]] += 1
        if taken[owners[row]] <= PHOTOS_EACH:
            chosen.append(row)
        if len(chosen) == count:
            break
    return np.array(chosen)
