"""Finding the photos that share keypoints with a probe, without comparing it with each.

This is an inverted multi-index (Babenko and Lempitsky 2012) of shortened descriptors.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from resight.matching.keypoints import Keypoints
from resight.metrics.kernels import compiled

_LENGTH, _SCALE = 48, 200  # of a shortened descriptor, whose values are bytes
_WORDS, _NEAREST_WORDS = 128, 8  # for each half of it
_NEIGHBOURS = 15
# How many keypoints one is compared with: a share of them all, within these limits.
_SHARE_READ, _READ = 1 / 200, (4000, 20_000)


class KeypointIndex:
    """It lies in memory. `examples` show what the descriptors are like."""

    def __init__(self, examples: Sequence[Keypoints]):
        rows = np.concatenate([np.eye(128, dtype="f4"), *(each.descriptors for each in examples)])
        axes = np.linalg.eigh(np.cov(rows.T))[1][:, -_LENGTH:]
        # Dealt out in turn, so that the halves vary alike.
        self._axes = _SCALE * np.hstack([axes[:, ::2], axes[:, 1::2]]).astype(np.float32)
        self._centre = rows.mean(0) @ self._axes
        self._words = list(map(_k_means, np.hsplit(rows @ self._axes - self._centre, 2)))
        self._codes, self._owners = np.empty((0, _LENGTH), np.int8), np.empty(0, np.int32)
        self._bounds, self.photos = np.zeros(_WORDS**2 + 1, int), 0

    def add(self, photos: Iterable[Keypoints]) -> "KeypointIndex":
        """They are numbered on from those before."""
        codes, owners = [self._codes], [self._owners]
        cells = [np.arange(_WORDS**2, dtype=np.uint16).repeat(np.diff(self._bounds))]
        for photo in photos:
            own, (first, second) = self._encoded(photo)
            codes.append(own)
            cells.append((_WORDS * first.argmin(1) + second.argmin(1)).astype(np.uint16))
            owners.append(np.full(len(own), self.photos, np.int32))
            self.photos += 1
        order = (every := np.concatenate(cells)).argsort(kind="stable")
        self._codes = np.concatenate(codes).take(order, axis=0)
        self._owners = np.concatenate(owners)[order]
        self._bounds[1:] = np.bincount(every, minlength=_WORDS**2).cumsum()
        return self

    def votes(self, probe: Keypoints) -> np.ndarray:
        """For each photo. A keypoint votes for its nearest few, by their lead over the next, as in
        local naive Bayes (McCann and Lowe 2012).
        """
        codes, halves = self._encoded(probe)
        words = [each.argpartition(_NEAREST_WORDS)[:, :_NEAREST_WORDS] for each in halves]
        first, second = map(np.take_along_axis, halves, words, (1, 1))
        sums, cells = (
            (a[:, :, None] + b[:, None]).reshape(len(codes), _NEAREST_WORDS**2)
            for a, b in [(first, second), (_WORDS * words[0], words[1])]
        )
        cells, votes = np.take_along_axis(cells, sums.argsort(), 1), np.zeros(self.photos)
        most = int(np.clip(_SHARE_READ * len(self._codes), *_READ))
        _vote(codes, cells, most, self._bounds, self._codes, self._owners, votes)
        return votes

    def _encoded(self, photo: Keypoints) -> tuple[np.ndarray, list[np.ndarray]]:
        """Its shortened descriptors, and how far each half of them is from each word."""
        rows = photo.descriptors @ self._axes - self._centre
        halves = list(map(_distances, np.hsplit(rows, 2), self._words))
        return rows.round().clip(-127, 127).astype(np.int8), halves


def _distances(rows: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Half the squared ones, less what is the same for all words."""
    return np.vecdot(words, words) / 2 - rows @ words.T


def _k_means(rows: np.ndarray) -> np.ndarray:
    words = np.random.default_rng(0).choice(rows, _WORDS, replace=False)
    for _ in range(5):
        members = np.eye(_WORDS, dtype=np.float32)[_distances(rows, words).argmin(1)]
        words = (members.T @ rows + words) / (members.sum(0) + 1)[:, None]
    return words


@compiled()
def _measure(point: np.ndarray, codes: np.ndarray, squares: np.ndarray) -> None:
    """Squared distances. The narrow types let the compiler take many values at a time."""
    for row in range(len(codes)):
        total = np.int32(0)
        for value in range(len(point)):
            gap = np.int16(point[value] - codes[row, value])
            total = np.int32(total + np.int32(gap) * np.int32(gap))
        squares[row] = total


@compiled()
def _vote(
    points: np.ndarray,
    cells: np.ndarray,
    most: int,
    bounds: np.ndarray,
    codes: np.ndarray,
    owners: np.ndarray,
    votes: np.ndarray,
) -> None:
    rising, photos = np.empty(_NEIGHBOURS + 1, np.int32), np.zeros(_NEIGHBOURS + 1, np.int32)
    squares = np.empty(most, np.int32)
    for n in range(len(points)):
        rising[:], left = 2 * _SCALE**2, most
        for cell in cells[n]:
            start, end = bounds[cell], min(bounds[cell + 1], bounds[cell] + left)
            _measure(points[n], codes[start:end], squares)
            for row in range(end - start):
                place = _NEIGHBOURS
                if squares[row] < rising[place]:
                    while place and rising[place - 1] > squares[row]:
                        rising[place], photos[place] = rising[place - 1], photos[place - 1]
                        place -= 1
                    rising[place], photos[place] = squares[row], owners[start + row]
            left -= end - start
            if not left:
                break
        for place in range(_NEIGHBOURS):
            if (photos[:place] != photos[place]).all():  # a repeated pattern counts once
                votes[photos[place]] += np.sqrt(rising[-1]) - np.sqrt(rising[place])
