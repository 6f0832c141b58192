"""Compiled inner loops. Importing this loads numba, so callers do it only for large inputs."""

import numpy as np
from numba import njit

_BLOCK = 512


@njit(nogil=True, cache=True)
def count_by_scanning(scores: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """For each of the rising marks, how many scores reach it."""
    counts = np.zeros(len(marks), np.int64)
    for start in range(0, len(scores), _BLOCK):
        block = scores[start : start + _BLOCK]
        for index in range(len(marks)):
            mark, count = marks[index], np.int32(0)  # 32 bits keep the loop eight lanes wide
            for place in range(len(block)):
                count = np.int32(count + np.int32(block[place] >= mark))
            if count == 0:
                break
            counts[index] += count
    return counts
