"""`resight gallery ...`"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from resight.api.gallery import back_up, remove_typed, rename_typed
from resight.catalogue.opening import gallery_at, require_name
from resight.cli.flags import Json, OwnBackbone, Switch
from resight.cli.output import say, show_json, show_table
from resight.config.reading import SimilarNames
from resight.errors import counted

gallery = App(name="gallery")

Ids = Annotated[
    list[int] | None, Parameter(help="Only this item. It can be repeated.", negative="")
]
Place = Annotated[
    Path, Parameter(name="GALLERY", help="A gallery file, or a run folder for its own.")
]


@gallery.command(name="list")
def list_names(
    place: Place, name: str | None = None, /, *, backbone: OwnBackbone = None, json: Json = False
) -> None:
    """Each name with its number of items, or else the items of one name.

    Args:
        name: The individual whose items to list.
    """
    with gallery_at(place, False, backbone) as store:
        if name is None:
            rows = [{"name": own, "items": items} for own, items in store.names().items()]
        else:
            rows = [item._asdict() for item in store.list(require_name(store, name))]
    if json:
        return show_json({"identities" if name is None else "items": rows})
    if not rows:
        return say("The gallery is empty.")
    return show_table(list(map(str.capitalize, rows[0])), (list(row.values()) for row in rows))


@gallery.command
def remove(
    place: Place, name: str, /, *, id: Ids = None, backbone: OwnBackbone = None, json: Json = False
) -> None:
    """Wipe an individual from the gallery's files and, for a run's own gallery, from the run's.

    Args:
        name: The individual to remove.
    """
    removed = remove_typed(place, name, id, backbone)
    if json:
        return show_json({"removed": removed.items})
    say(f"Removed {counted(removed.items, 'item')} from {place}.")
    if removed.samples:
        count = counted(removed.samples, "sample")
        say(f"The run no longer holds {count} either. Its model has still learnt from them.")
    return None


@gallery.command
def rename(
    place: Place,
    old: str,
    new: str,
    /,
    *,
    similar_names: SimilarNames | None = None,
    backbone: OwnBackbone = None,
    json: Json = False,
) -> None:
    """Give an individual another name. If that is in use, the two become one.

    Args:
        old: The present name.
        new: The name to give.
        similar_names: Whether a new name that is like another is that one (merge) or not (keep).
    """
    count, merged = rename_typed(place, old, new, similar_names, backbone)
    if json:
        return show_json({"renamed": count, "merged": merged})
    joined = f" They have joined {new}'s own. resight gallery undo parts them again."
    return say(f"Renamed {counted(count, 'item')}." + (joined if merged else ""))


@gallery.command
def undo(place: Place, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Take back the last enrolment or renaming. Repeat it to go further, as far as a removal."""
    with gallery_at(place, False, backbone) as store:  # one that is no file yet has no history
        undone = store.undo()
    if json:
        return show_json(undone._asdict())
    removed, renamed = (counted(count, "item") for count in undone)
    return say(f"Took out {removed} again, and gave {renamed} the earlier name or cells back.")


@gallery.command
def backup(
    place: Place,
    /,
    out: Path,
    *,
    overwrite: Switch = False,
    backbone: OwnBackbone = None,
    json: Json = False,
) -> None:
    """Copy a gallery. It is safe while other programs use it.

    Args:
        out: The file to write.
        overwrite: Replace that file if it exists.
    """
    items = back_up(place, out, overwrite, backbone)
    if json:
        return show_json({"out": out, "items": items})
    return say(f"Copied {counted(items, 'item')} to {out}.")


@gallery.command
def index(place: Place, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Make searches of a large gallery approximate and fast. A removal drops the index."""
    with gallery_at(place, True, backbone) as store:
        recall = store.build_index()
    show_json({"recall": recall}) if json else say(f"Indexed. Recall@10 is about {recall:.2f}.")
