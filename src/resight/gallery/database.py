"""The SQLite file: its format, and its transactions.

It has a rollback journal and no write-ahead log. So between transactions the one file holds
everything, and reading it takes no right to write beside it.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from glob import escape
from pathlib import Path
from threading import RLock
from typing import Literal, NamedTuple

from resight.errors import InputError
from resight.files import drafted

FORMAT = 3

Lock = Literal["DEFERRED", "IMMEDIATE", "EXCLUSIVE"]

_APPLICATION = int.from_bytes(b"rsgt")
_PATIENCE = 30  # seconds to wait for another program
# Readers wait once a transaction spills, so it may hold 256 MiB first.
_SETTINGS = """PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;
    PRAGMA mmap_size = 2000000000; PRAGMA cache_size = -65536; PRAGMA cache_spill = 16384"""
#: What each format added to the one before.
_SCHEMA = [
    [
        "PRAGMA page_size = 16384",
        f"PRAGMA application_id = {_APPLICATION}",
        # A name has no type of its own, so that 7 and "7" stay apart. No id is used twice.
        """CREATE TABLE items (
            id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL, source TEXT,
            thumbnail BLOB)""",
        "CREATE INDEX by_name ON items (name)",
        # Apart from the thumbnails, so that loading the vectors reads nothing else.
        "CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
        """CREATE TABLE state (
            dim, model, items DEFAULT 0, identities DEFAULT 0, changes DEFAULT 0,
            removals DEFAULT 0, wiped DEFAULT 0, index_name, indexed_up_to, index_breadth)""",
        "INSERT INTO state DEFAULT VALUES",
    ],
    [
        "CREATE TABLE digests (id INTEGER PRIMARY KEY, digest TEXT NOT NULL)",
        "CREATE INDEX by_digest ON digests (digest)",
        # These ids had this name before the change or, with no name, were added by it.
        "CREATE TABLE history (change INTEGER, first_id INTEGER, last_id INTEGER, name BLOB)",
    ],
    [
        "CREATE TABLE keypoints (id INTEGER PRIMARY KEY, points BLOB NOT NULL, picture BLOB)",
        # A JSON object: the other cells of the item's row in a table.
        "CREATE TABLE details (id INTEGER PRIMARY KEY, cells TEXT NOT NULL)",
        "ALTER TABLE history ADD COLUMN cells TEXT",  # as they were, if the change was to them
    ],
]


class State(NamedTuple):
    """changes, removals: Counts of such transactions. wiped: How many removals left no trace."""

    dim: int | None
    model: str | None
    items: int
    identities: int
    changes: int
    removals: int
    wiped: int
    index_name: str | None
    indexed_up_to: int | None
    index_breadth: int | None


class Unavailable(InputError):
    """The file is at fault, and not what was asked of it."""

    def __init__(self, path: Path | None, reason: str):
        super().__init__(f"Cannot use the gallery {path}: {reason}.")
        self.reason = reason


class Database:
    """With no path it lies in memory. Threads take turns; processes read beside one writer."""

    def __init__(self, path: Path | None):
        self.path, self.lock = path, RLock()
        with self._explained():
            if path and not path.exists():
                _create(path)
            self._connect()

    def close(self) -> None:
        with self.lock:
            self.sql.close()

    def state(self) -> State:
        return State(*self.sql.execute("SELECT * FROM state").fetchone())

    def update(self, **values: object) -> None:
        self.sql.execute(f"UPDATE state SET {', '.join(f'{k} = :{k}' for k in values)}", values)

    def has(self, table: str) -> bool:
        """A gallery of an earlier format lacks the later tables until it is written to."""
        return bool(
            self.sql.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchone()
        )

    def count(self, table: str) -> int:
        return self.has(table) and self.sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    @property
    def has_log(self) -> bool:
        """Format 1 had a write-ahead log, which it keeps while another program has it open."""
        return self._pragma("journal_mode") == "wal"

    @contextmanager
    def transaction(self, lock: Lock = "DEFERRED") -> Iterator[None]:
        """Any but the default `lock` is for writing. Inside another, it is whole or nothing too."""
        with self.lock, self._explained():
            if not (nested := self.sql.in_transaction):
                self._catch_up(writes=lock != "DEFERRED")
            self.sql.execute("SAVEPOINT part" if nested else f"BEGIN {lock}")
            try:
                if lock != "DEFERRED":
                    _upgrade(self.sql)
                yield
                self.sql.execute("RELEASE part" if nested else "COMMIT")
            except BaseException:
                if self.sql.in_transaction:  # a full disk has ended it already
                    for undo in ["ROLLBACK TO part", "RELEASE part"] if nested else ["ROLLBACK"]:
                        self.sql.execute(undo)
                raise

    def copy_to(self, target: Path) -> None:
        with self.transaction(), drafted(target) as draft, closing(sqlite3.connect(draft)) as copy:
            self.state()  # which takes the lock
            self.sql.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def drop_stale_indexes(self) -> None:
        pattern, current = f"-index-{'[0-9a-f]' * 16}", self.state().index_name
        for file in self.path.parent.glob(escape(self.path.name) + pattern) if self.path else []:
            if not (current and file.name.endswith(current)):
                file.unlink()

    def _connect(self) -> None:
        self._frozen_at: tuple[int, ...] | None = None
        if not self.path:
            self.sql = _connection(":memory:")
            return _upgrade(self.sql)
        try:
            self.sql = _connection(self.path.as_uri() + "?mode=rw")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in ("SQLITE_READONLY_DIRECTORY", "SQLITE_CANTOPEN"):
                raise
            # Format 1, where its log cannot be made. It is read without locks, so watch the file.
            self._frozen_at = self._stamp()
            self.sql = _connection(self.path.as_uri() + "?immutable=1")
        try:
            self._check(self.path)
        except BaseException:
            self.sql.close()
            raise
        return self._drop_log()

    def _check(self, path: Path) -> None:
        if not (size := path.stat().st_size) or size % int(self._pragma("page_size")):
            raise Unavailable(path, f"it is cut short, at {size:,} bytes. Restore a backup")
        if self._pragma("application_id") != _APPLICATION:
            raise InputError(f"{path} is a database, but not a resight gallery.")
        if (version := int(self._pragma("user_version"))) > FORMAT:
            raise InputError(f"{path} has the later format {version}: upgrade resight.")

    def _catch_up(self, writes: bool) -> None:
        if self._frozen_at and self._frozen_at != self._stamp():
            self.sql.close()
            self._connect()
        if writes:
            self._drop_log()

    def _drop_log(self) -> None:
        if self.has_log:
            self.sql.execute("PRAGMA busy_timeout = 0")
            with suppress(sqlite3.OperationalError):  # it is in use, or not ours to change
                self.sql.execute("PRAGMA journal_mode = DELETE")
            self.sql.execute(f"PRAGMA busy_timeout = {round(1000 * _PATIENCE)}")

    def _stamp(self) -> tuple[int, ...]:
        status = os.stat(self.path or "")  # noqa: PTH116
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _pragma(self, name: str) -> int | str:
        return self.sql.execute(f"PRAGMA {name}").fetchone()[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            reason = str(error)
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                reason = f"another program has held it for {_PATIENCE} seconds. Nothing is changed"
            raise Unavailable(self.path, reason) from error


def _connection(uri: str) -> sqlite3.Connection:
    sql = sqlite3.connect(uri, _PATIENCE, isolation_level=None, check_same_thread=False, uri=True)
    try:
        sql.executescript(_SETTINGS)
    except BaseException:
        sql.close()
        raise
    return sql


def _upgrade(sql: sqlite3.Connection) -> None:
    (version,) = sql.execute("PRAGMA user_version").fetchone()
    for number, statements in enumerate(_SCHEMA[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {number}"):
            sql.execute(statement)


def _create(path: Path) -> None:
    """It appears whole, so that an empty file can only be a damaged one."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
        _upgrade(empty)
        with drafted(path, replace=False) as draft:
            draft.write_bytes(empty.serialize())
            # What a deleted gallery left behind would be played into this one.
            for suffix in () if path.exists() else ("-journal", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
