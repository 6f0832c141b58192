"""A trained model: it embeds pictures, and lives in one safetensors file."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save

from resight.data.decode import decode
from resight.data.images import Picture, Size
from resight.errors import InputError, some_of
from resight.files import intact, replacing
from resight.losses.numerics import unit
from resight.metrics.inputs import as_rows
from resight.models.architecture import Architecture
from resight.models.backbones import OwnBackbone
from resight.models.folding import folded
from resight.models.network import Network

_WORTH_FOLDING = 256


class Model:
    """`network` is the torch module, for those who want it."""

    def __init__(self, network: Network):
        self.network = network

    @property
    def dim(self) -> int:
        return self.network.dim

    @property
    def size(self) -> Size | None:
        """The height and width that images are resized to. None for a model of vectors."""
        shape = self.network.architecture.shape
        return (shape[0], shape[1]) if self.network.takes_images else None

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

    def tuned_for(self, count: int) -> "Model":
        """To embed this many items: a faster copy, if making it pays."""
        return Model(folded(self.network)) if count >= _WORTH_FOLDING else self

    @torch.inference_mode()
    def embed_inputs(
        self, inputs: np.ndarray, rows: np.ndarray | None = None, flip: bool = False
    ) -> np.ndarray:
        """For inputs that are decoded and resized already: all of them, or the given rows."""
        network, shape = self.network.eval(), self.network.architecture.shape
        if inputs.shape[1:3] != shape:
            raise InputError(
                f"The model takes inputs of shape {list(shape)}, not {list(inputs.shape[1:])}."
            )
        if flip and not network.takes_images:
            raise InputError("Only images can be flipped, and this model takes vectors.")
        rows = np.arange(len(inputs)) if rows is None else rows
        vectors = np.empty((len(rows), self.dim), np.float32)
        for part, batch in network.batches(inputs, rows):
            units = unit(network(batch).embeddings)
            if flip:
                units = unit(units + unit(network(batch.flip(3)).embeddings))
            vectors[part] = units.cpu().numpy()
        return vectors

    def save(self, path: Path) -> None:
        tensors = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        with replacing(path) as file:
            file.write(
                save(tensors, {"architecture": json.dumps(asdict(self.network.architecture))})
            )

    @classmethod
    def load(cls, path: Path, device: str | None = None, own: OwnBackbone | None = None) -> "Model":
        with intact(path):
            tensors = load_file(path)
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's seed
            network = Network(read_architecture(path), own=own)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"The weights in {path} do not fit this backbone.") from error
        return cls(network.to(pick_device(device)).eval())


def read_architecture(path: Path) -> Architecture:
    with intact(path), safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()["architecture"])
        return Architecture(**fields | {"shape": tuple(fields["shape"])})


def pick_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
        return probe.device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"The device {name!r} is not available here. Try --device cpu.") from error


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
