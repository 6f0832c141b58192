"""What the two ways of fitting a model have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from resight.findings import Finding
from resight.metrics import Scores
from resight.models.network import Network

Embed = Callable[[np.ndarray], np.ndarray]  # from rows of the samples, to their embeddings


@dataclass(frozen=True)
class Fitted:
    """A model of one split. `training` is how it went, for metrics.json."""

    network: Network
    embed: Embed
    embed_untrained: Embed
    validation: Scores | None
    training: dict[str, Any]
    untrained: Network
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class HeldBack:
    """Some rows, and the delivered model as it was just before it learnt from them."""

    rows: np.ndarray
    embed: Embed


@dataclass(frozen=True)
class Models:
    """scored: Of the run's own split. folds: Of the further ones.
    refitted: Of every identity. Without it, the scored model is the one that is delivered.
    """

    scored: Fitted
    folds: list[Fitted]
    refitted: Fitted | None = None
    held_back: HeldBack | None = None
