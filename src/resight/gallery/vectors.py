"""The stored vectors as arrays."""

import sqlite3
from collections.abc import Iterable

import numpy as np

STORED = np.dtype("<f4")


def as_arrays(rows: Iterable[tuple[int, bytes]], dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids and vectors, from rows of both."""
    ids, blobs = tuple(zip(*rows, strict=True)) or ((), ())
    return np.array(ids, int), np.frombuffer(b"".join(blobs), STORED).reshape(-1, dim)


class Loaded:
    """The vectors whose id is above `after`, in memory. Adding to them copies nothing as a rule."""

    def __init__(self, dim: int, after: int = 0):
        self.after = after
        self._ids, self._vectors, self._count = np.empty(0, int), np.empty((0, dim), np.float32), 0

    @property
    def ids(self) -> np.ndarray:
        return self._ids[: self._count]

    @property
    def vectors(self) -> np.ndarray:
        return self._vectors[: self._count]

    def catch_up(self, sql: sqlite3.Connection) -> "Loaded":
        """With what has been added since."""
        last = int(self.ids[-1]) if self._count else self.after
        (top,) = sql.execute("SELECT coalesce(max(id), 0) FROM vectors").fetchone()
        (items,) = sql.execute("SELECT items FROM state").fetchone()
        if (most := min(self._count + top - last, items)) > len(self._ids):
            ids, vectors = self.ids, self.vectors
            room = most + most // 4  # untouched pages are free
            self._ids, self._vectors = np.empty(room, int), np.empty((room, vectors.shape[1]), "f4")
            self.ids[:], self.vectors[:] = ids, vectors
        cursor = sql.execute("SELECT id, vector FROM vectors WHERE id > ?", [last])
        while rows := cursor.fetchmany(256):
            new = slice(self._count, self._count + len(rows))
            self._ids[new], self._vectors[new] = as_arrays(rows, self._vectors.shape[1])
            self._count = new.stop
        return self
