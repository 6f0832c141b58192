"""The training loop: step until the budget is spent, validating and saving on the way."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from resight.data.protocol import Trial
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.events import Listener, Note, Stepped, Validated
from resight.files import intact, replacing
from resight.metrics import evaluate
from resight.models.model import Model
from resight.sampling import PKSampler
from resight.training.budget import Budget
from resight.training.learner import Learner

_SECONDS_BETWEEN_REPORTS = 0.25


@dataclass
class Position:
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    best_step: int = 0
    best_map: float = -1.0


@dataclass
class Loop:
    learner: Learner
    samples: Samples
    inputs: np.ndarray
    checkpoint: Path
    best_model: Path
    emit: Listener

    def __post_init__(self) -> None:
        config = self.learner.config
        assert config.p
        assert config.k
        self.rows = self.samples.rows_in(TRAIN)
        self.labels = self.samples[self.rows].codes
        self.sampler = PKSampler(self.labels, config.p, config.k, config.seed)
        self.validation = Trial.of(self.samples, VALIDATION)
        self.at = self._restored() if self.checkpoint.exists() else Position()

    def run(self, started: float) -> dict[str, Any]:
        """Train, from the checkpoint if there is one. Returns how it went."""
        at = self.at
        budget = Budget(self.learner.config, len(self.sampler), started - at.seconds)
        if self.checkpoint.exists():
            budget.validated(at.step, took=at.validation_seconds)
        else:
            self._validate(budget)  # the untrained model is a candidate too
        budget.begin(at.step, at.progress)
        self.learner.resume_training()
        batches, reported, validated = self._batches(), 0.0, at.step
        while at.progress < 1 and (progress := budget.progress(at.step)) < 1:
            batch = next(batches)
            at.step, at.progress = at.step + 1, progress
            loss = self.learner.step(
                self.inputs[self.rows[batch]], self.labels[batch], at.step, progress
            )
            if budget.spent - reported > _SECONDS_BETWEEN_REPORTS:
                self._report(loss, budget)
                reported = budget.spent
            if budget.validation_due(at.step) and budget.progress(at.step) < 0.95:
                self._validate(budget)
                validated = at.step
        at.progress = 1.0
        if at.step > validated:
            self._report(loss, budget)
            self._validate(budget)
        if not at.step:
            self.emit(Note("The time ran out before the first step: give more --time.", True))
        elif not at.best_step:
            self.emit(Note("Training did not beat the untrained model, so that one is kept.", True))
        spent = {"steps": at.step, "epochs": self._epoch, "seconds": at.seconds}
        return spent | {"best_step": at.best_step}

    @property
    def _epoch(self) -> float:
        return self.at.step / len(self.sampler)

    def _batches(self) -> Iterator[list[int]]:
        first_epoch, done = divmod(self.at.step, len(self.sampler))
        for epoch in count(first_epoch):
            self.sampler.set_epoch(epoch)
            yield from islice(self.sampler, done if epoch == first_epoch else 0, None)

    def _report(self, loss: torch.Tensor, budget: Budget) -> None:
        step, epoch = self.at.step, self._epoch
        stats = {name: float(value) for name, value in self.learner.loss.stats.items()}
        left = max(0.0, budget.seconds_left(step))
        self.emit(Stepped(step, epoch, self.at.progress, left, self.learner.lr, float(loss), stats))

    def _validate(self, budget: Budget) -> None:
        began, at, model = time.monotonic(), self.at, Model(self.learner.network)
        scores = evaluate(
            **self.validation.arguments(model.embed_inputs(self.inputs, self.validation.rows))
        )
        # On a tie, as when few identities are all told apart, the more trained model wins.
        if best := scores.map >= at.best_map:
            at.best_step, at.best_map = at.step, scores.map
            model.save(self.best_model)
        figures = scores.map, scores.recall_at(1), scores.identities, scores.gallery_size
        self.emit(Validated(at.step, self._epoch, *figures, best))
        at.seconds, at.validation_seconds = budget.spent, time.monotonic() - began
        self._save()
        budget.validated(at.step, took=time.monotonic() - began)
        self.learner.resume_training()

    def _save(self) -> None:
        state = {"position": asdict(self.at), "random": torch.get_rng_state()}
        with replacing(self.checkpoint) as file:
            torch.save(state | self.learner.state_dict(), file)

    def _restored(self) -> Position:
        with intact(self.checkpoint):
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        self.learner.load_state_dict(state)
        torch.set_rng_state(state["random"])
        return Position(**state["position"])
