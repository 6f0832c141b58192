"""What each column of a table means, by its heading or by what `--column` says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from resight.data.tables import Sheet, is_blank, read_sheets
from resight.errors import InputError, some_of
from resight.events import Note

_PHOTO = "(image|img|photo|picture)"
_KIND = "(person|animal|subject|whale|dolphin|turtle|cow|dog|cat|pet|vehicle|product|item)"

#: For each role, patterns for the `key` of its heading. An earlier one is preferred.
HEADINGS = {
    "path": [
        "path",
        f"({_PHOTO}|file|rel|relative|full|original|source)(file)?paths?|paths",
        f"{_PHOTO}?file(name)?s?|{_PHOTO}(name|url)?|mediaasset0",
        f"{_PHOTO}id",
    ],
    "folder": [f"{_PHOTO}?(dir|directory|folder(name|path)?)|(relative)?path"],
    "label": [
        "label",
        f"(label|identity|individual|class|{_KIND})(id|name)?|pid|name|id",
        "category(name)?|[a-z]+labels",
        "categoryid",
    ],
    "camera": ["camera", "cam(era)?(id|name)?"],
    "split": ["split", "subset|set|partition"],
    "query": ["isquery"],
    "gallery": ["isgallery"],
    "train": ["istrain(ing)?(image)?|train"],
    "validation": ["isval(idation)?|val(idation)?"],
    "test": ["istest|test"],
    "burst": ["burst", "(burst|seq(uence)?|encounter)(id)?"],
    "event": ["(event|occurrence|sighting)(id)?"],
    "track": ["track", "track(let|er)?(id)?"],
    "video": ["video", "(video|clip)(id|name)?"],
    "date": [
        "date",
        "(capture|photo|event|observation|sighting)?date|date(taken|observed)",
        "day",
        "(?!.*(birth|death|modif|upload|added|export|import|label|ident|entry|review))[a-z]{3,}date",
    ],
    "time": [
        "time",
        "(capture)?(date)?time(stamp|original)?|(date)?(taken|captured|observed)(at|on)?",
        "eventstart|dateinmilliseconds",
    ],
    "year": ["year"],
    "month": ["month"],
}
_ANY_HEADING = re.compile("|".join(pattern for tiers in HEADINGS.values() for pattern in tiers))
_ROWS_ABOVE_A_HEADER = 50
_YES = {"yes", "y", "true", "1", "1.0", "x"}
_NO = {"no", "n", "false", "0", "0.0", "na", "nan", ""}
_ROUNDED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+")


def words(heading: str) -> list[str]:
    """
    >>> words("boundingBoxX1"), words("Encounter.individualID"), words("Left (%)")
    (['bounding', 'box', 'x', '1'], ['individual', 'id'], ['left', '%'])
    """
    text = re.sub(r"^(Encounter|MarkedIndividual|Occurrence)\.", "", normalize("NFKC", heading))
    return re.findall(r"[^\W\d_]+|\d+|%", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    cells: Sequence[str]

    @cached_property
    def key(self) -> str:
        return "".join(words(self.heading))

    @cached_property
    def first(self) -> str:
        """The first cell that holds something."""
        return next((cell for cell in self.cells if not is_blank(cell)), "")

    def groups_like(self, other: "Column") -> bool:
        """Whether rows that are equal here are equal there too."""
        return len(set(zip(self.cells, other.cells, strict=True))) == len(set(self.cells))


@dataclass
class Table:
    """numbers: Of the rows, as a spreadsheet shows them. chosen: For a role, the user's heading."""

    path: Path
    columns: list[Column]
    numbers: Sequence[int]
    chosen: Mapping[str, str] = field(default_factory=dict)
    taken: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def free(self) -> list[Column]:
        """The columns that hold something, and that have no role yet."""
        named = {"".join(words(heading)) for heading in self.chosen.values()}
        return [
            column
            for column in self.columns
            if any(column.cells) and column not in self.taken.values() and column.key not in named
        ]

    def named_for(self, role: str) -> list[Column]:
        """The column that the user has chosen, unless they chose none."""
        if not (heading := self.chosen.get(role)):
            return []
        exact = [column for column in self.columns if column.heading == heading]
        if found := exact or [c for c in self.columns if c.key == "".join(words(heading))]:
            return found
        if heading.lower() == "none":
            return []
        raise InputError(f"{self.path} has no column {heading!r}. {self._headings}")

    def candidates(self, role: str, patterns: Sequence[str] = ()) -> list[list[Column]]:
        """The columns that could play the role, in groups from the likeliest down."""
        if role in self.chosen:
            return list(filter(None, [self.named_for(role)]))
        left, groups = self.free, []
        for pattern in patterns or HEADINGS[role]:
            groups.append([column for column in left if re.fullmatch(pattern, column.key)])
            left = [column for column in left if column not in groups[-1]]
        return list(filter(None, groups))

    def take(self, role: str, rivals: Sequence[Column] | None = None) -> Column | None:
        """Rivals that say the same are as good as one."""
        rivals = next(iter(self.candidates(role)), []) if rivals is None else rivals
        if not rivals:
            return None
        first, *others = rivals
        if not all(first.groups_like(other) and other.groups_like(first) for other in others):
            raise InputError(
                f"In {self.path}, {' or '.join(column.heading for column in rivals)} could be the "
                f'{role}. Say which, as in --column "{role}={first.heading}".'
            )
        self.taken[role] = first
        return first

    def take_codes(self, role: str, rivals: Sequence[Column] | None = None) -> Sequence[str] | None:
        """Cells that are told apart by every digit."""
        if not (column := self.take(role, rivals)):
            return None
        if rounded := next(filter(_ROUNDED.fullmatch, column.cells), None):
            raise InputError(
                f"In {self.path}, the {role} in row {self.numbers[column.cells.index(rounded)]} is "
                f"{rounded}. A spreadsheet such as Excel has cut a long number short, so that "
                f"different ones may now be equal. Go back to the original, and import "
                f"{column.heading!r} as text."
            )
        return column.cells

    def require_filled(
        self, role: str, cells: Sequence[str], wanted: Iterable[bool], remedy: str = ""
    ) -> None:
        rows = zip(self.numbers, cells, wanted, strict=True)
        if blank := [number for number, cell, is_wanted in rows if is_wanted and not cell]:
            raise InputError(f"{self.path} has no {role} in row {some_of(blank)}.{remedy}")

    def take_flags(self, role: str, rivals: Sequence[Column] | None = None) -> list[bool] | None:
        if not (flags := self.take(role, rivals)):
            return None
        for number, cell in zip(self.numbers, flags.cells, strict=True):
            if cell.lower() not in _YES | _NO:
                raise InputError(
                    f"{flags.heading} is yes or no, but row {number} of {self.path} says {cell!r}."
                )
        return [cell.lower() in _YES for cell in flags.cells]

    def missing(self, role: str) -> InputError:
        return InputError(
            f"{self.path} has no column for the {role}, or an empty one. {self._headings} Say "
            f"which it is with --column {role}=HEADING."
        )

    def note(self) -> Note:
        used = ", ".join(f"{role} from {column.heading!r}" for role, column in self.taken.items())
        unused = [column.heading for column in self.free if column.heading]
        return Note(
            f"{self.path.name} gives {used}."
            + (f" Kept only for --where: {some_of(unused, 12)}." if unused else "")
        )

    @property
    def _headings(self) -> str:
        shown = [column.heading[:40] for column in self.columns if column.heading]
        return f"Its headings are: {some_of(shown, 12) or 'none'}."


def read_table(path: Path, encoding: str, chosen: Mapping[str, str]) -> Table:
    return table_of(path, read_sheets(path, encoding), chosen)


def table_of(path: Path, sheets: list[Sheet], chosen: Mapping[str, str]) -> Table:
    """What lies under the row that is most like a header."""
    named = {role: "".join(words(heading)) for role, heading in chosen.items()}

    def duplicates(row: list[str]) -> tuple[bool, bool, int, int]:
        keys = ["".join(words(cell[:80])) for cell in row if cell]
        has_path, has_label = (
            named.get(role) in keys or any(re.fullmatch("|".join(HEADINGS[role]), k) for k in keys)
            for role in ("path", "label")
        )
        return has_path, has_label, sum(bool(_ANY_HEADING.fullmatch(k)) for k in keys), len(keys)

    tops = [list(map(duplicates, rows[:_ROWS_ABOVE_A_HEADER])) for rows in sheets]
    if not (best := max((each for top in tops for each in top if each[-1]), default=None)):
        raise InputError(f"{path} is empty.")
    if best[0] and sum(max(top)[:2] == best[:2] for top in tops if top) > 1:
        raise InputError(f"Several sheets of {path} have these columns. Keep one.")
    rows, top = next(pair for pair in zip(sheets, tops, strict=True) if best in pair[1])
    header = rows[top.index(best)]
    below = list(enumerate(rows, 1))[top.index(best) + 1 :]
    body = {number: row for number, row in below if any(row) and row != header}
    if best[0] and (spilt := [n for n, row in body.items() if any(row[len(header) :])]):
        raise InputError(f"{path} has more cells than headings in row {some_of(spilt)}.")
    longest = max(map(len, body.values()), default=0)
    columns = [
        Column(heading, [row[place] if place < len(row) else "" for row in body.values()])
        for place, heading in enumerate(header[:longest] or header)
    ]
    return Table(path, columns, list(body), chosen)
