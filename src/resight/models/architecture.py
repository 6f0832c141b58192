"""The description of a network that is saved with its weights."""

from dataclasses import dataclass, fields
from typing import Any

from resight.config.settings import ModelSettings, Neck, Pool
from resight.config.values import WHOLE_PICTURE, window


@dataclass(frozen=True)
class Architecture:
    """All that it takes to build a network that fits saved weights. Most fields are settings.

    shape: An image's height and width, or a vector's length.
    timm_model: For a backbone from a hub, timm's name and arguments, so that it loads offline.
    """

    backbone: str
    shape: tuple[int, ...]
    dim: int = 0
    pool: Pool = "own"
    stripes: int = 1
    last_stride: int = 2
    neck: Neck = "batch"
    timm_model: tuple[str, dict[str, Any]] | None = None
    region: str = WHOLE_PICTURE

    @property
    def seen_shape(self) -> tuple[int, ...]:
        """Of what the backbone is given."""
        if len(self.shape) == 1:
            return self.shape
        return tuple(span.stop - span.start for span in window(self.region, self.shape))

    @classmethod
    def of(cls, model: ModelSettings, shape: tuple[int, ...]) -> "Architecture":
        return cls(shape=shape, **model.model_dump(include={field.name for field in fields(cls)}))

    def settings(self) -> dict[str, Any]:
        named = vars(self).copy()
        shape, _ = named.pop("shape"), named.pop("timm_model")
        return named | ({"size": "{}x{}".format(*shape)} if len(shape) == 2 else {})
