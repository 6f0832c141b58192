"""The table that every form of DATA becomes."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from resight.data.images import Crop, Picture
from resight.data.tables import TABLES
from resight.errors import InputError, counted, some_of
from resight.labels import LabelEncoder

TRAIN, VALIDATION, TEST, QUERY, GALLERY = "train", "validation", "test", "query", "gallery"
UNUSED = "unused"
DISTRACTOR = "(distractor) "
SCORED = (TEST, QUERY, GALLERY)

_SPLIT_WORDS = {
    TRAIN: "train(ing)?|database",
    VALIDATION: "val(id(ation)?)?|dev",
    GALLERY: "gallery|bounding_box_test",
    TEST: "test(ing)?",
    QUERY: "query|queries|probes?",
    UNUSED: UNUSED,
}


class Use(IntEnum):
    """How much of DATA a command needs: the photos, their names too, or all that a score does."""

    PHOTOS = 0
    NAMES = 1
    SCORES = 2


def split_named(name: str) -> str | None:
    """The split that people mean by a folder's name or a column's value.

    >>> [split_named(name) for name in ("Val", "image_train", "gallery-set", "train_station")]
    ['validation', 'train', 'gallery', None]
    """
    for split, word in _SPLIT_WORDS.items():
        pattern = rf"(images?_|bounding_box_)?({word})([-_ ]?(set|data|images))?"
        if re.fullmatch(pattern, name.strip().lower()):
            return split
    return None


def splits_named(names: Sequence[Any] | np.ndarray) -> np.ndarray:
    splits = {given: split_named(str(given)) for given in set(names)}
    if odd := [repr(given) for given, split in splits.items() if not split]:
        raise InputError(
            f"A split is train, val, test, query or gallery, not {some_of(sorted(odd))}. If these "
            "are no splits, give --column split=none."
        )
    if QUERY in splits.values() and GALLERY not in splits.values():
        splits = {given: GALLERY if split == TEST else split for given, split in splits.items()}
    return column(splits[given] for given in names)


def column(values: Iterable[Any]) -> np.ndarray:
    """Values kept as the Python objects they are, so that no label is converted."""
    return np.fromiter(values, dtype=object)


@dataclass(frozen=True)
class Samples:
    """One row for each image or vector. A column that the data lacks is None."""

    source: Path
    paths: np.ndarray  # from the source, or from beside it if it is a file; or else a row's name
    labels: np.ndarray
    cameras: np.ndarray | None = None
    splits: np.ndarray | None = None
    vectors: np.ndarray | None = None
    boxes: np.ndarray | None = None  # left, top, right and bottom, or None for a whole image
    contents: np.ndarray | None = None  # the pictures themselves, where they are not files
    encounters: np.ndarray | None = None  # equal for an identity's photos of one burst or day
    days: np.ndarray | None = None  # such as "2025-04-17", or "" where it is not known
    fingerprints: np.ndarray | None = None  # a hash of the model's input
    sketches: np.ndarray | None = None  # tiny flattened pictures
    copies: np.ndarray | None = None  # equal for copies of one photo, even if saved again
    thinned: np.ndarray | None = None  # whether --exclude took other samples from its identity
    details: np.ndarray | None = None  # a table's cells by their heading, for --where
    keypoints: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        return replace(self, **{name: values[rows] for name, values in self.columns().items()})

    def columns(self) -> dict[str, Any]:
        everything = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: v for name, v in everything.items() if isinstance(v, np.ndarray)}

    @property
    def codes(self) -> np.ndarray:
        return LabelEncoder().encode(self.labels)

    @property
    def names(self) -> list[Any]:
        """Of the identities. Known distractors, which each have a label of their own, are none."""
        return [name for name in dict.fromkeys(self.labels) if not str(name).startswith(DISTRACTOR)]

    @property
    def identities(self) -> int:
        return len(self.names)

    @property
    def views(self) -> np.ndarray | None:
        """What the camera rule goes by: a match within one view does not count."""
        if self.cameras is None:
            return self.encounters
        if self.encounters is None:
            return self.cameras
        return np.stack([self.cameras, self.encounters], axis=1)

    @property
    def is_named(self) -> np.ndarray:
        return np.array([not str(label).startswith(DISTRACTOR) for label in self.labels], bool)

    @property
    def is_usable(self) -> np.ndarray:
        return self.is_named & (self.splits != UNUSED)

    @property
    def pictures(self) -> list[Picture]:
        if self.contents is not None:
            return list(self.contents)
        files = self._from_the_root(self.paths)
        pairs = zip(files, [None] * len(self) if self.boxes is None else self.boxes, strict=True)
        return [Crop(file, tuple(box)) if box else file for file, box in pairs]

    @property
    def keys(self) -> list[str]:
        """The paths, with what tells apart the boxes of one image."""
        if self.boxes is None:
            return list(map(str, self.paths))
        pairs = zip(self.paths, self.boxes, strict=True)
        return [
            f"{path} [{' '.join(f'{e:g}' for e in box)}]" if box else path for path, box in pairs
        ]

    @property
    def sources(self) -> list[str]:
        """Where each came from, in words that hold outside this table."""
        is_in_files = self.source.is_absolute() and self.source.suffix.lower() != ".npz"
        return self._from_the_root(self.keys) if is_in_files else self.keys

    def _from_the_root(self, paths: Iterable[str]) -> list[str]:
        is_file = self.source.is_file() or self.source.suffix.lower() in TABLES
        root = str(self.source.parent if is_file else self.source)
        return [os.path.join(root, path) for path in paths]  # noqa: PTH118 (ten times as fast)

    def rows_in(self, *splits: str) -> np.ndarray:
        if self.splits is None:
            return np.empty(0, dtype=int)
        return np.flatnonzero(np.isin(self.splits, splits))

    def describe(self) -> str:
        rows = counted(len(self), "image" if self.vectors is None else "vector")
        cameras = (
            "" if self.cameras is None else f" from {counted(len(set(self.cameras)), 'camera')}"
        )
        return f"{rows} of {counted(self.identities, 'identity')}{cameras}"
