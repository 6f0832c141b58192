"""Small JPEGs of the samples, in one file, so that a run needs its source images no more."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from resight.files import intact, replacing

_SIDE = 96


def write_thumbnails(path: Path, pixels: np.ndarray, sketches: np.ndarray) -> None:
    joined, bounds = io.BytesIO(), [0]
    for values in pixels:
        image = Image.fromarray(values)
        image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        image.save(joined, "JPEG", quality=80)
        bounds.append(joined.tell())
    with replacing(path) as file:
        jpegs = np.frombuffer(joined.getbuffer(), np.uint8)
        np.savez(file, jpegs=jpegs, bounds=bounds, sketches=sketches)


class Thumbnails:
    def __init__(self, path: Path):
        with intact(path), np.load(path) as archive:
            self.sketches = archive["sketches"]
            self._jpegs, self._bounds = archive["jpegs"], archive["bounds"]

    def __getitem__(self, row: int) -> bytes:
        return self._jpegs[self._bounds[row] : self._bounds[row + 1]].tobytes()
