"""A head in closed form: damp the directions in which one individual's photos differ.

This is within-class covariance normalisation, with the covariance shrunk towards a sphere.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from resight.models.network import Network


@dataclass(frozen=True)
class Whitener:
    """axes: The directions of variation within identities, as columns.
    spreads: The variance along each, as a multiple of the mean over all directions.
    """

    centre: Tensor
    axes: Tensor
    spreads: Tensor

    @classmethod
    def of(cls, features: Tensor, codes: np.ndarray) -> "Whitener":
        labels = torch.from_numpy(codes)
        sums = features.new_zeros(codes.max() + 1, features.shape[1]).index_add_(
            0, labels, features
        )
        gaps = features - (sums / labels.bincount()[:, None])[labels]
        few = len(gaps) < gaps.shape[1]  # the two products have the same spectrum
        values, axes = torch.linalg.eigh(gaps @ gaps.T if few else gaps.T @ gaps)
        real = values > 1e-5 * values[-1]
        values, axes = values[real], axes[:, real]
        axes = gaps.T @ axes / values.sqrt() if few else axes
        return cls(features.mean(0), axes, values * (gaps.shape[1] / values.sum()))

    def __call__(self, features: Tensor, shrinkage: float) -> Tensor:
        return self.linear(features - self.offset(shrinkage), shrinkage)

    def offset(self, shrinkage: float) -> Tensor:
        return self.centre * (shrinkage < 1)

    def linear(self, rows: Tensor, shrinkage: float) -> Tensor:
        gains = (1 + (1 / shrinkage - 1) * self.spreads).rsqrt()
        return rows + (rows @ self.axes * (gains - 1)) @ self.axes.T


@torch.no_grad()
def install(network: Network, features: Tensor, codes: np.ndarray, shrinkage: float) -> None:
    """Set the head. A shorter one keeps the directions that vary most; a longer adds zeros."""
    whitener, width = Whitener.of(features, codes), features.shape[1]
    weight = whitener.linear(torch.eye(width), shrinkage)
    if network.dim < width:
        white = whitener(features, shrinkage)
        weight = torch.linalg.eigh(white.T @ white).eigenvectors[:, -network.dim :].T @ weight
    weight = pad(weight, (0, 0, 0, network.dim - len(weight)))
    network.project.load_state_dict({"weight": weight})
    network.neck.get_buffer("running_mean").copy_(weight @ whitener.offset(shrinkage))
