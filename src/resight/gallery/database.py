"""The SQLite file: its format, its transactions, and wiping what was removed."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from threading import RLock
from typing import NamedTuple

from resight.errors import InputError

FORMAT = 1

_APPLICATION = int.from_bytes(b"rsgt")
_PATIENCE = 60  # seconds to wait for another writer
_SETTINGS = """PRAGMA page_size = 16384; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA mmap_size = 2000000000; PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 0"""
_SCHEMA = [
    # A name has no type of its own, so that 7 and "7" stay apart. No id is used twice.
    """CREATE TABLE items (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL, source TEXT, thumbnail BLOB)""",
    "CREATE INDEX by_name ON items (name)",
    # Apart from the thumbnails, so that loading the vectors reads nothing else.
    "CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
    """CREATE TABLE state (
        dim, model, items DEFAULT 0, identities DEFAULT 0, changes DEFAULT 0, removals DEFAULT 0,
        wiped DEFAULT 0, index_name, indexed_up_to, index_breadth)""",
    "INSERT INTO state DEFAULT VALUES",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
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


class Database:
    """With no path it lies in memory. Threads take turns; processes read beside one writer."""

    def __init__(self, path: Path | None):
        self.path, self.lock = path, RLock()
        with self._explained():
            self.sql = sqlite3.connect(
                _uri(path), _PATIENCE, isolation_level=None, check_same_thread=False, uri=True
            )
            self.sql.executescript(_SETTINGS)
            with self.transaction():
                is_new = self._is_new()
            if is_new:
                self.sql.execute("PRAGMA journal_mode = WAL")
                with self.transaction(writes=True):
                    for statement in _SCHEMA * self._is_new():  # another process may have won
                        self.sql.execute(statement)

    def state(self) -> State:
        return State(*self.sql.execute("SELECT * FROM state").fetchone())

    def update(self, **values: object) -> None:
        self.sql.execute(f"UPDATE state SET {', '.join(f'{k} = :{k}' for k in values)}", values)

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[None]:
        """Inside another, it fails or succeeds as a whole too."""
        with self.lock, self._explained():
            nested = self.sql.in_transaction
            self.sql.execute("SAVEPOINT part" if nested else f"BEGIN {'IMMEDIATE' * writes}")
            try:
                yield
                self.sql.execute("RELEASE part" if nested else "COMMIT")
            except BaseException:
                if self.sql.in_transaction:  # a full disk has ended it already
                    for undo in ["ROLLBACK TO part", "RELEASE part"] if nested else ["ROLLBACK"]:
                        self.sql.execute(undo)
                raise

    def index_files(self) -> list[Path]:
        if not self.path:
            return []
        return list(self.path.parent.glob(f"{escape(self.path.name)}-index-{'[0-9a-f]' * 16}"))

    def wipe(self) -> None:
        """Finish any removal: deleted rows linger in spare parts of pages, and in the log."""
        with self.lock, self._explained():
            state = self.state()
            if self.sql.in_transaction or state.wiped == state.removals:
                return
            with self.transaction(writes=True):
                self.drop_stale_indexes()
            self.sql.execute("VACUUM")
            if self.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise InputError(
                    f"The items are removed, but a program that is reading {self.path} keeps them "
                    "from being wiped. Remove them again when it has finished."
                )
            self.update(wiped=state.removals)

    def drop_stale_indexes(self) -> None:
        current = self.state().index_name
        for file in self.index_files():
            if not (current and file.name.endswith(current)):
                file.unlink()

    def _is_new(self) -> bool:
        application, version, tables = (
            self.sql.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if tables and application != _APPLICATION:
            raise InputError(f"{self.path} is a database, but not a resight gallery.")
        if version > FORMAT:
            raise InputError(f"{self.path} has the later format {version}: upgrade resight.")
        return not tables

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"Cannot use the gallery {self.path}: {error}.") from error


def _uri(path: Path | None) -> str:
    if path is None:
        return ":memory:"
    # On a read-only disk SQLite cannot make its log, nor can anyone change the file.
    is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return path.as_uri() + "?immutable=1" * is_frozen


class Unavailable(InputError):
    """The file is at fault, and not what was asked of it."""
