"""`resight cluster`: group unlabelled photos into individuals, and find the copies."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from resight.config import checked
from resight.data.likeness import equals
from resight.data.samples import Samples
from resight.data.tables import write_table
from resight.errors import InputError
from resight.events import Listener, Working, log_notes
from resight.files import require_new
from resight.labels import Groups
from resight.metrics import clustering
from resight.options import Embedding
from resight.runs import load
from resight.workflows.embed import embed_samples
from resight.workflows.using import Place, read_photos

if TYPE_CHECKING:
    from resight.models.backbones import OwnBackbone


@dataclass(frozen=True)
class Clustered:
    """groups: The photos of each individual, the largest first. duplicates: Sets of copies."""

    groups: list[list[str]]
    duplicates: list[list[str]]
    threshold: float


def cluster(
    run: Place,
    photos: Place | Iterable[Place],
    out: Place | None = None,
    *,
    threshold: float | None = None,
    overwrite: bool = False,
    backbone: "OwnBackbone | None" = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Clustered:
    """Groups join while their mean cosine is above the threshold. The default is the one that did
    best on the run's held-out identities. `out` is a CSV file to write.
    """
    how, target = checked(Embedding, options), None if out is None else Path(out).expanduser()
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"The threshold is a cosine, from -1 to 1, not {threshold}.")
    if target:
        require_new(target, ".csv", overwrite)
    model = load(run, how.device, backbone)
    threshold = model.calibrated.linkage if threshold is None else threshold
    vectors, samples = embed_samples(model, read_photos(photos, how, on_event), how, on_event)
    on_event(Working("Clustering"))
    copies, sources = samples.columns()["copies"], np.array(samples.sources, object)
    _, original = equals(copies)
    codes = clustering.cluster(vectors[original], threshold)  # so that copies stay together
    codes = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    if target:
        target.parent.mkdir(parents=True, exist_ok=True)
        _write(target, samples, codes, original)
    groups, sets = (
        [sources[each.rows(code)].tolist() for code in range(len(each.sizes))]
        for each in (Groups.of(codes), Groups.of(copies))
    )
    return Clustered(groups, [same for same in sets if len(same) > 1], threshold)


def _write(target: Path, samples: Samples, codes: np.ndarray, original: np.ndarray) -> None:
    """A table that resight reads back as DATA."""
    sources, files = samples.sources, replace(samples, boxes=None).sources
    boxes = [None] * len(samples) if samples.boxes is None else samples.boxes
    edges = ["left", "top", "right", "bottom"] * (samples.boxes is not None)
    rows = (
        [
            files[row],
            f"group {codes[row] + 1}",
            sources[original[row]] * bool(original[row] != row),
            *(boxes[row] or ()),
        ]
        for row in codes.argsort(kind="stable")
    )
    write_table(target, ["path", "label", "copy_of", *edges], rows)
