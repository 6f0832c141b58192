"""How a training went, from its log."""

from collections.abc import Iterator
from typing import Any

from resight.report.plotting import BLUE, GREY, new_axes, png

Record = dict[str, Any]


def of_training(log: list[Record]) -> Iterator[tuple[str, bytes]]:
    """Captions and PNGs."""
    steps, looks, validations = (
        [r for r in log if r["event"] == kind] for kind in ("stepped", "looked", "validated")
    )
    if steps:
        terms = [name for name in steps[-1]["stats"] if "/" not in name]
        lines = {name: [r["stats"][name] for r in steps] for name in terms if len(terms) > 1}
        lines = {"total": [r["loss"] for r in steps]} | lines
        yield "The loss, and each term before its weight", _lines(steps, lines, "Loss", "linear")
    if validations:
        axes, last = new_axes("Epoch", "%"), validations[-1]
        for key, name, colour in [("map", "mAP", BLUE), ("rank1", "Rank-1", GREY)]:
            points = [(r["epoch"], 100 * r[key]) for r in validations]
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=name)
        size = f"{last['identities']:,} identities, gallery of {last['gallery_size']:,}"
        yield f"Validation: {size}", png(axes)
    for key, caption in {"terms": "of each weighted term", "layers": "by layer"}.items():
        if looks and any(looks[-1][key].values()):
            lines = {name: [r[key].get(name) for r in looks] for name in looks[-1][key]}
            yield f"The gradient {caption}", _lines(looks, lines, "Norm", "log")


def _lines(records: list[Record], lines: dict[str, list[Any]], title: str, scale: str) -> bytes:
    axes = new_axes("Epoch", title)
    for place, (name, values) in enumerate(lines.items()):
        style = f"C{place}{'-' if place < 10 else '--'}"
        axes.plot([r["epoch"] for r in records], values, style, lw=1, label=name)
    axes.set_yscale(scale)
    return png(axes)
