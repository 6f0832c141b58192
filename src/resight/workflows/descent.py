"""Fitting by gradient descent: the run's own split, then any further folds, then any refit."""

import time
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import nn

from resight import runs
from resight.config import Config, seconds
from resight.data.protocol import Trial
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.data.split import all_for_training
from resight.events import Event, Listener, Note, Stepped, Working
from resight.models.backbones import OwnBackbone
from resight.models.model import pick_device
from resight.models.network import Network
from resight.runs import Run
from resight.team import Team
from resight.training.embedding import embed_rows
from resight.training.feed import Feed
from resight.training.learner import Learner
from resight.training.loop import Loop
from resight.training.start import OwnLoss, build_loss, build_network, standardised
from resight.workflows.fitting import Fitted, Models


class Descent:
    """Making one builds the network and the loss, so that a mistake shows before a run begins."""

    def __init__(
        self,
        config: Config,
        samples: Samples,
        inputs: np.ndarray,
        own_backbone: OwnBackbone | None,
        own_loss: OwnLoss | None,
        team: Team,
    ):
        self.config, self._samples, self._inputs, self._team = config, samples, inputs, team
        self._own_loss = own_loss
        torch.manual_seed(config.seed)
        if config.start_from:
            self._start = runs.load(config.start_from, "cpu", own_backbone).network
        else:
            self._start = build_network(config, inputs, own_backbone)
        self._random = torch.get_rng_state()
        self._first = self._parts(samples)

    def fit(self, folds: list[Samples], started: float, run: Run, emit: Listener) -> Models:
        refit = [all_for_training(self._samples)] * self.config.refit
        splits, spent = [self._samples, *folds, *refit], 0.0
        fitted: list[Fitted] = []
        for number, samples in enumerate(splits):
            is_refit = number > len(folds)
            if is_refit and not fitted[0].training["best_step"]:
                emit(Note("There is no refit, since training did not help.", warning=True))
                break
            stage = "Refitting" if is_refit else f"Fold {number + 1} of {len(folds) + 1}"
            untrained, learner, feed = self._parts(samples) if number else self._first
            loop = Loop(
                learner,
                feed,
                self._inputs,
                Trial.of(samples, VALIDATION),
                run.checkpoint(number),
                None if number else run.path / runs.MODEL,
                partial(_in_brief, stage, emit) if number else emit,
            )
            if loop.resumed:
                started, spent = started + spent - loop.at.seconds, loop.at.seconds
            if self._team.leads and not number:
                run.rewind_log(loop.at.step)
            loop.run(started, self._deadline(started, len(splits) - number))
            fitted.append(self._fitted(loop, untrained))
        scored, *others = fitted
        return Models(scored, others[: len(folds)], next(iter(others[len(folds) :]), None))

    def _deadline(self, started: float, trainings_left: int) -> float:
        """Each gets an equal part of the time that is left."""
        spent = time.monotonic() - started
        return (
            spent + (seconds(self.config.time) - spent) / trainings_left if self.config.time else 0
        )

    def _parts(self, samples: Samples) -> tuple[Network, Learner, Feed]:
        config, team, device = self.config, self._team, pick_device(self.config.device)
        torch.manual_seed(config.seed)
        torch.set_rng_state(self._random)
        untrained = self._start
        if not config.start_from:
            untrained = standardised(untrained, self._inputs, samples.rows_in(TRAIN))
        network = deepcopy(untrained).to(device)
        feed = Feed(samples, self._inputs, network, config, team)
        loss = build_loss(config, feed.classes, network.dim, self._own_loss)
        if team.size > 1:  # modules of the user's own were not seeded by us
            for module in (network, loss):
                module.load_state_dict(team.by_leader(partial(_on_cpu, module)))
        return untrained, Learner(network, loss, config, team), feed

    def _fitted(self, loop: Loop, untrained: Network) -> Fitted:
        at, best = loop.at, loop.best
        training = {"steps": at.step, "epochs": loop.epoch, "seconds": at.seconds}
        trained, before = (
            partial(embed_rows, network.to(best.device), self._inputs, team=self._team)
            for network in (best, untrained)
        )
        return Fitted(best, trained, before, None, training | {"best_step": at.best_step})


def _on_cpu(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: values.cpu() for name, values in module.state_dict().items()}


def _in_brief(stage: str, emit: Listener, event: Event) -> None:
    """The log and the curves are those of the run's own split."""
    if isinstance(event, Stepped):
        emit(Working(stage, round(100 * event.progress), 100))
    elif isinstance(event, Note):
        emit(Note(f"{stage}: {event.text}", event.warning))
