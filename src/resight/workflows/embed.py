"""`resight embed`: a run's embeddings of any data."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resight.config import checked
from resight.data.loading import stream
from resight.data.reader import read
from resight.data.samples import Samples
from resight.data.vectors import write_vectors
from resight.errors import InputError
from resight.events import Listener, log_notes, to_all
from resight.models.backbones import OwnBackbone
from resight.models.model import Model
from resight.options import Embedding
from resight.runs import load
from resight.team import join_team


class Embedded(NamedTuple):
    vectors: np.ndarray
    samples: Samples


def embed(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Embedded:
    """Embed every readable image under DATA, labelled or not, and write an .npz file if asked.

    The options are the fields of `resight.options.Embedding`. A run on a backbone of your own needs
    that `backbone` again.
    """
    team, how = join_team(), checked(Embedding, options)
    emit = on_event if team.leads else to_all()
    target = None if out is None else Path(out).expanduser()
    if target:
        team.by_leader(lambda: _check_target(target, overwrite))
    model = load(run, how.device, backbone)
    embedded = embed_samples(model, read(data, how, emit, need_labels=False), how, emit)
    if target:
        team.by_leader(lambda: _write(target, embedded))
    return embedded


def embed_samples(model: Model, samples: Samples, how: Embedding, emit: Listener) -> Embedded:
    if (model.size is None) != (samples.vectors is not None):
        takes, given = ("images", "vectors") if model.size else ("vectors", "images")
        raise InputError(f"This run's model takes {takes}, but {samples.source} holds {given}.")
    team, model = join_team(), model.tuned_for(len(samples))
    parts: list[np.ndarray] = []

    def take(inputs: np.ndarray) -> None:
        parts.append(model.embed_inputs(inputs, flip=how.flip))

    samples = stream(samples, model.size, how, take, emit, team)
    return Embedded(np.concatenate(team.joined(parts)), samples)


def _check_target(target: Path, overwrite: bool) -> None:
    if target.suffix.lower() != ".npz":
        raise InputError(
            f"--out must end in .npz, which holds the paths beside the vectors: not {target}."
        )
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Give --overwrite or another --out.")


def _write(target: Path, embedded: Embedded) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    write_vectors(target, *embedded)
