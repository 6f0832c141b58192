"""`resight enroll`, `search` and `verify`. RUN is a run folder or an exported model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from resight.catalogue.explaining import checked_target, write_pictures
from resight.catalogue.opening import gallery_as_it_is, names_of, open_gallery
from resight.catalogue.photos import (
    embed_probes,
    photos_to_enrol,
    read_photos,
    warn_of_bare_items,
    warn_of_doubts,
)
from resight.catalogue.restricting import identify_each
from resight.config.backbones import OwnBackbone
from resight.config.options import Enrolling, Searching, Verifying
from resight.data.copies import undisputed_rows
from resight.data.keypoints import find_keypoints
from resight.data.samples import column
from resight.data.thumbnails import jpeg
from resight.errors import InputError, require_count
from resight.events import Listener, Working, log_notes
from resight.files import Place
from resight.gallery import Answer
from resight.gallery.details import Where, checked_where
from resight.gallery.entries import Name
from resight.matching.decision import Strictness, Verified
from resight.matching.drawing import side_by_side
from resight.metrics.calibration import Threshold
from resight.models.embedding import embed_samples
from resight.runs import load


@dataclass(frozen=True)
class Enrolled:
    """repeats, moved: Photos that were there already, under this name and under another.
    items, identities: In the gallery now.
    """

    gallery: Path | None
    added: int
    repeats: int
    items: int
    identities: int
    moved: int


@dataclass(frozen=True)
class Searched:
    """threshold: The cosine that as many strangers' best items pass. Decisions do not go by it."""

    answers: list[Answer]
    threshold: Threshold
    items: int
    identities: int


def enroll(
    run: Place,
    photos: Place | Iterable[Place],
    name: Name | None = None,
    *,
    gallery: Place | None = None,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Enrolled:
    """Add photos to a gallery: all under `name`, or else labelled as DATA is for training.

    The default gallery is the run's own, which starts with the data that the run was given. The
    options are the command's other flags.
    """
    how = Enrolling.checked(options)
    model = load(run, how.device, backbone)
    found = photos_to_enrol(photos, name, how, on_event)
    with gallery_as_it_is(run, gallery, model) as store:
        typed = names_of(found) if name is None else [name] * len(found)
        found = replace(found, labels=column(store.names_meant(typed, how.similar_names)))
    small: list[bytes] = []
    vectors, samples = embed_samples(
        model,
        found,
        how.model_copy(update={"bursts": False}),
        on_event,
        also=lambda inputs: small.extend(map(jpeg, inputs) if model.size else []),
        keypoints=True,
    )
    # Only exact copies: the frames of a fixed camera are nearly the same, whoever is in them.
    digests = samples.columns()["fingerprints"]
    if not len(rows := undisputed_rows(replace(samples, copies=digests), on_event)):
        raise InputError("Every photo stands under two names, so nothing says whose it is.")
    own, thumbnails = samples[rows], [small[row] for row in rows] if small else None
    entries = vectors[rows], own.labels, own.sources, thumbnails, own.keypoints, own.details
    with open_gallery(run, gallery, model, writes=True) as store, store.transaction():
        _, added, moved = store.add_photos(digests[rows], *entries)
        repeats = max(0, len(rows) - added - moved)
        return Enrolled(store.path, added, repeats, len(store), store.identities, moved)


def search(
    run: Place,
    photos: Place | Iterable[Place],
    *,
    gallery: Place | None = None,
    k: int = 5,
    far: float | None = None,
    threshold: float | None = None,
    where: Where = None,
    why: Place | None = None,
    exact: bool = False,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Searched:
    """Who is in each photo? Photos that a table puts in one encounter get one answer.

    `far` is the share of strangers that may be matched, and `threshold` the least probability for
    a match. Given neither, `far` is 0.01.

    `where` restricts the gallery by the columns that it was enrolled with: "side=left", a list of
    such, or "side" for each photo's own side. `why` is a new folder, which gets a picture of the
    matching points for each photo and candidate.
    """
    how, rate = Searching.checked(options), Strictness(far, threshold).rate
    require_count(k=k)
    model = load(run, how.device, backbone)
    warn_of_doubts(model, rate, on_event)
    folder = checked_target(why, model)
    with open_gallery(run, gallery, model, writes=False, shows=bool(folder)) as store:
        warn_of_bare_items(store, on_event)
        wanted = checked_where(where, store.values)
        vectors, samples = embed_probes(model, photos, how, on_event)
        on_event(Working("Searching"))
        asked: dict[str, Any] = {"k": k, "far": far, "threshold": threshold, "exact": exact}
        answers = identify_each(store, vectors, samples, wanted, on_event, **asked)
        if folder:
            write_pictures(folder, store, samples, answers, on_event)
        return Searched(answers, store.threshold(rate), len(store), store.identities)


def verify(
    run: Place,
    first: Place,
    second: Place,
    *,
    far: float | None = None,
    threshold: float | None = None,
    why: Place | None = None,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Verified:
    """Are two photos of one individual? `far` and `threshold` are as for `search`.

    `why` is a new .jpg file, for a picture of the two with their matching points joined.
    """
    how, asked = Verifying.checked(options), Strictness(far, threshold)
    model, sides = load(run, how.device, backbone), []
    warn_of_doubts(model, asked.rate, on_event)
    if (file := checked_target(why, model)) and (
        file.is_dir() or file.suffix.lower() not in (".jpg", ".jpeg")
    ):
        raise InputError(f"--why must be a file that ends in .jpg, which {file} is not.")
    for place in (first, second):
        if len(found := read_photos(place, how, on_event)) > 1:
            raise InputError(f"verify takes single photos, but {place} holds {len(found):,}.")
        sides.append(embed_samples(model, found, how, on_event))
    pictures = [side.samples.pictures[0] for side in sides]
    keypoints = list(find_keypoints(pictures)) if file or model.uses_keypoints else None
    if file and keypoints:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(side_by_side(*keypoints))
    return Verified.of(sides[0].vectors[0], sides[1].vectors[0], model.calibrated, asked, keypoints)
