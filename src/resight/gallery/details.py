"""A table's other columns, by which a search can be restricted."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from unicodedata import normalize

from resight.errors import InputError, some_of
from resight.gallery.database import Database

#: For each heading, the value that an item must have, or several of which it must have one. Or
#: else as typed: "side=left", or a list of such.
Where = Mapping[str, Any] | str | Iterable[str] | None
Condition = frozenset[tuple[str, frozenset[str]]]


def plain(text: Any) -> str:
    """Headings and values are compared whatever their case and spacing."""
    return " ".join(normalize("NFKC", str(text)).casefold().split())


def as_cells(details: Mapping[str, Any]) -> dict[str, str]:
    return {plain(heading): str(own) for heading, own in details.items() if own not in (None, "")}


def as_condition(where: Where) -> Condition:
    """A heading that is typed alone has no values."""
    wanted = defaultdict[str, set[str]](set)
    if isinstance(where, Mapping):
        for heading, given in where.items():
            is_several = isinstance(given, Iterable) and not isinstance(given, str)
            wanted[plain(heading)].update(map(plain, given if is_several else [given]))
    else:
        for text in [where] if isinstance(where, str) else where or []:
            heading, equals, value = text.partition("=")
            wanted[plain(heading)].update([plain(value)] if equals else [])
    return frozenset((heading, frozenset(values)) for heading, values in wanted.items())


def checked_where(where: Where, values_of: Callable[[str], list[str]]) -> dict[str, frozenset[str]]:
    """The values for each heading. One that no item has is a slip."""
    wanted = dict(as_condition(where))
    for heading, values in wanted.items():
        if missing := values.difference(known := values_of(heading)):
            raise InputError(
                f"No item has {some_of(map(repr, sorted(missing)))} as its {heading}. "
                f"The values are: {some_of(sorted(known), 12)}."
            )
    return wanted


class Details:
    """Which items have which value, as the gallery stands."""

    def __init__(self, database: Database):
        self._ids: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        rows = database.sql.execute("SELECT * FROM details") if database.has("details") else ()
        for id, cells in rows:
            for heading, value in json.loads(cells).items():
                self._ids[heading][plain(value)].append(id)

    def values(self, heading: str) -> list[str]:
        if heading not in self._ids:
            known = (
                f"It has: {some_of(self._ids, 12)}."
                if self._ids
                else "Enrol from a table that has it."
            )
            raise InputError(f"The gallery has no column {heading!r}. {known}")
        return list(self._ids[heading])

    def meeting(self, condition: Condition) -> set[int]:
        """The ids of those items. One with no value in a column meets no condition on it."""
        if not all(wanted for _, wanted in condition):
            raise InputError("A condition is a heading and a value, as in side=left.")
        each = (
            {
                id
                for value in wanted.intersection(self.values(heading))
                for id in self._ids[heading][value]
            }
            for heading, wanted in condition
        )
        return set.intersection(*each)
