"""Renaming, removing and undoing. Each is called within a transaction that writes."""

import json
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

from resight.errors import InputError
from resight.gallery.database import Database, Unavailable
from resight.gallery.entries import Name

_AMONG_IDS = "id IN (SELECT value FROM json_each(?))"
_OF_ITEMS = ("vectors", "digests", "keypoints", "details", "items")


class Undone(NamedTuple):
    """How many items were taken out again, and how many got their earlier name or details back."""

    removed: int
    renamed: int


def rename(database: Database, ids: Iterable[int], name: Name, change: int) -> int:
    """Returns how many had another name. `recount` must follow."""
    values, where = [json.dumps(list(ids)), name], f"WHERE {_AMONG_IDS} AND name != ?"
    record = f"INSERT INTO history SELECT ?, id, id, name, NULL FROM items {where}"
    database.sql.execute(record, [change, *values])
    return database.sql.execute(f"UPDATE items SET name = ? {where}", [name, *values]).rowcount


def set_cells(sql: Connection, id: int, cells: dict[str, str], change: int | None) -> None:
    """Over those that it has. An item that is new needs no record, and so no `change`."""
    (stored,) = sql.execute("SELECT cells FROM details WHERE id = ?", [id]).fetchone() or ["{}"]
    if (merged := json.dumps(json.loads(stored) | cells)) != stored:
        sql.execute("INSERT OR REPLACE INTO details VALUES (?, ?)", [id, merged])
        if change:
            record = "INSERT INTO history SELECT ?, id, id, name, ? FROM items WHERE id = ?"
            sql.execute(record, [change, stored, id])


def remove(database: Database, ids: Iterable[int]) -> int:
    """`wipe` must follow."""
    listed = json.dumps(list(ids))
    for table in _OF_ITEMS:
        count = database.sql.execute(f"DELETE FROM {table} WHERE {_AMONG_IDS}", [listed]).rowcount
    if count:
        database.update(removals=database.state().removals + 1, index_name=None)
        recount(database)
    return count


def undo(database: Database) -> Undone:
    sql, last = database.sql, "change = (SELECT max(change) FROM history)"
    steps = sql.execute(f"SELECT * FROM history WHERE {last} ORDER BY rowid DESC").fetchall()
    if not steps:
        raise InputError("There is nothing to undo. A removal cannot be, nor what came before it.")
    sql.execute(f"DELETE FROM history WHERE {last}")
    names = [(name, id) for _, id, _, name, _ in steps if name is not None]
    sql.executemany("UPDATE items SET name = ? WHERE id = ?", names)
    details = [(cells, id) for _, id, _, _, cells in steps if cells]
    sql.executemany("UPDATE details SET cells = ? WHERE id = ?", details)
    added = (range(first, last + 1) for _, first, last, name, _ in steps if name is None)
    removed = remove(database, (id for ids in added for id in ids))
    recount(database)
    return Undone(removed, len({id for _, id in names}))


def forget_history(database: Database) -> None:
    database.sql.execute("DELETE FROM history")


def recount(database: Database) -> None:
    query = "SELECT count(*), count(DISTINCT name) FROM items"
    items, identities = database.sql.execute(query).fetchone()
    database.update(items=items, identities=identities)


def wipe(database: Database) -> None:
    """Deleted rows linger in spare parts of pages, so every page is zeroed and written afresh.

    Unlike VACUUM, this is part of the removal's own transaction.
    """
    if database.has_log:
        raise Unavailable(database.path, "another program has it open. Nothing is changed")
    for table in (*_OF_ITEMS, "history") if database.path else ():
        database.sql.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
        database.sql.execute(f"DELETE FROM {table}")
        database.sql.execute(f"INSERT INTO {table} SELECT * FROM kept")
        database.sql.execute("DROP TABLE kept")
    database.update(wiped=database.state().removals)
    database.drop_stale_indexes()
