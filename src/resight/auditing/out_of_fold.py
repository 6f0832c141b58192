"""Embeddings that can judge labels: from models that were not taught the doubtful ones."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from resight.config.asked import Config, merge_configs
from resight.config.automatic import choose_batch, make_plan
from resight.config.backbones import OwnBackbone
from resight.config.conditions import Hardware
from resight.config.plan import Plan
from resight.config.values import seconds
from resight.data.profile import profile
from resight.data.samples import TRAIN, UNUSED, Samples
from resight.diagnosis import audit_labels
from resight.distributed import SINGLE_PROCESS
from resight.errors import InputError
from resight.events import Listener, Note, Working, warn
from resight.fitting.fine_tuner import FineTuner, in_brief
from resight.fitting.prepare import resolve
from resight.fitting.whitening_fitter import WhiteningFitter
from resight.labels import LabelEncoder

_MOST_MINUTES = 5
_FOLD_SHARE = 0.15  # of the budget, for each half
_DOUBTFUL = -0.3  # a suspicion
_MOST_DOUBTED = 0.25  # of the samples, where the first models doubt most
_ENOUGH_IDENTITIES = 20


def bursts(samples: Samples) -> np.ndarray | None:
    return samples.copies if samples.encounters is None else samples.encounters


def out_of_fold_embeddings(
    found: Samples,
    asked: Config,
    own: OwnBackbone | None,
    started: float,
    spill: Path,
    emit: Listener,
) -> tuple[np.ndarray, Samples]:
    """Two models, each trained on half the data, mark what is doubtful in the other half. The judge
    is then trained on the rest. Returns its embeddings, and the samples that could be read.
    """
    plain = {"cross_validate": False, "refit": False, "validation_share": 0, "dates": False}
    asked = merge_configs(asked.model_dump(), plain, {"keypoints": False})
    whole = replace(found, splits=None, days=None)
    if not (asked.time or asked.epochs):
        usual = make_plan(asked, profile(whole), Hardware()).chosen.time
        minutes = min(seconds(usual) / 60, _MOST_MINUTES)
        asked = merge_configs(asked.model_dump(), {"time": f"{minutes:.0f}m"})
        emit(Note(f"Chose time={asked.time}, to train the judges. More gives a sharper audit."))
    plan, (samples, inputs, _) = resolve(whole, asked, spill, emit, divide=lambda s, *_: _taught(s))
    samples = _taught(samples)
    judges = _Judges(plan, samples, inputs, own, started, emit)
    halves, suspicion = _halves(samples, asked.seed), np.zeros(len(samples))
    for number, half in enumerate((halves, ~halves), 1):
        embeddings = judges.embeddings(f"Training on half {number} of 2", ~half, _FOLD_SHARE)
        emit(Working("Checking the labels"))
        suspicion[half] = _suspicion(embeddings, samples)[half]
    if (doubtful := suspicion > _DOUBTFUL).mean() > 0.5:
        # Weak models still put the wrong labels towards the top.
        doubtful = suspicion.argsort().argsort() >= (1 - _MOST_DOUBTED) * len(samples)
        warn(emit, "Most labels are in doubt, so this audit is weak. Give more --time.")
    embeddings = judges.embeddings("Training the judge", ~doubtful, 1 - 2 * _FOLD_SHARE)
    readable = set(samples.keys)
    given = found[np.array([key in readable for key in found.keys])].splits
    return embeddings, replace(samples, splits=given)


def _taught(samples: Samples, rows: np.ndarray | bool = True) -> Samples:
    splits = np.where(np.broadcast_to(rows, len(samples)), TRAIN, UNUSED)
    return replace(samples, splits=splits.astype(object))


def _halves(samples: Samples, seed: int) -> np.ndarray:
    """By identity, so that a model has no view on which of them are one. Few classes would leave
    it nothing to go by, so those are each halved.
    """
    by_identity = samples.identities >= _ENOUGH_IDENTITIES
    units = samples.codes if by_identity else LabelEncoder().encode(samples.columns()["copies"])
    return np.random.default_rng(seed).permutation(units.max() + 1)[units] % 2 == 0


def _suspicion(embeddings: np.ndarray, samples: Samples) -> np.ndarray:
    audit = audit_labels(embeddings, samples.labels, bursts(samples))
    names = {mixture.name for mixture in audit.mixtures}
    names.update(name for pair in audit.twins for name in (pair.first, pair.second))
    is_in_question = np.array([label in names for label in samples.labels])
    return np.where(is_in_question, audit.suspicion.clip(_DOUBTFUL / 2), audit.suspicion)


class _Judges:
    def __init__(
        self,
        plan: Plan,
        samples: Samples,
        inputs: np.ndarray,
        own: OwnBackbone | None,
        started: float,
        emit: Listener,
    ):
        self._plan, self._samples, self._inputs = plan, samples, inputs
        self._own, self._emit, self._whitening = own, emit, None
        if plan.chosen.fit == "whitening":
            self._whitening = WhiteningFitter(plan, samples, inputs, own, SINGLE_PROCESS, emit)
        total = seconds(plan.chosen.time) if plan.chosen.time else 0
        self._seconds = max(total - (time.monotonic() - started), total / 2)

    def embeddings(self, stage: str, taught: np.ndarray, share: float) -> np.ndarray:
        """Of every sample, by a model that learns from some, in a share of the budget."""
        samples, plan = _taught(self._samples, taught), deepcopy(self._plan)
        sizes = np.bincount(samples[taught].codes)
        if len(sizes) < 2:
            raise InputError("There are too few samples to train a judge on. Give --model.")
        if self._whitening:
            return self._whitening.fit_once(samples).embed(np.arange(len(samples)))
        choose_batch(plan, sizes)
        budget: dict[str, object] = {"time": f"{share * self._seconds:f}s"}
        if plan.chosen.epochs:
            budget = {"epochs": round(plan.chosen.epochs * share / taught.mean()) or 1}
        tuner = FineTuner(plan.resolved().updated(**budget), samples, self._inputs, self._own)
        fitted = tuner.fit_once(partial(in_brief, stage, self._emit))
        self._emit(Working("Embedding"))
        return fitted.embed(np.arange(len(samples)))
