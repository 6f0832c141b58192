"""How a probe's nearest individual stands against its rivals, and how far strangers get."""

from typing import NamedTuple

import numpy as np

#: How many of the nearest individuals are weighed against each other.
RIVALS = 16
_FEW_RIVALS = 4
# Strangers' margins fall off as a Lomax distribution does. This shape is a little heavier than an
# exponential's, as look-alikes make it.
_TAIL_SHAPE = 12


class Standing(NamedTuple):
    """A row for each probe.

    distance: The log distance to its nearest individual.
    margin: How far that one is ahead of the runner-up.
    prominence: How far it is ahead of its rivals, in their standard deviations.
    leads: How far each individual is ahead of the nearest ones' mean.
    """

    distance: np.ndarray
    margin: np.ndarray
    prominence: np.ndarray
    leads: np.ndarray

    @classmethod
    def of(cls, rising: np.ndarray, stranger_distance: float) -> "Standing":
        """In a small gallery, a typical stranger stands in for the rivals that it lacks."""
        full = np.full((len(rising), RIVALS), stranger_distance)
        full[:, : rising.shape[1]] = rising[:, :RIVALS]
        field = full[:, : max(_FEW_RIVALS, rising.shape[1])]
        prominence = (full.mean(1) - full[:, 0]) / full.std(1).clip(1e-9)
        margin = field[:, 1:].min(1) - field[:, 0]
        return cls(field[:, 0], margin, prominence, field.mean(1, keepdims=True) - rising)


def least_margin(far: float, identities: float = np.inf) -> float:
    """What this share of strangers pass, in units of their margins' scale.

    A scale that was measured on few identities is uncertain, which makes the tail heavier.

    >>> [round(least_margin(0.01, identities), 1) for identities in (6, 30, 1000)]
    [8.6, 6.1, 5.6]
    """
    shape = 1 / (1 / _TAIL_SHAPE + 1 / identities)
    return shape * (far ** (-1 / shape) - 1)


def margin_scale(margins: np.ndarray) -> float:
    """From the largest tenth of some strangers' margins, where the look-alikes are."""
    largest, tenth = np.sort(margins)[-(len(margins) // 10 + 2) :].clip(1e-6), least_margin(0.1)
    # One photo under two names has a boundless margin, and should count as one look-alike.
    largest = largest.clip(max=largest[0] * least_margin(0.001) / tenth)
    expected = tenth + (_TAIL_SHAPE + tenth) / (_TAIL_SHAPE - 1)
    return float(largest[min(1, len(largest) - 1) :].mean() / expected)
