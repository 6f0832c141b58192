"""`resight embed`: a run's embeddings of any data."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resight.config import Embedding, checked
from resight.data.loading import stream
from resight.data.reader import read
from resight.data.samples import Samples
from resight.data.vectors import write_vectors
from resight.errors import InputError
from resight.events import Listener, log_notes
from resight.models.model import Model
from resight.runs import load


class Embedded(NamedTuple):
    vectors: np.ndarray
    samples: Samples


def embed(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    on_event: Listener = log_notes,
    **options: Any,
) -> Embedded:
    """Embed every readable image under DATA, labelled or not, and write an .npz file if asked.

    The options are the fields of `resight.config.Embedding`.
    """
    target = None if out is None else Path(out).expanduser()
    if target:
        if target.suffix.lower() != ".npz":
            raise InputError(
                f"--out must end in .npz, which holds the paths beside the vectors: not {out}."
            )
        if target.exists() and not overwrite:
            raise InputError(f"{out} exists. Give --overwrite or another --out.")
    how = checked(Embedding, options)
    model = load(run, how.device)
    embedded = embed_samples(model, read(data, how, on_event, need_labels=False), how, on_event)
    if target:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_vectors(target, *embedded)
    return embedded


def embed_samples(model: Model, samples: Samples, how: Embedding, emit: Listener) -> Embedded:
    if (model.size is None) != (samples.vectors is not None):
        takes, given = ("images", "vectors") if model.size else ("vectors", "images")
        raise InputError(f"This run's model takes {takes}, but {samples.source} holds {given}.")
    parts: list[np.ndarray] = []
    samples = stream(
        samples, model.size, how, lambda x: parts.append(model.embed_inputs(x, flip=how.flip)), emit
    )
    return Embedded(np.concatenate(parts), samples)
