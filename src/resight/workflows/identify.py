"""`resight enroll`, `search` and `verify`. RUN is a run folder or an exported model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resight.config import checked
from resight.data.identities import are_views
from resight.data.thumbnails import jpeg
from resight.errors import InputError, require_count, some_of
from resight.events import Listener, Note, log_notes
from resight.gallery import Answer
from resight.gallery.entries import Name, checked_names
from resight.matching.decision import Strictness, Verified
from resight.metrics.calibration import Threshold
from resight.options import Embedding
from resight.runs import load
from resight.workflows.embed import embed_samples
from resight.workflows.using import (
    Place,
    embed_probes,
    names_of,
    open_gallery,
    read_photos,
    warn_of_doubts,
)

if TYPE_CHECKING:
    from resight.models.backbones import OwnBackbone

_SAME_PHOTO = 0.99999
_MOST_CHECKED = 1000


@dataclass(frozen=True)
class Enrolled:
    """repeats: Photos that were there already. items, identities: In the gallery now."""

    gallery: Path | None
    added: int
    repeats: int
    items: int
    identities: int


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
    backbone: "OwnBackbone | None" = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Enrolled:
    """Add photos to a gallery: all under `name`, or else labelled as DATA is for training.

    The default gallery is the run's own, which starts with the data that the run was given. The
    options are the fields of `resight.options.Embedding`.
    """
    how = checked(Embedding, options)
    if name is not None:
        checked_names(name, 1)
    model = load(run, how.device, backbone)
    found = read_photos(photos, how, on_event, need_labels=name is None)
    if name is None:
        found = found[found.is_named]
        if not how.identity_depth and are_views(found.names):
            raise InputError(
                f"{some_of(found.names)} look like views of one individual. If so, give --name. "
                "If not, give --identity-depth 1."
            )
    elif len(folders := sorted(set(found.labels) - {""}, key=str)) > 1 and not are_views(folders):
        on_event(Note(f"{some_of(folders)} are all enrolled as {name}.", warning=True))
    with open_gallery(run, gallery, model, writes=True) as store:
        small: list[bytes] = []
        vectors, samples = embed_samples(
            model,
            found,
            how,
            on_event,
            lambda inputs: small.extend(map(jpeg, inputs) if model.size else []),
        )
        names = names_of(samples) if name is None else [name] * len(samples)
        meant: dict[Name, Name] = {
            name: store.name_for(name) for name in set(names) if isinstance(name, str)
        }
        names = [meant.get(name, name) for name in names]
        before, nearest = len(store), store.search(vectors[:_MOST_CHECKED], k=1)
        store.add(vectors, names, samples.sources, small or None)
        added = len(store) - before
        result = Enrolled(store.path, added, len(samples) - added, len(store), store.identities)
    clashes = [
        f"{path} ({match.label})"
        for path, own, matches in zip(samples.paths, names, nearest, strict=False)
        for match in matches
        if match.score > _SAME_PHOTO and match.label != own
    ]
    if clashes:
        on_event(Note(f"These are enrolled under another name too: {some_of(clashes)}.", True))
    return result


def search(
    run: Place,
    photos: Place | Iterable[Place],
    *,
    gallery: Place | None = None,
    k: int = 5,
    far: float | None = None,
    threshold: float | None = None,
    exact: bool = False,
    backbone: "OwnBackbone | None" = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Searched:
    """Who is in each photo? Photos that a table puts in one encounter get one answer.

    `far` is the share of strangers that may be matched, and `threshold` the least probability for
    a match. Given neither, `far` is 0.01.
    """
    how, rate = checked(Embedding, options), Strictness(far, threshold).rate
    require_count(k=k)
    model = load(run, how.device, backbone)
    warn_of_doubts(model, rate, on_event, how.flip)
    with open_gallery(run, gallery, model, writes=False) as store:
        vectors, samples = embed_probes(model, photos, how, on_event)
        answers = store.identify(
            vectors,
            k,
            far=far,
            threshold=threshold,
            encounters=samples.encounters,
            sources=samples.sources,
            exact=exact,
        )
        return Searched(answers, store.threshold(rate), len(store), store.identities)


def verify(
    run: Place,
    first: Place,
    second: Place,
    *,
    far: float | None = None,
    threshold: float | None = None,
    backbone: "OwnBackbone | None" = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Verified:
    """Are two photos of one individual? `far` and `threshold` are as for `search`."""
    how, asked = checked(Embedding, options), Strictness(far, threshold)
    model, sides = load(run, how.device, backbone), []
    warn_of_doubts(model, asked.rate, on_event, how.flip)
    for place in (first, second):
        if len(found := read_photos(place, how, on_event)) > 1:
            raise InputError(f"verify takes single photos, but {place} holds {len(found):,}.")
        sides.append(embed_samples(model, found, how, on_event).vectors[0])
    return Verified.of(sides[0], sides[1], model.calibrated, asked)
