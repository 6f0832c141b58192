"""Results on stdout, as tables or JSON."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from resight.runs import Run

Summary = dict[str, Any]

_RATES = {
    "map": "mAP",
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "rank10": "Rank-10",
    "minp": "mINP",
    "map_at_r": "MAP@R",
}


def console(stderr: bool = False) -> Console:
    """One that takes no text for markup, since much of it is the user's."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """File names may hold terminal escapes, or bytes that are no text."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def show_error(message: str) -> None:
    console(stderr=True).print(f"Error: {printable(message)}", style="red")


def show_run(run: "Run", as_json: bool) -> None:
    metrics = run.metrics
    if as_json:
        return _show_json({"run": str(run.path), "report": str(run.report), **metrics})
    title = printable(f"Test scores on {run.samples.source.name}")
    _show_scores(
        title, {"Trained": metrics["test"], "Untrained": metrics["untrained"]}, metrics["caveats"]
    )
    return console().print(printable(f"Run: {run.path}\nReport: {run.report}"))


def show_evaluation(summary: Summary, as_json: bool) -> None:
    if as_json:
        return _show_json(summary)
    return _show_scores("Scores", {"Model": summary}, summary["caveats"])


def show_embedded(out: Path, rows: int, dim: int, as_json: bool) -> None:
    if as_json:
        return _show_json({"out": str(out), "rows": rows, "dim": dim})
    return console().print(printable(f"Wrote {rows:,} embeddings of length {dim} to {out}"))


def _show_json(content: Summary) -> None:
    print(json.dumps(content, indent=2))


def _show_scores(title: str, columns: dict[str, Summary], caveats: list[str]) -> None:
    first, out = next(iter(columns.values())), console()
    out.print(f"\n{title}" + "".join(f" ({caveat})" for caveat in caveats), style="bold")
    out.print(
        f"{first['identities']:,} identities, gallery of {first['gallery_size']:,}; "
        f"{first['scored']:,} queries scored, {first['skipped']:,} skipped"
    )
    table = Table("% (95% interval)", *columns, box=box.SIMPLE_HEAD)
    for key, name in _RATES.items():
        table.add_row(name, *(_rate(scores, key) for scores in columns.values()))
    out.print(table)


def _rate(scores: Summary, key: str) -> str:
    interval = "-".join(f"{100 * end:.1f}" for end in scores["intervals"].get(key, ()))
    return f"{100 * scores[key]:5.1f}" + (f" ({interval})" if interval else "")
