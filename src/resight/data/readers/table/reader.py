"""Reading a table that lists images: a path and a label, and perhaps more."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from resight.config.reading import Reading
from resight.data.dates import day_in_cell, day_named
from resight.data.duplicates import equals, joined
from resight.data.names import on_one_line, placeholders
from resight.data.readers.table.annotations import read_annotations
from resight.data.readers.table.box_columns import BOX_ROLES
from resight.data.readers.table.boxes import read_boxes
from resight.data.readers.table.columns import HEADINGS, Column, Table
from resight.data.readers.table.locating import located
from resight.data.readers.table.split_columns import read_splits
from resight.data.readers.walk import is_image
from resight.data.samples import Samples, Use, column
from resight.data.tables import is_blank
from resight.errors import InputError, require_one_of
from resight.events import Listener
from resight.labels import LabelEncoder

Value = TypeVar("Value")

_LONGEST_DETAIL = 100


def read_listed_images(path: Path, reading: Reading, emit: Listener, use: Use) -> Samples:
    """What is not needed for this `use` is read if it can be, and is no reason to stop."""

    def optional(read: Callable[[], Value], needed_from: Use) -> Value | None:
        try:
            return read()
        except InputError:
            if use >= needed_from:
                raise
            return None

    for role in reading.columns:
        require_one_of("role for --column", role, [*HEADINGS, *BOX_ROLES])
    table = read_annotations(path, reading.encoding, reading.columns, emit)
    if not len(table):
        raise InputError(f"{path} has headings, but no rows.")
    files = take_paths(table)
    labels = optional(lambda: _labels(table, files), Use.NAMES)
    labels = column([""] * len(table)) if labels is None else labels
    wanted = np.ones(len(table), bool)
    if use >= Use.NAMES:
        nobody = placeholders(labels)
        wanted = np.array([label not in nobody for label in labels])
        _blank_rows(table, ~wanted)
    table.require_filled("path", files.cells, wanted)
    folders = table.take("folder")
    paths = located(files.cells, folders.cells if folders else None, path, reading.root, emit)
    samples = Samples(path, column(paths), labels)
    boxes, cameras, encounters = read_boxes(table, samples.sources), None, None
    if reading.cameras:
        cameras = optional(lambda: _cameras(table, wanted), Use.SCORES)
    if reading.bursts and use != Use.NAMES:
        encounters = _bursts(table, labels) if use == Use.SCORES else _to_answer_together(table)
    if cameras is not None and encounters is not None:
        # For an individual that one burst caught on two cameras, those two count as one.
        cameras = cameras[equals(joined(labels, cameras, encounters))[1]]
    splits = optional(lambda: read_splits(table, wanted), Use.SCORES)
    days = optional(lambda: _days(table), Use.SCORES) if reading.dates and reading.bursts else None
    emit(table.note())
    samples = replace(samples, details=_details(table))
    return replace(
        samples, boxes=boxes, cameras=cameras, encounters=encounters, splits=splits, days=days
    )


def _details(table: Table) -> np.ndarray | None:
    """Each row's short cells, but for those that say which pixels it is and whose."""
    left_out = [table.taken.get(role) for role in ("path", "folder", "label", *BOX_ROLES)]
    if not (kept := [own for own in table.columns if own.heading and own not in left_out]):
        return None
    headings, rows = (
        [own.heading for own in kept],
        [*zip(*(own.cells for own in kept), strict=True)],
    )
    details = {
        row: {
            heading: cell
            for heading, cell in zip(headings, row, strict=True)
            if 0 < len(cell) <= _LONGEST_DETAIL
        }
        for row in set(rows)
    }
    return column(map(details.get, rows))


def take_paths(table: Table) -> Column:
    """A column that names image files comes before one with a likelier heading."""
    groups = table.candidates("path")
    if not len(table):  # so that no column holds anything
        groups = [[own for own in table.columns if own.key == "path"]]
    of_images = ([column for column in group if is_image(column.first)] for group in groups)
    if not (files := table.take("path", next(filter(None, [*of_images, *groups]), []))):
        raise table.missing("path")
    return files


def _labels(table: Table, files: Column) -> np.ndarray:
    groups = table.candidates("label")
    if "label" not in table.chosen:
        groups = [own for group in groups if (own := _not_of_photos(group, files, table))]
    rivals = sorted(groups[0], key=lambda rival: rival.key == "id") if groups else []
    if len(groups) > 1 and rivals[0].key == "label":
        # Beside a label, a coarser column is a species. A finer one may be the individual.
        rivals = rivals + [other for other in groups[1] if not rivals[0].groups_like(other)]
    if rivals and "label" not in table.chosen:
        rivals += _finer_ids(rivals, table)
    if (cells := table.take_codes("label", rivals)) is None:
        raise table.missing("label")
    return column(map({cell: on_one_line(cell) for cell in set(cells)}.get, cells))


def _finer_ids(rivals: list[Column], table: Table) -> list[Column]:
    """Columns under other headings that may tell individuals apart within a class."""
    label, pattern = rivals[0], ".*(individual|identity|animal|tag).*"
    if re.match("class|category|.+labels", label.key):
        pattern += "|(?!image|img|photo|file|media|annotation|observation).*(id|code|name)"
    others = [own for role in HEADINGS.keys() - {"label"} for own in table.candidates(role)]
    return [
        own
        for own in table.free
        if re.fullmatch(pattern, own.key)
        and not any(own in group for group in (rivals, *others))
        and own.groups_like(label)
        and not label.groups_like(own)
    ]


def _not_of_photos(rivals: list[Column], files: Column, table: Table) -> list[Column]:
    """Less an id or a name that is each row's or photo's own, unless nothing else could serve."""
    has_label = any(own.key == "label" for own in table.free)

    def is_of_photos(rival: Column) -> bool:
        is_unique = len(set(rival.cells)) == len(table) or rival.groups_like(files)
        if rival.key == "id":
            return is_unique and len(table.free) > 1
        return rival.key == "name" and (is_image(rival.first) or (is_unique and has_label))

    return [rival for rival in rivals if not is_of_photos(rival)]


def _blank_rows(table: Table, unwanted: np.ndarray) -> None:
    """Rows that will be left out may hold anything."""
    if unwanted.any():
        table.columns = [
            own
            if own in table.taken.values()
            else Column(own.heading, np.where(unwanted, "", column(own.cells)).tolist())
            for own in table.columns
        ]


def _cameras(table: Table, wanted: np.ndarray) -> np.ndarray | None:
    if (cells := table.take_codes("camera")) is None:
        return None
    cells = ["" if is_blank(cell) else cell for cell in cells]
    table.require_filled("camera", cells, wanted, " Fill it in, or give --no-cameras.")
    return column(cells)


def _bursts(table: Table, labels: np.ndarray) -> np.ndarray | None:
    columns = filter(None, (table.take_codes(role) for role in ("burst", "track", "event")))
    marks = [column(row if is_blank(c) else c for row, c in enumerate(own)) for own in columns]
    return joined(labels, *marks) if marks else None


def _to_answer_together(table: Table) -> np.ndarray | None:
    """Labels have no say in an answer, and nor has an event, which may show a whole herd."""
    bursts, tracks = table.take_codes("burst"), table.take_codes("track")
    if not (bursts or tracks):
        return None
    camera, blank = table.taken.get("camera"), [""] * len(table)
    columns = bursts, tracks, table.take_codes("video"), camera and camera.cells
    keys: list[Hashable] = []
    for row, (burst, track, *place) in enumerate(zip(*(c or blank for c in columns), strict=True)):
        if tracks:  # trackers number afresh in each video, and -1 is no track
            keys.append(row if is_blank(track) or track == "-1" else (burst, track, *place))
        else:
            keys.append(row if is_blank(burst) else (burst, *place))
    return LabelEncoder().encode(keys)


def _days(table: Table) -> np.ndarray | None:
    """A time may be only that of the day, or a place in a video, and then it tells nothing."""
    dates, times = table.take("date"), table.take("time")
    if not (dates or times):
        return None
    columns = table.take("year"), table.take("month"), dates, times
    cells = list(zip(*(own.cells if own else [""] * len(table) for own in columns), strict=True))
    days = column(map({row: _day(*row) for row in set(cells)}.get, cells))
    return days if any(days) else None


def _day(year: str, month: str, date: str, time: str) -> str:
    whole = f"{year}-{month}-{date}" if month and re.fullmatch(r"\d\d?(\.0)?", date) else date
    has_year = re.search(r"(?<![\d.,])(19|20)\d\d(?![\d.,])", time) and not time.isdigit()
    by_time = (day_named if has_year else day_in_cell)(time)
    return day_in_cell(whole) or by_time or day_named(whole)  # the last may be a mere "Monday"
