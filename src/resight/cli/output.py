"""Results on stdout, as tables or JSON."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from resight.config.group import explain
from resight.config.options import Scoring
from resight.distributed import dist_context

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
_FURTHER_RATES = {"r_precision": "R-precision", "mrr": "MRR", "map_trapezoid": "mAP, trapezoid"}


def console(stderr: bool = False) -> Console:
    """One that takes no text for markup, since much of it is the user's."""
    quiet = not (stderr or dist_context().is_main)  # under torchrun, one process prints the results
    return Console(
        stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def printable(text: str) -> str:
    """File names may hold terminal escapes, or bytes that are no text."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(text: str, style: str | None = None) -> None:
    console().print(printable(text), style=style)


def show_error(error: Exception) -> None:
    cause = error.__cause__
    message = explain(cause) if isinstance(cause, ValidationError) else str(error)
    if isinstance(error, MemoryError):
        message = f"There is not enough memory for this input. {message}"
    message = re.sub(r"^\[Errno \w+\] ", "", message)
    console(stderr=True).print(f"Error: {printable(message)}", style="red")


def show_run(run: "Run", as_json: bool) -> None:
    if not dist_context().is_main:  # the folder may be on another machine
        return None
    from resight.evaluation import verdict  # NumPy, which --help must not load

    metrics = run.metrics
    if as_json:
        return show_json({"run": str(run.path), "report": str(run.report), **metrics})
    samples, config = run.samples, run.config
    judged = verdict.verdict(metrics)
    say(f"\n{judged.text}", style="bold green" if judged.is_good else "bold yellow")
    data = samples.source if samples.source.is_absolute() else None
    if forecast := verdict.forecast_text(metrics, config, data, str(run.path)):
        say(forecast.headline, style="bold")
        show_table(["A search for a known individual", "Share"], forecast.outcomes)
        say(f"{forecast.basis}\n")
        for step in forecast.steps:
            say(f"{step.text}: {step.command}")
    before = "Earlier run" if config.start_from else "Untrained"
    tables = {printable(f"Test scores on {samples.source.name}"): metrics}
    if folds := metrics.get("cross_validation"):
        tables[f"Cross-validated over {folds['folds']} folds, each with its own gallery"] = folds
    for title, scores in tables.items():
        columns = {"Trained": scores["test"], before: scores["untrained"]}
        _show_scores(title, columns, metrics["caveats"], _RATES)
    for finding in metrics["findings"]:
        say(f"Finding: {finding['verdict']} {finding['fix']}", style="yellow")
    if run.is_refitted:
        say("These are a measuring model's scores. The delivered one learnt from every identity.")
    return say(f"Run: {run.path}\nReport: {run.report}")


def show_evaluation(summary: Summary, asked: Scoring, as_json: bool) -> None:
    if as_json:
        return show_json(summary)
    columns = {"Model": summary}
    if "plain" in summary:
        steps = [
            name for name, on in [("expanded", asked.expand), ("re-ranked", asked.rerank)] if on
        ]
        columns = {
            "Plain": summary["plain"],
            ", ".join(steps).capitalize() or "With keypoints": summary,
        }
    _show_scores("Scores", columns, summary["caveats"], _RATES | _FURTHER_RATES)
    if asked.knn:
        console().print(f"{asked.knn}-nearest-neighbour accuracy: {summary['knn_accuracy']:.1%}")
    if asked.one_shot:
        console().print(f"{asked.one_shot}-way one-shot accuracy: {summary['one_shot']:.1%}")
    if pairs := summary.get("verification"):
        console().print(
            f"Verification on {pairs['same_pairs']:,} same and "
            f"{pairs['different_pairs']:,} different pairs: "
            f"AUC {pairs['auc']:.2%}, EER {pairs['eer']:.2%}"
        )
        _show_points(pairs["tar_at_far"], "FAR", "TAR", "too few pairs")
        console().print(
            f"Open-set identification, with {summary['open_set']['strangers']:,} strangers"
        )
        _show_points(summary["open_set"]["dir_at_fpir"], "FPIR", "Found", "too few strangers")
    if rows := summary.get("breakdown"):
        cells = (
            [f"{100 * v:.1f}" if k in ("map", "ap", "rank1") else v for k, v in row.items()]
            for row in rows
        )
        show_table([_RATES.get(key, key.replace("_", " ")) for key in rows[0]], cells)
    return None


def show_embedded(out: Path, rows: int, dim: int, as_json: bool) -> None:
    if as_json:
        return show_json({"out": str(out), "rows": rows, "dim": dim})
    return say(f"Wrote {rows:,} embeddings of dimension {dim} to {out}")


def show_json(content: Summary) -> None:
    if dist_context().is_main:
        print(json.dumps(content, indent=2, default=os.fspath), flush=True)


def _show_scores(
    title: str, columns: dict[str, Summary], caveats: list[str], rates: dict[str, str]
) -> None:
    first, out = next(iter(columns.values())), console()
    out.print(f"\n{title}" + "".join(f" ({caveat})" for caveat in caveats), style="bold")
    out.print(
        f"{first['identities']:,} identities, gallery of {first['gallery_size']:,}; "
        f"{first['scored']:,} queries scored, {first['skipped']:,} skipped"
    )
    rows = (
        [name, *(_rate(scores, key) for scores in columns.values())] for key, name in rates.items()
    )
    show_table(["% (95% interval)", *columns], rows)


def _show_points(points: list[Summary], rate: str, accepted: str, shortage: str) -> None:
    rows = (
        [
            f"{100 * p['rate']:g}%",
            *([f"{p['accepted']:.1%}", f"{p['threshold']:.4g}"] if p["supported"] else [shortage]),
        ]
        for p in points
    )
    show_table([rate, accepted, "Threshold"], rows)


def show_table(header: list[str], rows: Iterable[list[Any]]) -> None:
    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console().print(table)


def _rate(scores: Summary, key: str) -> str:
    interval = "-".join(f"{100 * end:.1f}" for end in scores["intervals"].get(key, ()))
    return f"{100 * scores[key]:5.1f}" + (f" ({interval})" if interval else "")
