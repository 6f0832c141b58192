"""Opening the gallery that a user means: a file, or a run's own."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from resight.data.copies import under_two_names
from resight.data.names import on_one_line
from resight.data.samples import Samples
from resight.data.thumbnails import Thumbnails
from resight.errors import InputError, some_of
from resight.files import Place
from resight.gallery import Gallery
from resight.gallery.entries import Name
from resight.models.embedder import Embedder
from resight.runs import Run, load
from resight.runs.layout import EMBEDDINGS, GALLERY, THUMBNAILS


def open_gallery(
    run: Place, path: Place | None, model: Embedder, writes: bool, shows: bool = False
) -> Gallery:
    """With no path or the run's folder, the run's own. That starts with the run's data, and is a
    file once changed. Until then it has thumbnails only for a caller that `shows` them.
    """
    if path is not None and not _is_run_itself(path, run):
        if not (writes or Path(path).expanduser().exists()):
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
                enrol_the_data(opened, gallery, shows or bool(gallery.path))
    return gallery


def gallery_as_it_is(run: Place, path: Place | None, model: Embedder) -> Gallery:
    """To look at before a change, so that a refusal leaves no new file."""
    is_new = path is not None and not Path(path).expanduser().exists()
    return Gallery(None, model) if is_new else open_gallery(run, path, model, writes=False)


def _is_run_itself(path: Place, run: Place) -> bool:
    folder = Path(path).expanduser()
    return folder.is_dir() and folder.samefile(Path(run).expanduser())


def enrol_the_data(run: Run, gallery: Gallery, with_thumbnails: bool) -> None:
    samples, thumbnails = run.samples, None
    rows = np.flatnonzero(samples.is_named & ~under_two_names(samples))
    if with_thumbnails and run.has(THUMBNAILS):
        thumbnails = map(Thumbnails(run.file(THUMBNAILS)).__getitem__, rows.tolist())
    own, vectors = samples[rows], run.embeddings[rows]
    if len(own):
        gallery.add_photos(
            own.columns()["fingerprints"],
            vectors,
            names_of(own),
            own.sources,
            thumbnails,
            run.keypoints(rows),
            own.details,
        )
    gallery.forget_history()


def names_of(samples: Samples) -> list[Any]:
    """Labels that are numbers stay so, if they are whole."""
    return [on_one_line(own) if isinstance(own, str) else _whole(own) for own in samples.labels]


def _whole(number: float) -> int | str:
    return int(number) if number == int(number) else str(number)


def gallery_at(place: Place, writes: bool, backbone: str | None = None) -> Gallery:
    """A gallery file, or a run folder for its own."""
    path = Path(place).expanduser()
    file = path / GALLERY if path.is_dir() else path
    if file.is_file():
        gallery = Gallery(file)
        if file == path or not gallery.is_new:
            return gallery
        gallery.close()
    if not path.is_dir():
        raise InputError(f"There is no gallery at {place}. resight enroll makes one.")
    return open_gallery(path, None, load(path, "cpu", backbone), writes)


def require_name(gallery: Gallery, typed: str) -> Name:
    if not gallery.list(name := gallery.name_for(typed)):
        close = get_close_matches(typed, map(str, gallery.names()))
        hint = f" Similar names: {some_of(close)}." if close else ""
        raise InputError(f"Nobody in the gallery is called {typed!r}.{hint}")
    return name
