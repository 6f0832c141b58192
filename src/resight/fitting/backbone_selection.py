"""Fine-tune, or keep a backbone frozen? What untrained backbones make of the photos decides."""

from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from resight.config.asked import merge_configs
from resight.config.automatic import make_plan
from resight.config.backbones import CONVNEXT, DINO, MOBILENET
from resight.config.plan import Plan
from resight.config.settings import ModelSettings
from resight.data.eval_set import EvalSet
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.data.split import a_few_of
from resight.distributed import DistContext
from resight.errors import InputError
from resight.events import Listener, Note, warn
from resight.fitting import probe

_IDENTITIES = 30
_FEW_PHOTOS, _FEWEST_EPOCHS, _ENOUGH_EPOCHS = 1500, 4, 10
_CLEAR_LEAD, _GOOD_ALREADY = 0.05, 0.5  # in mAP
_Leader = Enum("_Leader", ["DINO", "CONVNEXT", "ANY_FROZEN", "NONE"])
_LARGE = {DINO: "DINOv2", CONVNEXT: "ConvNeXt"}


def better_plan(
    planned: Plan, samples: Samples, inputs: np.ndarray, dist: DistContext, emit: Listener
) -> Plan | None:
    """None if the planned fine-tuning is the best bet."""
    asked = planned.asked

    def plan_with(**settings: str) -> Plan:
        split = {"validation_share": planned.chosen.validation_share}
        config = merge_configs(asked.given, split, settings)
        return make_plan(config, planned.profile, planned.hardware, planned.repeats)

    frozen = plan_with(fit="whitening")
    eval_set = a_few_of(samples, samples.rows_in(TRAIN, VALIDATION), _IDENTITIES, asked.seed)
    is_few, tries_large = frozen.training_samples < _FEW_PHOTOS, frozen.chosen.backbone is None
    if not (is_few or tries_large) or not len(eval_set.rows):
        return None
    untrained = partial(_untrained, asked.device, eval_set, inputs, dist, emit)
    ours, large = untrained(planned.group(ModelSettings)), {}
    can_learn = planned.epochs(planned.chosen.backbone, planned.area) >= _FEWEST_EPOCHS
    is_hopeless = (
        can_learn and dist.from_main(lambda: eval_set.scores(ours).map) < _GOOD_ALREADY / 2
    )
    for name in _LARGE if tries_large and not is_hopeless else ():
        try:
            large[name] = untrained(ModelSettings(backbone=name))
        except InputError as error:
            if dist.world_size > 1:  # the others may have fetched it
                raise
            warn(emit, f"{_LARGE[name]} is left out. {str(error).splitlines()[0]}")
    if tries_large and DINO not in large:
        frozen = plan_with(fit="whitening", backbone=MOBILENET)

    def leader_among(rows: np.ndarray) -> _Leader | None:
        if not (part := EvalSet.of(eval_set.samples[rows])).can_be_scored:
            return None
        features = ours, *map(large.get, _LARGE)
        maps = dist.from_main(
            lambda: [0 if own is None else part.scores(own[rows]).map for own in features]
        )
        return _leader(*maps, is_few=is_few, can_learn=can_learn)

    leader, better = leader_among(np.arange(len(eval_set))), None
    if leader in (_Leader.DINO, _Leader.CONVNEXT):
        name = DINO if leader == _Leader.DINO else CONVNEXT
        tuned = plan_with(backbone=name)
        if not is_few and tuned.epochs(name, max(tuned.area, frozen.area)) >= _ENOUGH_EPOCHS:
            (better := tuned).overrule("it suits these photos best", backbone=name)
        else:
            better = frozen if name == DINO else plan_with(fit="whitening", backbone=name)
            reason = "suits these photos best, but fine-tuning it takes more photos or time"
            better.overrule(f"{_LARGE[name]} {reason}", fit="whitening")
    elif leader == _Leader.ANY_FROZEN:
        reason = "fine-tuning on so few photos tends to harm a backbone that does well already"
        (better := frozen).overrule(reason, fit="whitening")
    else:
        planned.overrule("no untrained backbone suits these photos", fit="descent")

    def stands_without(names: set[Any]) -> bool:
        other = leader_among(np.flatnonzero([own not in names for own in eval_set.samples.labels]))
        # With few photos, either leader means whitening.
        return other == leader or (is_few and {other, leader} == {_Leader.DINO, _Leader.ANY_FROZEN})

    (better or planned).stands_without = stands_without
    return better


def _leader(
    ours: float, dino: float = 0, convnext: float = 0, *, is_few: bool, can_learn: bool
) -> _Leader:
    best = max(dino, convnext)
    # Where no backbone does well as it is, a few epochs of fine-tuning gain more than such a lead.
    if best > ours + _CLEAR_LEAD and (best >= _GOOD_ALREADY or not can_learn):
        return _Leader.DINO if best == dino else _Leader.CONVNEXT
    return _Leader.ANY_FROZEN if is_few and max(ours, best) >= _GOOD_ALREADY else _Leader.NONE


def _untrained(
    device: str | None,
    eval_set: EvalSet,
    inputs: np.ndarray,
    dist: DistContext,
    emit: Listener,
    model: ModelSettings,
) -> np.ndarray:
    poolings = [(model.pool, model.stripes)]
    (option,) = probe.candidates(model, poolings, inputs, eval_set.rows, dist, emit, device)
    score = eval_set.scores(features := option.features.numpy()).map
    emit(Note(f"Untrained, {option} scores mAP {100 * score:.1f} outside the test split."))
    return features
