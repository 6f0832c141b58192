"""Storing new items, less those that are there already. All is within a transaction that writes."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from resight.data.duplicates import components, equals
from resight.gallery import changes
from resight.gallery.database import Database
from resight.gallery.details import as_cells
from resight.gallery.entries import Name
from resight.gallery.searcher import Searcher
from resight.gallery.vectors import STORED, as_arrays
from resight.labels import LabelEncoder
from resight.matching.keypoints import Keypoints

#: As a squared distance: how far apart one photo's embeddings may lie, as on a GPU and a CPU.
ROUNDING = 2e-5
_MOST_NEIGHBOURS = 16


class Entries(NamedTuple):
    vectors: np.ndarray
    names: list[Name]
    sources: list[Any]
    thumbnails: list[Any]
    keypoints: list[Keypoints | None]
    details: list[Mapping[str, Any] | None]


class Added(NamedTuple):
    """ids: For each row. new, moved: How many items were stored, and how many changed name."""

    ids: list[int]
    new: int
    moved: int


def add_vectors(database: Database, entries: Entries, change: int) -> Added:
    rows, names = entries.vectors, entries.names
    old_ids, old_rows, old_names = stored_under(database.sql, set(names), rows.shape[1])
    everything, known = np.vstack([old_rows, rows]) if len(old_ids) else rows, len(old_ids)
    firsts = _originals(everything, LabelEncoder().encode(old_names + names))[known:]
    new = np.flatnonzero(firsts == known + np.arange(len(rows)))
    ids = np.append(old_ids, np.zeros(len(rows), int))
    ids[known + new] = inserted = _insert(database, entries, new.tolist(), change)
    _describe(database.sql, entries, own := ids[firsts].tolist(), inserted.start, change)
    return Added(own, len(new), 0)


def add_photos(
    database: Database, searcher: Searcher, entries: Entries, digests: list[str], change: int
) -> Added:
    """A photo that is there under another name moves to this one."""
    sql, rows = database.sql, {digest: row for row, digest in enumerate(digests)}
    query = "SELECT digest, digests.id FROM json_each(?) JOIN digests ON digest = value"
    known = sql.execute(query, [json.dumps(list(rows))]).fetchall()
    unknown = dict(rows)
    for digest, _ in known:
        unknown.pop(digest, None)
    found = _without_digests(database, searcher, entries.vectors, unknown)
    by_name, ids = defaultdict(list), dict(known + found)
    for digest, id in known + found:
        by_name[entries.names[rows[digest]]].append(id)
    if moved := sum(changes.rename(database, own, name, change) for name, own in by_name.items()):
        changes.recount(database)
    new = {digest: row for digest, row in unknown.items() if digest not in ids}
    inserted = _insert(database, entries, list(new.values()), change)
    added = list(zip(new, inserted, strict=True))
    sql.executemany("INSERT OR REPLACE INTO digests (digest, id) VALUES (?, ?)", found + added)
    ids |= added
    _describe(sql, entries, own := [ids[digest] for digest in digests], inserted.start, change)
    return Added(own, len(new), moved)


def stored_under(
    sql: sqlite3.Connection, names: set[Name], dim: int
) -> tuple[np.ndarray, np.ndarray, list[Name]]:
    query = "SELECT id, vector, name FROM items JOIN vectors USING (id) WHERE name = ?"
    rows = sorted(row for name in names for row in sql.execute(query, [name]))
    return *as_arrays((row[:2] for row in rows), dim), [row[2] for row in rows]


def _insert(database: Database, entries: Entries, rows: list[int], change: int) -> range:
    sql, state = database.sql, database.state()
    vectors, names, sources, thumbnails, *_ = entries
    (last,) = sql.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
    ids, stored = range(last + 1, last + 1 + len(rows)), vectors.astype(STORED, copy=False)
    query, named = "SELECT 1 FROM items WHERE name = ? LIMIT 1", {names[row] for row in rows}
    known = sum(bool(sql.execute(query, [name]).fetchone()) for name in named if state.items)
    pairs = list(zip(ids, rows, strict=True))
    items = ((id, names[row], sources[row], thumbnails[row]) for id, row in pairs)
    sql.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)
    sql.executemany("INSERT INTO vectors VALUES (?, ?)", ((i, stored[r].data) for i, r in pairs))
    if rows:
        sql.execute("INSERT INTO history VALUES (?, ?, ?, NULL, NULL)", [change, ids[0], ids[-1]])
    database.update(items=state.items + len(rows), identities=state.identities + len(named) - known)
    return ids


def _describe(
    sql: sqlite3.Connection, entries: Entries, ids: list[int], first_new: int, change: int
) -> None:
    """Also of the items that were there already, whose details a later table may correct."""
    found = zip(ids, entries.keypoints, strict=True)
    points = ((id, own.points, own.picture) for id, own in found if own is not None)
    sql.executemany("INSERT OR IGNORE INTO keypoints VALUES (?, ?, ?)", points)
    for id, given in zip(ids, entries.details, strict=True):
        if given:
            changes.set_cells(sql, id, as_cells(given), None if id >= first_new else change)


def _without_digests(
    database: Database, searcher: Searcher, vectors: np.ndarray, rows: dict[str, int]
) -> list[tuple[str, int]]:
    """The digests and ids of those photos that were stored as bare vectors, as in format 1."""
    sql, state = database.sql, database.state()
    if not rows or sql.execute("SELECT count(*) FROM digests").fetchone()[0] == state.items:
        return []
    # One photo could be there under several names.
    ids, cosines = searcher.best(state, vectors[list(rows.values())], min(4, state.items), False)
    digests, is_same = list(rows), 2 * (1 - cosines) < ROUNDING
    return [
        (digests[row], id)
        for row, id in zip(is_same.nonzero()[0], ids[is_same].tolist(), strict=True)
        if not sql.execute("SELECT 1 FROM digests WHERE id = ?", [id]).fetchone()
    ]


def _originals(vectors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each row, the first of its owner that is the same but for rounding.

    Such rows lie side by side along any direction, with few others between them.
    """
    direction = np.random.default_rng(0).standard_normal(vectors.shape[1], np.float32)
    places = vectors @ direction
    order, links = np.lexsort((places, owners)), [(np.arange(0),) * 2]
    for gap in range(1, _MOST_NEIGHBOURS):
        left, right = order[:-gap], order[gap:]
        is_near = (owners[left] == owners[right]) & (
            places[right] - places[left] < 5 * ROUNDING**0.5
        )
        if not len(near := np.flatnonzero(is_near)):
            break
        for part in np.array_split(near, len(near) // 4096 + 1):
            steps = vectors[left[part]] - vectors[right[part]]
            same = part[np.einsum("ij,ij->i", steps, steps) < ROUNDING]
            links.append((left[same], right[same]))
    return equals(components(len(vectors), links))[1]
