"""Tables as people save them, and cells that a spreadsheet will show as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from resight.errors import InputError, some_of
from resight.files import replacing

Table = dict[str, list[str]]

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PATH = "((image|img|file|photo) ?)?(path|file|file ?name)s?|image|img|photo"
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_ROWS_ABOVE_A_HEADER = 50


def read_table(path: Path, columns: dict[str, str], needed: Sequence[str]) -> Table:
    """The cells of the columns whose headings fit these patterns, and "row" with their numbers."""
    if not path.is_file():
        raise InputError(f"There is no table at {path}.")
    sheets = _workbook(path) if path.suffix.lower() in WORKBOOKS else [_delimited(path)]
    found = [table for rows in sheets if (table := _under_header(rows, columns, needed, path))]
    if len(found) > 1:
        raise InputError(f"Several sheets of {path} have these columns. Keep one.")
    if not found:
        first = next((row for rows in sheets for row in rows if any(row)), ["nothing"])
        raise InputError(
            f"No row of {path} names the columns {' and '.join(needed)}. "
            f"It begins with: {some_of(cell[:40] for cell in first)}."
        )
    return found[0]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(cell) for cell in row] for row in rows)])
    with replacing(path) as file:  # without the BOM, Excel would garble other alphabets
        file.write(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell


def _under_header(
    rows: list[list[str]], columns: dict[str, str], needed: Sequence[str], path: Path
) -> Table | None:
    for number, header in enumerate(rows[:_ROWS_ABOVE_A_HEADER], 1):
        headings = [re.sub(r"[\s_-]+", " ", cell).strip().lower() for cell in header]
        places = {
            name: [
                place for place, heading in enumerate(headings) if re.fullmatch(pattern, heading)
            ]
            for name, pattern in columns.items()
        }
        if all(places[name] for name in needed):
            body = {n: row for n, row in enumerate(rows[number:], number + 1) if any(row)}
            table = {"row": list(map(str, body))}
            for name, fitting in places.items():
                exact = [place for place in fitting if headings[place] == name] or fitting
                if len(exact) > 1:
                    rivals = " or ".join(header[place] for place in exact)
                    raise InputError(f"In {path}, {rivals} could be the {name}: keep one.")
                for place in exact:
                    table[name] = [row[place] if place < len(row) else "" for row in body.values()]
            return table
    return None


def _delimited(path: Path) -> list[list[str]]:
    import charset_normalizer
    import clevercsv

    if (decoded := charset_normalizer.from_path(path).best()) is None:
        raise InputError(f"{path} is not text. Save it as CSV UTF-8, or as .xlsx.")
    text = str(decoded)
    dialect = clevercsv.Sniffer().sniff(text[:20_000], delimiters=[",", ";", "\t", "|"])
    # Only its delimiter: a Windows path's backslashes would pass for escapes.
    delimiter = (dialect and dialect.delimiter) or ","
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"Cannot read line {rows.line_num:,} of {path}: {error}.") from None


def _workbook(path: Path) -> list[list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names]
    except CalamineError as error:
        raise InputError(f"Cannot read the workbook {path}: {error}.") from None
    return [[[_text(cell) for cell in row] for row in rows] for rows in sheets]


def _text(cell: Any) -> str:
    """A workbook holds the 7 that someone typed as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
