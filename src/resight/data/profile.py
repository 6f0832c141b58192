"""A quick look at the data, for choosing settings before it is all decoded."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from resight.data import images
from resight.data.samples import TRAIN, Samples
from resight.errors import InputError

_LOOKS = 24


@dataclass(frozen=True)
class Profile:
    """size: The median height and width, or None for vectors.
    strokes: The images are ink on a plain ground, as handwriting is.
    """

    size: images.Size | None
    strokes: bool = False


def profile(samples: Samples) -> Profile:
    if samples.vectors is not None:
        return Profile(size=None)
    paths = samples.paths[samples.rows_in(TRAIN)] if len(samples.rows_in(TRAIN)) else samples.paths
    sizes, strokes = [], []
    for path in np.random.default_rng(0).permutation(paths):
        with suppress(images.UNREADABLE):  # decoding will name it
            strokes.append(_is_strokes(images.load(samples.source / path, (64, 64))[0]))
            sizes.append(images.upright_size(samples.source / path))
        if len(sizes) == _LOOKS:
            break
    if not sizes:
        raise InputError(f"None of the images under {samples.source} could be read.")
    height, width = np.median(sizes, axis=0)
    return Profile((int(height), int(width)), bool(np.median(strokes)))


def _is_strokes(pixels: np.ndarray) -> bool:
    grey = np.ptp(pixels, axis=2).mean() < 4
    ground = np.abs(pixels - np.median(pixels)) < 8
    return bool(grey and ground.mean() > 0.7)
