"""Fine-tuning in stages: the run's own split, any further folds, and then every identity."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from resight.config.backbones import OwnBackbone
from resight.config.plan import MEASURING_SHARE
from resight.config.settings import FineTuningSettings
from resight.data.samples import SCORED, TRAIN, VALIDATION, Samples
from resight.data.split import all_for_training, later_sightings, untaught
from resight.devices import pick_device
from resight.distributed import SINGLE_PROCESS, DistContext
from resight.events import Event, Listener, Note, Stepped, Working, warn
from resight.findings import Finding
from resight.fitting.fitted import Fitted, HeldBack, Models
from resight.fitting.prepare import Prepared
from resight.metrics import evaluate
from resight.models.network import Network
from resight.runs import Run, layout
from resight.training.budget import Clock, Phase
from resight.training.building import OwnLoss, build_loss, build_network, standardised
from resight.training.embedding import embed_augmented, embed_rows
from resight.training.loader import TrainLoader
from resight.training.loop import TrainLoop
from resight.training.trainer import Trainer

# The share of the schedule after which the delivered model is given what was held back from it.
_HELD_BACK_UNTIL = 0.8
_PHASES = [_HELD_BACK_UNTIL, 1 - _HELD_BACK_UNTIL]
_NO_ROWS = np.empty(0, int)
_CLEARLY_EARLY = 0.6  # as a share of the steps, for a best model
_WHITENING_SHARE = 0.04  # of the time


class FineTuner:
    """Making one builds the network and the loss, so that a mistake shows before a run begins."""

    def __init__(
        self,
        settings: FineTuningSettings,
        samples: Samples,
        inputs: np.ndarray,
        own_backbone: OwnBackbone | None,
        own_loss: OwnLoss | None = None,
        dist: DistContext = SINGLE_PROCESS,
    ):
        self.settings, self._samples, self._inputs, self._dist = settings, samples, inputs, dist
        self._own_loss, self._shrinkage = own_loss, settings.model.shrinkage
        torch.manual_seed(settings.splitting.seed)
        if settings.model.start_from:
            self._start = Run.open(settings.model.start_from).model("cpu", own_backbone).network
        else:
            self._start = build_network(settings.model, inputs, own_backbone)
        self._random = torch.get_rng_state()
        build_loss(settings, samples[samples.rows_in(TRAIN)].identities, self._start.dim, own_loss)

    def fit(self, prepared: Prepared, started: float, run: Run, emit: Listener) -> Models:
        """Train the measuring model, which is scored, and any folds. Then refit it on everyone,
        less some `held` rows that calibrate it, and end the refit's schedule with those too.
        """
        samples, splits = self._samples, [self._samples, *prepared.folds]
        if prepared.has_test and self.settings.splitting.refit and len(samples.rows_in(VALIDATION)):
            clock = self._clock(started, _PHASES)
            return self._with_validation_last(run, clock, emit)
        refits = self.settings.splitting.refit and not prepared.has_test
        shares, held = [1 / len(splits)] * len(splits), _NO_ROWS
        if refits:
            shares = [MEASURING_SHARE * share for share in shares]
            shares += [(1 - MEASURING_SHARE) * share for share in _PHASES]
            held = later_sightings(samples, self.settings.splitting.seed)
        clock = self._clock(started, shares)
        # The refit carries on from the scored model, so that one must not meet these rows either.
        trained = [self._measuring_model(samples, held, clock, emit, run)]
        for n, fold in enumerate(prepared.folds, 1):
            brief = partial(in_brief, f"Fold {n + 1} of {len(splits)}", emit)
            trained.append(self._measuring_model(fold, _NO_ROWS, clock, brief, run, n))
        refit = self._refit(trained[0], held, run, clock, emit) if refits else None
        scored, *others = map(partial(self._whitened, clock), trained, splits)
        return Models(scored, others, *refit) if refit else Models(scored, others)

    def fit_once(self, emit: Listener, checkpoint: Path | None = None) -> Fitted:
        """On its own split alone, with the whole budget from now, and outside any run folder."""
        untrained = self._untrained(self._samples)
        trainer, loader = self._trainer(untrained, self._samples)
        loop = TrainLoop(
            trainer, loader, self.settings.budget, self._samples, checkpoint, None, emit
        )
        loop.run(Clock(time.monotonic(), [1]))
        return self._fitted(loop, untrained)

    def _clock(self, started: float, shares: list[float]) -> Clock:
        """Whitening's share is left over from the last training."""
        return Clock(started, [*shares, _WHITENING_SHARE] if self._shrinkage < 1 else [*shares])

    def _measuring_model(
        self,
        samples: Samples,
        held: np.ndarray,
        clock: Clock,
        emit: Listener,
        run: Run,
        fold: int = 0,
    ) -> Fitted:
        taught = untaught(samples, held)
        untrained = self._untrained(taught)
        # The watch gets whole identities, or the seen ones would be easier than the unseen.
        loop = self._loop(*self._trainer(untrained, taught), samples, run, fold, emit)
        loop.run(clock)
        return self._fitted(loop, untrained)

    def _with_validation_last(self, run: Run, clock: Clock, emit: Listener) -> Models:
        """A given test split scores the delivered model, so there is only one training."""
        samples, untrained = self._samples, self._untrained(self._samples)
        everything = all_for_training(samples, samples.rows_in(*SCORED))
        loop = self._loop(*self._trainer(untrained, samples, everything), samples, run, 0, emit)
        loop.run(clock, Phase(end=_HELD_BACK_UNTIL))
        validated, eval_set = self._fitted(loop, untrained), loop.validation
        if not loop.state.best_step:
            return Models(validated, [])
        final = self._fitted(self._final_phase(loop, everything, run, clock, emit), untrained)
        for name in ("steps", "epochs", "best_step"):
            final.training[name] += validated.training[name]
        final = self._whitened(clock, final, everything)
        scores = eval_set.scores(validated.embed(eval_set.rows))
        final = replace(final, validation=scores, findings=validated.findings)
        if not self.settings.general.keypoints:
            return Models(final, [])
        before = self._whitened(clock, validated, samples).embed
        return Models(final, [], validated=HeldBack(samples.rows_in(VALIDATION), before))

    def _refit(
        self, scored: Fitted, held: np.ndarray, run: Run, clock: Clock, emit: Listener
    ) -> tuple[Fitted, HeldBack] | None:
        """From the scored model on. It is shorter if validation soon saw no more gain."""
        best = scored.training["best_step"] / (scored.training["steps"] or 1)
        scale = best if 0 < best < _CLEARLY_EARLY else 1
        most, everything = (all_for_training(self._samples, rows) for rows in (held, _NO_ROWS))
        trainer, loader = self._trainer(scored.network, most, everything)
        brief = partial(_progress_alone, "Training on every identity", emit)
        checkpoint = run.path / layout.REFIT_CHECKPOINT
        loop = TrainLoop(trainer, loader, self.settings.budget, most, checkpoint, None, brief)
        loop.run(clock, Phase(end=_HELD_BACK_UNTIL, scale=scale))
        before = self._fitted(loop, scored.untrained)
        # Validation found harm, but it may have had few identities and a short training to go by.
        if not best and self._dist.all_max(_harms(before, most, held))[0]:
            warn(emit, "Training on every identity did not help either, so it is undone.")
            return None
        if not best:
            emit(Note("Training on every identity did help, so that model is delivered."))
        final = self._final_phase(loop, everything, run, clock, emit, scale)
        held_back = HeldBack(held, self._whitened(clock, before, most).embed)
        refitted = self._fitted(final, scored.untrained)
        refitted.training["epochs"] += loop.epoch
        return self._whitened(clock, refitted, everything), held_back

    def _whitened(self, clock: Clock, fitted: Fitted, samples: Samples) -> Fitted:
        relit = partial(embed_augmented, fitted.network, self._inputs, self.settings)
        is_relit = bool(self.settings.augmentation.lighting and fitted.network.takes_images)
        fitted = fitted.whitened(samples, self._shrinkage, relit if is_relit else None)
        return replace(fitted, training=fitted.training | {"seconds": clock.spent})

    def _final_phase(
        self,
        before: TrainLoop,
        samples: Samples,
        run: Run,
        clock: Clock,
        emit: Listener,
        scale: float = 1,
    ) -> TrainLoop:
        """The same optimiser and loss carry on, over the samples that were held back too."""
        trainer = before.trainer
        trainer.earlier_steps = before.state.step
        if before.state.best_step != before.state.step:
            for network in (trainer.network, trainer.candidate):
                network.load_state_dict(before.best.state_dict())
        loader = TrainLoader(samples, self._inputs, trainer.network, self.settings, self._dist)
        brief = partial(_progress_alone, "Training on every sample", emit)
        checkpoint = run.path / layout.FINAL_CHECKPOINT
        loop = TrainLoop(trainer, loader, self.settings.budget, samples, checkpoint, None, brief)
        loop.run(clock, Phase(start=_HELD_BACK_UNTIL, scale=scale))
        return loop

    def _loop(
        self,
        trainer: Trainer,
        loader: TrainLoader,
        samples: Samples,
        run: Run,
        fold: int,
        emit: Listener,
    ) -> TrainLoop:
        files = run.checkpoint(fold), None if fold else run.path / layout.MODEL
        loop = TrainLoop(trainer, loader, self.settings.budget, samples, *files, emit)
        if self._dist.is_main and not fold:
            run.rewind_log(loop.state.step)
        return loop

    def _untrained(self, samples: Samples) -> Network:
        if self.settings.model.start_from:
            return self._start
        return standardised(self._start, self._inputs, samples.rows_in(TRAIN))

    def _trainer(
        self, start: Network, samples: Samples, later: Samples | None = None
    ) -> tuple[Trainer, TrainLoader]:
        settings = self.settings
        torch.manual_seed(settings.splitting.seed)
        torch.set_rng_state(self._random)
        network = deepcopy(start).to(pick_device(settings.general.device))
        loader = TrainLoader(samples, self._inputs, network, settings, self._dist, later)
        loss = build_loss(settings, loader.classes, network.dim, self._own_loss)
        return Trainer(network, loss, settings.optimization, self._dist), loader

    def _fitted(self, loop: TrainLoop, untrained: Network) -> Fitted:
        state, best = loop.state, loop.best
        training = {"steps": state.step, "epochs": loop.epoch, "seconds": state.seconds}
        training["best_step"] = state.best_step
        trained, before = (
            partial(embed_rows, network.to(best.device), self._inputs, dist=self._dist)
            for network in (best, untrained)
        )
        return Fitted(best, trained, before, None, training, untrained, loop.monitor.watch.findings)


def _harms(fitted: Fitted, samples: Samples, held: np.ndarray) -> bool:
    """Whether the untrained model finds the held-back rows as well among the training ones."""
    if not len(held):
        return True
    taught = samples.rows_in(TRAIN)
    after, before = (
        evaluate(embed(held), samples.labels[held], embed(taught), samples.labels[taught]).map
        for embed in (fitted.embed, fitted.embed_untrained)
    )
    return after <= before


def _progress_alone(stage: str, emit: Listener, event: Event) -> None:
    """The findings' rules are for a model that starts afresh."""
    if not isinstance(event, Finding):
        in_brief(stage, emit, event)


def in_brief(stage: str, emit: Listener, event: Event) -> None:
    """The log and the curves are those of the run's own split."""
    if isinstance(event, Stepped):
        emit(Working(stage, round(100 * event.progress), 100))
    elif isinstance(event, Note) and event.warning:
        warn(emit, f"{stage}: {event.text}")
    elif isinstance(event, Finding):
        warn(emit, f"{stage}: {event}")
