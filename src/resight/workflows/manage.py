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
    file = path / GALLERY if path.is_dir() else path
    if file.is_file():
        gallery = Gallery(file)
        if writes:
            gallery.wipe()
        if file == path or not gallery.is_new:
            return gallery
        gallery.close()
    if not path.is_dir():
        raise InputError(f"There is no gallery at {place}. resight enroll makes one.")
    return open_gallery(path, None, load(path, "cpu", backbone), writes)


def require_ids(gallery: Gallery, name: Name, ids: list[int] | None) -> list[int]:
    """Those that were given, if they are this name's, or else all of its own."""
    own = [item.id for item in gallery.list(name)]
    if strays := sorted(set(ids or ()).difference(own)):
        raise InputError(f"{name} has no item {some_of(strays)}. resight gallery list shows them.")
    return ids or own


def require_name(gallery: Gallery, typed: str) -> Name:
    if not gallery.list(name := gallery.name_for(typed)):
        close = get_close_matches(typed, map(str, gallery.names()))
        hint = f" Similar names: {some_of(close)}." if close else ""
        raise InputError(f"Nobody in the gallery is called {typed!r}.{hint}")
    return name
