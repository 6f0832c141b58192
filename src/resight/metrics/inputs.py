"""Checking what is handed to a metric, and saying which pairs count."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from resight.errors import InputError, some_of
from resight.labels import Groups, LabelEncoder

Vectors = Any  # [rows, dim]: nested lists, a NumPy array, or a tensor on any device
Labels = Iterable[Any]
#: A SciPy sparse array [queries, items] of what other evidence adds to some cosines, or None.
Bonus = Any


class OneCamera(InputError):
    """There would be matches, but for the camera rule."""


def as_rows(vectors: Vectors, what: str) -> np.ndarray:
    """Finite float32 rows."""
    if isinstance(vectors, list | tuple):
        vectors = [_off_device(row) for row in vectors]
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(_off_device(vectors), dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be rows of numbers, all of one length.") from error
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"The {what} must have shape [rows, dim], not {list(rows.shape)}.")
    if not np.isfinite([rows.min(), rows.max()]).all():
        bad = np.flatnonzero(~np.isfinite(rows).all(1))
        raise InputError(f"The {what} holds NaN or infinity in row {some_of(bad)}.")
    return rows


def _off_device(values: Any) -> Any:
    return values.detach().float().cpu().numpy() if hasattr(values, "detach") else values


def device_of(vectors: Vectors, asked: Any) -> Any:
    """The device asked for, or else the accelerator that a tensor lies on, if any."""
    return vectors.device if asked is None and not getattr(vectors, "is_cpu", True) else asked


def as_sides(query: Vectors, gallery: Vectors | None) -> tuple[np.ndarray, np.ndarray]:
    """With no gallery, the query serves as both."""
    queries = as_rows(query, "query")
    items = queries if gallery is None else as_rows(gallery, "gallery")
    if queries.shape[1] != items.shape[1]:
        raise InputError(
            f"Query rows have {queries.shape[1]} numbers and gallery rows {items.shape[1]}: "
            "embed both with one model."
        )
    # The metrics take one array for both sides to mean that each row is its own twin.
    return queries, items if gallery is None else items.view()


@dataclass(frozen=True)
class Protocol:
    """Which gallery items match each query, and which it must ignore.

    Cameras may be given as an array [rows, 2] of camera and encounter. A match differs in both.
    """

    query_ids: np.ndarray
    gallery_ids: np.ndarray
    id_names: list[Any]
    query_cameras: np.ndarray | None
    gallery_cameras: np.ndarray | None
    camera_names: list[Any]
    leave_one_out: bool
    members: Groups
    encounters: tuple[np.ndarray, np.ndarray] | None = None  # the queries', and the gallery's

    @classmethod
    def of(
        cls,
        query_ids: Labels,
        gallery_ids: Labels | None = None,
        query_cameras: Labels | None = None,
        gallery_cameras: Labels | None = None,
    ) -> "Protocol":
        alone = gallery_ids is None
        if (gallery_cameras is not None) != (query_cameras is not None and not alone):
            raise InputError("Give cameras for both the query and the gallery, or for neither.")
        ids, cameras = LabelEncoder(), LabelEncoder()
        q_ids = ids.encode(query_ids, "query_ids")
        g_ids = q_ids if gallery_ids is None else ids.encode(gallery_ids, "gallery_ids")
        q_cameras = g_cameras = encounters = None
        if isinstance(query_cameras, np.ndarray) and query_cameras.shape[1:] == (2,):
            sides = query_cameras, query_cameras if alone else gallery_cameras
            encoder = LabelEncoder()
            q_views, g_views = map(np.asarray, sides)
            encounters = encoder.encode(q_views[:, 1]), encoder.encode(g_views[:, 1])
            query_cameras, gallery_cameras = q_views[:, 0], g_views[:, 0]
        if query_cameras is not None:
            q_cameras = g_cameras = cameras.encode(query_cameras, "query_cameras")
            require_same_length("query_cameras", len(q_cameras), "query_ids", len(q_ids))
        if gallery_cameras is not None:
            g_cameras = cameras.encode(gallery_cameras, "gallery_cameras")
            require_same_length("gallery_cameras", len(g_cameras), "gallery_ids", len(g_ids))
        members = Groups.of(g_ids, len(ids.names))
        return cls(
            q_ids, g_ids, ids.names, q_cameras, g_cameras, cameras.names, alone, members, encounters
        )

    def relatives(self, query: int) -> tuple[np.ndarray, np.ndarray]:
        """The gallery items of a query's identity, and those of them that count as matches."""
        own = self.members.rows(self.query_ids[query])
        return own, own[self._may_match(query, own)]

    def all_relatives(self, queries: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`relatives` as listed pairs: rows from the first query, items, and which are matches."""
        ids = self.query_ids[queries.start : queries.stop]
        starts = self.members.bounds[ids]
        sizes = self.members.bounds[ids + 1] - self.members.bounds[ids]
        rows = np.arange(len(ids)).repeat(sizes)
        items = self.members.order[np.arange(len(rows)) + (starts - sizes.cumsum() + sizes)[rows]]
        return rows, items, self._may_match(rows + queries.start, items)

    def _may_match(self, queries: int | np.ndarray, items: np.ndarray) -> np.ndarray:
        if self.query_cameras is None or self.gallery_cameras is None:
            return items != (queries if self.leave_one_out else -1)
        differs = self.gallery_cameras[items] != self.query_cameras[queries]
        if self.encounters:
            differs &= self.encounters[1][items] != self.encounters[0][queries]
        return differs

    def match_counts(self) -> np.ndarray:
        own = self.members.sizes[self.query_ids]
        if self.query_cameras is None or self.gallery_cameras is None:
            return own - self.leave_one_out
        cameras = self.query_cameras, self.gallery_cameras
        counts = own - self._sharing(cameras)
        if self.encounters:
            counts -= self._sharing(self.encounters) - self._sharing(cameras, self.encounters)
        return counts

    def _sharing(self, *columns: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """For each query, how many items have its identity and its code in all these columns."""
        asked, held = self.query_ids, self.gallery_ids
        for of_queries, of_items in columns:
            kinds = max(of_queries.max(), of_items.max()) + 1
            asked, held = asked * kinds + of_queries, held * kinds + of_items
        held = np.sort(held)
        return held.searchsorted(asked, "right") - held.searchsorted(asked)

    def require_matches(self) -> None:
        if self.match_counts().any():
            return
        if (self.members.sizes[self.query_ids] > self.leave_one_out).any():
            raise OneCamera(
                "The camera rule leaves no match: each identity's queries and gallery items all "
                f"come from one camera (cameras: {some_of(self.camera_names)}). "
                "Add views from another camera, or score without cameras."
            )
        if self.leave_one_out:
            raise InputError("No identity has two samples, so there is no match to look for.")
        queries, items = (
            some_of((repr(self.id_names[code]) for code in np.unique(codes)), most=3)
            for codes in (self.query_ids, self.gallery_ids)
        )
        raise InputError(f"No query identity ({queries}) is in the gallery ({items}).")


def labelled_sides(
    query: Vectors,
    query_ids: Labels,
    gallery: Vectors | None,
    gallery_ids: Labels | None,
    query_cameras: Labels | None,
    gallery_cameras: Labels | None,
) -> tuple[np.ndarray, np.ndarray, Protocol]:
    if (gallery is None) != (gallery_ids is None):
        raise InputError("Give both gallery and gallery_ids, or neither to leave one out.")
    queries, items = as_sides(query, gallery)
    protocol = Protocol.of(query_ids, gallery_ids, query_cameras, gallery_cameras)
    require_same_length("query_ids", len(protocol.query_ids), "query", len(queries))
    require_same_length("gallery_ids", len(protocol.gallery_ids), "gallery", len(items))
    protocol.require_matches()
    return queries, items, protocol


def require_same_length(what: str, length: int, other: str, wanted: int) -> None:
    if length != wanted:
        raise InputError(f"{what} has {length:,} rows, but {other} has {wanted:,}.")
