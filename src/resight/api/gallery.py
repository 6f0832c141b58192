"""`resight gallery`: the changes that go by names as they are typed, and backups."""

from pathlib import Path

from resight.catalogue.opening import enrol_the_data, gallery_at, require_name
from resight.catalogue.removal import Removed, is_in_run, remove
from resight.config.reading import SimilarNames
from resight.errors import InputError, some_of
from resight.files import Place, drafted, require_new
from resight.gallery import Gallery
from resight.runs import Run


def remove_typed(place: Place, typed: str, ids: list[int] | None, backbone: str | None) -> Removed:
    with gallery_at(place, False, backbone) as gallery:  # a slip makes no file
        name = gallery.name_for(typed)
        if ids or gallery.list(name) or not is_in_run(gallery, name):
            name = require_name(gallery, typed)
        if strays := sorted(set(ids or ()).difference(item.id for item in gallery.list(name))):
            raise InputError(
                f"{name} has no item {some_of(strays)}. resight gallery list shows them."
            )
    with gallery_at(place, True, backbone) as gallery:
        return remove(gallery, name, ids or None)


def rename_typed(
    place: Place, old: str, new: str, similar: SimilarNames | None, backbone: str | None
) -> tuple[int, bool]:
    """How many items there were, and whether they joined another individual's."""
    with gallery_at(place, False, backbone) as gallery:
        before = require_name(gallery, old)
        (after,) = gallery.names_meant([new], similar, but=before)
    with gallery_at(place, True, backbone) as gallery, gallery.transaction():
        is_taken = after != before and bool(gallery.list(after))
        return gallery.rename(before, after), is_taken


def back_up(place: Place, out: Place, overwrite: bool, backbone: str | None) -> int:
    """Returns how many items the copy holds."""
    target = Path(out).expanduser()
    require_new(target, target.suffix.lower(), overwrite)  # any suffix will do
    if target.exists():
        Gallery(target).close()  # only a gallery is replaced
    with gallery_at(place, False, backbone) as gallery:
        if gallery.path == target.resolve():
            raise InputError(f"{out} is the gallery itself. Give another file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        if gallery.path:
            gallery.backup(target)
        else:  # in memory, a run's own gallery has no thumbnails
            with drafted(target) as draft, Gallery(draft, gallery.model) as copy:
                enrol_the_data(Run.open(place), copy, with_thumbnails=True)
    with Gallery(target) as copy:
        return len(copy)
