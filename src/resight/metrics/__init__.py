"""Scores for embeddings, exact and in bounded memory. Lists, arrays and tensors are all taken."""

from resight.metrics.calibration import Calibration, Threshold
from resight.metrics.clustering import cluster
from resight.metrics.identification import FPIRS, OpenSet, knn_accuracy, one_shot, open_set
from resight.metrics.ranking import evaluate
from resight.metrics.rerank import Rerank
from resight.metrics.scores import Scores
from resight.metrics.verification import FARS, OperatingPoint, Verification, verification

__all__ = [
    "FARS",
    "FPIRS",
    "Calibration",
    "OpenSet",
    "OperatingPoint",
    "Rerank",
    "Scores",
    "Threshold",
    "Verification",
    "cluster",
    "evaluate",
    "knn_accuracy",
    "one_shot",
    "open_set",
    "verification",
]
