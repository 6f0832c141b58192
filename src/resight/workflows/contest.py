"""Fine-tune, or keep a backbone frozen? What untrained backbones make of the photos decides."""

from dataclasses import replace

import numpy as np

from resight.config import Config, layered
from resight.data.protocol import FEWEST, Trial, matchable
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.events import Listener, Note
from resight.labels import Groups
from resight.models.backbones import DINO
from resight.team import Team
from resight.training import probe
from resight.training.defaults import make_plan
from resight.training.plan import Plan

_IDENTITIES, _EACH = 30, 8
_FEW_PHOTOS = 1500
_CLEAR_LEAD, _GOOD_ALREADY = 0.05, 0.5  # in mAP


def whitening_plan(
    asked: Config, descent: Plan, samples: Samples, inputs: np.ndarray, team: Team, emit: Listener
) -> Plan | None:
    """None if the planned descent is the better bet."""
    kept = {"fit": "whitening", "validation_share": descent.config.validation_share}
    plan = make_plan(layered(asked.model_dump(), kept), descent.profile, descent.hardware)
    is_few, tries_dino = plan.training_samples < _FEW_PHOTOS, plan.config.backbone is None
    if not (is_few or tries_dino) or not len(rows := _probed_rows(samples, asked.seed)):
        return None
    trial, maps = Trial.of(replace(samples[rows], splits=None)), []
    for config in [descent.config, *[Config(backbone=DINO, device=asked.device)] * tries_dino]:
        poolings = [(config.pool or "own", config.stripes or 1)]
        (option,) = probe.candidates(config, poolings, inputs, rows, team, emit)
        maps.append(trial.scores(option.features.numpy()).map)
        emit(Note(f"Untrained, {option} scores mAP {100 * maps[-1]:.1f} outside the test split."))
    planned, best = team.by_leader(lambda: (maps[0], max(maps)))
    if best > planned + _CLEAR_LEAD:
        reason = "DINOv2 suits these photos, and is too slow to fine-tune"
    elif is_few and best >= _GOOD_ALREADY:
        reason = "fine-tuning on so few photos tends to harm a backbone that does well already"
    else:
        descent.reasons["no frozen backbone suits these photos"] = {"fit": "descent"}
        return None
    plan.reasons = {reason: {"fit": "whitening"}} | plan.reasons
    return plan


def _probed_rows(samples: Samples, seed: int) -> np.ndarray:
    """A few photos each of a few identities that are not for testing, or none if none match."""
    rows = samples.rows_in(TRAIN, VALIDATION)
    groups, usable = Groups.of(samples[rows].codes), np.flatnonzero(matchable(samples[rows]))
    if len(usable) < FEWEST:
        return rows[:0]
    chosen = map(groups.rows, np.random.default_rng(seed).permutation(usable)[:_IDENTITIES])
    rows = rows[np.concatenate([own[:: -(-len(own) // _EACH)] for own in chosen])]
    return rows if matchable(samples[rows]).any() else rows[:0]
