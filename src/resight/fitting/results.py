"""After the last step: score the test identities, and fill the run folder."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from resight.data.eval_set import EvalSet
from resight.data.keypoints import write_keypoints
from resight.data.samples import VALIDATION
from resight.data.thumbnails import write_thumbnails
from resight.distributed import DistContext
from resight.files import write_json
from resight.fitting.fitted import Embed, Models
from resight.fitting.prepare import Prepared
from resight.metrics import Scores
from resight.models.model import Model
from resight.runs import Run, layout


def save_and_embed(
    run: Run, models: Models, count: int, dist: DistContext
) -> dict[str, np.ndarray]:
    """Save the models that the run keeps. Returns their embeddings, by the name of their file."""
    kept = {layout.MODEL: models.scored}
    if models.refitted:
        kept = {layout.HELD_OUT_MODEL: models.scored, layout.MODEL: models.refitted}
    for name, fitted in kept.items():
        dist.from_main(partial(Model(fitted.network).save, run.path / name))
    return {layout.EMBEDDINGS_BY[name]: own.embed(np.arange(count)) for name, own in kept.items()}


def evaluate_models(prepared: Prepared, models: Models, embeddings: np.ndarray) -> dict[str, Any]:
    """What metrics.json holds, but for the forecast. The embeddings are the scored model's."""
    samples, scored, embedded = prepared.samples, models.scored, embeddings.__getitem__
    test = {
        "test": [_scores(EvalSet.test(samples), embedded)],
        "untrained": [_scores(EvalSet.test(samples), scored.embed_untrained)],
    }
    validation = scored.validation
    if not validation and len(samples.rows_in(VALIDATION)):
        validation = _scores(EvalSet.validation(samples), embedded)
    metrics: dict[str, Any] = {name: scores[0].summary() for name, scores in test.items()}
    metrics["validation"] = validation.summary() if validation else None
    for fold, fitted in zip(prepared.folds, models.folds, strict=True):
        test["test"].append(_scores(EvalSet.test(fold), fitted.embed))
        test["untrained"].append(_scores(EvalSet.test(fold), fitted.embed_untrained))
    if prepared.folds:
        pooled = {name: Scores.pooled(scores).summary() for name, scores in test.items()}
        metrics["cross_validation"] = {"folds": len(prepared.folds) + 1, **pooled}
    last = [scored, *models.folds, models.refitted]
    seconds = max(fitted.training["seconds"] for fitted in last if fitted)
    training = scored.training | {"seconds": seconds, "refitted": bool(models.refitted)}
    training["refit_epochs"] = models.refitted.training["epochs"] if models.refitted else 0
    findings = list(map(asdict, scored.findings))
    return metrics | {"caveats": prepared.caveats, "findings": findings, "training": training}


def _scores(eval_set: EvalSet, embed: Embed) -> Scores:
    return eval_set.scores(embed(eval_set.rows))


def save_results(
    run: Run,
    prepared: Prepared,
    delivered: Model,
    embeddings: dict[str, np.ndarray],
    metrics: dict[str, Any],
) -> None:
    for name, rows in embeddings.items():
        run.save_embeddings(name, rows)
    delivered.save(run.path / layout.MODEL)
    write_json(run.path / layout.METRICS, metrics)
    if delivered.uses_keypoints:
        write_keypoints(run.path / layout.KEYPOINTS, prepared.samples.columns()["keypoints"])
    if (sketches := prepared.samples.sketches) is not None:
        write_thumbnails(run.path / layout.THUMBNAILS, prepared.inputs, sketches)
