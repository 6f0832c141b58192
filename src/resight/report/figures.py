"""The report's plots, as PNG bytes."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from resight.labels import Groups

Record = dict[str, Any]

_BLUE, _GREY = "#1f63b5", "#8a8f98"
_MAPPED_IDENTITIES, _MAPPED_EACH = 20, 20


def curves(log: list[Record]) -> Iterator[tuple[str, bytes]]:
    steps, validations = (
        [r for r in log if r["event"] == kind] for kind in ("stepped", "validated")
    )
    if steps:
        epochs, names = [r["epoch"] for r in steps], list(steps[-1]["stats"])
        terms = [name for name in names if "/" not in name]
        axes = _axes("Epoch", "Loss")
        axes.plot(epochs, [r["loss"] for r in steps], color=_BLUE, label="total")
        if len(terms) > 1:
            for colour, term in enumerate(terms, 1):
                axes.plot(epochs, [r["stats"][term] for r in steps], f"C{colour}", lw=1, label=term)
        yield "Training loss, and each term before its weight", _png(axes)
    if not validations:
        return
    axes = _axes("Epoch", "%")
    epochs = [r["epoch"] for r in validations]
    axes.plot(epochs, [100 * r["map"] for r in validations], "o-", color=_BLUE, label="mAP")
    axes.plot(epochs, [100 * r["rank1"] for r in validations], "o--", color=_GREY, label="Rank-1")
    last = validations[-1]
    yield (
        f"Validation: {last['identities']:,} identities, gallery of {last['gallery_size']:,}",
        _png(axes),
    )


def cmc(trained: list[float], untrained: list[float]) -> bytes:
    axes, ranks = _axes("Rank", "Queries with a match by then, %"), range(1, 21)
    axes.plot(ranks, 100 * np.array(trained[:20]), "o-", ms=3, color=_BLUE, label="trained")
    axes.plot(ranks, 100 * np.array(untrained[:20]), "o--", ms=3, color=_GREY, label="untrained")
    axes.set(xticks=[1, 5, 10, 15, 20], ylim=(0, 102))
    return _png(axes)


def tsne(embeddings: np.ndarray, codes: np.ndarray) -> bytes:
    groups, rng = Groups.of(codes), np.random.default_rng(0)
    shown = rng.permutation(np.flatnonzero(groups.sizes > 1))[:_MAPPED_IDENTITIES]
    members = [rng.permutation(groups.rows(code))[:_MAPPED_EACH] for code in shown]
    rows = np.concatenate(members)
    # A random start, since the usual one divides by zero on a collapsed model.
    mapper = TSNE(perplexity=min(15, len(rows) / 3), init="random", max_iter=500, random_state=0)
    colours = np.repeat(range(len(members)), [len(own) for own in members])
    x, y = mapper.fit_transform(embeddings[rows]).T
    axes = _axes("", "")
    axes.scatter(x, y, c=colours, s=14, cmap="tab20", vmin=0, vmax=19)
    axes.set(xticks=[], yticks=[])
    return _png(axes)


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.2), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _png(axes: Axes) -> bytes:
    if axes.lines:
        axes.legend(frameon=False)
    figure, file = axes.get_figure(root=True), io.BytesIO()
    assert figure
    figure.savefig(file, format="png", dpi=160)
    return file.getvalue()
