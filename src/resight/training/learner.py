"""One optimiser step, and all the state that the steps build up."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from resight.config import Config
from resight.errors import InputError, some_of
from resight.losses import AcrossRanks, WeightedSum
from resight.models.backbones import freeze
from resight.models.network import Network, Output
from resight.team import ALONE, Team
from resight.training.budget import lr_factor
from resight.training.caching import backward_in_parts


class Learner:
    """`candidate` is what gets validated and saved: the network, or its running average."""

    def __init__(self, network: Network, loss: WeightedSum, config: Config, team: Team = ALONE):
        self.network, self.loss = network, loss.to(network.device)
        self.config, self.team = config, team
        self.candidate = deepcopy(network) if config.average else network
        self._frozen = freeze(network.backbone, config.freeze or 0, bool(config.freeze_depthwise))
        self._whole_loss = AcrossRanks(loss, even=True) if team.size > 1 else loss
        self.optimizer = make_optimizer(network, loss, config)
        self._peaks = [group["lr"] for group in self.optimizer.param_groups]
        self._parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        # A captured graph reuses its output's memory, which micro-batches still need.
        mode = "default" if config.micro_batch else "reduce-overhead"
        self._network = torch.compile(network, mode=mode) if config.compile else network
        self._unchecked: list[tuple[int, Tensor, dict[str, Tensor]]] = []

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    def resume_training(self) -> None:
        self.network.train()
        self.loss.train()
        for layer in self._frozen:
            layer.eval()

    def step(self, batch: Tensor, labels: Tensor, number: int, progress: float) -> Tensor:
        """It never waits for the device: call `check` before trusting the weights."""
        config = self.config
        factor = lr_factor(progress, config.warmup, config.final_lr / self._peaks[0])
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = peak * factor
        self.loss.set_progress(progress)
        self.optimizer.zero_grad()
        value = self._backward(batch, labels).detach()
        self.team.average(p.grad for p in self._parameters if p.grad is not None)
        norm = nn.utils.clip_grad_norm_(self._parameters, config.clip)
        self.optimizer.step()
        self._unchecked.append((number, value + norm, self.loss.values.copy()))
        if config.average:
            self._average(min(config.average, number / (number + 9)))
        return value

    def check(self) -> None:
        steps, self._unchecked = self._unchecked, []
        for number, total, values in steps:
            if not total.isfinite():
                terms = [name for name, term in values.items() if not term.isfinite()]
                what = f"The loss ({some_of(terms)})" if terms else "The gradient"
                raise InputError(
                    f"{what} stopped being finite at step {number}. The best model so far and the "
                    "last checkpoint are kept. Train again with a lower --lr, or check the loss's "
                    "options."
                )

    def agree(self) -> None:
        """Each process's batch norms have seen other rows. Give all of them the mean."""
        for network in dict.fromkeys([self.network, self.candidate]):
            buffers = network.named_buffers()
            self.team.average(values for name, values in buffers if ".running_" in name)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "loss": self.loss, "optimizer": self.optimizer}
        return parts | ({"average": self.candidate} if self.config.average else {})

    def _forward(self, batch: Tensor) -> Output:
        halved = self.config.precision == "bfloat16"
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=halved):
            return self._network(batch)

    def _backward(self, batch: Tensor, labels: Tensor) -> Tensor:
        def loss(output: Output) -> Tensor:
            return self._whole_loss(output.embeddings, labels, features=output.features)

        # No part of one row, which a batch norm cannot take.
        count = min(-(-len(batch) // (self.config.micro_batch or len(batch))), len(batch) // 2)
        if count > 1:
            return backward_in_parts(self._forward, self.network, batch.tensor_split(count), loss)
        value = loss(self._forward(batch))
        value.backward()
        return value

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        means, newest = (
            [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
            for network in (self.candidate, self.network)
        )
        torch._foreach_lerp_(means, newest, 1 - decay)


def make_optimizer(network: Network, loss: nn.Module, config: Config) -> torch.optim.Adam:
    """Only weight matrices and kernels decay: not norms, biases, tokens or the loss's own."""
    assert config.lr
    head_lr = config.lr * (config.head_lr_factor or 1)
    groups: dict[tuple[float, bool], list[Tensor]] = {(config.lr, True): [], (config.lr, False): []}
    groups.setdefault((head_lr, False), []).extend(p for p in loss.parameters() if p.requires_grad)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            lr = config.lr if name.startswith("backbone.") else head_lr
            is_kernel = parameter.ndim > 1 and name.endswith("weight")
            groups.setdefault((lr, is_kernel), []).append(parameter)
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    settings = [
        {"params": parameters, "lr": lr, "weight_decay": config.weight_decay * is_kernel}
        for (lr, is_kernel), parameters in groups.items()
    ]
    return kind(settings, fused=True)
