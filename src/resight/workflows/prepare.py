"""Everything before the first step: read the data, choose the settings, decode, split and check."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resight.config import Config, pixels
from resight.data import protocol
from resight.data.loading import cache
from resight.data.profile import profile
from resight.data.protocol import Trial
from resight.data.reader import read
from resight.data.samples import SCORED, TEST, TRAIN, VALIDATION, Samples
from resight.data.split import split
from resight.errors import InputError
from resight.events import Listener, Note
from resight.models.model import pick_device
from resight.training.defaults import choose_model, choose_schedule


@dataclass(frozen=True)
class Prepared:
    config: Config  # with nothing left to choose
    samples: Samples
    inputs: np.ndarray
    caveats: list[str]


def prepare(data: str | os.PathLike[str], asked: Config, spill: Path, emit: Listener) -> Prepared:
    accelerated = pick_device(asked.device).type != "cpu"
    samples = read(data, asked, emit)
    config, reason = choose_model(asked, profile(samples), accelerated)
    size = pixels(config.size) if config.size and samples.vectors is None else None
    samples, inputs = cache(samples, size, config, spill, emit)
    protocol.report_copies(samples, emit)
    samples, caveats = protocol.settle_bursts(samples, 2 * protocol.FEWEST, emit)
    samples = split(samples, config)
    parts = {
        TRAIN: samples[samples.rows_in(TRAIN)],
        VALIDATION: samples[samples.rows_in(VALIDATION)],
        TEST: samples[samples.rows_in(*SCORED)],
    }
    for name, part in parts.items():
        emit(Note(f"{name.capitalize()}: {part.describe()}."))
    caveats += protocol.seen_caveat(parts[TEST], samples[samples.rows_in(TRAIN, VALIDATION)], emit)
    caveats += Trial.of(parts[TEST]).caveats(emit)
    config = choose_schedule(config, np.bincount(parts[TRAIN].codes), accelerated)
    if asked.p and asked.p > parts[TRAIN].identities:
        raise InputError(
            f"p={asked.p} needs {asked.p} identities, "
            f"but {parts[TRAIN].identities} are left to train on. Lower --p."
        )
    chosen = [f"{name}={value}" for name, value in config if value and getattr(asked, name) is None]
    if chosen:
        emit(Note(f"Chosen, as {reason}: {'; '.join(chosen)}."))
    if not (asked.time or asked.epochs):
        emit(Note(f"No budget was given, so training takes {config.time}. Set --time or --epochs."))
    return Prepared(config, samples, inputs, caveats)
