"""A trained model: it embeds pictures, and lives in one safetensors file."""

import json
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch.nn.functional import normalize

from resight.config.backbones import OwnBackbone
from resight.config.values import WHOLE_PICTURE
from resight.devices import pick_device
from resight.errors import InputError
from resight.files import intact, replacing
from resight.matching.calibration import Calibration
from resight.models.architecture import Architecture
from resight.models.embedder import Embedder
from resight.models.folding import folded
from resight.models.network import Network

_WORTH_FOLDING = 256


class Model(Embedder):
    """`network` is the torch module, for those who want it."""

    def __init__(self, network: Network, calibration: Calibration | None = None):
        self.network, self.calibration = network, calibration
        self.shape, self.dim = network.architecture.shape, network.dim

    @property
    def fingerprint(self) -> str:
        """Of the weights and the input's shape. Galleries store it, so it must never change."""
        digest = blake2b(str(list(self.shape)).encode(), digest_size=16)
        if (region := self.network.architecture.region) != WHOLE_PICTURE:
            digest.update(region.encode())
        for _, values in sorted(self.network.state_dict().items()):
            digest.update(values.cpu().float().numpy().tobytes())
        return digest.hexdigest()

    def tuned_for(self, count: int) -> "Model":
        return Model(folded(self.network)) if count >= _WORTH_FOLDING else self

    @torch.inference_mode()
    def _embed(self, inputs: np.ndarray, rows: np.ndarray, flip: bool) -> np.ndarray:
        network = self.network.eval()
        vectors = np.empty((len(rows), self.dim), np.float32)
        for part, batch in network.batches(inputs, rows):
            units = normalize(network(batch).embeddings)
            if flip:
                units = normalize(units + normalize(network(batch.flip(3)).embeddings))
            vectors[part] = units.cpu().numpy()
        return vectors

    def save(self, path: Path) -> None:
        tensors = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        parts = {"architecture": self.network.architecture, "calibration": self.calibration}
        metadata = {name: json.dumps(asdict(part)) for name, part in parts.items() if part}
        with replacing(path) as file:
            file.write(save(tensors, metadata))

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
        return cls(network.to(pick_device(device)).eval(), read_calibration(path))


def copy_with(calibration: Calibration, source: Path, target: Path) -> None:
    """A saved model, without building its network."""
    with intact(source), safe_open(source, "pt") as file:
        metadata = file.metadata() | {"calibration": json.dumps(asdict(calibration))}
    with replacing(target) as copy:
        copy.write(save(load_file(source), metadata))


def read_architecture(path: Path) -> Architecture:
    with intact(path), safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()["architecture"])
        return Architecture(**fields | {"shape": tuple(fields["shape"])})


def read_calibration(path: Path) -> Calibration | None:
    with intact(path), safe_open(path, "pt") as file:
        saved = file.metadata().get("calibration")
        return Calibration.from_json(json.loads(saved)) if saved else None
