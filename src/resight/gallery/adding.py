"""Storing new items, less those that are there already."""

import sqlite3
from typing import Any

import numpy as np

from resight.gallery.database import Database
from resight.gallery.entries import Name
from resight.gallery.vectors import STORED, as_arrays
from resight.labels import Codebook


def insert(
    database: Database,
    rows: np.ndarray,
    names: list[Name],
    sources: list[Any],
    thumbnails: list[Any],
) -> list[int]:
    """Within a transaction. Returns each row's id, new or old."""
    sql, state = database.sql, database.state()
    old_ids, old_rows, old_names = stored_under(sql, set(names), rows.shape[1])
    everything, known = np.vstack([old_rows, rows]) if len(old_ids) else rows, len(old_ids)
    firsts = _originals(everything, Codebook().encode(old_names + names))[known:]
    is_new = firsts == known + np.arange(len(rows))
    (last,) = sql.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
    ids = np.append(old_ids, last + is_new.cumsum())[firsts].tolist()
    new, stored = np.flatnonzero(is_new).tolist(), rows.astype(STORED, copy=False)
    items = ((ids[row], names[row], sources[row], thumbnails[row]) for row in new)
    sql.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)
    sql.executemany("INSERT INTO vectors VALUES (?, ?)", ((ids[r], stored[r].data) for r in new))
    identities = state.identities + len(set(names).difference(old_names))
    database.update(items=state.items + len(new), identities=identities)
    return ids


def stored_under(
    sql: sqlite3.Connection, names: set[Name], dim: int
) -> tuple[np.ndarray, np.ndarray, list[Name]]:
    query = "SELECT id, vector, name FROM items JOIN vectors USING (id) WHERE name = ?"
    rows = sorted(row for name in names for row in sql.execute(query, [name]))
    return *as_arrays((row[:2] for row in rows), dim), [row[2] for row in rows]


def _originals(vectors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each row, the first of its owner that is the same but for rounding.

    One photo gives slightly different numbers in another batch, so hashing would miss it.
    """
    direction = np.random.default_rng(0).standard_normal(vectors.shape[1], np.float32)
    order = np.lexsort((vectors @ direction, owners))
    repeats = np.diff(owners[order]) == 0
    for start in range(0, len(repeats), 4096):
        steps = np.diff(vectors[order[start : start + 4097]], axis=0)
        repeats[start : start + 4096] &= np.einsum("ij,ij->i", steps, steps) < 1e-8
    begins = np.append(True, ~repeats)
    firsts = np.empty(len(order), int)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(begins))[begins.cumsum() - 1]
    return firsts
