"""Deciding who a probe is, from all the items of the individuals that it may be."""

import numpy as np

from resight.gallery.adding import stored_under
from resight.gallery.database import Database, State
from resight.gallery.details import Condition, Details
from resight.gallery.enrolled import Enrolled, Identified, Probes
from resight.gallery.entries import Name
from resight.gallery.searcher import Searcher
from resight.matching.calibration import Calibration
from resight.matching.decision import UNKNOWN, Decider, Strictness
from resight.matching.keypoint_search import KeypointSearch
from resight.matching.keypoints import Keypoints
from resight.matching.margins import RIVALS

# Within either of these, every individual is scored. Beyond both, those of the nearest items are.
_MOST_ITEMS, _MOST_IDENTITIES = 50_000, 2000
_MOST_KEPT = 4  # conditions, each of which holds a copy of its items


class Identifier:
    """Its methods are called within a transaction, whose `state` they are given."""

    def __init__(self, database: Database, searcher: Searcher):
        self._database, self._searcher = database, searcher
        self.forget()

    def forget(self) -> None:
        self._state: State | None = None
        self._details: Details | None = None
        self._enrolled: dict[tuple[Condition, bool], tuple[Enrolled, Decider]] = {}
        self._keypoints, self._with_keypoints = KeypointSearch(self._keypoints_at), 0
        self._searcher.forget()

    def details(self, state: State) -> Details:
        self._follow(state)
        self._details = self._details or Details(self._database)
        return self._details

    def meeting(self, state: State, condition: Condition) -> np.ndarray | None:
        """Whether each loaded item does. None if there is no condition."""
        if not condition:
            return None
        return np.isin(
            self._searcher.loaded(state).ids, list(self.details(state).meeting(condition))
        )

    def decisions(
        self,
        state: State,
        calibration: Calibration,
        probes: Probes,
        k: int,
        strictness: Strictness,
        condition: Condition,
        exact: bool,
    ) -> list[Identified]:
        if not state.items:
            return [Identified(UNKNOWN, []) for _ in probes.means]
        self._follow(state)
        fusion = calibration.fusion if probes.keypoints and self._with_keypoints else None
        if (
            fusion
            or condition
            or state.items <= _MOST_ITEMS
            or state.identities <= _MOST_IDENTITIES
        ):
            everyone, decider = self._everyone(state, calibration, condition, bool(fusion))
            if fusion and everyone.individuals:
                return everyone.fused_decisions(
                    probes, self._keypoints, fusion, k, decider, strictness
                )
            return everyone.decisions(probes.means, k, decider, strictness)
        decisions, decider = [], Decider(calibration, (state.identities, state.items))
        for mean, names in zip(
            probes.means, self._shortlists(state, probes.means, k, exact), strict=True
        ):
            items = stored_under(self._database.sql, names, len(mean))
            enrolled = Enrolled(*items, calibration.depth_bias)
            decisions += enrolled.decisions(mean[None], k, decider, strictness)
        return decisions

    def _follow(self, state: State) -> None:
        if state == (before := self._state):
            return
        count = self._database.count("keypoints")
        # Its index can follow new items, but neither a removal nor an old item's new keypoints.
        if before and (
            before.removals != state.removals
            or count - self._with_keypoints > state.items - before.items
        ):
            self._keypoints = KeypointSearch(self._keypoints_at)
        self._state, self._details, self._enrolled, self._with_keypoints = state, None, {}, count

    def _everyone(
        self, state: State, calibration: Calibration, condition: Condition, is_fused: bool
    ) -> tuple[Enrolled, Decider]:
        if (key := (condition, is_fused)) not in self._enrolled:
            if len(self._enrolled) == _MOST_KEPT:
                self._enrolled.clear()
            loaded = self._searcher.loaded(state)
            rows = self._database.sql.execute("SELECT name FROM items ORDER BY id")
            names = [name for (name,) in rows]
            if (meets := self.meeting(state, condition)) is not None:
                names = [
                    name if is_in else UNKNOWN for name, is_in in zip(names, meets, strict=True)
                ]
            depth_bias = calibration.for_scores(is_fused).depth_bias
            enrolled = Enrolled(loaded.ids, loaded.vectors, names, depth_bias)
            size = enrolled.individuals or (state.identities, state.items)
            self._enrolled[key] = enrolled, Decider(calibration, size, is_fused)
        return self._enrolled[key]

    def _keypoints_at(self, row: int) -> Keypoints:
        assert self._state
        id = int(self._searcher.loaded(self._state).ids[row])
        found = self._database.sql.execute("SELECT points FROM keypoints WHERE id = ?", [id])
        return Keypoints(*found.fetchone() or [b""])

    def _shortlists(
        self, state: State, probes: np.ndarray, k: int, exact: bool, items: int = 0
    ) -> list[set[Name]]:
        """The names on each probe's nearest items, going as far as it takes to have rivals."""
        wanted = max(k, RIVALS) + 1
        items, shortlists = min(items or 8 * wanted, state.items), []
        nearest, _ = self._searcher.best(state, probes, items, exact)
        for probe, ids in zip(probes, nearest, strict=True):
            names = list(dict.fromkeys(self._searcher.details(ids.tolist())[0]))
            if len(names) < wanted and items < state.items:
                shortlists += self._shortlists(state, probe[None], k, exact, 8 * items)
            else:
                shortlists.append(set(names[: 2 * wanted]))
        return shortlists
