"""Fitting with the backbone frozen: choose among untrained candidates, and whiten the best."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.nn.functional import normalize

from resight.config.backbones import DINO, LEAN, MOBILENET, OwnBackbone
from resight.config.plan import Plan
from resight.config.settings import ModelSettings, Settings
from resight.data.eval_set import EvalSet
from resight.data.samples import SCORED, TRAIN, VALIDATION, Samples
from resight.data.split import all_for_training, later_sightings
from resight.distributed import DistContext
from resight.events import Listener, Note, Working
from resight.fitting import probe
from resight.fitting.fitted import Fitted, HeldBack, Models
from resight.fitting.prepare import Prepared
from resight.models.architecture import Architecture
from resight.models.pooling import Pooling
from resight.runs import Run
from resight.training.whitening import install

_POOLINGS: dict[str, list[Pooling]] = {
    MOBILENET: [("own", 1)],
    LEAN: [("mean", 3)],
    DINO: [("own", 1), ("mean", 4)],
}


class WhiteningFitter:
    """Making one runs the backbones over all samples. `settings` then holds the choice."""

    def __init__(
        self,
        plan: Plan,
        samples: Samples,
        inputs: np.ndarray,
        own: OwnBackbone | None,
        dist: DistContext,
        emit: Listener,
    ):
        self._plan, self._samples, self._dist = plan, samples, dist
        self._options, rows, device = [], np.arange(len(inputs)), plan.chosen.device
        for name in [plan.chosen.backbone] if plan.chosen.backbone else _POOLINGS:
            model, poolings = plan.group(ModelSettings, backbone=name), _poolings(plan, name)
            self._options += probe.candidates(
                model, poolings, inputs, rows, dist, emit, device, own
            )
        emit(Working("Choosing a head"))
        tried = self._attempts(samples)
        for option in self._options if len(tried) > 1 else []:
            maps = [100 * attempt.scores.map for attempt in tried if attempt.candidate is option]
            emit(Note(f"Tried {option}: mAP {min(maps):.1f} to {max(maps):.1f}, by shrinkage."))
        self._choice = self._best(tried)
        architecture = self._architecture(self._choice.candidate)
        chosen = architecture.settings() | {"shrinkage": self._choice.shrinkage}
        self.settings = Settings.of(vars(plan.chosen) | chosen)
        if len(tried) > 1:
            choice = f"{self._choice.candidate}, shrinkage={self._choice.shrinkage}"
            emit(Note(f"Chose {choice}: best in folds of the identities outside the test split."))

    def fit(self, prepared: Prepared, started: float, run: Run, emit: Listener) -> Models:
        emit(Working("Fitting the head"))
        samples, fit = self._samples, partial(self._fitted, started=started)
        # Each fold chooses afresh, since the run's own choice has seen the fold's test identities.
        others = [fit(fold, self._best(self._attempts(fold))) for fold in prepared.folds]
        refits = self.settings.splitting.refit and not prepared.has_test
        scored = fit(samples, self._choice)
        if not (refits or self.settings.general.keypoints):
            return Models(scored, others)
        reserved = np.empty(0, int) if refits else samples.rows_in(*SCORED)
        everything = all_for_training(samples, reserved)
        held_back = later_sightings(everything, self.settings.splitting.seed)
        most = all_for_training(everything, held_back)
        before = HeldBack(held_back, fit(most, self._choice).embed)
        if not refits:
            return Models(scored, others, validated=before)
        return Models(scored, others, fit(everything, self._choice), before)

    def fit_once(self, samples: Samples) -> Fitted:
        """The chosen candidate, under a head from another split of the same samples."""
        return self._fitted(samples, self._choice, time.monotonic())

    def _attempts(self, samples: Samples) -> list[probe.Attempt]:
        rows = samples.rows_in(TRAIN, VALIDATION)
        EvalSet.of(samples[rows]).check("training identities")
        return probe.attempts(self._options, self._plan, samples, rows)

    def _best(self, tried: list[probe.Attempt]) -> probe.Attempt:
        return tried[self._dist.from_main(lambda: int(np.argmax([t.scores.map for t in tried])))]

    def _architecture(self, option: probe.Candidate) -> Architecture:
        (pool, stripes), width = option.pooling, option.features.shape[1]
        dim = self._plan.chosen.dim or width
        return replace(option.network.architecture, pool=pool, stripes=stripes, dim=dim)

    def _fitted(self, samples: Samples, choice: probe.Attempt, started: float) -> Fitted:
        option, rows = choice.candidate, samples.rows_in(TRAIN, VALIDATION)
        network = deepcopy(option.network, {id(option.network.backbone): option.network.backbone})
        network.fit_head(self._architecture(option))
        install(network.eval(), option.features[rows], samples[rows].codes, choice.shrinkage)

        @torch.no_grad()
        def embed(rows: np.ndarray) -> np.ndarray:
            features = option.features[rows].to(network.device)
            return normalize(network.neck(network.project(features))).cpu().numpy()

        training = {"steps": 0, "epochs": 0, "seconds": time.monotonic() - started, "best_step": 0}
        untrained = option.features.numpy().__getitem__
        return Fitted(network, embed, untrained, choice.scores, training, option.network)


def _poolings(plan: Plan, backbone: str) -> list[Pooling]:
    if plan.chosen.pool or plan.chosen.stripes:
        return [(plan.chosen.pool or "mean", plan.chosen.stripes or 1)]
    return _POOLINGS.get(backbone, [("own", 1)])
