"""Joining the rows that the processes of a distributed run hold."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd import Function


def world_size() -> int:
    running = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if running else 1


def gather_rows(x: Tensor, labels: Tensor, even: bool) -> tuple[Tensor, Tensor]:
    """Every rank's rows and labels, in rank order. Unless `even`, their counts may differ."""
    if world_size() == 1:
        return x, labels
    counts = [len(x)] * world_size()
    if not even:
        counts = _joined(torch.tensor([len(x)], device=x.device), [1] * len(counts)).tolist()
    return _Gather.apply(x, counts), _joined(labels.to(x.device), counts)


def _joined(rows: Tensor, counts: list[int]) -> Tensor:
    padded = torch.cat([rows, rows.new_zeros(max(counts) - len(rows), *rows.shape[1:])])
    parts = [torch.empty_like(padded) for _ in counts]
    distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, counts: list[int]) -> Tensor:
        ctx.counts = counts
        return _joined(x, counts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        total = grad.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total.split(ctx.counts)[distributed.get_rank()], None
