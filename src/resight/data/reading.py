"""Choosing the reader for DATA, and what is then done to the samples of any reader."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from resight.config.reading import Reading
from resight.data.eval_set import count_answerable
from resight.data.names import placeholders, respellings
from resight.data.readers import FILE_READERS, LAYOUT_READERS
from resight.data.readers.dataset import read_dataset
from resight.data.readers.folders import read_folder
from resight.data.readers.table.exclusion import without_listed
from resight.data.readers.walk import is_image, is_litter
from resight.data.samples import GALLERY, QUERY, TEST, VALIDATION, Samples, Use, column
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note, warn
from resight.files import Place
from resight.labels import LabelEncoder

#: A path, or a Dataset of (input, label).
Data = str | os.PathLike[str] | Any

_MOST_WRAPPERS, _FEW_ENTRIES = 2, 12


def name_of(data: Data) -> str:
    return Path(data).resolve().stem if isinstance(data, str | os.PathLike) else type(data).__name__


def read(data: Data, reading: Reading, emit: Listener, use: Use = Use.SCORES) -> Samples:
    is_path = isinstance(data, str | os.PathLike)
    samples = _at(data, reading, emit, use) if is_path else read_dataset(data, emit)
    if reading.exclude:
        samples = without_listed(samples, Path(reading.exclude), reading.encoding, emit)
    if reading.columns.get("split", "").lower() == "none":
        samples = replace(samples, splits=None)
    samples = _without_placeholders(samples) if use == Use.PHOTOS else _labelled(samples, emit)
    if use >= Use.NAMES and is_path and samples.vectors is None:
        samples = _in_one_spelling(samples, reading, emit)
    if use == Use.SCORES:
        samples = _with_queries(samples, emit)
    if not reading.cameras:
        samples = replace(samples, cameras=None)
    if not reading.bursts:
        samples = replace(samples, encounters=None)
    if not (reading.bursts and reading.dates):
        samples = replace(samples, days=None)
    if use >= Use.NAMES:
        emit(Note(f"Found {samples.describe()}: {some_of(samples.names, 3)}."))
    return samples


def read_all(places: list[Place], reading: Reading, emit: Listener, use: Use) -> Samples:
    """One DATA, or several photos and folders."""
    if not places:
        raise InputError("Give a photo, or a folder of them.")
    if len(places) == 1:
        return read(places[0], reading, emit, use)
    if use >= Use.NAMES:
        raise InputError("Give one labelled folder or table, or else --name for all of these.")
    each = reading.model_copy(update={"exclude": None})
    parts = [read(place, each, emit, use) for place in places]
    if any(part.vectors is not None for part in parts):
        raise InputError("Give a file of vectors on its own.")
    joined = Samples(
        source=Path.cwd(),
        paths=column(source for part in parts for source in part.sources),
        labels=column(label for part in parts for label in part.labels),
        contents=column(picture for part in parts for picture in part.pictures),
        details=column(
            own for part in parts for own in part.columns().get("details", [{}] * len(part))
        ),
        encounters=LabelEncoder().encode(
            (number, encounter)
            for number, part in enumerate(parts)
            for encounter in (range(len(part)) if part.encounters is None else part.encounters)
        ),
    )
    if not reading.exclude:
        return joined
    return without_listed(joined, Path(reading.exclude), reading.encoding, emit)


def _at(data: Data, reading: Reading, emit: Listener, use: Use) -> Samples:
    path = Path(data).expanduser().absolute()
    if path.is_dir():
        published = None if reading.identity_depth else _as_published(path, emit)
        return published or read_folder(path, reading, emit, use)
    if not path.exists():
        raise InputError(f"There is nothing at {data}.")
    if reader := FILE_READERS.get(path.suffix.lower()):
        return reader(path, reading, emit, use)
    if not is_image(path.name):
        raise InputError(
            f"{data} is neither a folder, an image, a table nor vectors "
            f"({', '.join(FILE_READERS)}). An archive must be unpacked first."
        )
    if use >= Use.NAMES:
        raise InputError(f"{data} is one photo, and nothing says whose. To enrol it, give --name.")
    return Samples(path, column([path.name]), column([""]))


def _as_published(root: Path, emit: Listener) -> Samples | None:
    """Also within the folder or two that unpacking or a download puts round it."""
    for _ in range(_MOST_WRAPPERS + 1):
        for reader in LAYOUT_READERS:
            if samples := reader(root, emit):
                return samples
        entries = list(islice(root.iterdir(), _FEW_ENTRIES))
        folders = [entry for entry in entries if entry.is_dir() and not is_litter(entry.name)]
        if len(folders) != 1 or len(entries) == _FEW_ENTRIES:
            break
        (root,) = folders
    return None


def _without_placeholders(samples: Samples) -> Samples:
    nobody = {name for name in placeholders(samples.labels) if isinstance(name, str)}
    return replace(samples, labels=column("" if own in nobody else own for own in samples.labels))


def _labelled(samples: Samples, emit: Listener) -> Samples:
    # Only beside cameras, as in Market-1501: elsewhere -1 may be a class like any other.
    junk = ((samples.labels == -1) | (samples.labels == "-1")) & (samples.cameras is not None)
    nobody = placeholders(samples.labels[~junk])
    blank = np.array([label in nobody for label in samples.labels], bool)
    if (blank | junk).all():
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
        count, words = counted(blank.sum(), "unlabelled sample"), sorted(map(repr, nobody - {""}))
        why = f" {some_of(words)} is taken to mean no name." if words else ""
        warn(emit, f"Left out {count}: {some_of(samples.paths[blank])}.{why}")
    if junk.any():
        emit(Note(f"Dropped {counted(junk.sum(), 'junk sample')} (identity -1)."))
    return samples[~(blank | junk)] if (blank | junk).any() else samples


def _in_one_spelling(samples: Samples, reading: Reading, emit: Listener) -> Samples:
    # Folders called A and a hold two characters.
    letters = {name for name in samples.names if len(str(name).rpartition("/")[2]) == 1}
    apart = letters if samples.source.is_dir() else set()
    if not (changes := respellings(samples.labels[samples.is_named], reading.similar_names, apart)):
        return samples
    emit(Note(f"Merged {some_of(f'{old} into {new}' for old, new in changes.items())}."))
    return replace(samples, labels=column(changes.get(own, own) for own in samples.labels))


def _with_queries(samples: Samples, emit: Listener) -> Samples:
    """Held-out photos of the training identities become queries, with no gallery of their own."""
    queries, has_gallery = samples.rows_in(QUERY), bool(len(samples.rows_in(GALLERY)))
    if len(queries) and has_gallery:
        return samples
    held = next(filter(len, (samples.rows_in(s) for s in (QUERY, TEST, VALIDATION))), queries)
    among_training, among_themselves = count_answerable(samples, held)
    if not has_gallery and among_training and (len(queries) or among_training >= among_themselves):
        splits = samples.columns()["splits"].copy()
        splits[held] = QUERY
        emit(Note("The held-out samples are of training identities, and are searched among those."))
        return replace(samples, splits=splits)
    if len(queries) or has_gallery:
        raise InputError(f"{samples.source} needs both a query and a gallery part, or neither.")
    return samples
