"""Searches that `--where` restricts to some of the gallery."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from resight.data.samples import Samples
from resight.errors import InputError, some_of
from resight.events import Listener, warn
from resight.gallery import Answer, Gallery
from resight.gallery.details import Condition, as_cells, as_condition


def identify_each(
    gallery: Gallery,
    vectors: np.ndarray,
    samples: Samples,
    where: Mapping[str, frozenset[str]],
    emit: Listener,
    **how: Any,
) -> list[Answer]:
    """An answer for each sample, among the items that meet its own condition."""
    answers, unmet = dict[int, Answer](), []
    for condition, rows in _by_condition(samples, where).items():
        own = samples[np.array(rows)]
        about: dict[str, Any] = {
            "encounters": own.encounters,
            "sources": own.sources,
            "keypoints": own.keypoints,
        }
        answers |= zip(
            rows,
            gallery.identify(vectors[rows], where=dict(condition), **about, **how),
            strict=True,
        )
        if condition and not answers[rows[0]].matches:
            unmet.append(
                " and ".join(f"{h}={'/'.join(sorted(v))}" for h, v in sorted(condition, key=str))
            )
    if unmet:
        warn(emit, f'No item has {some_of(unmet)}, so those photos are "unknown" unsearched.')
    return [answers[row] for row in range(len(samples))]


def _by_condition(
    samples: Samples, where: Mapping[str, frozenset[str]]
) -> dict[Condition, list[int]]:
    """An encounter has the values of all its photos. One with no value is not restricted by it."""
    given = {heading: values for heading, values in where.items() if values}
    if not (left_open := where.keys() - given.keys()):
        return {as_condition(given): list(range(len(samples)))}
    cells = [as_cells(own) for own in samples.columns().get("details", [])]
    if missing := left_open.difference(*cells):
        raise InputError(
            f"These photos have no {(heading := min(missing))!r}. Give a table with that column, "
            f"or a value, as in --where {heading}=VALUE."
        )
    encounters = samples.columns().get("encounters", range(len(samples)))
    values: dict[Any, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for encounter, own in zip(encounters, cells, strict=True):
        for heading in left_open & own.keys():
            values[encounter][heading].add(own[heading])
    rows = defaultdict(list)
    for row, encounter in enumerate(encounters):
        rows[as_condition({**given, **values[encounter]})].append(row)
    return rows
