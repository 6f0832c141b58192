"""Choosing the reader for DATA."""

import os
from dataclasses import replace
from pathlib import Path

from resight.config import Reading
from resight.data.exclusion import without_listed
from resight.data.folders import read_folder
from resight.data.samples import GALLERY, QUERY, Samples, column
from resight.data.vectors import read_vectors
from resight.data.walk import is_image
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note


def read(
    data: str | os.PathLike[str], reading: Reading, emit: Listener, need_labels: bool = True
) -> Samples:
    path = Path(data).expanduser().absolute()
    if path.is_dir():
        samples = read_folder(path, reading, emit, need_labels)
    elif not path.exists():
        raise InputError(f"There is nothing at {data}.")
    elif path.suffix.lower() == ".npz":
        samples = read_vectors(path, emit, need_labels)
    elif is_image(path.name):
        if need_labels:
            raise InputError(
                f"{data} is one photo, and nothing says whose. To enrol it, give --name."
            )
        samples = Samples(path, column([path.name]), column([""]))
    else:
        raise InputError(f"{data} is neither a folder of images nor an .npz file of vectors.")
    if reading.exclude:
        samples = without_listed(samples, Path(reading.exclude), emit)
    if need_labels:
        samples = _labelled(samples, emit)
    if not reading.cameras:
        samples = replace(samples, cameras=None)
    if not reading.bursts:
        samples = replace(samples, encounters=None)
    if need_labels:
        emit(Note(f"Found {samples.describe()}: {some_of(samples.names, 3)}."))
    return samples


def read_all(
    places: list[str | os.PathLike[str]], reading: Reading, emit: Listener, need_labels: bool
) -> Samples:
    """One DATA, or several photos and folders."""
    if not places:
        raise InputError("Give a photo, or a folder of them.")
    if len(places) == 1:
        return read(places[0], reading, emit, need_labels)
    parts = [read(place, reading, emit, need_labels) for place in places]
    if any(part.vectors is not None for part in parts):
        raise InputError("Give a file of vectors on its own.")
    return Samples(
        source=Path.cwd(),
        paths=column(source for part in parts for source in part.sources),
        labels=column(label for part in parts for label in part.labels),
        contents=column(picture for part in parts for picture in part.pictures),
    )


def _labelled(samples: Samples, emit: Listener) -> Samples:
    blank = samples.labels == ""
    if blank.all():
        fix = (
            "give them labels"
            if samples.vectors is not None
            else "put each identity's in a sub-folder"
        )
        raise InputError(f"Nothing says whose the samples in {samples.source} are: {fix}.")
    if blank.any():
        names = some_of(samples.paths[blank])
        emit(
            Note(
                f"Left out {counted(blank.sum(), 'sample')} of no identity or camera: {names}.",
                warning=True,
            )
        )
    # Only beside cameras, as in Market-1501: elsewhere -1 may be a class like any other.
    junk = ((samples.labels == -1) | (samples.labels == "-1")) & (samples.cameras is not None)
    if junk.any():
        emit(Note(f"Dropped {counted(junk.sum(), 'junk sample')} (identity -1)."))
    samples = samples[~(blank | junk)] if (blank | junk).any() else samples
    if bool(len(samples.rows_in(QUERY))) != bool(len(samples.rows_in(GALLERY))):
        raise InputError(f"{samples.source} needs both a query and a gallery part, or neither.")
    return samples
