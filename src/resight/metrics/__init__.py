"""Scores for embeddings, exact and in bounded memory. Lists, arrays and tensors are all taken."""

from resight.metrics.ranking import evaluate
from resight.metrics.scores import Scores

__all__ = ["Scores", "evaluate"]
