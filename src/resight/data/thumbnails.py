"""Small JPEGs of the samples, in one file, so that a run needs its source images no more."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from resight.files import intact, replacing

_SIDE = 96


def jpeg(pixels: np.ndarray, side: int = _SIDE) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.save(file, "JPEG", quality=80)
    return file.getvalue()


def write_thumbnails(path: Path, pixels: np.ndarray, sketches: np.ndarray) -> None:
    joined, bounds = io.BytesIO(), [0]
    for values in pixels:
        joined.write(jpeg(values))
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
