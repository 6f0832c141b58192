"""Tables as people save them, and cells that a spreadsheet will show as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

from resight.errors import InputError, some_of
from resight.events import Listener, Note
from resight.files import replacing

Table = dict[str, list[str]]

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)
PATH = "((image|img|file|photo) ?)?(path|file|file ?name)s?|image|img|photo"
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_ROWS_ABOVE_A_HEADER = 50
_MOST_BYTES, _MOST_UNPACKED, _MOST_CELLS = 2**28, 2**30, 30_000_000


def read_table(path: Path, columns: dict[str, str], needed: Sequence[str], emit: Listener) -> Table:
    """The cells of the columns whose headings fit these patterns, and "row" with their numbers."""
    if not path.is_file():
        raise InputError(f"There is no table at {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"A table may hold {_MOST_BYTES >> 20} MiB at most, unlike {path}.")
    sheets = _workbook(path) if path.suffix.lower() in WORKBOOKS else [_delimited(path, emit)]
    found = [
        table for rows in sheets if (table := _under_header(rows, columns, needed, path, emit))
    ]
    if len(found) > 1:
        raise InputError(f"Several sheets of {path} have these columns. Keep one.")
    if not found:
        first = next((row for rows in sheets for row in rows if any(row)), ["nothing"])
        raise InputError(
            f"No row of {path} has the headings {' and '.join(needed)}. "
            f"It begins with: {some_of(cell[:40] for cell in first)}."
        )
    return found[0]


def is_blank(cell: str) -> bool:
    """Empty, or what people and programs write for a missing value."""
    return cell.lower() in (
        "",
        "-",
        "?",
        "na",
        "n/a",
        "#n/a",
        "nan",
        "nat",
        "none",
        "null",
        "unknown",
    )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(cell) for cell in row] for row in rows)])
    with replacing(path) as file:  # without the BOM, Excel would garble other alphabets
        file.write(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell


def _under_header(
    rows: list[list[str]],
    columns: dict[str, str],
    needed: Sequence[str],
    path: Path,
    emit: Listener,
) -> Table | None:
    readings = enumerate((_fitting(row, columns) for row in rows[:_ROWS_ABOVE_A_HEADER]), 1)
    number, fitting = next(((n, f) for n, f in readings if f.keys() >= set(needed)), (0, {}))
    if not number:
        return None
    header = rows[number - 1]
    for name, places in fitting.items():
        if len(places) > 1:
            rivals = " or ".join(header[place] for place in places)
            raise InputError(f"In {path}, {rivals} could be the {name}. Call one of them {name}.")
    body = {n: row for n, row in enumerate(rows[number:], number + 1) if any(row) and row != header}
    if spilt := [n for n, row in body.items() if any(row[len(header) :])]:
        raise InputError(f"{path} has more cells than headings in row {some_of(spilt)}.")
    used = {place: name for name, (place,) in fitting.items()}
    reading = ", ".join(f"{name} from {header[place]!r}" for place, name in used.items())
    unused = [cell for place, cell in enumerate(header) if cell and place not in used]
    emit(Note(f"{path.name} gives {reading}." + f" Ignored: {some_of(unused, 12)}." * bool(unused)))
    cells = {
        name: [row[place] if place < len(row) else "" for row in body.values()]
        for place, name in used.items()
    }
    return {"row": list(map(str, body)), **cells}


def _fitting(header: list[str], columns: dict[str, str]) -> dict[str, list[int]]:
    """The places that could be each column. Its own name wins over any other."""
    headings = [re.sub(r"[\s_-]+", " ", cell).strip().lower() for cell in header]
    places = {
        name: [n for n, heading in enumerate(headings) if heading == name]
        or [n for n, heading in enumerate(headings) if re.fullmatch(pattern, heading)]
        for name, pattern in columns.items()
    }
    return {name: own for name, own in places.items() if own}


def _delimited(path: Path, emit: Listener) -> list[list[str]]:
    import charset_normalizer
    import clevercsv

    if (decoded := charset_normalizer.from_path(path).best()) is None or "\0" in str(decoded):
        raise InputError(f"{path} is not text. Save it as CSV UTF-8, or as .xlsx.")
    if not decoded.encoding.startswith(("ascii", "utf")):
        guess = f"{path.name} seems to be in {decoded.encoding}"
        emit(Note(f"{guess}. If names look wrong, save it as UTF-8.", warning=True))
    text = str(decoded)
    dialect = clevercsv.Sniffer().sniff(text[:20_000], delimiters=[",", ";", "\t", "|"])
    # Only its delimiter: a Windows path's backslashes would pass for escapes.
    delimiter = (dialect and dialect.delimiter) or ","
    lines, rows = io.StringIO(text, newline=""), list[list[str]]()
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            rows.append([cell.strip() for cell in row])
    except csv.Error as error:
        raise InputError(
            f"Cannot read row {len(rows) + 1:,} of {path}: {error}. Look for a stray quotation."
        ) from None
    return rows


def _workbook(path: Path) -> list[list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _require_modest(path)
        with CalamineWorkbook.from_path(path) as book:
            each = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
            sheets = [sheet.to_python(skip_empty_area=False) for sheet in each]
    except (BadZipFile, CalamineError) as error:
        raise InputError(f"Cannot read the workbook {path}: {error}.") from None
    return [[[_text(cell) for cell in row] for row in rows] for rows in sheets]


def _require_modest(path: Path) -> None:
    """The reader lays out every cell up to the farthest, and aborts if memory runs out."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MOST_UNPACKED:
            raise InputError(f"{path} unpacks to over {_MOST_UNPACKED >> 30} GiB. Save it as CSV.")
        for name in filter(re.compile(r"xl/worksheets/[^/]*xml").fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                corner = re.search(rb'<dimension ref="[^"]*?([A-Z]+)(\d+)"', sheet.read(4096))
            width = sum((c - 64) * 26**n for n, c in enumerate(corner[1][::-1])) if corner else 0
            if corner and width * int(corner[2]) > _MOST_CELLS:
                raise InputError(
                    f"A sheet may span {_MOST_CELLS:,} cells, but one in {path} reaches "
                    f"{corner[1].decode()}{int(corner[2])}. Delete stray cells, or save it as CSV."
                )


def _text(cell: Any) -> str:
    """A workbook holds the 7 that someone typed as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
