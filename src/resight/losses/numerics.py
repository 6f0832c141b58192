"""The arithmetic that every loss shares, with closed-form gradients."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from math import e, log2
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import hardshrink

#: Stands for infinity in masks: it vanishes from an exponential, yet a row that is all masked
#: gives no inf - inf.
FAR = 1e30

#: Turns scores into new logits, and gives d logit / d score beside them.
Logit = Callable[[Tensor], tuple[Tensor, Tensor | float]]

# Denormal numbers slow a matrix product many times over, so what would lead to them becomes 0.
_SMALLEST_LOG2_WEIGHT = -44
_SMALLEST_GRADIENT = 1e-15


def tile_entries(device: torch.device) -> int:
    """How many scores to hold at once: a CPU wants them in its cache, a GPU wants few launches."""
    return 2**21 if device.type == "cpu" else 2**24


def no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def inverse_norms(x: Tensor) -> Tensor:
    """1 / length of each row, and 0 for an all-zero row."""
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True).reciprocal_().nan_to_num_(posinf=0)


def row_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def nan_if_unsound(value: Tensor, x: Tensor) -> Tensor:
    """Mining, masks and hinges can step round a NaN or an infinity in x, which must not pass."""
    return value + x.detach().sum() * 0


def flush_tiny(gradient: Tensor) -> Tensor:
    return hardshrink(gradient, _SMALLEST_GRADIENT)


class _Unit(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        inverse = inverse_norms(x)
        rows = x * inverse
        ctx.save_for_backward(rows, inverse)
        return rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        refuse_second_derivative()
        rows, inverse = ctx.saved_tensors
        return torch.addcmul(grad, rows, row_dots(grad, rows), value=-1).mul_(inverse)


def unit(x: Tensor) -> Tensor:
    """Rows scaled to length 1. An all-zero row stays zero and gets no gradient."""
    return _Unit.apply(x)


class _WithGradient(Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, source: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(slopes)
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        refuse_second_derivative()
        return None, ctx.saved_tensors[0] * flush_tiny(grad), None


def with_gradient(value: Tensor, source: Tensor, slopes: Tensor) -> Tensor:
    """Attach `value` to the graph of `source`, given `slopes` = d value / d source."""
    return _WithGradient.apply(value, source, slopes)


def refuse_second_derivative() -> None:
    """Call in a closed-form backward pass, whose own gradient would be quietly wrong."""
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        raise RuntimeError("resight's losses have first derivatives only: drop create_graph=True.")


def exponentiate_(logits: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Overwrite logits with their softmax, short of dividing. Returns (log-sum-exp, divisor)."""
    peak = logits.amax(dim, keepdim=True)
    # exp2 is faster than exp, which has a slow path for the arguments that underflow.
    torch.threshold_(logits.sub_(peak).mul_(log2(e)), _SMALLEST_LOG2_WEIGHT, -torch.inf).exp2_()
    divisor = logits.sum(dim, keepdim=True)
    return divisor.log().add_(peak), divisor


def softmax_mean_(
    scores: Tensor, logits: Tensor, sharpness: float, dim: int
) -> tuple[Tensor, Tensor]:
    """The mean of scores under softmax(logits), and its slopes, for logits = sharpness · scores."""
    weights = logits.div_(exponentiate_(logits, dim)[1])
    mean = (weights * scores).sum(dim, keepdim=True)
    return mean, weights.addcmul_(weights, scores - mean, value=sharpness)


def linear(slope: float) -> Logit:
    return lambda scores: (scores * slope, slope)


def root(squared: Tensor, noise: Tensor) -> Tensor:
    """Distances from their squares. Squares within rounding `noise` of 0 give 0 and no gradient."""
    raw = squared.detach()
    distances = (raw - noise).relu_().sign_().mul_(raw).sqrt_()
    slopes = (distances * 2).reciprocal_().nan_to_num_(posinf=0, neginf=0)
    return with_gradient(distances, squared, slopes)
