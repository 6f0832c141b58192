"""Reading a table that lists images: a path and a label, and perhaps more."""

import re
from collections.abc import Hashable, Iterator
from math import isfinite
from pathlib import Path
from unicodedata import normalize

import numpy as np

from resight.config import Reading
from resight.data.dates import day_in_cell, day_named
from resight.data.likeness import equals, joined
from resight.data.samples import Samples, column, splits_named
from resight.data.tables import PATH, Table, is_blank, read_table
from resight.errors import InputError, some_of
from resight.events import Listener
from resight.labels import Codebook

_EDGES = {
    "left": "left|x ?(min|1)?",
    "top": "top|y ?(min|1)?",
    "right": "right|x ?(max|2)",
    "bottom": "bottom|y ?(max|2)",
    "width": "w(idth)?",
    "height": "h(eight)?",
}
_COLUMNS = {
    "path": PATH,
    "label": "(label|identity|individual|class|person|animal|subject)( ?(id|name))?|pid|name",
    "camera": "cam(era)?( ?id)?",
    "split": "split|subset|set|partition",
    "burst": "(burst|seq(uence)?|encounter)( ?id)?",
    "track": "track(let)?( ?id)?",
    "video": "(video|clip)( ?(id|name))?",
    "date": "((capture|photo|event|observation|sighting) ?)?(date|day)|date ?(taken|observed)",
    "time": "(capture ?)?(date ?)?time( ?(stamp|original))?|(taken|captured|observed)( ?(at|on))?",
    "year": "year",
    "month": "month",
    "box": "b?box|bounding box",
    **{edge: f"(b?box )?({pattern})" for edge, pattern in _EDGES.items()},
}
_BOXES = [("left", "top", "right", "bottom"), ("left", "top", "width", "height")]


def read_listing(path: Path, reading: Reading, emit: Listener, need_labels: bool) -> Samples:
    """Paths lead from the table's own folder."""
    table = read_table(path, _COLUMNS, ["path", "label"][: 1 + need_labels], emit)
    if not table["row"]:
        raise InputError(f"{path} has headings, but no rows.")
    wanted = {"camera": reading.cameras, "burst": reading.bursts, "track": reading.bursts}
    for name in table.keys() - {"row", "path", "label"}:
        if not (any(table[name]) and wanted.get(name, True)):
            del table[name]
    if not need_labels:  # nothing is scored, so a gap in these is no reason to stop
        table = {
            name: cells
            for name, cells in table.items()
            if name not in ("camera", "split") or all(cells)
        }
    for name in ("path", "camera", "split"):
        _require_filled(table, name, path)
    labels = column(
        normalize("NFC", label) for label in table.get("label", [""] * len(table["row"]))
    )
    encounters, cameras = None, column(table["camera"]) if "camera" in table else None
    if table.keys() & {"burst", "track"}:
        encounters = _encounters(table, labels if need_labels else None)
        cameras = None if cameras is None else _joined_by(encounters, labels, cameras)
    return Samples(
        source=path,
        paths=column(file.replace("\\", "/").removeprefix("./") for file in table["path"]),
        labels=labels,
        cameras=cameras,
        splits=splits_named(table["split"]) if "split" in table else None,
        boxes=_boxes(table, path),
        encounters=encounters,
        days=_days(table),
    )


def _cells(table: Table, *names: str) -> Iterator[tuple[str, ...]]:
    return zip(*(table.get(name, [""] * len(table["row"])) for name in names), strict=True)


def _encounters(table: Table, labels: np.ndarray | None) -> np.ndarray:
    """Where nothing is scored there are no `labels`, since they must have no say in an answer."""
    keys: list[Hashable] = []
    for row, (burst, track, *place) in enumerate(
        _cells(table, "burst", "track", "video", "camera")
    ):
        if labels is not None:
            keys.append((labels[row], burst or track or row))
        elif "track" in table:  # trackers number afresh in each video, and -1 is no track
            keys.append(row if is_blank(track) or track == "-1" else (burst, track, *place))
        else:
            keys.append(row if is_blank(burst) else (burst, place[0]))
    return Codebook().encode(keys)


def _days(table: Table) -> np.ndarray | None:
    """A time may be only that of the day, or a place in a video, and then it tells nothing."""
    days = []
    for year, month, date, time in _cells(table, "year", "month", "date", "time"):
        whole = f"{year}-{month}-{date}" if month and date.isdigit() and len(date) < 3 else date
        has_year = re.search(r"(?<![\d.,])(19|20)\d\d(?![\d.,])", time) and not time.isdigit()
        days.append(day_named(whole) or (day_named if has_year else day_in_cell)(time))
    return column(days) if any(days) else None


def _require_filled(table: Table, name: str, path: Path) -> None:
    if blank := [
        row for row, cell in zip(table["row"], table.get(name, []), strict=False) if not cell
    ]:
        raise InputError(f"{path} has no {name} in row {some_of(blank)}.")


def _joined_by(encounters: np.ndarray, labels: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    """For an individual that one burst caught on two cameras, those two count as one."""
    return cameras[equals(joined(labels, cameras, encounters))[1]]


def _boxes(table: Table, path: Path) -> np.ndarray | None:
    names = next((names for names in _BOXES if table.keys() >= set(names)), None)
    if not names:
        # A width and height alone are the image's, and an x and y alone may be a place on a map.
        if "box" in table or len(table.keys() & _EDGES.keys()) > 2:
            raise InputError(
                f"{path} does not say plainly where its boxes lie. Give four columns, in pixels: "
                "left, top, right and bottom, or x, y, width and height."
            )
        return None
    _require_plain_numbers([cell for name in names for cell in table[name] if cell], path)
    rows = zip(table["row"], *(table[name] for name in names), strict=True)
    return column(_box(cells, "width" in names, f"Row {row} of {path}") for row, *cells in rows)


def _require_plain_numbers(cells: list[str], path: Path) -> None:
    """1.200 is a decimal only if the other cells show that its mark is the decimal one."""
    for mark in ".,":
        marked = [cell for cell in cells if mark in cell]
        doubtful = re.compile(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        if 0 < len(marked) < len(cells) and all(map(doubtful.fullmatch, marked)):
            raise InputError(
                f"{path} has {marked[0]} in a box, which can be read two ways. Give whole pixels, "
                "with no mark between the thousands."
            )


def _box(cells: list[str], by_size: bool, where: str) -> list[float] | None:
    if not any(cells):
        return None
    try:
        left, top, right, bottom = (float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        raise InputError(f"{where} needs four numbers for its box, not {cells}.") from None
    right, bottom = (left + right, top + bottom) if by_size else (right, bottom)
    if not (left < right and top < bottom and isfinite(right - left + bottom - top)):
        raise InputError(f"{where} has a box with no area: {', '.join(cells)}.")
    if max(right - left, bottom - top) <= 1:
        raise InputError(
            f"{where} seems to give its box as shares of the image. Give it in pixels."
        )
    return [left, top, right, bottom]
