"""What the two ways of fitting a model have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from resight.data.samples import TRAIN, Samples
from resight.findings import Finding
from resight.metrics import Scores
from resight.metrics.geometry import unit_rows
from resight.models.network import Network
from resight.training.whitening import Whitener, with_whitened_head

Embed = Callable[[np.ndarray], np.ndarray]  # from rows of the samples, to their embeddings

_ENOUGH_TO_WHITEN = 3000  # samples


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

    def whitened(self, samples: Samples, shrinkage: float, relit: Embed | None = None) -> "Fitted":
        """On its training samples. A short training leaves much for whitening to gain.

        `relit` embeds them in another light, whose effect a model that knows them by heart hides.
        """
        if shrinkage == 1 or not self.training["best_step"]:
            return self
        rows = samples.rows_in(TRAIN)
        codes = samples[rows].codes
        shuffled = np.random.default_rng(0).permutation(codes.max() + 1)[codes]
        rows = np.sort(rows[shuffled.argsort(kind="stable")[:_ENOUGH_TO_WHITEN]])
        known = self.embed(rows)
        views = [known, relit(rows)] if relit else [known]
        whitener = Whitener.of(
            torch.from_numpy(np.vstack(views)), np.tile(samples[rows].codes, len(views))
        )
        matrix = whitener.linear(torch.eye(known.shape[1]), shrinkage)

        def embed(wanted: np.ndarray) -> np.ndarray:
            vectors, is_new = known[rows.searchsorted(wanted) % len(rows)], ~np.isin(wanted, rows)
            vectors[is_new] = self.embed(wanted[is_new])
            return unit_rows(vectors @ matrix.numpy())

        return replace(self, network=with_whitened_head(self.network, matrix), embed=embed)


@dataclass(frozen=True)
class HeldBack:
    """Some rows, and the delivered model as it was just before it learnt from them."""

    rows: np.ndarray
    embed: Embed


@dataclass(frozen=True)
class Models:
    """scored: The measuring model, of the run's own split. folds: Of the further ones.
    refitted: Of every identity. Without it, the scored model is the one that is delivered.
    validated: Without a refit, what is held back outside the test split, if not the validation rows
        from the scored model.
    """

    scored: Fitted
    folds: list[Fitted]
    refitted: Fitted | None = None
    held_back: HeldBack | None = None
    validated: HeldBack | None = None

    @property
    def delivered(self) -> Fitted:
        return self.refitted or self.scored
