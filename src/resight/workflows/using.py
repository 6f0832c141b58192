"""What the commands that put a model to work share: the model, the gallery, and the photos."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resight.data.reader import read_all
from resight.data.samples import Samples
from resight.data.thumbnails import Thumbnails, jpeg
from resight.errors import InputError, counted
from resight.events import Listener, Note
from resight.gallery import Gallery
from resight.metrics.calibration import Threshold
from resight.models.embedder import Embedder
from resight.options import Embedding
from resight.runs import GALLERY, THUMBNAILS, Run
from resight.workflows.embed import embed_samples

Place = str | os.PathLike[str]


class Photos(NamedTuple):
    vectors: np.ndarray
    samples: Samples
    thumbnails: list[bytes] | None


def embed_photos(
    model: Embedder,
    places: Place | Iterable[Place],
    how: Embedding,
    emit: Listener,
    need_labels: bool = False,
    thumbnails: bool = False,
) -> Photos:
    small: list[bytes] = []

    def keep(inputs: np.ndarray) -> None:
        small.extend(map(jpeg, inputs) if thumbnails and model.size else [])

    listed = [places] if isinstance(places, str | os.PathLike) else list(places)
    found = read_all(listed, how, emit, need_labels)
    return Photos(*embed_samples(model, found, how, emit, keep), small or None)


def open_gallery(run: Place, path: Place | None, model: Embedder, writes: bool) -> Gallery:
    """With no path, the run's own. That starts with the run's data, and is a file once changed."""
    if path is not None:
        if not (writes or Path(path).expanduser().is_file()):
            raise InputError(f"There is no gallery at {path}. resight enroll makes one.")
        return Gallery(path, model)
    if Path(run).expanduser().is_file():
        raise InputError("An exported model brings no individuals with it: give --gallery FILE.")
    opened = Run.open(run)
    gallery = Gallery(opened.path / GALLERY if writes or opened.has(GALLERY) else None, model)
    if gallery.is_new:
        with gallery.transaction():
            if gallery.is_new:  # another process may have been quicker
                _enrol_the_data(opened, gallery)
    return gallery


def _enrol_the_data(run: Run, gallery: Gallery) -> None:
    samples, thumbnails = run.samples, None
    rows = np.flatnonzero(samples.is_named)
    if run.has(THUMBNAILS):
        thumbnails = map(Thumbnails(run.file(THUMBNAILS)).__getitem__, rows.tolist())
    gallery.add(run.embeddings[rows], names_of(samples[rows]), samples[rows].sources, thumbnails)


def names_of(samples: Samples) -> list[Any]:
    """Labels that are numbers stay so, if they are whole."""
    return [
        name if isinstance(name, str) else int(name) if name == int(name) else str(name)
        for name in samples.labels
    ]


def doubts(threshold: Threshold, model: Embedder) -> list[str]:
    """Why more strangers may be accepted than was asked for."""
    found = [f"The thresholds are rough: {why}." for why in [model.calibrated.caveat] if why]
    if not threshold.supported:
        held = counted(model.calibrated.identities[-1] + 1, "held-out identity")
        reach = (
            f"rates down to {threshold.lowest_far:.2g}" if threshold.lowest_far < 0.5 else "no rate"
        )
        found.append(
            f"{held} cannot support a false-accept rate of {threshold.far:g} here, but {reach}. "
            "More strangers than that may be accepted."
        )
    return found


def warn_of_doubts(threshold: Threshold, model: Embedder, emit: Listener) -> None:
    for doubt in doubts(threshold, model):
        emit(Note(doubt, warning=True))
