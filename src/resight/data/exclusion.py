"""Leaving out the samples that a table lists."""

import re
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import numpy as np

from resight.data.samples import Samples
from resight.data.tables import PATH, TABLES, read_table
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note

_COLUMNS = {"path": PATH, "leave out": "leave ?out|exclude", "problem": "problem"}
_ANSWERS = {"yes|y|true|1|x": True, "no|n|false|0|": False}


def listed_in(table: Path, source: Path, emit: Listener) -> set[str]:
    """Every row of the table counts, unless its leave_out column says no."""
    cells = read_table(table, _COLUMNS, ["path"], emit)
    if "problem" in cells and "leave out" not in cells:
        raise InputError(f"{table} is an audit's table, but its heading leave_out is gone.")
    answers = cells.get("leave out", ["yes"] * len(cells["row"]))
    return {
        _plain(path, source)
        for row, path, answer in zip(cells["row"], cells["path"], answers, strict=True)
        if _is_yes(answer, f"row {row} of {table}")
    }


def without_listed(samples: Samples, table: Path, emit: Listener) -> Samples:
    listed = listed_in(table, samples.source, emit)
    paths, keys = (
        [_plain(str(p), samples.source) for p in c] for c in (samples.paths, samples.keys)
    )
    if missing := sorted(listed.difference(paths, keys)):
        raise InputError(
            f"{table} lists {counted(len(missing), 'sample')} that {samples.source} lacks: "
            f"{some_of(map(repr, missing), 3)}. Mend or delete those rows."
        )
    kept = np.array([listed.isdisjoint(names) for names in zip(paths, keys, strict=True)])
    if not kept.any():
        raise InputError(f"{table} leaves out every sample.")
    emit(Note(f"Left out {counted((~kept).sum(), 'sample')}, as {table.name} asks."))
    thinned = set(samples.labels[~kept])
    return replace(samples, thinned=np.array([label in thinned for label in samples.labels]))[kept]


def _is_yes(answer: str, where: str) -> bool:
    for words, meaning in _ANSWERS.items():
        if re.fullmatch(words, answer.lower()):
            return meaning
    raise InputError(f"leave_out is yes or no, but {where} says {answer!r}.")


def _plain(path: str, source: Path) -> str:
    text = path.encode(errors="backslashreplace").decode().replace("\\", "/")
    folder = source.parent if source.suffix.lower() in TABLES else source
    return normalize(
        "NFC", re.sub(r"^(\./)+", "", text).removeprefix(f"{folder.as_posix()}/").strip()
    )
