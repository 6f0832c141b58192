"""Fine-tune, or keep a backbone frozen? What untrained backbones make of the photos decides."""

import numpy as np

from resight.config import Config, layered
from resight.data.protocol import Trial
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.data.split import a_few_of
from resight.errors import InputError
from resight.events import Listener, Note
from resight.models.backbones import DINO, MOBILENET
from resight.team import Team
from resight.training import probe
from resight.training.defaults import make_plan
from resight.training.plan import Plan

_IDENTITIES = 30
_FEW_PHOTOS, _FEWEST_EPOCHS, _ENOUGH_EPOCHS = 1500, 4, 10
_CLEAR_LEAD, _GOOD_ALREADY = 0.05, 0.5  # in mAP


def better_plan(
    asked: Config, planned: Plan, samples: Samples, inputs: np.ndarray, team: Team, emit: Listener
) -> Plan | None:
    """None if the planned descent is the best bet."""

    def plan_with(**settings: str) -> Plan:
        split = {"validation_share": planned.config.validation_share}
        config = layered(asked.model_dump(), split, settings)
        return make_plan(config, planned.profile, planned.hardware, planned.repeats)

    frozen = plan_with(fit="whitening")
    trial = a_few_of(samples, samples.rows_in(TRAIN, VALIDATION), _IDENTITIES, asked.seed)
    is_few, tries_dino = frozen.training_samples < _FEW_PHOTOS, frozen.config.backbone is None
    if not (is_few or tries_dino) or not len(trial.rows):
        return None
    ours, dino = _untrained_map(planned.config, trial, inputs, team, emit), 0.0
    if tries_dino:
        try:
            config = Config(backbone=DINO, device=asked.device)
            dino = _untrained_map(config, trial, inputs, team, emit)
        except InputError as error:
            if team.size > 1:  # the others may have fetched it
                raise
            emit(Note(f"DINOv2 is left out. {str(error).splitlines()[0]}", warning=True))
            frozen = plan_with(fit="whitening", backbone=MOBILENET)
    # Where no backbone does well as it is, a few epochs of fine-tuning gain more than such a lead.
    can_learn = planned.epochs(planned.config.backbone or "", planned.area) >= _FEWEST_EPOCHS
    if dino > ours + _CLEAR_LEAD and (dino >= _GOOD_ALREADY or not can_learn):
        tuned = plan_with(backbone=DINO)
        if not is_few and tuned.epochs(DINO, max(tuned.area, frozen.area)) >= _ENOUGH_EPOCHS:
            tuned.overrule("it suits these photos best", backbone=DINO)
            return tuned
        reason = "DINOv2 suits these photos best, but fine-tuning it takes more photos or time"
    elif is_few and max(ours, dino) >= _GOOD_ALREADY:
        reason = "fine-tuning on so few photos tends to harm a backbone that does well already"
    else:
        planned.overrule("no untrained backbone suits these photos", fit="descent")
        return None
    frozen.overrule(reason, fit="whitening")
    return frozen


def _untrained_map(
    config: Config, trial: Trial, inputs: np.ndarray, team: Team, emit: Listener
) -> float:
    poolings = [(config.pool or "own", config.stripes or 1)]
    (option,) = probe.candidates(config, poolings, inputs, trial.rows, team, emit)
    score = team.by_leader(lambda: trial.scores(option.features.numpy()).map)
    emit(Note(f"Untrained, {option} scores mAP {100 * score:.1f} outside the test split."))
    return score
