"""A backbone and a head, with the preprocessing that their weights expect."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from resight.errors import InputError
from resight.models.backbones import create_backbone


@dataclass(frozen=True)
class Architecture:
    """All that it takes to build a network that fits saved weights.

    shape: An image's height and width, or a vector's length.
    dim: The embedding's length, or 0 for the backbone's own.
    """

    backbone: str
    shape: tuple[int, ...]
    dim: int = 0


class Output(NamedTuple):
    features: Tensor  # before the neck
    embeddings: Tensor  # after it, not yet of length 1


class Network(nn.Module):
    """Takes what `to_input` makes: raw values, which it normalises itself."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, architecture: Architecture, pretrained: bool = False, weights: str | None = None
    ):
        super().__init__()
        self.architecture, shape = architecture, architecture.shape
        self.backbone, mean, std = create_backbone(
            architecture.backbone, shape, pretrained, weights
        )
        if self.takes_images:
            self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
            self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))
        else:
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("std", torch.ones(()))
        width = self._backbone_width()
        self.dim = architecture.dim or width
        self.project = nn.Linear(width, self.dim, bias=False) if architecture.dim else nn.Identity()
        # A ReLU or a shift after the norm would crowd the cosines towards 1.
        self.neck = nn.BatchNorm1d(self.dim)
        self.neck.bias.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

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

    def to_input(self, rows: np.ndarray) -> Tensor:
        """From bytes [batch, height, width, 3] or vectors, to floats on the device."""
        batch = (
            torch.from_numpy(np.require(rows, requirements=["C", "W"]))
            .to(self.device, non_blocking=True)
            .float()
        )
        return batch.permute(0, 3, 1, 2) if self.takes_images else batch

    def forward(self, batch: Tensor) -> Output:
        batch = (batch - self.mean).div_(self.std)
        if self.takes_images:
            batch = batch.contiguous(memory_format=torch.channels_last)
        features = self.project(self.backbone(batch))
        return Output(features, self.neck(features))

    @torch.no_grad()
    def _backbone_width(self) -> int:
        name, shape = self.architecture.backbone, self.architecture.shape
        try:
            return self.backbone.eval()(torch.zeros(1, *[3] * self.takes_images, *shape)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name} cannot take images of {shape}: {error} Change --size."
            ) from error
