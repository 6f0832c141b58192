"""`resight gallery ...`"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from resight.cli.flags import Json, OwnBackbone
from resight.cli.output import say, show_json, show_table
from resight.errors import counted
from resight.workflows.manage import gallery_at, require_name

gallery = App(name="gallery")

Place = Annotated[
    Path, Parameter(name="GALLERY", help="A gallery file, or a run folder for its own.")
]


@gallery.command(name="list")
def list_names(place: Place, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Each name, with its number of items."""
    with gallery_at(place, False, backbone) as store:
        names = store.names()
    if json:
        return show_json(
            {"identities": [{"name": n, "items": items} for n, items in names.items()]}
        )
    return show_table(["Name", "Items"], map(list, names.items()))


@gallery.command
def remove(place: Place, name: str, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Wipe all of an individual's items from the gallery's files."""
    with gallery_at(place, True, backbone) as store:
        count = store.remove(require_name(store, name))
    if json:
        return show_json({"removed": count})
    run = " A run folder still holds what it was trained on." * place.is_dir()
    return say(f"Removed {counted(count, 'item')} from {store.path}.{run}")


@gallery.command
def rename(
    place: Place, old: str, new: str, /, *, backbone: OwnBackbone = None, json: Json = False
) -> None:
    """Give an individual another name. If that is in use, the two become one."""
    with gallery_at(place, True, backbone) as store:
        count = store.rename(require_name(store, old), store.name_for(new))
    show_json({"renamed": count}) if json else say(f"Renamed {counted(count, 'item')}.")


@gallery.command
def index(place: Place, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Make searches of a large gallery approximate and fast. A removal drops the index."""
    with gallery_at(place, True, backbone) as store:
        recall = store.build_index()
    show_json({"recall": recall}) if json else say(f"Indexed. Recall@10 is about {recall:.2f}.")
