"""The photos that are searched for or enrolled."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from resight.config.reading import OnDevice, Reading
from resight.data.readers.folder_labels import are_views
from resight.data.reading import read_all
from resight.data.samples import Samples, Use
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note, warn
from resight.files import Place
from resight.gallery import Gallery
from resight.gallery.entries import Name
from resight.labels import LabelEncoder
from resight.models.embedder import Embedder
from resight.models.embedding import Embedded, embed_samples


def read_photos(
    places: Place | Iterable[Place], how: Reading, emit: Listener, use: Use = Use.PHOTOS
) -> Samples:
    listed = [places] if isinstance(places, str | os.PathLike) else list(places)
    return read_all(listed, how, emit, use)


def embed_probes(
    model: Embedder, photos: Place | Iterable[Place], how: Reading, emit: Listener
) -> Embedded:
    """Their only encounters are those that a table gives. Dates, folders and labels have no say."""
    found = read_photos(photos, how, emit)
    if found.encounters is not None and found.boxes is not None:
        found = replace(found, encounters=_one_to_a_photo(found))
    if found.encounters is not None and (count := len(set(found.encounters))) < len(found):
        emit(Note(f"Each encounter is taken as one individual, and there are {count:,}."))
    return embed_samples(
        model, found, how.model_copy(update={"bursts": False}), emit, keypoints=True
    )


def _one_to_a_photo(samples: Samples) -> np.ndarray:
    """An encounter with two boxes in one photo shows two individuals, so its rows stay apart."""
    encounters = samples.columns()["encounters"].tolist()
    boxes = Counter(
        pair[:2] for pair in set(zip(encounters, samples.paths, samples.keys, strict=True))
    )
    crowded = {encounter for (encounter, _), count in boxes.items() if count > 1}
    return LabelEncoder().encode(
        (e, row if e in crowded else 0) for row, e in enumerate(encounters)
    )


def warn_of_doubts(model: Embedder, far: float, emit: Listener) -> None:
    """Of why the share of strangers that are matched may differ from what was asked for."""
    calibration = model.calibrated
    if why := calibration.caveat:
        warn(emit, f"The thresholds are rough: {why}.")
    if far < calibration.lowest_far:
        tried = counted(calibration.evidence, "identity")
        warn(
            emit,
            f"This model was calibrated on {tried}, which cannot support a false-accept rate "
            f'of {far:g}. So more answers are "unsure", until it is trained on more.',
        )


def warn_of_bare_items(gallery: Gallery, emit: Listener) -> None:
    if gallery.model and gallery.model.uses_keypoints and (count := gallery.without_keypoints):
        warn(
            emit,
            f"The gallery lacks the keypoints of {counted(count, 'item')}, and finds those less "
            "often. Enrol their photos again to add them.",
        )


def photos_to_enrol(
    photos: Place | Iterable[Place], name: Name | None, how: OnDevice, emit: Listener
) -> Samples:
    found = read_photos(photos, how, emit, Use.NAMES if name is None else Use.PHOTOS)
    if name is None:
        found = found[found.is_named]
        if found.source.is_dir() and not how.identity_depth and are_views(found.names):
            raise InputError(
                f"{some_of(found.names)} look like views of one individual. If so, give --name. "
                "If not, give --identity-depth 1."
            )
    elif len(names := sorted(set(found.labels) - {""}, key=str)) > 1 and not are_views(names):
        raise InputError(
            f"{some_of(names)} look like several individuals. If so, leave out --name. If they are "
            f"all {name}, give each folder on its own, or for a table --column label=none."
        )
    return found
