"""Plots of scores and embeddings, as PNG bytes."""

from textwrap import fill
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from resight.labels import Groups
from resight.metrics.verification import Roc
from resight.report.plotting import BLUE, GREY, RED, new_axes, png

_MAPPED_IDENTITIES, _MAPPED_EACH = 20, 20


def cmc(metrics: dict[str, Any]) -> bytes:
    axes = new_axes("Rank", "%")
    for key, name, colour in [("test", "trained", BLUE), ("untrained", "untrained", GREY)]:
        rates = 100 * np.array(metrics[key]["cmc"][:20])
        axes.plot(range(1, 21), rates, "o-", ms=3, color=colour, label=name)
    axes.set(xticks=[1, 5, 10, 15, 20], ylim=(0, 102))
    return png(axes)


def roc(curve: Roc) -> bytes:
    axes = new_axes("Different pairs accepted", "Same pairs accepted")
    fars = np.geomspace(min(curve.far[curve.far > 0].min(), 0.1), 1, 400)
    axes.plot(fars, curve.tar[curve.far.searchsorted(fars, "right") - 1], color=BLUE)
    axes.set(xscale="log", ylim=(0, 1.02))
    return png(axes)


def histograms(curve: Roc, threshold: float) -> bytes:
    """From the curve, which has counted every pair."""
    scores, axes = curve.thresholds[:-1], new_axes("Cosine", "Share of pairs, %")
    edges = np.linspace(scores[-1] - 0.01, scores[0] + 0.01, 50)
    above = np.searchsorted(-scores, -edges)
    for name, accepted, colour in [("different", curve.far, GREY), ("same", curve.tar, BLUE)]:
        shares = -100 * np.diff(accepted[above])
        axes.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=name)
    axes.axvline(threshold, color=RED, label=f"threshold {threshold:.2f}")
    return png(axes)


def tsne(embeddings: np.ndarray, codes: np.ndarray) -> bytes:
    groups, rng = Groups.of(codes), np.random.default_rng(0)
    shown = rng.permutation(np.flatnonzero(groups.sizes > 1))[:_MAPPED_IDENTITIES]
    members = [rng.permutation(groups.rows(code))[:_MAPPED_EACH] for code in shown]
    rows = np.concatenate(members)
    # A random start, since the usual one divides by zero on a collapsed model.
    mapper = TSNE(perplexity=min(15, len(rows) / 3), init="random", max_iter=500, random_state=0)
    colours = np.repeat(range(len(members)), [len(own) for own in members])
    x, y = mapper.fit_transform(embeddings[rows]).T
    axes = new_axes("", "")
    axes.scatter(x, y, c=colours, s=14, cmap="tab20", vmin=0, vmax=19)
    axes.set(xticks=[], yticks=[])
    return png(axes)


def intervals(names: list[str], series: dict[str, list[dict[str, Any] | None]]) -> bytes:
    """For each name, the mAP of each series with its interval."""
    axes = new_axes("mAP, %", "", size=(7, 1.2 + 0.45 * len(names)))
    for place, (title, scores) in enumerate(series.items()):
        rows = [row for row, own in enumerate(scores) if own]
        low, middle, high = 100 * np.array([[s["low"], s["map"], s["high"]] for s in scores if s]).T
        y = np.add(rows, 0.2 * (place - (len(series) - 1) / 2))
        axes.errorbar(middle, y, xerr=[middle - low, high - middle], fmt="o", label=title)
    axes.set_yticks(range(len(names)), [fill(name, 34) for name in names], parse_math=False)
    axes.invert_yaxis()
    return png(axes)
