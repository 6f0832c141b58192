"""Checking what is handed to a gallery."""

from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from resight.data.names import BREAKS
from resight.errors import InputError, some_of
from resight.metrics.geometry import unit_rows
from resight.metrics.inputs import Vectors, as_rows, require_same_length

Name = str | int


def checked_vectors(vectors: Vectors, dim: int | None) -> np.ndarray:
    """Rows of length 1. A single vector is one row."""
    rows = as_rows(vectors[None] if getattr(vectors, "ndim", 2) == 1 else vectors, "vectors")
    if dim and rows.shape[1] != dim:
        raise InputError(f"The gallery holds vectors of length {dim}, not {rows.shape[1]}.")
    if not (has_direction := rows.any(1)).all():
        raise InputError(
            f"Row {some_of(np.flatnonzero(~has_direction))} of the vectors is all zeros."
        )
    return unit_rows(rows)


def checked_names(names: Any, count: int) -> list[Name]:
    """One name may serve all rows. Names that look the same are made the same."""
    names = names.tolist() if hasattr(names, "tolist") else names
    names = (
        names
        if isinstance(names, Iterable) and not isinstance(names, str | bytes)
        else [names] * count
    )
    names = [name.item() if hasattr(name, "item") else name for name in names]
    require_same_length("names", len(names), "vectors", count)
    for name in names:
        if not (
            name.strip() if isinstance(name, str) else isinstance(name, int) and abs(name) < 2**63
        ):
            raise InputError(f"A name is some text or a whole number, not {name!r}.")
    return [
        normalize("NFC", storable(name.strip())) if isinstance(name, str) else name
        for name in names
    ]


def require_one_line(names: Iterable[Name]) -> None:
    """Of the names that are given. An earlier one may be anything, and can still be removed."""
    for name in names:
        if isinstance(name, str) and BREAKS.search(name):
            raise InputError(f"A name has no line break or other control character: {name!r}.")


def one_for_each(what: str, values: Any, count: int, kind: Any = None) -> list[Any]:
    """If they are of a `kind`, one of that may serve all rows."""
    is_one = values is None or (kind and isinstance(values, kind))
    listed = [values] * count if is_one else list(values)
    if kind and not all(isinstance(own, kind | None) for own in listed):
        raise InputError(f"{what} must hold a {kind.__name__} for each row.")
    require_same_length(what, len(listed), "vectors", count)
    return listed


def storable(text: str) -> str:
    """A file's name may hold bytes that are no text."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
