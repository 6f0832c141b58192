"""Grouping photos into individuals, known and new."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from resight.data.duplicates import components, equals
from resight.data.samples import Samples
from resight.data.tables import write_table
from resight.gallery import Gallery
from resight.gallery.enrolled import pooled
from resight.gallery.entries import Name
from resight.matching.fusion import Fusion
from resight.metrics import clustering


def owners_of(
    vectors: np.ndarray,
    samples: Samples,
    store: Gallery | None,
    threshold: float,
    fusion: Fusion | None,
) -> list[tuple[Name | None, int]]:
    """For each photo: a name from the gallery, or else the number of a new group.

    Copies stay together, and so do the photos of an encounter.
    """
    marks = [own for own in (samples.copies, samples.encounters) if own is not None]
    together = components(len(samples), list(map(equals, marks)))
    answers = (
        store.identify(vectors, 1, encounters=together, keypoints=samples.keypoints)
        if store
        else []
    )
    owners = {row: (a.name, 0) for row, a in enumerate(answers) if a.known}
    new: dict[int, tuple[None, int]] = {}
    if len(rest := np.delete(np.arange(len(samples)), list(owners))):
        means, own = pooled(vectors[rest], together[rest])
        bonus = fusion and fusion.bonus_among(samples.columns()["keypoints"][rest], vectors[rest])
        groups = clustering.cluster(means[own], threshold, bonus).tolist()
        new = {row: (None, group) for row, group in zip(rest.tolist(), groups, strict=True)}
    return [owners.get(row) or new[row] for row in range(len(samples))]


def write_groups(target: Path, samples: Samples, codes: np.ndarray, labels: list[Name]) -> None:
    """A table that resight reads back as DATA."""
    _, original = equals(samples.columns()["copies"])
    sources, files = samples.sources, replace(samples, boxes=None).sources
    boxes = [None] * len(samples) if samples.boxes is None else samples.boxes
    edges = [] if samples.boxes is None else ["left", "top", "right", "bottom"]
    rows = (
        [
            files[row],
            labels[codes[row]],
            "" if original[row] == row else sources[original[row]],
            *(boxes[row] or ()),
        ]
        for row in codes.argsort(kind="stable")
    )
    write_table(target, ["path", "label", "copy_of", *edges], rows)
