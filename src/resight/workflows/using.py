"""What the commands that put a model to work share: the model, the gallery, and the photos."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from resight.config import Reading
from resight.data.reader import read_all
from resight.data.samples import Samples
from resight.data.thumbnails import Thumbnails
from resight.errors import InputError, counted
from resight.events import Listener, Note
from resight.gallery import Gallery
from resight.metrics.calibration import Threshold
from resight.models.embedder import Embedder
from resight.runs import EMBEDDINGS, GALLERY, THUMBNAILS, Run

Place = str | os.PathLike[str]


def read_photos(
    places: Place | Iterable[Place], how: Reading, emit: Listener, need_labels: bool = False
) -> Samples:
    listed = [places] if isinstance(places, str | os.PathLike) else list(places)
    return read_all(listed, how, emit, need_labels)


def open_gallery(run: Place, path: Place | None, model: Embedder, writes: bool) -> Gallery:
    """With no path, the run's own. That starts with the run's data, and is a file once changed."""
    if path is not None:
        if not (writes or Path(path).expanduser().is_file()):
            raise InputError(f"There is no gallery at {path}. resight enroll makes one.")
        return Gallery(path, model)
    if Path(run).expanduser().is_file():
        raise InputError("An exported model brings no individuals with it: give --gallery FILE.")
    opened = Run.open(run)
    if not opened.has(GALLERY):
        opened.file(EMBEDDINGS)  # the model of a run that was cut short will yet change
    gallery = Gallery(opened.path / GALLERY if writes or opened.has(GALLERY) else None, model)
    if gallery.is_new:
        with gallery.transaction():
            if gallery.is_new:  # another process may have been quicker
                _enrol_the_data(opened, gallery)
    return gallery


def _enrol_the_data(run: Run, gallery: Gallery) -> None:
    samples, thumbnails = run.samples, None
    rows = np.flatnonzero(samples.is_named)
    if gallery.path and run.has(THUMBNAILS):
        thumbnails = map(Thumbnails(run.file(THUMBNAILS)).__getitem__, rows.tolist())
    gallery.add(run.embeddings[rows], names_of(samples[rows]), samples[rows].sources, thumbnails)


def names_of(samples: Samples) -> list[Any]:
    """Labels that are numbers stay so, if they are whole."""
    return [
        name if isinstance(name, str) else int(name) if name == int(name) else str(name)
        for name in samples.labels
    ]


def warn_of_doubts(
    threshold: Threshold, model: Embedder, emit: Listener, flip: bool = False
) -> None:
    """Of why more strangers may be accepted than was asked for."""
    calibration = model.calibrated
    if why := calibration.caveat or "they were measured without --flip" * flip:
        emit(Note(f"The thresholds are rough: {why}.", warning=True))
    if not threshold.supported:
        held = counted(calibration.identities[-1] + 1, "held-out identity")
        lowest = f" (only {threshold.lowest_far:.2g} and up)" * (threshold.lowest_far < 0.5)
        emit(
            Note(
                f"{held} cannot support a false-accept rate of {threshold.far:g} here{lowest}, "
                "so the threshold is an estimate.",
                warning=True,
            )
        )
