"""Wrappers that give a loss more rows to compare than one process's batch."""

from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from resight.errors import InputError, require_positive
from resight.losses.base import PairLoss, Stats, Summable, checked_labels
from resight.losses.center import CenterLoss
from resight.losses.pairs import Bank
from resight.losses.ranks import gather_rows


class Wrapper(Summable):
    def __init__(self, loss: nn.Module):
        super().__init__()
        self.loss = loss

    @property
    def stats(self) -> Stats:
        return getattr(self.loss, "stats", {})


class MemoryBank(Wrapper):
    """Lets a pair loss mine the last `size` training rows too. Wang et al. 2020 (XBM).

    Old rows are of use only once the model has settled, so the first `warmup` batches store none.
    """

    def __init__(self, loss: nn.Module, size: int = 1024, warmup: int = 0):
        if not isinstance(loss, PairLoss):
            raise InputError(f"A memory bank wraps one pair loss, not {type(loss).__name__}.")
        super().__init__(loss)
        require_positive(size=size)
        self.size, self.warmup = size, warmup
        self._rows: list[Tensor] = []
        self._batches = 0

    def forward(self, embeddings: Tensor, labels: Tensor | ArrayLike) -> Tensor:
        labels = checked_labels(embeddings, labels)
        if not self.training:
            return self.loss(embeddings, labels)
        bank = (
            Bank(self._rows[0].to(embeddings.device), self._rows[1].to(labels.device))
            if self._rows
            else None
        )
        value = self.loss(embeddings, labels, bank=bank)
        self._batches += 1
        if self._batches > self.warmup:
            # One overflowed batch would otherwise turn the loss NaN until it left the bank.
            rows = embeddings.detach()
            new = Bank(torch.where(rows.isfinite().all(1, keepdim=True), rows, 0), labels)
            joined = zip(*([bank, new] if bank else [new]), strict=True)
            self._rows = [torch.cat(parts)[-self.size :] for parts in joined]
        return value

    def get_extra_state(self) -> dict[str, Any]:
        return {"rows": self._rows, "batches": self._batches}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._rows, self._batches = state["rows"], state["batches"]


class AcrossRanks(Wrapper):
    """Computes any loss on the rows of all ranks, as one process with the whole batch would.

    Gradients are right once averaged over ranks, as DistributedDataParallel does. `even=True`
    promises that all ranks hold as many rows, which spares a GPU the wait to exchange counts.
    """

    def __init__(self, loss: nn.Module, even: bool = False):
        super().__init__(loss)
        self.even = even
        for part in loss.modules():
            if isinstance(part, CenterLoss):
                part.sums_over_ranks = False  # it is handed every rank's rows already

    def forward(self, embeddings: Tensor, labels: Tensor | ArrayLike, **features: Tensor) -> Tensor:
        labels = checked_labels(embeddings, labels)
        whole = {name: gather_rows(rows, labels, self.even)[0] for name, rows in features.items()}
        return self.loss(*gather_rows(embeddings, labels, self.even), **whole)
