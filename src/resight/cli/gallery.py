"""`resight gallery ...`"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from resight.cli.flags import Json, OwnBackbone
from resight.cli.output import say, show_json, show_table
from resight.errors import counted
from resight.workflows.manage import gallery_at, require_ids, require_name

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
    """Each name with its number of items, or else the items of one name."""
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
    """Wipe all of an individual's items from the gallery's files."""
    with gallery_at(place, True, backbone) as store:
        count = store.remove(ids=require_ids(store, require_name(store, name), id))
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
        before = store.identities
        count = store.rename(require_name(store, old), store.name_for(new))
        merged = store.identities < before
    if json:
        return show_json({"renamed": count, "merged": merged})
    return say(f"Renamed {counted(count, 'item')}." + f" They have joined {new}'s own." * merged)


@gallery.command
def index(place: Place, /, *, backbone: OwnBackbone = None, json: Json = False) -> None:
    """Make searches of a large gallery approximate and fast. A removal drops the index."""
    with gallery_at(place, True, backbone) as store:
        recall = store.build_index()
    show_json({"recall": recall}) if json else say(f"Indexed. Recall@10 is about {recall:.2f}.")
