"""What the losses that keep something for each class have in common."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from resight.errors import InputError, require_count
from resight.losses.base import Loss, Stats
from resight.losses.class_sweep import Sweep, Swept
from resight.losses.numerics import nan_if_unsound, sent, unit
from resight.losses.pairs import Bank


class ClassLoss(Loss):
    """A loss built as `Loss(num_classes, dim, ...)`, for labels from 0 to num_classes - 1."""

    def __init__(self, num_classes: int, dim: int):
        super().__init__()
        require_count(num_classes=num_classes, dim=dim)
        self.num_classes, self.dim = num_classes, dim
        self._checked_once = False

    def against_classes(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Stats]:
        raise NotImplementedError

    def compute(self, x: Tensor, labels: Tensor, bank: Bank | None) -> Tensor:
        if bank:
            raise InputError(
                "A memory bank serves pair losses: this loss sees every class already."
            )
        if x.shape[1] != self.dim:
            raise InputError(f"This loss was built for dim={self.dim}, not {x.shape[1]}.")
        self._check_range(labels)
        x = unit(x) if self.normalize else x
        value, stats = self.against_classes(x, sent(labels, x.device))
        stats["valid_anchors"] = torch.full((), len(x), device=x.device)
        self.remember(x.detach().clone(), labels, stats)
        return nan_if_unsound(value, x.detach())

    def _check_range(self, labels: Tensor) -> None:
        outside = (labels < 0) | (labels >= self.num_classes)
        allowed = f"{self.num_classes} classes take labels 0 to {self.num_classes - 1}"
        if torch.compiler.is_compiling() or (self._checked_once and not labels.is_cpu):
            torch._assert_async(~outside.any(), allowed)  # reading the answer would stall a GPU
        elif outside.any():
            raise InputError(f"Label {int(labels[outside][0])} is out of range: {allowed}.")
        elif not labels.is_cpu:
            self._checked_once = True


def class_weights(rows: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, dim).normal_(std=0.01))


class CrossEntropyLoss(ClassLoss):
    """Cross-entropy on logits made from a row's scores against `weight`.

    Args:
        centres: Rows of `weight` for each class, kept together.
        smoothing: ε in the target (1 - ε) onehot + ε / C.
        sample_rate: In training, use the batch's classes and enough random others to make up this
            share of them all (Partial FC, An et al. 2021).
    """

    def __init__(
        self, num_classes: int, dim: int, *, centres: int = 1, smoothing: float, sample_rate: float
    ):
        super().__init__(num_classes, dim)
        require_count(centres=centres)
        if not 0 <= smoothing < 1:
            raise InputError(f"smoothing must be at least 0 and below 1, not {smoothing}.")
        if not 0 < sample_rate <= 1:
            raise InputError(f"sample_rate must be above 0 and at most 1, not {sample_rate}.")
        self.centres, self.smoothing, self.sample_rate = centres, smoothing, sample_rate
        self.weight = class_weights(num_classes * centres, dim)

    def target_logit(self, x: Tensor, own: Tensor) -> Tensor:
        """From rows [B, dim] and their own class's weights [B, centres, dim]."""
        return torch.linalg.vecdot(x, own[:, 0])

    def other_logits(self, s: Tensor) -> tuple[Tensor, Tensor | None]:
        """See `ClassLogit`."""
        return s[:, 0], None

    def sweep(self, x: Tensor, weight: Tensor, labels: Tensor) -> Swept:
        sweep = Sweep(self.other_logits, self.normalize, with_total=self.smoothing > 0)
        return sweep(x, weight, labels, self.centres)

    def observe(self, x: Tensor, swept: Swept) -> None:
        """Lets a subclass adapt to a batch, once its logits are made."""

    def against_classes(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Stats]:
        weight, labels = self._sampled(labels)
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
        others, total, own = swept = self.sweep(x, weight, labels)
        target = self.target_logit(x, own)
        self.observe(x, swept)
        costs = softplus(others - target)
        if self.smoothing:
            classes = len(weight) // self.centres
            costs = costs + self.smoothing * (target - (total + target) / classes)
        return costs.mean(), {"active_share": (others > target).float().mean()}

    def _sampled(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        wanted = max(round(self.sample_rate * self.num_classes), len(labels))
        if not self.training or wanted >= self.num_classes:
            return self.weight, labels
        priority = torch.rand(self.num_classes, device=labels.device).index_fill_(0, labels, 2)
        chosen = priority.topk(wanted, sorted=False).indices.sort().values
        weight = self.weight.view(self.num_classes, -1).index_select(0, chosen)
        return weight.view(-1, self.dim), torch.searchsorted(chosen, labels)
