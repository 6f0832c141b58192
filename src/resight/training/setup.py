"""Building the network and the loss that a resolved config describes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from resight import losses
from resight.config import Config
from resight.data.samples import TRAIN, Samples
from resight.errors import InputError
from resight.models.backbones import MLP, SMALL
from resight.models.model import pick_device
from resight.models.network import Architecture, Network
from resight.training.learner import Learner

#: A user's own loss, or a function from (num_classes, dim) to one.
OwnLoss = nn.Module | Callable[[int, int], nn.Module]

_VALUES_FOR_STATISTICS = 2**22


def build_learner(
    config: Config, samples: Samples, inputs: np.ndarray, own: OwnLoss | None
) -> Learner:
    torch.manual_seed(config.seed)
    rows = samples.rows_in(TRAIN)
    architecture = Architecture(config.backbone or "", inputs.shape[1:3], config.dim or 0)
    network = Network(architecture, config.pretrained, config.weights)
    if config.backbone in (SMALL, MLP):
        stride = len(rows) * inputs[0].size // _VALUES_FOR_STATISTICS + 1
        network.standardise_on(inputs[rows[::stride]])
    sizes = len(set(samples.labels[rows])), network.dim
    if own is None:
        loss = losses.parse(config.loss or "", *sizes)
    else:
        loss = losses.WeightedSum(own if isinstance(own, nn.Module) else own(*sizes))
    if config.k == 1 and any(isinstance(term, losses.PairLoss) for term in loss.losses.values()):
        raise InputError("With k=1 a pair loss finds no positives. Raise --k, or use a class loss.")
    return Learner(network.to(pick_device(config.device)), loss, config)
