"""`resight train`: read, split, train, score, report."""

import os
import time as clock
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from resight import losses, runs
from resight.config import Config, layered, read_settings
from resight.errors import InputError, some_of
from resight.events import Event, Listener, Note, Working, log_notes
from resight.models.backbones import MLP, SMALL
from resight.models.model import Model, pick_device
from resight.models.network import Architecture, Network
from resight.runs import Run
from resight.training.learner import Learner
from resight.training.loop import Loop
from resight.workflows.finish import finish
from resight.workflows.prepare import Prepared, prepare

OwnLoss = nn.Module | Callable[[int, int], nn.Module]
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
    started = clock.monotonic() if started is None else started
    own_loss = None if isinstance(loss, str) else loss
    from_file = read_settings(Path(config).expanduser()) if config else {}
    asked = layered(from_file, settings | {"loss": _OWN_LOSS if own_loss is not None else loss})
    if resume and (overwrite or out is None):
        raise InputError(
            "--resume needs the run's folder as --out, and cannot go with --overwrite."
        )
    run = Run(
        runs.free_path(Path(data).expanduser().resolve().stem)
        if out is None
        else Path(out).expanduser()
    )
    with run.claimed(), torch.random.fork_rng(devices=[]):
        if resume:
            asked = _as_before(Run.open(run), asked)
        elif run.is_occupied() and not (overwrite and run.has(runs.MANIFEST)):
            other = (
                "--resume, --overwrite or another --out"
                if run.has(runs.MANIFEST)
                else "another --out"
            )
            raise InputError(f"{run.path} is not empty. Give {other}.")
        if asked.loss == _OWN_LOSS and own_loss is None:
            raise InputError("This run's loss was a Python object: pass it again as loss=.")
        _Job(run, own_loss, resume, on_event).do(data, asked, started)
    return run


@dataclass
class _Job:
    run: Run
    own_loss: OwnLoss | None
    resume: bool
    on_event: Listener

    def do(self, data: str | os.PathLike[str], asked: Config, started: float) -> None:
        early: list[Event] = []  # the folder is left alone until everything has been checked

        def hold(event: Event) -> None:
            early.append(event)
            self.on_event(event)

        device = pick_device(asked.device)
        if asked.loss and self.own_loss is None:
            losses.parse(asked.loss, num_classes=2, dim=2)  # a slip shows before the long decoding
        prepared = prepare(data, asked, device.type != "cpu", self.run.path, hold)
        hold(Working("Building the model"))
        learner = self._learner(prepared, device)
        untrained = Model(deepcopy(learner.network))
        if self.resume:
            _require_same_data(self.run, prepared)
        loop = self._loop(learner, prepared, early)
        position = loop.run(started)
        trained_for = clock.monotonic() - started
        if not position.step:
            self._emit(Note("The time ran out before the first step: give a larger --time.", True))
        elif not position.best_step:
            self._emit(
                Note(
                    "Training did not beat the untrained model on validation, so that one is kept.",
                    True,
                )
            )
        epochs = position.step / len(loop.sampler)
        training = {
            "steps": position.step,
            "epochs": epochs,
            "best_step": position.best_step,
            "seconds": max(position.seconds, trained_for),
        }
        finish(self.run, prepared, untrained, training, self._emit)

    def _learner(self, prepared: Prepared, device: torch.device) -> Learner:
        config, inputs = prepared.config, prepared.inputs
        torch.manual_seed(config.seed)
        architecture = Architecture(config.backbone or "", inputs.shape[1:3], config.dim or 0)
        network = Network(architecture, config.pretrained, config.weights)
        if config.backbone in (SMALL, MLP):
            rows = prepared.training_rows
            network.standardise_on(inputs[rows[:: len(rows) * inputs[0].size // 2**22 + 1]])
        classes = len(set(prepared.samples.labels[prepared.training_rows]))
        if self.own_loss is None:
            loss = losses.parse(config.loss or "", classes, network.dim)
        elif isinstance(self.own_loss, nn.Module):
            loss = losses.WeightedSum(self.own_loss)
        else:
            loss = losses.WeightedSum(self.own_loss(classes, network.dim))
        return Learner(network.to(device), loss, config)

    def _loop(self, learner: Learner, prepared: Prepared, early: list[Event]) -> Loop:
        run = self.run
        if not (self.resume and run.has(runs.CHECKPOINT)):
            run.start(prepared.config, prepared.samples)
            for event in early:
                run.record(event)
        loop = Loop(
            learner,
            prepared.samples,
            prepared.inputs,
            run.path / runs.CHECKPOINT,
            run.path / runs.MODEL,
            self._emit,
        )
        run.rewind_log(loop.at.step)
        return loop

    def _emit(self, event: Event) -> None:
        self.run.record(event)
        self.on_event(event)


def _as_before(run: Run, asked: Config) -> Config:
    before = run.config
    changes = [
        f"{name} was {getattr(before, name)}, not {value}"
        for name, value in asked.model_dump(exclude_unset=True, exclude_none=True).items()
        if name != "device" and value != getattr(before, name)
    ]
    if changes:
        raise InputError(
            f"A resumed run keeps its settings: {some_of(changes)}. Drop these, or start a new run."
        )
    return layered(before.model_dump(), {"device": asked.device})


def _require_same_data(run: Run, prepared: Prepared) -> None:
    before, now = run.samples.columns(), prepared.samples.columns()
    if not all(
        np.array_equal(before[name], now[name]) for name in ("labels", "fingerprints", "splits")
    ):
        raise InputError(
            f"The data has changed since {run.path} began, so it cannot resume. Start a new run."
        )
