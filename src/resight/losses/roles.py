"""Who is whose positive, worked out from the labels alone."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Roles(NamedTuple):
    """For some anchors, among all the columns. Short rows are padded with the anchor's own column."""

    own_class: Tensor  # the anchor and its positives
    positives: Tensor
    padding: Tensor  # a mask over `positives`
    valid: Tensor  # [anchors, 1]: 1.0 with a positive and a negative, else 0.0


class Listed:
    """For labels that can be read: lists as narrow as the largest class.

    It is all small integer arrays, on which a NumPy call costs a fraction of a torch call.
    """

    def __init__(self, labels: Tensor, like: Tensor):
        self.like, values = like, labels.numpy()
        self.order = values.argsort(kind="stable")
        ordered, anchors = values[self.order], values[: len(like), None]
        # A class is a run of `order`, so its members can be listed without comparing labels.
        self.start = ordered.searchsorted(anchors)
        self.size = ordered.searchsorted(anchors, "right") - self.start
        self.place = self.order.argsort()[: len(like), None] - self.start

    def roles(self, rows: slice) -> Roles:
        start, size, place = self.start[rows], self.size[rows], self.place[rows]
        steps = np.arange(max(2, size.max()))
        padding = steps >= size
        members = self.order[start + (place + steps * ~padding) % size]
        valid = ((size > 1) & (size < len(self.order))).astype(np.float32)
        parts = map(torch.from_numpy, (members, members[:, 1:], padding[:, 1:], valid))
        if self.like.is_cpu:
            return Roles(*parts)
        return Roles(*(part.to(self.like.device, non_blocking=True) for part in parts))


class Compared:
    """For labels on an accelerator, which reading would stall: lists as wide as the columns."""

    def __init__(self, labels: Tensor, like: Tensor):
        self.labels = labels.to(like.device)

    def roles(self, rows: slice) -> Roles:
        columns = torch.arange(len(self.labels), device=self.labels.device)
        same, anchors = self.labels[rows, None] == self.labels, columns[rows, None]
        members, size = torch.where(same, columns, anchors), same.sum(1, keepdim=True)
        return Roles(
            members, members, members == anchors, ((size > 1) & (size < len(columns))).float()
        )


def read_labels(labels: Tensor, like: Tensor) -> Listed | Compared:
    """`labels` has one for each column; the first are those of the anchors, the rows of `like`."""
    readable = labels.is_cpu and not torch.compiler.is_compiling()
    return (Listed if readable else Compared)(labels, like)
