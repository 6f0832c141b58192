"""`resight gallery`: finding the gallery and the name that a user means."""

from difflib import get_close_matches
from pathlib import Path

from resight.errors import InputError, some_of
from resight.gallery import Gallery
from resight.gallery.entries import Name
from resight.runs import GALLERY, load
from resight.workflows.using import Place, open_gallery


def gallery_at(place: Place, writes: bool, backbone: str | None = None) -> Gallery:
    """A gallery file, or a run folder for its own."""
    path = Path(place).expanduser()
    for file in (path, path / GALLERY):
        if file.is_file() and not (gallery := Gallery(file)).is_new:
            return gallery
    if not path.is_dir():
        raise InputError(f"There is no gallery at {place}. resight enroll makes one.")
    return open_gallery(path, None, load(path, "cpu", backbone), writes)


def require_name(gallery: Gallery, typed: str) -> Name:
    if not gallery.list(name := gallery.name_for(typed)):
        close = get_close_matches(typed, map(str, gallery.names()))
        hint = f" Similar names: {some_of(close)}." if close else ""
        raise InputError(f"Nobody in the gallery is called {typed!r}.{hint}")
    return name
