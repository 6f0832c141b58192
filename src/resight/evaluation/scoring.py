"""Every score that `evaluate` can be asked for, from embeddings."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resight import metrics
from resight.config.options import Scoring
from resight.data.eval_set import EvalSet
from resight.data.samples import Samples
from resight.devices import pick_device
from resight.errors import InputError
from resight.matching.fusion import Fusion
from resight.metrics.inputs import Bonus, Protocol


@dataclass(frozen=True)
class Evaluation:
    """What was not asked for is None.

    caveats: Why the scores may flatter the model, such as "seen identities".
    breakdown: A row for each camera, identity or query.
    """

    scores: metrics.Scores
    caveats: list[str]
    verification: metrics.Verification | None = None
    open_set: metrics.OpenSet | None = None
    knn_accuracy: float | None = None
    one_shot: float | None = None
    breakdown: list[dict[str, Any]] | None = None

    def summary(self) -> dict[str, Any]:
        """Ready for JSON."""
        parts = {**vars(self), "scores": None, "plain": self.scores.plain}
        return self.scores.summary() | {
            name: part.summary() if hasattr(part, "summary") else part
            for name, part in parts.items()
            if part is not None
        }


class Scorable(NamedTuple):
    """With a `fusion`, the samples have their keypoints."""

    vectors: np.ndarray
    samples: Samples
    caveats: list[str]
    fusion: Fusion | None = None


def score(scorable: Scorable, how: Scoring) -> Evaluation:
    vectors, samples, caveats, fusion = scorable
    eval_set = EvalSet.of(samples)
    if how.by == "camera" and samples.cameras is None:
        raise InputError("This data names no cameras, so there is nothing for --by camera.")
    given = eval_set.arguments(vectors)
    given.update(metric=how.metric, device=_product_device(how.device))
    given["bonus"] = bonus = fusion and _bonus(fusion, vectors, eval_set)
    scores = metrics.evaluate(**given, rerank=how.rerank, expand=how.expand)
    result = Evaluation(scores, caveats, breakdown=_breakdown(scores, eval_set, how.by))
    if how.verify or how.far:
        result = replace(
            result,
            verification=metrics.verification(**given, fars=how.far or metrics.FARS),
            open_set=metrics.open_set(
                **given, fpirs=how.far or metrics.FPIRS, all_as_strangers=True
            ),
        )
    if how.knn:
        result = replace(result, knn_accuracy=metrics.knn_accuracy(**given, k=how.knn))
    if how.one_shot:
        if fusion and eval_set.sides()[1] is not None:  # its trials draw from both sides
            bonus = _bonus(fusion, vectors, EvalSet.of(replace(samples, splits=None)))
        accuracy = metrics.one_shot(
            vectors, samples.labels, samples.views, how.metric, ways=how.one_shot, bonus=bonus
        )
        result = replace(result, one_shot=accuracy)
    return result


def _bonus(fusion: Fusion, vectors: np.ndarray, eval_set: EvalSet) -> Bonus:
    queries, gallery = eval_set.sides()
    gallery = queries if gallery is None else gallery
    protocol, items = Protocol.of(**eval_set.arguments()), vectors[gallery]

    def cosines(query: int) -> np.ndarray:
        scores = items @ vectors[queries[query]]
        scores[np.setdiff1d(*protocol.relatives(query))] = -np.inf  # the camera rule ignores these
        return scores

    keypoints = eval_set.samples.columns()["keypoints"]
    return fusion.bonus(keypoints[queries], keypoints[gallery], cosines)


def _product_device(name: str | None) -> Any:
    device = pick_device(name)
    return None if device.type == "cpu" else device


def _breakdown(
    scores: metrics.Scores, eval_set: EvalSet, by: str | None
) -> list[dict[str, Any]] | None:
    if by is None:
        return None
    if by == "query":
        paths = eval_set.samples.paths[eval_set.sides()[0]]
        return [
            {
                "query": paths[q["row"]],
                "identity": q["identity"],
                "ap": float(q["ap"]),
                "first_rank": int(q["first_rank"]),
            }
            for q in scores.queries
        ]
    groups = scores.by_camera() if by == "camera" else scores.by_identity()
    rows = [
        {by: name, "queries": group.scored, "map": group.map, "rank1": group.recall_at(1)}
        for name, group in groups.items()
    ]
    return sorted(rows, key=lambda row: row["map"])
