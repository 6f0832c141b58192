"""Finding a probe's best items, in what one connection has loaded."""

import json
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from resight.gallery import index
from resight.gallery.answers import Match
from resight.gallery.database import Database, State
from resight.gallery.vectors import Loaded, as_arrays
from resight.matching.decision import UNKNOWN
from resight.metrics.nearest import nearest

_VALUES_AT_ONCE = 2**22


class Searcher:
    """Its methods are called within a transaction, whose `state` they are given."""

    def __init__(self, database: Database):
        self._database = database
        self.forget()

    def forget(self) -> None:
        self._state: State | None = None
        self._loaded: dict[int, Loaded] = {}  # by the id that they start after
        self._behind: set[int] = set()
        self._index: Any = None
        self._names: dict[int, Any] = {}
        self._sources: dict[int, str | None] = {}

    def matches(
        self, state: State, probes: np.ndarray, k: int, exact: bool, among: np.ndarray | None = None
    ) -> list[list[Match]]:
        """Each item is taken at its word, unless it was itself filed as "unknown"."""
        if not (k := min(k, state.items if among is None else int(among.sum()))):
            return [[] for _ in probes]
        ids, scores = (each.ravel().tolist() for each in self.best(state, probes, k, exact, among))
        names, sources = self.details(ids)
        fields = zip(
            names, scores, [name != UNKNOWN for name in names], names, ids, sources, strict=True
        )
        # Calling Match for each would take as long as the search of a small gallery does.
        matches = [*map(tuple.__new__, repeat(Match), fields)]
        return [matches[start : start + k] for start in range(0, len(matches), k)]

    def best(
        self, state: State, probes: np.ndarray, k: int, exact: bool, among: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ids and scores [probes, k], best first. Equal scores go to the earlier item.

        `among` says of each item whether it may be one.
        """
        self._follow(state)
        is_indexed = self._index is not None and not exact and among is None
        loaded = self.loaded(state, (state.indexed_up_to or 0) if is_indexed else 0)
        rows, parts = (
            nearest(probes, loaded.vectors if among is None else loaded.vectors[among], k),
            [],
        )
        rows = rows if among is None else np.flatnonzero(among)[rows]
        step = max(1, _VALUES_AT_ONCE // (k * probes.shape[1]))
        for start in range(0, len(probes), step):
            some, own = probes[start : start + step], rows[start : start + step]
            # Pair by pair, so that a score does not depend on what else was asked or stored.
            ids, scores = loaded.ids[own], np.vecdot(some[:, None], loaded.vectors[own])
            if is_indexed:
                more = self._proposed(state, some, k)
                ids, scores = np.hstack([ids, more[0]]), np.hstack([scores, more[1]])
            order = np.arange(len(ids))[:, None], np.lexsort((ids, -scores))[:, :k]
            parts.append((ids[order], scores[order]))
        ids, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        if is_indexed and np.isfinite(scores).sum() < k * len(probes):  # the graph led to too few
            return self.best(state, probes, k, exact=True)
        return ids, scores

    def details(self, ids: list[int]) -> tuple[list[Any], list[str | None]]:
        """Their names, and their sources."""
        if missing := set(ids).difference(self._names):
            query = "SELECT items.id, name, source FROM json_each(?) JOIN items ON items.id = value"
            for id, name, source in self._database.sql.execute(
                query, [json.dumps(sorted(missing))]
            ):
                self._names[id], self._sources[id] = name, source
        return list(map(self._names.get, ids)), list(map(self._sources.get, ids))

    def loaded(self, state: State, after: int = 0) -> Loaded:
        self._follow(state)
        if after not in self._loaded or after in self._behind:
            loaded = self._loaded.get(after) or Loaded(state.dim or 0, after)
            self._loaded[after] = loaded.catch_up(self._database.sql)
            self._behind.discard(after)
        return self._loaded[after]

    def _follow(self, state: State) -> None:
        if state == (before := self._state):
            return
        if not before or (before.removals, before.index_name) != (state.removals, state.index_name):
            self.forget()
            if state.index_name:
                self._index = index.view(Path(f"{self._database.path}{state.index_name}"))
        self._state, self._behind, self._names = state, set(self._loaded), {}

    def _proposed(self, state: State, probes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        proposed = index.propose(self._index, probes, k, state.index_breadth or 0)
        query = "SELECT * FROM vectors WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"
        rows = self._database.sql.execute(query, [json.dumps(proposed.ravel().tolist())])
        ids, vectors = as_arrays(rows, probes.shape[1])
        if not len(ids):
            return proposed, np.full(proposed.shape, -np.inf, np.float32)
        places = ids.searchsorted(proposed).clip(max=len(ids) - 1)
        scores = np.vecdot(probes[:, None], vectors[places])
        return proposed, np.where(ids[places] == proposed, scores, -np.inf)
