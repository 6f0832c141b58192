"""Fitting by gradient descent: the run's own split, then any further folds, then any refit."""

import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from resight import runs
from resight.config import Config
from resight.data.samples import TRAIN, Samples
from resight.data.split import all_for_training
from resight.events import Event, Listener, Note, Stepped, Working
from resight.findings import Finding
from resight.models.backbones import OwnBackbone
from resight.models.model import pick_device
from resight.models.network import Network
from resight.runs import Run
from resight.team import Team
from resight.training.budget import Clock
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
            self._start = Run.open(config.start_from).model("cpu", own_backbone).network
        else:
            self._start = build_network(config, inputs, own_backbone)
        self._random = torch.get_rng_state()
        self._first = self._parts(samples)

    def fit(self, folds: list[Samples], started: float, run: Run, emit: Listener) -> Models:
        clock = Clock(started, 1 + len(folds) + self.config.refit)
        train = partial(self._train, run, clock)
        scored = train(self._samples, 0, emit)
        others = [
            train(fold, n, partial(in_brief, f"Fold {n + 1} of {len(folds) + 1}", emit))
            for n, fold in enumerate(folds, 1)
        ]
        if not self.config.refit:
            return Models(scored, others, None)
        # With nothing to validate on, it stops where validation stopped before.
        if until := scored.training["best_step"] / max(1, scored.training["steps"]):
            everything, brief = all_for_training(self._samples), partial(in_brief, "Refit", emit)
            refitted = train(everything, len(folds) + 1, brief, until)
            if refitted.training["steps"] >= scored.training["best_step"] / 2:
                return Models(scored, others, refitted)
        why = "the time ran out" if until else "training did not help"
        emit(Note(f"There is no refit, since {why}.", warning=True))
        return Models(scored, others, None)

    def fit_once(self, emit: Listener, checkpoint: Path | None = None) -> Fitted:
        """On its own split alone, with the whole budget from now, and outside any run folder."""
        untrained, learner, feed = self._first
        loop = Loop(learner, feed, self._inputs, self._samples, checkpoint, None, emit)
        loop.run(Clock(time.monotonic(), 1))
        return self._fitted(loop, untrained)

    def _train(
        self,
        run: Run,
        clock: Clock,
        samples: Samples,
        number: int,
        emit: Listener,
        until: float = 1,
    ) -> Fitted:
        untrained, learner, feed = self._parts(samples) if number else self._first
        files = run.checkpoint(number), None if number else run.path / runs.MODEL
        loop = Loop(learner, feed, self._inputs, samples, *files, emit)
        if self._team.leads and not number:
            run.rewind_log(loop.at.step)
        loop.run(clock, until)
        return self._fitted(loop, untrained)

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
        training["best_step"] = at.best_step
        trained, before = (
            partial(embed_rows, network.to(best.device), self._inputs, team=self._team)
            for network in (best, untrained)
        )
        return Fitted(best, trained, before, None, training, untrained, loop.monitor.watch.findings)


def _on_cpu(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: values.cpu() for name, values in module.state_dict().items()}


def in_brief(stage: str, emit: Listener, event: Event) -> None:
    """The log and the curves are those of the run's own split."""
    if isinstance(event, Stepped):
        emit(Working(stage, round(100 * event.progress), 100))
    elif isinstance(event, Note) and event.warning:
        emit(Note(f"{stage}: {event.text}", warning=True))
    elif isinstance(event, Finding):
        emit(Note(f"{stage}: {event}", warning=True))
