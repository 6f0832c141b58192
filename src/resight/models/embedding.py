"""Embedding samples as they are decoded, with each process taking its share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resight.config.reading import Reading
from resight.data.keypoints import with_keypoints
from resight.data.loading import stream
from resight.data.samples import Samples
from resight.distributed import dist_context
from resight.errors import InputError
from resight.events import Listener
from resight.models.embedder import Embedder


class Embedded(NamedTuple):
    vectors: np.ndarray
    samples: Samples


def embed_samples(
    model: Embedder,
    samples: Samples,
    how: Reading,
    emit: Listener,
    flip: bool = False,
    also: Callable[[np.ndarray], object] = len,
    keypoints: bool = False,
) -> Embedded:
    """`also` is shown the inputs as they pass. `keypoints` are found if the model uses them."""
    if (model.size is None) != (samples.vectors is not None):
        takes, given = ("images", "vectors") if model.size else ("vectors", "images")
        raise InputError(f"This run's model takes {takes}, but {samples.source} holds {given}.")
    dist, tuned = dist_context(), model.tuned_for(len(samples))
    parts: list[np.ndarray] = []

    def take(inputs: np.ndarray) -> None:
        parts.append(tuned.embed_inputs(inputs, flip=flip))
        also(inputs)

    samples = stream(samples, model.size, how, take, emit, dist)
    if keypoints and model.uses_keypoints:
        samples = with_keypoints(samples, emit, dist)
    return Embedded(np.concatenate(dist.gather(parts)), samples)
