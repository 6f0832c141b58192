"""Keeping named embeddings in one SQLite file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from resight.config.reading import SimilarNames
from resight.errors import InputError
from resight.files import Place
from resight.gallery import adding, changes, naming
from resight.gallery.answers import Item
from resight.gallery.database import Database, Lock, State
from resight.gallery.entries import (
    Name,
    checked_names,
    checked_vectors,
    one_for_each,
    require_one_line,
    storable,
)
from resight.gallery.identifier import Identifier
from resight.gallery.searcher import Searcher
from resight.matching.keypoints import Keypoints
from resight.metrics.inputs import Vectors
from resight.models.embedder import Embedder


class Store:
    """What a gallery holds, and every change to it."""

    def __init__(self, path: Place | None, model: Embedder | None = None):
        self.opened_as = (
            None if path in (None, ":memory:") else Path(path or "").expanduser().absolute()
        )
        self.path = self.opened_as and self.opened_as.resolve()
        if not isinstance(model, Embedder | None):
            raise InputError(f"model is what resight.load returns, not {model!r}.")
        if self.path and self.path.is_dir():
            raise InputError(
                f"{path} is a folder. A gallery is a file, such as a run's gallery.db."
            )
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self.model, self._database = model, Database(self.path)
        self._searcher, self._change = Searcher(self._database), 0
        self._identifier = Identifier(self._database, self._searcher)
        self._fingerprint = model and model.fingerprint
        if model:
            self._check(model.dim)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()
        self._identifier.forget()

    def __len__(self) -> int:
        return self._state().items

    @property
    def identities(self) -> int:
        return self._state().identities

    @property
    def without_keypoints(self) -> int:
        """How many items have none."""
        with self._database.transaction():
            return self._database.state().items - self._database.count("keypoints")

    @property
    def is_new(self) -> bool:
        """Whether it has never held anything."""
        state = self._state()
        return not (state.items or state.removals)

    @contextmanager
    def transaction(self, lock: Lock = "IMMEDIATE") -> Iterator[None]:
        """The changes within are stored together or not at all, and `undo` takes them as one."""
        with self._database.lock:
            is_outermost = not self._database.sql.in_transaction
            try:
                with self._database.transaction(lock):
                    self._database.update(changes=(count := self._database.state().changes + 1))
                    self._change = count if is_outermost else self._change
                    yield
                    if is_outermost and (state := self._database.state()).wiped != state.removals:
                        self._identifier.forget()  # Windows cannot delete an index that is mapped
                        changes.wipe(self._database)
            except BaseException:
                self._identifier.forget()  # it may have seen what is now undone
                raise

    def add(
        self,
        vectors: Vectors,
        names: Name | Iterable[Name],
        sources: Iterable[Any] | None = None,
        thumbnails: Iterable[bytes | None] | None = None,
        keypoints: Iterable[Keypoints | None] | None = None,
        details: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> list[int]:
        """Returns each row's id. A row that its name has already keeps the id that it has.

        `keypoints` are what `model.keypoints` gives. `details`, such as {"side": "left"}, are what
        a search's `where` goes by.
        """
        entries = self._entries(vectors, names, sources, thumbnails, keypoints, details)
        with self.transaction():
            self._claim(entries.vectors.shape[1])
            return adding.add_vectors(self._database, entries, self._change).ids

    def add_photos(self, digests: Iterable[str], *as_for_add: Any) -> adding.Added:
        """Each is known by the digest of its pixels. One that is there under another name moves."""
        entries = self._entries(*as_for_add)
        listed = one_for_each("digests", digests, len(entries.names))
        with self.transaction():
            self._claim(entries.vectors.shape[1])
            return adding.add_photos(self._database, self._searcher, entries, listed, self._change)

    def remove(self, name: Name | None = None, *, ids: Iterable[int] | None = None) -> int:
        """All of a name's items, or some by id. Returns how many there were.

        They are wiped from the files, which rewrites the store, and drops any index and history.
        """
        if (name is None) == (ids is None):
            raise InputError("Give a name to remove, or else ids.")
        with self.transaction("EXCLUSIVE"):
            wanted = [item.id for item in self.list(name)] if ids is None else map(int, ids)
            if count := changes.remove(self._database, wanted):
                self.forget_history()
        return count

    def rename(self, old: Name, new: Name) -> int:
        """Returns how many items there were. If `new` is in use, the two become one."""
        old, new = checked_names([old, new], 2)
        require_one_line([new])
        with self.transaction():
            ids = [item.id for item in self.list(old)]
            changes.rename(self._database, ids, new, self._change)
            changes.recount(self._database)
        return len(ids)

    def undo(self) -> changes.Undone:
        """The last change that is not undone yet, as far back as a removal."""
        with self.transaction():
            return changes.undo(self._database)

    def forget_history(self) -> None:
        with self.transaction():
            changes.forget_history(self._database)

    def backup(self, path: Place) -> None:
        """A whole copy, whatever other programs are doing. It has no index."""
        self._database.copy_to(Path(path).expanduser())

    def names(self) -> dict[Name, int]:
        """How many items each has."""
        with self._database.transaction():
            return dict(
                self._database.sql.execute("SELECT name, count(*) FROM items GROUP BY name")
            )

    def name_for(self, typed: str) -> Name:
        """A typed name is text, but it means a number if only that is enrolled."""
        (name,) = checked_names(typed, 1)
        number = naming.as_number(name)
        return number if number is not None and self.list(number) and not self.list(name) else name

    def names_meant(
        self, typed: Iterable[Name], similar: SimilarNames | None, but: Name | None = None
    ) -> list[Name]:
        """The names to store. One that is like a name here, other than `but`, raises a question."""
        listed = [*typed]
        if len(listed) == 1 and self.list(listed[0]):  # which spares a look at every other name
            return checked_names(listed, 1)
        return naming.names_meant(listed, self.names().keys() - {but}, similar)

    def vectors(self, name: Name) -> tuple[list[Item], np.ndarray]:
        with self._database.transaction():
            names, dim = set(checked_names(name, 1)), self._database.state().dim or 1
            return self.list(name), adding.stored_under(self._database.sql, names, dim)[1]

    def thumbnail(self, id: int) -> bytes | None:
        with self._database.transaction():
            row = self._database.sql.execute(
                "SELECT thumbnail FROM items WHERE id = ?", [id]
            ).fetchone()
        return row and row[0]

    def _entries(
        self,
        vectors: Vectors,
        names: Any,
        sources: Any = None,
        thumbnails: Any = None,
        keypoints: Any = None,
        details: Any = None,
    ) -> adding.Entries:
        rows = checked_vectors(vectors, self._state().dim)
        names, places = checked_names(names, len(rows)), one_for_each("sources", sources, len(rows))
        require_one_line(set(names))
        places = [None if place is None else storable(str(place)) for place in places]
        return adding.Entries(
            rows,
            names,
            places,
            one_for_each("thumbnails", thumbnails, len(rows)),
            one_for_each("keypoints", keypoints, len(rows), Keypoints),
            one_for_each("details", details, len(rows), Mapping),
        )

    def _state(self) -> State:
        with self._database.transaction():
            return self._database.state()

    def _check(self, dim: int) -> State:
        state = self._state()
        is_other = None not in (state.model, self._fingerprint) and state.model != self._fingerprint
        if is_other or state.dim not in (None, dim):
            raise InputError(
                f"{self.path} holds another model's embeddings, which cannot be compared with this "
                "one's. Use that model, or enrol the photos into a new gallery."
            )
        return state

    def _claim(self, dim: int) -> None:
        """Only on a write, since a search with the wrong model must not bind the gallery to it."""
        state = self._check(dim)
        self._database.update(dim=dim, model=state.model or self._fingerprint)

    def list(self, name: Name | None = None) -> "list[Item]":  # last, as it hides the type's name
        """All items, or those of one name, in the order in which they were added."""
        where, values = ("", []) if name is None else ("WHERE name = ?", checked_names(name, 1))
        with self._database.transaction():
            rows = self._database.sql.execute(
                f"SELECT id, name, source FROM items {where} ORDER BY id", values
            )
            return [*map(Item._make, rows)]
