"""Between reading and fitting: resolve the settings, decode, split and check."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.config.asked import Config
from resight.config.automatic import choose_batch, leaves_fit_open, make_plan
from resight.config.plan import Plan
from resight.config.settings import Augmentation, Splitting
from resight.config.values import pixels
from resight.data.eval_set import FEWEST, EvalSet, matchable
from resight.data.keypoints import with_keypoints
from resight.data.loading import cache
from resight.data.profile import profile
from resight.data.samples import SCORED, TEST, TRAIN, VALIDATION, Samples
from resight.data.split import other_folds, split
from resight.devices import pick_device
from resight.distributed import SINGLE_PROCESS, DistContext, dist_context
from resight.errors import InputError, counted, some_of
from resight.evaluation.caveats import SEEN, caveats_of, seen_caveat
from resight.evaluation.encounters import settle_encounters
from resight.events import Listener, Note, to_all, warn
from resight.fitting.backbone_selection import better_plan
from resight.fitting.hardware import examine
from resight.fitting.keypoint_trial import try_keypoints
from resight.runs import Run
from resight.runs.layout import SAMPLES
from resight.runs.lineage import seen_by


class Decoded(NamedTuple):
    samples: Samples
    inputs: np.ndarray
    caveats: list[str]


@dataclass(frozen=True)
class Prepared:
    """folds: The further splits of a cross-validation."""

    plan: Plan
    samples: Samples
    folds: list[Samples]
    inputs: np.ndarray
    caveats: list[str]

    @property
    def has_test(self) -> bool:
        """Whether the data brought its own test split, which no model may learn from."""
        return self.plan.profile.has_test


def resolve(
    found: Samples,
    asked: Config,
    spill: Path | None,
    emit: Listener,
    dist: DistContext = SINGLE_PROCESS,
    repeats: int = 1,
    divide: Callable[[Samples, Splitting, Listener], Samples] = split,
) -> tuple[Plan, Decoded]:
    """Choose the settings that were left open, and decode the samples at the chosen size.

    Backbones and keypoints may be tried, on samples that `divide` keeps out of the test split.
    """

    def decode(plan: Plan, emit: Listener) -> Decoded:
        size = pixels(plan.chosen.size) if plan.chosen.size and found.vectors is None else None
        samples, inputs = cache(found, size, asked, spill, emit)
        samples, caveats = settle_encounters(samples, 2 * FEWEST, emit)
        return Decoded(samples, inputs, caveats)

    if asked.start_from and asked.validation_share is None and _knows(asked.start_from, found):
        emit(Note("Chose validation_share=0: the earlier run has learnt these identities."))
        asked = asked.model_copy(update={"validation_share": 0})
    device = pick_device(asked.device)
    hardware = dist.from_main(lambda: examine(device, dist.world_size, timed=not asked.epochs))
    plan = make_plan(asked, profile(found), hardware, repeats)
    decoded = decode(plan, emit)
    _require_same_data(decoded.samples, dist)
    is_open, size, tried = leaves_fit_open(asked, plan.profile), plan.chosen.size, None
    if is_open or plan.chosen.keypoints:
        samples = divide(decoded.samples, plan.group(Splitting), to_all())
        plan = (is_open and better_plan(plan, samples, decoded.inputs, dist, emit)) or plan
        tried = try_keypoints(plan, samples, dist, emit) if plan.chosen.keypoints else None
    if plan.chosen.size != size:
        decoded = decode(plan, to_all())  # at its size, as a replay or a resume will
    return plan, decoded._replace(samples=replace(decoded.samples, keypoints=tried))


def split_up(plan: Plan, decoded: Decoded, emit: Listener) -> Prepared:
    """Hold identities out, check what is held out, and size the batches for what is left."""
    samples = split(decoded.samples, plan.group(Splitting), emit)
    folds = _folds(samples, plan, emit)
    caveats = decoded.caveats + _describe_split(samples, emit)
    if plan.asked.start_from and SEEN not in caveats:
        tested = samples if folds else samples[samples.rows_in(*SCORED)]
        if plan.repeats > 1:  # a choice among trainings rests on the validation identities
            tested = samples[samples.rows_in(VALIDATION, *SCORED)]
        caveats += seen_by(Run.open(plan.asked.start_from), tested, emit)
    if plan.chosen.fit == "descent":
        sizes = (np.bincount(each[each.rows_in(TRAIN)].codes) for each in (samples, *folds))
        choose_batch(plan, min(sizes, key=len))
    _announce(plan, emit)
    return Prepared(plan, samples, folds, decoded.inputs, caveats)


def with_every_keypoint(prepared: Prepared, emit: Listener, dist: DistContext) -> Prepared:
    """Before the training, so that its budget covers them."""
    if not prepared.plan.chosen.keypoints:
        return replace(prepared, samples=replace(prepared.samples, keypoints=None))
    return replace(prepared, samples=with_keypoints(prepared.samples, emit, dist))


def as_split_before(prepared: Prepared, run: Run) -> Prepared:
    """For a resume, whose data must be as it was."""
    before, is_old = dist_context().from_main(lambda: (run.samples, run.format < 4))
    samples = prepared.samples
    if is_old:  # it had other rules for the split, and would refit on a given test part
        prepared.plan.chosen.refit &= not prepared.has_test
        if len(before) == len(samples):
            samples = replace(samples, splits=before.splits, encounters=before.encounters)
    for name in ("labels", "fingerprints", "splits", "views"):
        if not np.array_equal(getattr(before, name), getattr(samples, name)):
            raise InputError(f"The data has changed since {run.path} began. Start a new run.")
    return replace(prepared, samples=samples)


def _knows(run: str, found: Samples) -> bool:
    """If so, validation would prefer the earlier model to any that had to do without them."""
    earlier = Run.open(run)
    if not (earlier.has(SAMPLES) and earlier.config.refit):
        return False
    pool = found[rows] if len(rows := found.rows_in(TRAIN)) else found
    return not set(earlier.samples.names).isdisjoint(pool.names)


def _folds(samples: Samples, plan: Plan, emit: Listener) -> list[Samples]:
    try:
        folds = other_folds(samples, plan.group(Splitting)) if plan.chosen.cross_validate else []
    except InputError as error:
        if plan.asked.cross_validate:
            raise InputError(
                f"Too few identities for --cross-validate. In one fold: {error}"
            ) from None
        plan.overrule("too few identities have a match", cross_validate=False)
        return []
    fair = [own for own in folds if plan.stands_without(set(own.labels[own.rows_in(TEST)]))]
    if swayed := len(folds) - len(fair):
        count = counted(swayed, "fold")
        emit(Note(f"Left out {count}, whose identities tipped the choice of how to fit."))
    return fair


def _require_same_data(samples: Samples, dist: DistContext) -> None:
    mine = samples.labels.tolist(), samples.columns()["fingerprints"].tolist()
    if dist.all_max(mine != dist.from_main(lambda: mine))[0]:
        raise InputError("The processes read different data. Give each machine the same copy.")


def _describe_split(samples: Samples, emit: Listener) -> list[str]:
    """Returns the caveats."""
    test = samples[samples.rows_in(*SCORED)]
    parts = {name: samples[samples.rows_in(name)] for name in (TRAIN, VALIDATION)} | {TEST: test}
    for name, part in parts.items():
        if len(part):
            emit(Note(f"{name.capitalize()}: {part.describe()}."))
    if not matchable(parts[TRAIN]).any():
        warn(emit, "No identity left for training has a match, so it can learn little.")
    seen = seen_caveat(test, samples[samples.rows_in(TRAIN, VALIDATION)], emit)
    return seen + caveats_of(EvalSet.test(samples), emit)


def _announce(plan: Plan, emit: Listener) -> None:
    asked = plan.asked
    for reason, settings in plan.reasons.items():
        emit(Note(f"Chose {'; '.join(f'{k}={v}' for k, v in settings.items())}: {reason}."))
    for_images = ["size", *Augmentation.model_fields]
    if not plan.profile.size and (idle := [name for name in for_images if getattr(asked, name)]):
        warn(emit, f"These settings do nothing to vectors: {some_of(idle, 7)}.")
    can_mirror = plan.chosen.fit == "descent" and plan.profile.size and not plan.profile.strokes
    if can_mirror and "mirror" not in asked.model_fields_set:
        emit(Note("Chose mirror=False: flanks differ. For people or vehicles, give --mirror."))
