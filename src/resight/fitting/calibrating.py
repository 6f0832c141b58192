"""After the last step: rehearse searches, to weigh keypoints, to calibrate and to forecast."""

from dataclasses import replace
from typing import Any

import numpy as np

from resight.config.settings import Splitting
from resight.data.eval_set import FEWEST
from resight.data.samples import SCORED, VALIDATION, Samples
from resight.data.split import all_for_training, has_chosen
from resight.evaluation.calibration import (
    calibrate,
    held_out_rows,
    is_one_sitting,
    rehearsal_of,
    rehearsal_on_held_out,
)
from resight.evaluation.caveats import ENOUGH_IDENTITIES
from resight.events import Listener, Note, Working, to_all
from resight.fitting.fitted import HeldBack, Models
from resight.fitting.prepare import Prepared
from resight.matching.calibration import Calibration
from resight.matching.forecast import Doubt, forecast
from resight.matching.rehearsal import Rehearsal
from resight.runs import Run
from resight.runs.lineage import seen_by


def calibrate_models(
    prepared: Prepared, models: Models, scored: np.ndarray, metrics: dict[str, Any], emit: Listener
) -> tuple[Calibration, dict[str, Any] | None]:
    """The calibration, and the forecast unless no identity has two encounters."""
    samples, config, everything = prepared.samples, prepared.plan.chosen, np.arange(len(scored))
    # Whitening learns from the validation identities, as does the one training of a given split.
    with_validation = config.fit == "descent" and not (prepared.has_test and config.refit)
    vectors = [scored, *(fitted.embed(everything) for fitted in models.folds)]
    held_out = [
        rehearsal_on_held_out(fold, own, held_out_rows(fold, with_validation))
        for fold, own in zip([samples, *prepared.folds], vectors, strict=True)
    ]
    rehearsal = held_out[0]
    if (back := models.held_back) and samples[back.rows].identities >= FEWEST:
        rehearsal = rehearsal_of(samples, back.embed(everything), back.rows, back.rows)
    fused = _with_fusion(rehearsal, rehearsal is not held_out[0], samples, models, emit)
    one_sitting = is_one_sitting(samples, metrics, samples.vectors is None)
    probes, is_seen = samples[rehearsal.known], False
    if config.start_from and len(probes):
        is_seen = bool(seen_by(Run.open(config.start_from), probes, to_all()))
    is_like_use = not (one_sitting or is_seen)
    calibration = calibrate(held_out, rehearsal, prepared.caveats, is_like_use, fused)
    rehearsal = fused or rehearsal
    chose = has_chosen(samples[rehearsal.known], prepared.plan.group(Splitting))
    rehearsal = replace(rehearsal, known=rehearsal.known[~chose])
    if not len(rehearsal.known):
        return calibration, None
    in_use = forecast(rehearsal, calibration)
    if fused:
        in_use["top1_without_keypoints"] = forecast(
            replace(fused, known=rehearsal.known, fusion=None), calibration
        )["top1"]
    doubts = {
        Doubt.ONE_SITTING: one_sitting,
        Doubt.SEEN_BEFORE: is_seen,
        Doubt.FEW_IDENTITIES: in_use["probed_identities"] < ENOUGH_IDENTITIES,
    }
    apart = "photo" if samples.cameras is None else "camera"
    return calibration, in_use | {
        "held_back_by": apart if samples.days is None else "day",
        "doubts": [doubt.value for doubt, holds in doubts.items() if holds],
    }


def _with_fusion(
    rehearsal: Rehearsal, is_held_back: bool, samples: Samples, models: Models, emit: Listener
) -> Rehearsal | None:
    """None if keypoints do not help. No test identity has a say in that, or in their weights."""
    if samples.keypoints is None:
        return None
    emit(Working("Weighing the keypoints"))
    trial = fused = rehearsal.with_keypoints(samples.keypoints)
    tested = samples.rows_in(*SCORED)
    if not is_held_back:
        # The rehearsal is then the scored model's, and has its embeddings already.
        embed = rehearsal.vectors.__getitem__
        back = models.validated or HeldBack(samples.rows_in(VALIDATION), embed)
        vectors = back.embed(np.arange(len(samples)))
        trial = rehearsal_on_held_out(all_for_training(samples, tested), vectors, back.rows)
        trial = trial.with_keypoints(samples.keypoints)
    if not len(probes := np.setdiff1d(trial.known, tested)):
        emit(Note("Keypoints are left out: no photos were held back to weigh them on."))
    elif not (fusion := trial.best_fusion(probes)):
        emit(Note("Keypoints are left out: they add nothing to the embedding on held-out photos."))
    else:
        return replace(fused, fusion=fusion)
    return None
