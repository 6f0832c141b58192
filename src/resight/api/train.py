"""`resight train`: read, resolve, split, fit, evaluate, calibrate, save."""

import time
from typing import Any

from resight.config.backbones import OwnBackbone
from resight.data.reading import Data, read
from resight.distributed import dist_context
from resight.events import Event, Listener, Working, log_notes, to_all
from resight.files import Place
from resight.fitting import request
from resight.fitting.calibrating import calibrate_models
from resight.fitting.fine_tuner import FineTuner
from resight.fitting.prepare import as_split_before, resolve, split_up, with_every_keypoint
from resight.fitting.results import evaluate_models, save_and_embed, save_results
from resight.fitting.whitening_fitter import WhiteningFitter
from resight.fitting.workspace import claimed_run, logged
from resight.models.model import Model
from resight.report.run_page import write_report
from resight.runs import Run, layout
from resight.training.building import OwnLoss


def train(
    data: Data,
    out: Place | None = None,
    *,
    config: Place | None = None,
    loss: str | OwnLoss | None = None,
    backbone: OwnBackbone | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_event: Listener = log_notes,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train on DATA, score on identities that training never saw, and write a run folder.

    Under torchrun, every process makes the same call.

    Args:
        data: A folder, a table, an .npz file of vectors, or a Dataset of (input, label).
        out: The run folder. The default is a new one under runs/.
        config: A TOML or JSON file of settings.
        loss: Text such as "arcface + 0.5 * triplet", where a name may be module:function; or any
            module that is called as `loss(embeddings, labels)`; or a function from
            (num_classes, dim) to such a module.
        backbone: A name; or a module from normalised inputs to features, which is copied.
        resume: Carry on from the checkpoint in `out`.
        overwrite: Replace the run in `out`.
        on_event: Hears the notes and the progress.
        started: When the time budget began, by `time.monotonic()`. The default is now.
        **settings: Any of train's flags, with _ for -. They win over the file's.
    """
    started = time.monotonic() if started is None else started
    asked = request.asked_for(config, settings | {"loss": loss, "backbone": backbone})
    own_backbone, own_loss = request.own_backbone(backbone), None if isinstance(loss, str) else loss
    dist, early = dist_context(), list[Event]()
    with claimed_run(data, out, resume, overwrite) as run:
        # The folder is left alone until everything has been checked, so the notes wait.
        emit = to_all(dist.on_main(on_event), early.append)
        asked = request.for_run(run, asked, own_loss, resume, emit)
        resume = resume and dist.from_main(lambda: run.has(layout.CHECKPOINT))

        found = read(data, asked, emit)
        plan, decoded = resolve(found, asked, run.path if dist.is_main else None, emit, dist)
        prepared = split_up(plan, decoded, emit)
        prepared = as_split_before(prepared, run) if resume else prepared

        emit(Working("Building the model"))
        samples, inputs = prepared.samples, prepared.inputs
        fitter = (
            FineTuner(plan.resolved(), samples, inputs, own_backbone, own_loss, dist)
            if plan.chosen.fit == "descent"
            else WhiteningFitter(plan, samples, inputs, own_backbone, dist, emit)
        )
        if resume:
            dist.from_main(lambda: run.save_samples(samples))  # they may have moved
        else:
            dist.from_main(lambda: run.start(fitter.settings, samples, early))

        with logged(run, asked.tensorboard, on_event) as emit:
            prepared = with_every_keypoint(prepared, emit, dist)
            models = fitter.fit(prepared, started, run, emit)

            emit(Working("Scoring the test identities"))
            embeddings = save_and_embed(run, models, len(samples), dist)
            held_out = embeddings.get(layout.HELD_OUT_EMBEDDINGS, embeddings[layout.EMBEDDINGS])
            metrics = evaluate_models(prepared, models, held_out)

            emit(Working("Calibrating the searches"))
            calibration, metrics["in_use"] = calibrate_models(
                prepared, models, held_out, metrics, emit
            )

            emit(Working("Writing the report"))
            model = Model(models.delivered.network, calibration)
            dist.from_main(lambda: save_results(run, prepared, model, embeddings, metrics))
            dist.from_main(lambda: write_report(run))
            dist.from_main(run.conclude)
    return run
