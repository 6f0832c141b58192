"""Choosing the reader for DATA."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from resight.config import Reading
from resight.data.benchmarks import read_benchmark
from resight.data.dataset import read_dataset
from resight.data.exclusion import without_listed
from resight.data.folders import read_folder
from resight.data.idx import read_idx
from resight.data.listing import read_listing
from resight.data.samples import GALLERY, QUERY, Samples, column
from resight.data.tables import TABLES
from resight.data.vectors import read_vectors
from resight.data.walk import is_image, is_litter
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note
from resight.labels import Codebook

#: A path, or a Dataset of (input, label).
Data = str | os.PathLike[str] | Any

_MOST_WRAPPERS, _FEW_ENTRIES = 2, 12


def name_of(data: Data) -> str:
    return Path(data).resolve().stem if isinstance(data, str | os.PathLike) else type(data).__name__


def read(data: Data, reading: Reading, emit: Listener, need_labels: bool = True) -> Samples:
    is_path = isinstance(data, str | os.PathLike)
    samples = _at(data, reading, emit, need_labels) if is_path else read_dataset(data, emit)
    if reading.exclude:
        samples = without_listed(samples, Path(reading.exclude), emit)
    if need_labels:
        samples = _labelled(samples, emit)
    if not reading.cameras:
        samples = replace(samples, cameras=None)
    if not reading.bursts:
        samples = replace(samples, encounters=None)
    if not (reading.bursts and reading.dates):
        samples = replace(samples, days=None)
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
    if need_labels:
        raise InputError("Give one labelled folder or table, or else --name for all of these.")
    each = reading.model_copy(update={"exclude": None})
    parts = [read(place, each, emit, need_labels) for place in places]
    if any(part.vectors is not None for part in parts):
        raise InputError("Give a file of vectors on its own.")
    joined = Samples(
        source=Path.cwd(),
        paths=column(source for part in parts for source in part.sources),
        labels=column(label for part in parts for label in part.labels),
        contents=column(picture for part in parts for picture in part.pictures),
        encounters=Codebook().encode(
            (number, encounter)
            for number, part in enumerate(parts)
            for encounter in (range(len(part)) if part.encounters is None else part.encounters)
        ),
    )
    return without_listed(joined, Path(reading.exclude), emit) if reading.exclude else joined


def _at(data: Data, reading: Reading, emit: Listener, need_labels: bool) -> Samples:
    path = Path(data).expanduser().absolute()
    if path.is_dir():
        published = None if reading.identity_depth else _as_published(path, emit)
        return published or read_folder(path, reading, emit, need_labels)
    if not path.exists():
        raise InputError(f"There is nothing at {data}.")
    if path.suffix.lower() == ".npz":
        return read_vectors(path, emit, need_labels)
    if path.suffix.lower() in TABLES:
        return read_listing(path, reading, emit, need_labels)
    if not is_image(path.name):
        raise InputError(
            f"{data} is neither a folder, an image, a table (.csv, .tsv, .xlsx) nor vectors "
            "(.npz). An archive must be unpacked first."
        )
    if need_labels:
        raise InputError(f"{data} is one photo, and nothing says whose. To enrol it, give --name.")
    return Samples(path, column([path.name]), column([""]))


def _as_published(root: Path, emit: Listener) -> Samples | None:
    """Also within the folder or two that unpacking or a download puts round it."""
    for _ in range(_MOST_WRAPPERS + 1):
        if samples := read_benchmark(root, emit) or read_idx(root):
            return samples
        entries = list(islice(root.iterdir(), _FEW_ENTRIES))
        folders = [entry for entry in entries if entry.is_dir() and not is_litter(entry.name)]
        if len(folders) != 1 or len(entries) == _FEW_ENTRIES:
            break
        (root,) = folders
    return None


def _labelled(samples: Samples, emit: Listener) -> Samples:
    blank = samples.labels == ""
    if blank.all():
        fix = (
            "give them labels"
            if not samples.source.is_dir()
            else "put each identity's in a sub-folder, or give a table of paths and labels"
        )
        raise InputError(
            f"Nothing says whose the samples in {samples.source} are: {fix}. To enrol them as one "
            "individual, give --name."
        )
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
