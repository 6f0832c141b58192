"""Augmentation of a whole batch on its device, with a separate draw for each image.

These few tensor operations take half the time of kornia's on a CPU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

# At warp 1: the most that zoom, turn and shear move the picture's edge, and shift its centre,
# as shares of half its size.
_DISTORTION, _SHIFT = 0.2, 0.15


@dataclass(frozen=True)
class Augment:
    """Takes and gives floats [batch, 3, height, width] from 0 to 255."""

    warp: float = 0.0
    mirror: bool = False
    color_jitter: float = 0.0
    erasing: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        if self.warp or self.mirror:
            images = self._moved(images)
        if self.color_jitter:
            brightness, contrast = 1 + self.color_jitter * _uniform(images, 2, len(images), 1, 1, 1)
            mean = images.mean((1, 2, 3), keepdim=True)
            images = (
                (images * (brightness * contrast))
                .add_(mean * brightness * (1 - contrast))
                .clamp_(0, 255)
            )
        if self.erasing:
            images = torch.where(self._patches(images), images.mean((2, 3), keepdim=True), images)
        return images

    def _moved(self, images: Tensor) -> Tensor:
        matrices = self.warp * _uniform(images, len(images), 2, 3)
        matrices[..., :2] *= _DISTORTION
        matrices[..., 2] *= _SHIFT
        matrices.diagonal(dim1=1, dim2=2).add_(1)
        if self.mirror:
            matrices[:, 0] *= torch.where(_uniform(images, len(images), 1) < 0, -1, 1)
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _patches(self, images: Tensor) -> Tensor:
        batch, _, height, width = images.shape
        inside = []
        for side in (height, width):
            length = 0.375 + 0.225 * _uniform(images, batch, 1)
            start = (1 - length) * _uniform(images, batch, 1).abs()
            places = torch.linspace(0, 1, side, device=images.device)
            inside.append((places >= start) & (places < start + length))
        chosen = _uniform(images, batch, 1).abs() < self.erasing
        return (chosen & inside[0])[:, None, :, None] & inside[1][:, None, None, :]


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)
