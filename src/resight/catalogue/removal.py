"""Removing someone from a gallery and, if that is a run's own, from the run's other files."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

import numpy as np

from resight.catalogue.opening import names_of
from resight.data.copies import copy_sets, under_two_names
from resight.data.eval_set import EvalSet
from resight.data.keypoints import write_keypoints
from resight.data.samples import Samples, column
from resight.data.thumbnails import Thumbnails
from resight.evaluation.caveats import REMOVED
from resight.events import Note
from resight.files import write_json
from resight.folders import locked
from resight.gallery import Gallery
from resight.gallery.adding import ROUNDING
from resight.gallery.entries import Name, storable
from resight.labels import LabelEncoder
from resight.runs import Run, layout
from resight.signals import Request, on_signals

_TOO_FEW = (
    "Samples were removed from this run after training, and too few test samples remain to score. "
    "Every figure dates from before."
)
_RESCORED = (
    "Samples were removed from this run after training. The test scores and plots use what "
    "remains. The other figures, and the model, date from before."
)


@dataclass(frozen=True)
class Removed:
    """items: Of the gallery. samples: Of the run whose gallery it is."""

    items: int
    samples: int


def run_of(gallery: Gallery) -> Run | None:
    """The run whose own gallery this is, perhaps through a link."""
    for file in filter(None, (gallery.opened_as, gallery.path)):
        if file.name == layout.GALLERY and Run(file.parent).has(layout.SAMPLES):
            return Run.open(file.parent)
    return None


def remove(gallery: Gallery, name: Name, ids: list[int] | None = None) -> Removed:
    """All of a name, or some of its items. The run changes only if the gallery does."""
    is_gone = np.empty(0, bool)
    with ExitStack() as stack, ExitStack() as revising:
        if run := run_of(gallery):
            stack.enter_context(locked(run.path))
            samples = _as_named_now(stored := run.samples, gallery, name)
            is_disputed = under_two_names(stored)  # and so never enrolled
            is_gone = _rows_of(samples, is_disputed, run, gallery, name, ids)
        if run and is_gone.any():
            _write_without(run, samples, is_gone, name, revising.enter_context(run.revised()))
        stack.enter_context(on_signals(Request()))  # Ctrl-C must not come between the two
        items = gallery.remove(name) if ids is None else gallery.remove(ids=ids)
    return Removed(items, int(is_gone.sum()))


def is_in_run(gallery: Gallery, name: Name) -> bool:
    """A run may still hold someone who has left its gallery."""
    run = run_of(gallery)
    return bool(run and name in names_of(_as_named_now(run.samples, gallery, name)))


def _as_named_now(samples: Samples, gallery: Gallery, name: Name) -> Samples:
    """Photos that the run has under this name may be someone else's in the gallery."""
    rows = np.flatnonzero([own == name for own in names_of(samples)])
    owners = {item.source: item.name for item in gallery.list()} if len(rows) else {}
    own, labels = samples[rows], samples.labels.copy()
    prints, sources = own.columns()["fingerprints"], map(storable, own.sources)
    pairs = zip(prints, sources, strict=True)
    by_photo = {mark: owners[source] for mark, source in pairs if source in owners}
    labels[rows] = column(map(by_photo.get, prints, own.labels))
    return replace(samples, labels=labels)


def _rows_of(
    samples: Samples,
    is_disputed: np.ndarray,
    run: Run,
    gallery: Gallery,
    name: Name,
    ids: list[int] | None,
) -> np.ndarray:
    """Items may have been renamed since, so they are known by their source and their vector."""
    items, vectors = gallery.vectors(name)
    leaving = {i.source: v for i, v in zip(items, vectors, strict=True) if not ids or i.id in ids}
    is_gone, sources = np.zeros(len(samples), bool), list(map(storable, samples.sources))
    if rows := [row for row, source in enumerate(sources) if source in leaving]:
        gaps = run.embeddings[rows] - [leaving[sources[row]] for row in rows]
        is_gone[rows] = (gaps**2).sum(1) < ROUNDING
    if ids is None:
        is_gone |= [own == name for own in names_of(samples)]
        emptied = set(samples.labels[is_gone]) - set(samples.labels[~is_gone & ~is_disputed])
        is_gone |= [label in emptied for label in samples.labels]
    sets, exact = copy_sets(samples), LabelEncoder().encode(samples.columns()["fingerprints"])
    return np.isin(exact, exact[is_gone]) | (is_disputed & np.isin(sets, sets[is_gone]))


def _write_without(
    run: Run, samples: Samples, is_gone: np.ndarray, name: Name, revision: Run
) -> None:
    from resight.report.run_page import write_report  # torch and matplotlib

    kept, calibration = np.flatnonzero(~is_gone), run.calibration
    shutil.copyfile(run.file(layout.CONFIG), revision.path / layout.CONFIG)
    revision.save_samples(samples[kept])
    revision.save_embeddings(layout.EMBEDDINGS, run.embeddings[kept])
    if run.has(layout.HELD_OUT_EMBEDDINGS):
        revision.save_embeddings(layout.HELD_OUT_EMBEDDINGS, run.held_out_embeddings[kept])
    if run.has(layout.THUMBNAILS):
        Thumbnails(run.file(layout.THUMBNAILS)).save(revision.path / layout.THUMBNAILS, kept)
    if (keypoints := run.keypoints(kept)) is not None:
        write_keypoints(revision.path / layout.KEYPOINTS, keypoints)
    metrics, test = run.metrics, EvalSet.test(samples[kept])
    _write_log(run, samples[is_gone], name, _RESCORED if test.can_be_scored else _TOO_FEW, revision)
    metrics["caveats"] = list(dict.fromkeys([*metrics["caveats"], REMOVED]))
    if test.can_be_scored:
        metrics["test"] = test.scores(revision.held_out_embeddings[test.rows]).summary()
    write_json(revision.path / layout.METRICS, metrics)
    if run.format < 4:  # its calibration is worked out from the rows, so it must be kept now
        from resight.models.model import copy_with

        copy_with(calibration, run.file(layout.MODEL), revision.path / layout.MODEL)
    write_report(revision, calibration)


def _write_log(run: Run, gone: Samples, name: Name, note: str, revision: Run) -> None:
    """Less each note that speaks of them."""
    labels = (
        part for label in {name, *gone.labels} for part in (label, *str(label).split("/")[-1:])
    )
    words = {*map(str, labels), *(os.path.basename(str(path)) for path in gone.paths)}  # noqa: PTH119
    mention = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, filter(None, words)))})(?![^\W_])")
    log = [own for own in run.log if own.get("text") not in (_RESCORED, _TOO_FEW)]
    log = [own for own in log if not mention.search(own.get("text", ""))]
    log.append({"event": "note", **asdict(Note(note, warning=True))})
    (revision.path / layout.LOG).write_text("".join(f"{json.dumps(own)}\n" for own in log))
