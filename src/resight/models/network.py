"""A backbone and a head, with the preprocessing that their weights expect."""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from resight.config.backbones import OwnBackbone
from resight.config.settings import Neck
from resight.config.values import WHOLE_PICTURE, window
from resight.devices import sent
from resight.errors import InputError
from resight.models.architecture import Architecture
from resight.models.backbones import create_backbone
from resight.models.pooling import pooled


class Output(NamedTuple):
    features: Tensor  # before the neck
    embeddings: Tensor  # after it, not yet of length 1


class Network(nn.Module):
    """Takes what `to_input` makes: raw values, which it normalises itself."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: Architecture,
        pretrained: bool = False,
        weights: str | None = None,
        own: OwnBackbone | None = None,
    ):
        super().__init__()
        self.backbone, mean, std, timm_model = create_backbone(
            architecture, pretrained, weights, own
        )
        self.architecture = architecture = replace(architecture, timm_model=timm_model)
        if self.takes_images:
            self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
            self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))
        else:
            self.register_buffer("mean", torch.zeros(architecture.shape))
            self.register_buffer("std", torch.ones(()))
        try:
            self.fit_head(architecture)
        except InputError as error:
            if architecture.last_stride != 1:
                raise
            Network(replace(architecture, last_stride=2), own=own)  # if this fails, it is the size
            raise InputError(
                f"--last-stride 1 does not work with {architecture.backbone}, whose last stage "
                "halves the map in some other way too. Leave it out."
            ) from error
        self.to(memory_format=torch.channels_last)

    def fit_head(self, architecture: Architecture) -> None:
        """Put a new head on the same backbone."""
        self.architecture = architecture
        width = self._pooled_width()
        self.forget_derived()
        self.dim = architecture.dim or width
        self.project = nn.Linear(width, self.dim, bias=False) if architecture.dim else nn.Identity()
        self.neck = _norm(architecture.neck, self.dim)
        # A ReLU or a shift after the norm would crowd the cosines towards 1.
        self.neck.bias.requires_grad_(False)
        self.to(self.device)

    def load_state_dict(self, *given: Any, **options: Any) -> Any:
        self.forget_derived()
        return super().load_state_dict(*given, **options)

    def forget_derived(self) -> None:
        """In eval mode some layers keep what they derive from their weights, as TinyViT's do."""
        modes = [(module, module.training) for module in self.modules()]
        self.train()
        for module, mode in modes:
            module.training = mode

    @property
    def takes_images(self) -> bool:
        return len(self.architecture.shape) == 2

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def standardise_on(self, rows: np.ndarray) -> None:
        """For a backbone with no published mean and std. One std for all keeps the geometry."""
        values = torch.from_numpy(rows).double().flatten(0, -2)
        self.mean.copy_(values.mean(0).view_as(self.mean))
        self.std.fill_((values - values.mean(0)).square().mean().sqrt().item() or 1)

    def to_input(self, rows: np.ndarray | Tensor) -> Tensor:
        """From bytes [batch, height, width, 3] or vectors, to floats on the device, cropped."""
        if self.takes_images and self.architecture.region != WHOLE_PICTURE:
            rows = rows[:, *window(self.architecture.region, self.architecture.shape)]
        if isinstance(rows, np.ndarray):
            rows = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
        batch = sent(rows, self.device).float()
        return batch.permute(0, 3, 1, 2) if self.takes_images else batch

    def blank_input(self, rows: int) -> Tensor:
        channels = [3] if self.takes_images else []
        return self.mean.new_zeros(rows, *channels, *self.architecture.seen_shape)

    def batches(self, inputs: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """For embedding. On a CPU, small batches keep the activations in its cache."""
        values = 2**19 if self.device.type == "cpu" else 2**22
        step = max(4, values // prod(self.architecture.seen_shape))
        for start in range(0, len(rows), step):
            yield slice(start, start + step), self.to_input(inputs[rows[start : start + step]])

    def normalised(self, batch: Tensor) -> Tensor:
        batch = (batch - self.mean).div_(self.std)
        return batch.contiguous(memory_format=torch.channels_last) if self.takes_images else batch

    def forward(self, batch: Tensor) -> Output:
        features = self._pooled(batch)
        with torch.autocast(self.device.type, enabled=False):
            features = self.project(features)
            return Output(features, self.neck(features))

    def _pooled(self, batch: Tensor) -> Tensor:
        pooling = self.architecture.pool, self.architecture.stripes
        return pooled(self.backbone, self.normalised(batch), [pooling])[0]

    @torch.no_grad()
    def _pooled_width(self) -> int:
        name, shape = self.architecture.backbone, self.architecture.seen_shape
        self.backbone.eval()
        try:
            return self._pooled(self.blank_input(1)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name} cannot take inputs of {shape}: {error} Change --size."
            ) from error


def _norm(kind: Neck, dim: int) -> nn.BatchNorm1d | nn.LayerNorm | nn.GroupNorm:
    if kind == "group":
        return nn.GroupNorm(gcd(dim, 8) if dim >= 64 else 1, dim)
    return nn.BatchNorm1d(dim) if kind == "batch" else nn.LayerNorm(dim)
