"""Finding the keypoints of pictures, and keeping a run's in a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from resight.config.keypoints import keypoint_size
from resight.data import images
from resight.data.images import Picture
from resight.data.parallel import in_chunks
from resight.data.samples import Samples, column
from resight.distributed import SINGLE_PROCESS, DistContext
from resight.errors import InputError
from resight.events import Listener, Working
from resight.files import intact, replacing
from resight.matching.keypoints import Keypoints

_WORKING_BYTES = 2**21  # for a photo, which keeps the chunks short


def keypoints_of(picture: Picture) -> Keypoints:
    try:
        pixels, _ = images.load(picture, keypoint_size(*images.upright_size(picture)))
    except MemoryError:
        raise
    except images.UNREADABLE as error:
        name = picture if isinstance(picture, str) else "a picture"
        raise InputError(f"Cannot read {name} ({images.why_unreadable(error)}).") from None
    return Keypoints.of(pixels)


def find_keypoints(pictures: Sequence[Picture]) -> Iterator[Keypoints]:
    """In order, on every core."""
    for chunk in in_chunks(
        lambda some, _: [*map(keypoints_of, some)], pictures, _WORKING_BYTES, False
    ):
        yield from chunk


def with_keypoints(samples: Samples, emit: Listener, dist: DistContext = SINGLE_PROCESS) -> Samples:
    """For those that lack them."""
    every = column([None] * len(samples) if samples.keypoints is None else samples.keypoints)
    rows, found = np.flatnonzero([own is None for own in every]), []
    pictures = samples[rows[dist.shard(len(rows))]].pictures
    for own in find_keypoints(pictures):
        found.append(own)
        emit(Working("Finding keypoints", len(found), len(pictures)))
    every[rows] = column(dist.gather(found))
    return replace(samples, keypoints=every)


def write_keypoints(path: Path, keypoints: np.ndarray) -> None:
    with replacing(path) as file, ZipFile(file, "w") as archive:
        for row, own in enumerate(keypoints):
            archive.writestr(f"{row}.points", own.points)
            archive.writestr(f"{row}.jpg", own.picture)


def read_keypoints(path: Path, rows: np.ndarray) -> np.ndarray:
    with intact(path), ZipFile(path) as archive:
        return column(
            Keypoints(archive.read(f"{row}.points"), archive.read(f"{row}.jpg")) for row in rows
        )
