"""What a trained model and its export have in common. It needs no torch."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resight.data.decode import decode
from resight.data.images import Picture, Size
from resight.data.keypoints import find_keypoints
from resight.errors import InputError, some_of
from resight.matching.calibration import Calibration
from resight.matching.keypoints import Keypoints
from resight.metrics.calibration import FAR, Threshold
from resight.metrics.inputs import as_rows


class Embedder(ABC):
    """shape: Of an input: an image's height and width, or a vector's length."""

    shape: tuple[int, ...]
    dim: int
    calibration: Calibration | None = None
    calibrate: Callable[[], Calibration] | None = None  # for one that was saved without

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for models whose embeddings can be compared."""

    @abstractmethod
    def _embed(self, inputs: np.ndarray, rows: np.ndarray, flip: bool) -> np.ndarray: ...

    @property
    def size(self) -> Size | None:
        """The height and width that images are resized to. None for a model of vectors."""
        return (self.shape[0], self.shape[1]) if len(self.shape) == 2 else None

    @property
    def calibrated(self) -> Calibration:
        self.calibration = self.calibration or (self.calibrate() if self.calibrate else None)
        if self.calibration is None:
            raise InputError("This model has no thresholds, as its run did not finish. Resume it.")
        return self.calibration

    def threshold(self, far: float = FAR, identities: int = 1, items: int = 1) -> Threshold:
        """The cosine that a stranger passes at this rate: with one photo, or with the best of so
        many items of so many identities.
        """
        return self.calibrated.threshold(far, identities, items)

    def embed(self, items: Picture | Iterable[Picture], flip: bool = False) -> np.ndarray:
        """Float32 rows of length 1: one for each path, PIL image or array, or for each vector.

        With `flip`, each image's embedding is averaged with its mirror image's.
        """
        if self.size is None:
            return self.embed_inputs(as_rows(items, "input"), flip=flip)
        pictures, parts = _listed(items), [np.empty((0, self.dim), np.float32)]
        model = self.tuned_for(len(pictures))
        for chunk in decode(pictures, self.size):
            if chunk.failures:
                broken = (
                    f"{_name(pictures[row], row)} ({why})" for row, why in chunk.failures.items()
                )
                raise InputError(f"Cannot read {some_of(broken)}.")
            parts.append(model.embed_inputs(chunk.pixels, flip=flip))
        return np.concatenate(parts)

    @property
    def uses_keypoints(self) -> bool:
        """Whether its training found that they help."""
        return bool(self.calibration and self.calibration.fusion)

    def keypoints(self, items: Picture | Iterable[Picture]) -> list[Keypoints] | None:
        """For a gallery's `add` and `identify`. None if this model does not use them."""
        return list(find_keypoints(_listed(items))) if self.uses_keypoints else None

    def tuned_for(self, count: int) -> "Embedder":
        """To embed this many items: a faster copy, if making one pays."""
        return self

    def embed_inputs(
        self, inputs: np.ndarray, rows: np.ndarray | None = None, flip: bool = False
    ) -> np.ndarray:
        """For inputs that are decoded and resized already: all of them, or the given rows."""
        if inputs.shape[1:3] != self.shape:
            raise InputError(
                f"The model takes inputs of shape {list(self.shape)}, not {list(inputs.shape[1:])}."
            )
        if flip and not self.size:
            raise InputError("Only images can be flipped, and this model takes vectors.")
        return self._embed(inputs, np.arange(len(inputs)) if rows is None else rows, flip)


def _listed(items: Any) -> list[Picture]:
    shape = list(getattr(items, "shape", ()))
    one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if one_array or isinstance(items, str | os.PathLike | Image.Image):
        items = [items]
    return [
        str(Path(item).absolute()) if isinstance(item, str | os.PathLike) else item
        for item in items
    ]


def _name(picture: Picture, row: int) -> str:
    return picture if isinstance(picture, str) else f"item {row}"
