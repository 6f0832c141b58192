"""How hard each part of a model is being pulled."""

import torch
from torch import Tensor, nn

_MOST_PARTS = 16


class LayerGradients:
    """The parts are the model's sub-modules, as far down as leaves a readable number of them."""

    def __init__(self, model: nn.Module):
        named = [(name.split(".")[:-1], p) for name, p in model.named_parameters()]
        named = [(path or ["model"], p) for path, p in named if p.requires_grad]
        depths = range(2, max((len(path) for path, _ in named), default=0) + 1)
        fitting = [d for d in depths if len({(*path[:d],) for path, _ in named}) <= _MOST_PARTS]
        depth = max(fitting, default=1)
        self._parameters: list[tuple[str, Tensor]] = [(".".join(n[:depth]), p) for n, p in named]

    @property
    def is_frozen(self) -> bool:
        return not self._parameters

    def norms(self) -> dict[str, float]:
        pulled = [(part, p.grad) for part, p in self._parameters if p.grad is not None]
        if not pulled:
            return {}
        norms = torch.stack(torch._foreach_norm([grad for _, grad in pulled])).tolist()
        squares = dict.fromkeys((part for part, _ in pulled), 0.0)
        for (part, _), norm in zip(pulled, norms, strict=True):
            squares[part] += norm**2
        return {part: square**0.5 for part, square in squares.items()}
