"""Faults that show in how a training goes, whatever its loss."""

from collections.abc import Iterator

import numpy as np

from resight.diagnosis.history import History
from resight.findings import Finding
from resight.losses import CenterLoss
from resight.losses.scales import LEAST, MOST

_SETTLED = 40  # steps. Before that, healthy runs do all manner of things.
_DROWNED = 100  # times


def trend_faults(history: History) -> Iterator[Finding]:
    if len(history.looks) >= 4 and history.step - history.looks[0].step >= _SETTLED:
        for rule in (_collapse, _instability, _runaway, _drowning):
            yield from rule(history)


def _collapse(history: History) -> Iterator[Finding]:
    now, earlier = history.looks[-1].batch, history.between(0.5)[0].batch
    late = [look.batch for look in history.between(0.75)]
    if now.identities < 2:
        return
    # An untrained network may start at nearly one point, and leave it.
    if all(batch.spread < 1e-3 for batch in late) and now.spread <= 1.5 * earlier.spread:
        evidence = f"Their mean cosine is {1 - now.spread:.5f}, over different identities too."
    elif min(now.identities, now.dim) >= 8 and all(batch.directions < 1.25 for batch in late):
        evidence = f"They fill {now.directions:.1f} of their {now.dim} dimensions."
    else:
        return
    yield Finding(
        "collapse",
        "The embeddings have collapsed.",
        evidence,
        "Add a class loss such as cosface, end the model on a norm layer, or lower the learning "
        "rate.",
    )


def _instability(history: History) -> Iterator[Finding]:
    # Medians of threes, so that one odd batch counts for nothing.
    threes = np.lib.stride_tricks.sliding_window_view
    losses, separations = (
        np.median(threes(values, 3), axis=1)
        for values in (
            [history.loss(look) for look in history.looks],
            [look.batch.separation for look in history.looks],
        )
    )
    noise, best = 2 * history.typical(lambda look: look.jitter, 0, 0.5), int(losses.argmin())
    fix = "Lower the learning rate (--lr), or lengthen the warm-up (--warmup)."
    # A harder miner or a fuller memory raises a loss too, but without undoing what was learnt.
    is_undone = separations[-1] < max(0.6 * separations[: best + 1].max(), 0.3)
    lost = max(0.3 * abs(losses[best]), (losses[0] - losses[best]) / 2, noise)
    start = history.loss(history.looks[0])
    is_exploded = losses[-2:].min() > max(10 * abs(start), start + noise, 1)
    if is_exploded or (is_undone and losses[-2:].min() > losses[best] + lost):
        lowest = min(history.looks, key=history.loss)
        then = f"{history.loss(lowest):.3g} at step {lowest.step:,}"
        evidence = f"It was {then}, and is {losses[-1]:.3g} now."
        yield Finding("rising", "The loss is rising.", evidence, fix)
    swing = max(0.5 * abs(np.median(losses)), 0.15 * abs(losses[0]), noise)
    if (rises := _rises([history.loss(look) for look in history.looks[1:]], swing)) >= 3:
        evidence = f"It has risen by over {swing:.2g} on {rises} occasions, with falls between."
        yield Finding("oscillating", "The loss swings up and down.", evidence, fix)


def _rises(values: list[float], least: float) -> int:
    count, extreme, direction = 0, values[0], -1
    for value in values:
        if direction * (value - extreme) > 0:
            extreme = value
        elif abs(value - extreme) > least:
            extreme, direction = value, -direction
            count += direction > 0
    return count


def _runaway(history: History) -> Iterator[Finding]:
    first, last = history.looks[0], history.looks[-1]
    for key, scale in last.stats.items():
        is_extreme = key.endswith("/scale") and not 1.5 * LEAST < scale < 0.8 * MOST
        if is_extreme and not 0.5 < scale / first.stats[key] < 2:
            yield Finding(
                "runaway-scale",
                f"The scale of {key.partition('/')[0]} has run away.",
                f"It went from {first.stats[key]:.3g} to {scale:.3g}, which is near its limit.",
                "Fix it (scale=30, without learn_scale), or lower the learning rate.",
            )
    # A small start grows harmlessly to the size that a norm layer would give.
    before, now = max(first.batch.norms[1], first.batch.dim**0.5), last.batch.norms[1]
    if now > 100 * before:
        yield Finding(
            "runaway-scale",
            "The embeddings keep growing.",
            f"Their largest norm went from {first.batch.norms[1]:.3g} to {now:.3g}.",
            "Lower the learning rate, normalise in the loss, or add weight decay.",
        )


def _drowning(history: History) -> Iterator[Finding]:
    """All along, since a term that has been satisfied falls silent and that is no fault."""
    names = [name for name in history.looks[-1].gradients if history.weights[name]]
    pulls = np.array([[look.gradients.get(name, 0) for name in names] for look in history.looks])
    for column, quiet in enumerate(names):
        if isinstance(history.terms[quiet], CenterLoss):  # it is meant to be faint
            continue
        heard = pulls[(pulls[:, column] > 0) & np.isfinite(pulls).all(1)]  # a scaler may overflow
        ratios = heard / heard[:, [column]]
        if 2 * len(heard) > len(pulls) and np.quantile(ratios.max(1), 0.2) > _DROWNED:
            typical = np.median(ratios, axis=0)
            loud, times = names[typical.argmax()], typical.max()
            yield Finding(
                "drowned-term",
                f"The {loud} term drowns out {quiet}.",
                f"Its gradient at the embedding is {times:,.0f} times as large.",
                f"Weigh {loud} by about {history.weights[loud] * 3 / times:.1g}, or drop {quiet}. "
                "Clipping would keep the ratio.",
            )
