"""Preparing rows so that one matrix product gives their scores."""

import numpy as np


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """A copy with each row of length 1. An all-zero row stays zero."""
    with np.errstate(over="ignore", under="ignore"):
        squared = np.einsum("ij,ij->i", rows, rows)
    extreme = ~((squared > 1e-30) & (squared < 1e30))
    units = rows / np.sqrt(np.where(extreme, 1, squared))[:, None]
    if extreme.any():
        wide = rows[extreme].astype(np.float64)
        units[extreme] = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-300)
    return units


def as_whole_numbers(*sides: np.ndarray) -> list[np.ndarray] | None:
    """Hash codes and quantised rows, scaled or not, as the small integers that they stand for."""

    def whole(values: np.ndarray) -> bool:
        return bool((np.abs(values) < 2**16).all() and (values == values.round()).all())

    def by_largest(values: np.ndarray) -> np.ndarray:
        largest = np.abs(values).max(1, keepdims=True)
        return values / np.where(largest > 0, largest, 1)

    for form in (np.asarray, by_largest):
        if all(whole(form(rows[:8])) for rows in sides):  # which spares ordinary rows the full look
            candidates = [form(rows) for rows in sides]
            if all(map(whole, candidates)):
                return candidates
    return None


def inverse_lengths(rows: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.einsum("ij,ij->i", rows, rows).clip(1))  # whole rows are 0 or at least 1


def with_lengths(query: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows (2q, -|q|², -1) and (g, 1, |g|²), whose product is -|q - g|², and their unit."""
    # Far from the origin, distances cancel to noise. A median also keeps whole numbers exact.
    origin = np.median(gallery[:: len(gallery) // 256 + 1], axis=0)
    # A power of two, so that dividing is exact and no square leaves the range of a float.
    largest = max(query.max(), -query.min(), gallery.max(), -gallery.min())
    unit = 2.0 ** (int(np.frexp(largest)[1]) - 1)
    left, right = (np.ones((len(rows), len(origin) + 2), np.float32) for rows in (query, gallery))
    for rows, out, length in ((query, left, -2), (gallery, right, -1)):
        moved = np.subtract(rows, origin, out=out[:, :-2])
        moved /= unit
        out[:, length] = np.einsum("ij,ij->i", moved, moved)
    left[:, :-2] *= 2
    left[:, -2:] *= -1
    return left, right, unit


def repeated_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that equal some other, rising; a number for each one's kind; each kind's first."""
    # A sum of the bits, less the sign bit that tells 0.0 from -0.0, rules out nearly every row.
    checksums = rows.view(np.uint32).sum(1, dtype=np.uint32) << 1
    _, kind, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[kind] > 1)
    whole = (rows[suspects] + np.float32(0)).view(f"V{rows.shape[1] * 4}")[:, 0]
    _, kind, sizes = np.unique(whole, return_inverse=True, return_counts=True)
    twinned = sizes[kind] > 1
    _, first, kinds = np.unique(kind[twinned], return_index=True, return_inverse=True)
    return suspects[twinned], kinds, suspects[twinned][first]
