"""Compiled inner loops. Importing this loads numba, so callers do it only for large inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]  # as SciPy has them: indptr, indices, data


def compiled(**options: Any) -> Callable[[Any], Any]:
    def compile(function: Any) -> Any:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # no folder can be written to, as in a read-only container
            return njit(nogil=True, **options)(function)

    return compile


@compiled()
def count_reaching(
    scores: np.ndarray, marks: np.ndarray, bounds: np.ndarray, counts: np.ndarray
) -> None:
    """Add to each mark's count the scores of its row that reach it. A row's marks must fall."""
    for row in range(len(scores)):
        for index in range(bounds[row + 1] - 1, bounds[row] - 1, -1):
            count = _reaching(scores[row], marks[index])
            if count == 0:
                break
            counts[index] += count


@compiled()
def keep_best(scores: np.ndarray, first: int, best: np.ndarray, columns: np.ndarray) -> None:
    """Merge the scores from column `first` on into each row's falling `best`."""
    for row in range(len(scores)):
        top, chosen = best[row], columns[row]
        for start in range(0, scores.shape[1], 128):
            block = scores[row, start : start + 128]
            if _reaching(block, top[-1]) == 0:
                continue
            for place in range(len(block)):
                score, slot = block[place], len(top) - 1
                if score > top[slot]:
                    while slot > 0 and score > top[slot - 1]:
                        top[slot], chosen[slot] = top[slot - 1], chosen[slot - 1]
                        slot -= 1
                    top[slot], chosen[slot] = score, first + start + place


@njit(inline="always")
def _reaching(scores: np.ndarray, mark: float) -> np.int32:
    count = np.int32(0)  # 32 bits keep the loop eight lanes wide
    for place in range(len(scores)):
        count = np.int32(count + np.int32(scores[place] >= mark))
    return count


@compiled(fastmath={"reassoc", "contract"})
def pair_products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    products = np.empty(len(rows), np.float32)
    for pair in range(len(rows)):
        a, b, total = left[rows[pair]], right[columns[pair]], np.float32(0)
        for place in range(len(a)):
            total += a[place] * b[place]
        products[pair] = total
    return products


@compiled()
def overlaps(query: int, queries: Sparse, gallery: Sparse, items: int) -> np.ndarray:
    """Σ min(V_query, V_item) for each item, from the queries' V by row and the items' by column."""
    (starts, columns, weights), (item_starts, item_rows, item_weights) = queries, gallery
    sums = np.zeros(items, np.float32)
    for entry in range(starts[query], starts[query + 1]):
        for other in range(item_starts[columns[entry]], item_starts[columns[entry] + 1]):
            sums[item_rows[other]] += min(weights[entry], item_weights[other])
    return sums


@compiled()
def tally_bits(scores: np.ndarray, low_bits: int, slots: np.ndarray, counts: np.ndarray) -> None:
    """Count floats by their high bits or, given `slots`, those with a slot by their low bits."""
    bits = scores.view(np.uint32)
    for place in range(len(bits)):
        # Rising keys for rising floats, with 0.0 and -0.0 as one.
        size = np.int64(bits[place] & 0x7FFFFFFF)
        key = 2**31 + (-size if bits[place] >> 31 else size)
        if len(slots) == 0:
            counts[key >> low_bits] += 1
        elif slots[key >> low_bits] >= 0:
            counts[(slots[key >> low_bits] << low_bits) + (key & (2**low_bits - 1))] += 1


def float_of_key(keys: np.ndarray) -> np.ndarray:
    """Undoes the keys of `tally_bits`."""
    return np.abs(keys - 2**31).astype(np.uint32).view(np.float32) * np.sign(keys - 2**31)
