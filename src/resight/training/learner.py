"""One optimiser step, and all the state that the steps build up."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from resight.config import Config
from resight.data.augment import Augment
from resight.errors import InputError, some_of
from resight.losses import WeightedSum
from resight.models.backbones import freeze
from resight.models.network import Network
from resight.training.budget import lr_factor


class Learner:
    def __init__(self, network: Network, loss: WeightedSum, config: Config):
        self.network, self.loss, self.config = network, loss.to(network.device), config
        self._frozen = freeze(network.backbone, config.freeze or 0)
        self._augment = Augment(
            config.warp or 0, config.mirror, config.color_jitter or 0, config.erasing or 0
        )
        self.optimizer = make_optimizer(network, loss, config)
        self._parameters = [p for group in self.optimizer.param_groups for p in group["params"]]

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    def resume_training(self) -> None:
        self.network.train()
        self.loss.train()
        for layer in self._frozen:
            layer.eval()

    def step(self, inputs: np.ndarray, labels: np.ndarray, number: int, progress: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = (self.config.lr or 0) * lr_factor(progress, self.config.warmup)
        self.loss.set_progress(progress)
        batch = self.network.to_input(inputs)
        output = self.network(self._augment(batch) if self.network.takes_images else batch)
        value = self.loss(
            output.embeddings, torch.from_numpy(labels).to(batch.device), output.features
        )
        self.optimizer.zero_grad()
        value.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, self.config.clip, foreach=True)
        if not (value + norm).isfinite():
            terms = [name for name, term in self.loss.values.items() if not term.isfinite()]
            what = f"The loss ({some_of(terms)})" if terms else "The gradient"
            raise InputError(
                f"{what} stopped being finite at step {number}. The best model so far and the last "
                "checkpoint are kept. Train again with a lower --lr, or check the loss's options."
            )
        self.optimizer.step()
        return value.detach()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "loss": self.loss, "optimizer": self.optimizer}


def make_optimizer(network: nn.Module, loss: nn.Module, config: Config) -> torch.optim.AdamW:
    """Only weight matrices and kernels decay: not norms, biases, tokens or the loss's own."""
    decayed: list[Tensor] = []
    kept: list[Tensor] = [p for p in loss.parameters() if p.requires_grad]
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_kernel = parameter.ndim > 1 and name.endswith("weight")
            (decayed if is_kernel else kept).append(parameter)
    groups = [
        {"params": decayed, "weight_decay": config.weight_decay},
        {"params": kept, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=config.lr or 0, fused=True)
