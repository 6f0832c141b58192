"""`resight train`: read, split, train, score, report."""

import os
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from resight import losses, runs
from resight.config import Config, layered, read_settings
from resight.data.samples import Samples
from resight.errors import InputError, some_of
from resight.events import Event, Listener, Note, Working, log_notes, to_all
from resight.models.model import Model
from resight.runs import Run
from resight.training.loop import Loop
from resight.training.setup import OwnLoss, build_learner
from resight.workflows.finish import finish
from resight.workflows.prepare import prepare

_OWN_LOSS = "(given in Python)"


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    loss: str | OwnLoss | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_event: Listener = log_notes,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train on DATA, score on identities that training never saw, and write a run folder.

    Args:
        data: A folder of images, or an .npz file of vectors.
        out: The run folder. The default is a new one under runs/.
        config: A TOML or JSON file of settings.
        loss: Text such as "arcface + 0.5 * triplet"; or any module that is called as
            `loss(embeddings, labels)`; or a function from (num_classes, dim) to such a module.
        resume: Carry on from the checkpoint in `out`.
        overwrite: Replace the run in `out`.
        on_event: Hears the notes and the progress.
        started: When the time budget began, by `time.monotonic()`. The default is now.
        **settings: Any field of `resight.config.Config`. They win over the file's.
    """
    started = time.monotonic() if started is None else started
    own_loss = None if isinstance(loss, str) else loss
    from_file = read_settings(Path(config).expanduser()) if config else {}
    asked = layered(from_file, settings | {"loss": loss if own_loss is None else _OWN_LOSS})
    if resume and (overwrite or out is None):
        raise InputError("--resume needs the run's folder as --out, and no --overwrite.")
    run = Run(Path(out or runs.free_path(Path(data).resolve().stem)).expanduser())
    with run.claimed(again=resume or overwrite), torch.random.fork_rng(devices=[]):
        asked = _as_before(run, asked) if resume else asked
        if own_loss is None and asked.loss:
            _check_loss(asked.loss)
        early: list[Event] = []  # the folder is left alone until everything has been checked
        prepared = prepare(data, asked, run.path, to_all(on_event, early.append))
        samples, inputs = prepared.samples, prepared.inputs
        on_event(Working("Building the model"))
        learner = build_learner(prepared.config, samples, inputs, own_loss)
        untrained = Model(deepcopy(learner.network))
        if resume:
            _continue_on(run, samples)
        else:
            run.start(prepared.config, samples)
            for event in early:
                run.record(event)
        emit = to_all(run.record, on_event)
        loop = Loop(
            learner, samples, inputs, run.path / runs.CHECKPOINT, run.path / runs.MODEL, emit
        )
        run.rewind_log(loop.at.step)
        try:
            finish(run, prepared, untrained, loop.run(started), emit)
        except KeyboardInterrupt:
            on_event(Note(f"Stopped. To carry on, repeat with --out {run.path} --resume."))
            raise
    return run


def _check_loss(text: str) -> None:
    """A slip should show before the long decoding."""
    if text == _OWN_LOSS:
        raise InputError("This run's loss was a Python object: pass it again as loss=.")
    losses.parse(text, num_classes=2, dim=2)


def _as_before(run: Run, asked: Config) -> Config:
    if not run.has(runs.CHECKPOINT):
        raise InputError(f"{run.path} has no checkpoint to resume from. Start a new run.")
    before = Run.open(run).config
    changes = [
        f"{name} was {getattr(before, name)}, not {value}"
        for name, value in asked.model_dump(exclude_unset=True, exclude_none=True).items()
        if name != "device" and value != getattr(before, name)
    ]
    if changes:
        raise InputError(f"A resumed run keeps its settings, so drop these: {some_of(changes)}.")
    return layered(before.model_dump(), {"device": asked.device})


def _continue_on(run: Run, samples: Samples) -> None:
    before = run.samples
    for name in ("labels", "fingerprints", "splits", "views"):
        if not np.array_equal(getattr(before, name), getattr(samples, name)):
            raise InputError(f"The data has changed since {run.path} began. Start a new run.")
    run.save_samples(samples)  # they may have moved
