"""The gallery: named embeddings in one SQLite file."""

import json
import os
import re
import secrets
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from resight.errors import InputError, require_count
from resight.gallery import index
from resight.gallery.adding import insert
from resight.gallery.answers import Answer, Match
from resight.gallery.database import Database, State
from resight.gallery.entries import Name, checked_names, checked_vectors, one_for_each, storable
from resight.gallery.identifier import Identifier, pooled
from resight.gallery.searcher import Searcher
from resight.matching.calibration import Calibration
from resight.matching.decision import Strictness
from resight.metrics.calibration import FAR, Threshold
from resight.metrics.inputs import Vectors
from resight.models.embedder import Embedder


class Item(NamedTuple):
    id: int
    name: Name
    source: str | None


class Gallery:
    """It is created if it is not there. With no path, it lies in memory.

    It records a `model`, and from then on refuses any other. With one, it can `identify`.

    >>> gallery = Gallery(None)
    >>> gallery.add([[1, 0], [0, 1]], ["Ada", "Bob"])
    [1, 2]
    >>> gallery.search([[0.1, 1]], k=1)[0][0].name
    'Bob'
    """

    def __init__(self, path: str | os.PathLike[str] | None, model: Embedder | None = None):
        self.path = None if path is None else Path(path).expanduser().resolve()
        if not isinstance(model, Embedder | None):
            raise InputError(f"model is what resight.load returns, not {model!r}.")
        if self.path and self.path.is_dir():
            raise InputError(
                f"{path} is a folder. A gallery is a file, such as a run's gallery.db."
            )
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self.model, self._database = model, Database(self.path)
        self._sql, self._searcher = self._database.sql, Searcher(self._database)
        self._identifier = Identifier(self._database, self._searcher)
        self._fingerprint = model and model.fingerprint
        if model and self._state().model is None and self.is_new:
            with self.transaction():
                self._claim(model.dim)
        elif model:
            self._check(model.dim)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sql.close()
        self._identifier.forget()

    def __len__(self) -> int:
        return self._state().items

    @property
    def identities(self) -> int:
        return self._state().identities

    @property
    def is_new(self) -> bool:
        """Whether it has never held anything."""
        state = self._state()
        return not (state.items or state.removals)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The changes within are stored together, or not at all."""
        with self._database.lock:
            before = self._state()
            try:
                with self._database.transaction(writes=True):
                    self._database.update(changes=self._state().changes + 1)
                    yield
            except BaseException:
                self._identifier.forget()  # it may have seen what is now undone
                raise
            if self._state().removals != before.removals:
                self.wipe()

    def wipe(self) -> None:
        """Finish a removal that was cut short, if there is one. `remove` does it too."""
        self._database.wipe()

    def add(
        self,
        vectors: Vectors,
        names: Name | Iterable[Name],
        sources: Iterable[Any] | None = None,
        thumbnails: Iterable[bytes | None] | None = None,
    ) -> list[int]:
        """Returns each row's id. A row that its name has already keeps the id that it has."""
        rows = checked_vectors(vectors, self._state().dim)
        names, places = checked_names(names, len(rows)), one_for_each("sources", sources, len(rows))
        places = [None if place is None else storable(str(place)) for place in places]
        pictures = one_for_each("thumbnails", thumbnails, len(rows))
        with self.transaction():
            self._claim(rows.shape[1])
            return insert(self._database, rows, names, places, pictures)

    def remove(self, name: Name | None = None, *, ids: Iterable[int] | None = None) -> int:
        """All of a name's items, or some by id. Returns how many there were.

        They are wiped from the files, which rewrites the store and drops any index.
        """
        if (name is None) == (ids is None):
            raise InputError("Give a name to remove, or else ids.")
        with self.transaction():
            wanted = [item.id for item in self.list(name)] if ids is None else [*map(int, ids)]
            for table in ("vectors", "items"):
                query = f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))"
                count = self._sql.execute(query, [json.dumps(wanted)]).rowcount
            if count:
                self._recount(removals=self._state().removals + 1, index_name=None)
        self.wipe()  # an earlier attempt's, if this one found nothing
        return count

    def rename(self, old: Name, new: Name) -> int:
        """Returns how many items there were. If `new` is in use, the two become one."""
        old, new = checked_names([old, new], 2)
        with self.transaction():
            count = self._sql.execute(
                "UPDATE items SET name = ? WHERE name = ?", [new, old]
            ).rowcount
            self._recount()
        return count

    def names(self) -> dict[Name, int]:
        """How many items each has."""
        with self._database.transaction():
            return dict(self._sql.execute("SELECT name, count(*) FROM items GROUP BY name"))

    def name_for(self, typed: str) -> Name:
        """A typed name is text, but it means a number if only that is enrolled."""
        (typed,) = map(str, checked_names(typed, 1))
        is_number = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", typed)
        return int(typed) if is_number and self.list(int(typed)) and not self.list(typed) else typed

    def thumbnail(self, id: int) -> bytes | None:
        with self._database.transaction():
            row = self._sql.execute("SELECT thumbnail FROM items WHERE id = ?", [id]).fetchone()
        return row and row[0]

    def threshold(self, far: float = FAR) -> Threshold:
        """The cosine that this share of strangers' best items pass, at the present size."""
        state = self._state()
        return self._calibration().threshold(far, state.identities, state.items)

    def search(
        self, vectors: Vectors, k: int = 5, *, far: float | None = None, exact: bool = False
    ) -> list[list[Match]]:
        """For each probe, its k best items. With a model they are the `matches` of `identify`."""
        if self.model or far is not None:
            return [answer.matches for answer in self.identify(vectors, k, far=far, exact=exact)]
        require_count(k=k)
        with self._database.transaction():
            state = self._database.state()
            return self._searcher.matches(state, checked_vectors(vectors, state.dim), k, exact)

    def identify(
        self,
        vectors: Vectors,
        k: int = 5,
        *,
        far: float | None = None,
        threshold: float | None = None,
        encounters: Iterable[Hashable] | None = None,
        sources: Iterable[Any] | None = None,
        exact: bool = False,
    ) -> list[Answer]:
        """For each probe: match, unsure or unknown, with its k likeliest individuals and items.

        Args:
            far: The share of strangers that may be matched. Without `threshold` it is 0.01.
            threshold: The least probability for a match.
            encounters: Probes that are equal in this show one individual, and get one answer.
            sources: What to call each probe in its answer.
            exact: Pass over any index.
        """
        require_count(k=k)
        asked, calibration = Strictness(far, threshold), self._calibration()
        with self._database.transaction():
            state = self._database.state()
            probes = checked_vectors(vectors, state.dim)
            means, own = pooled(probes, encounters)
            decisions = self._identifier.decisions(state, calibration, means, k, asked, exact)
            matches = self._searcher.matches(state, probes, k, exact)
        sources = one_for_each("sources", range(len(own)) if sources is None else sources, len(own))
        each = zip(sources, own, matches, strict=True)
        return [Answer.of(str(source), *decisions[n], found) for source, n, found in each]

    def build_index(self) -> float:
        """Make searches approximate and fast, until an item is removed. Later additions are
        searched exactly beside it. Returns its recall@10 on some of the items.
        """
        with self._database.transaction():
            state = self._database.state()
            if not self.path or state.items < 2:
                raise InputError("An index needs a gallery in a file, with two items or more.")
            loaded = self._searcher.loaded(state)
            ids, vectors = loaded.ids, loaded.vectors
        built, breadth, recall = index.build(ids, vectors)
        with self.transaction():
            if self._state().removals != state.removals:
                raise InputError("Items were removed while the index was built. Build it again.")
            name = f"-index-{secrets.token_hex(8)}"
            index.save(built, Path(f"{self.path}{name}"))
            self._database.update(
                index_name=name, indexed_up_to=int(ids[-1]), index_breadth=breadth
            )
        with self._database.transaction(writes=True):
            self._database.drop_stale_indexes()
        return recall

    def _calibration(self) -> Calibration:
        if not self.model:
            raise InputError("A decision comes from the model: open the gallery with model=.")
        return self.model.calibrated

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

    def _recount(self, **more: object) -> None:
        query = "SELECT count(*), count(DISTINCT name) FROM items"
        items, identities = self._sql.execute(query).fetchone()
        self._database.update(items=items, identities=identities, **more)

    def list(self, name: Name | None = None) -> "list[Item]":  # last, as it hides the type's name
        """All items, or those of one name, in the order in which they were added."""
        where, values = ("", []) if name is None else ("WHERE name = ?", checked_names(name, 1))
        with self._database.transaction():
            rows = self._sql.execute(
                f"SELECT id, name, source FROM items {where} ORDER BY id", values
            )
            return [*map(Item._make, rows)]
