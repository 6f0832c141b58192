"""`resight cluster`: group unlabelled photos into individuals, and find the copies."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from resight.catalogue.grouping import owners_of, write_groups
from resight.catalogue.opening import open_gallery
from resight.catalogue.photos import embed_probes
from resight.config.backbones import OwnBackbone
from resight.config.options import Searching
from resight.errors import InputError
from resight.events import Listener, Working, log_notes
from resight.files import Place, require_new
from resight.gallery.entries import Name
from resight.labels import Groups, LabelEncoder
from resight.runs import load


@dataclass(frozen=True)
class Clustered:
    """groups: The photos of each individual, the largest first. duplicates: Sets of copies.
    names: For each group, its name in the gallery, or None.
    """

    groups: list[list[str]]
    duplicates: list[list[str]]
    threshold: float
    names: list[Name | None]


def cluster(
    run: Place,
    photos: Place | Iterable[Place],
    out: Place | None = None,
    *,
    gallery: Place | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Clustered:
    """Group unlabelled photos into individuals, and find the copies. `out` is a CSV file to write.

    Groups join while their mean cosine, with what keypoints add, is above the threshold. The
    default is the one that did best on the run's held-out identities.

    With a `gallery` (a file, or the run's folder for its own), the photos that are a match for one
    of its individuals take that name, and only the others are grouped.
    """
    how, target = Searching.checked(options), None if out is None else Path(out).expanduser()
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"The threshold is a cosine, from -1 to 1, not {threshold}.")
    if target:
        require_new(target, ".csv", overwrite)
    model = load(run, how.device, backbone)
    fusion = model.calibrated.fusion if model.uses_keypoints else None
    if threshold is None:
        threshold = model.calibrated.for_scores(model.uses_keypoints).linkage
    with open_gallery(run, gallery, model, writes=False) if gallery else nullcontext() as store:
        vectors, samples = embed_probes(model, photos, how, on_event)
        on_event(Working("Clustering"))
        owners = owners_of(vectors, samples, store, threshold, fusion)
        taken = set(map(str, store.names())) if store else set()
    codes = (encoder := LabelEncoder()).encode(owners)
    order = np.argsort(-np.bincount(codes), kind="stable")
    codes, names = np.argsort(order)[codes], [encoder.names[code][0] for code in order]
    copies, sources = samples.columns()["copies"], np.array(samples.sources, object)
    if target:
        free = (label for n in count(1) if (label := f"group {n}") not in taken)
        labels = [next(free) if name is None else name for name in names]
        target.parent.mkdir(parents=True, exist_ok=True)
        write_groups(target, samples, codes, labels)
    groups, sets = (
        [sources[each.rows(code)].tolist() for code in range(len(each.sizes))]
        for each in (Groups.of(codes), Groups.of(copies))
    )
    return Clustered(groups, [same for same in sets if len(same) > 1], threshold, names)
