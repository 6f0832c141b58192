"""From a run's samples and embeddings to its calibration. It needs no torch."""

from dataclasses import replace
from typing import Any

import numpy as np

from resight.data import duplicates
from resight.data.samples import SCORED, TRAIN, VALIDATION, Samples
from resight.data.split import later_sightings
from resight.evaluation.caveats import SAME_BURST, SAME_DAY, SEEN
from resight.labels import Groups, LabelEncoder
from resight.matching.calibration import Calibration, Rules
from resight.matching.rehearsal import MOST_COMPARED, Rehearsal

_TOO_EASY = 0.85  # as an untrained model's Rank-1


def held_out_rows(samples: Samples, with_validation: bool) -> np.ndarray:
    """Of the test split, and perhaps of the validation identities."""
    validation = samples.rows_in(VALIDATION) if with_validation else np.empty(0, int)
    is_met = _is_among(samples.labels[validation], samples.labels[samples.rows_in(TRAIN)])
    rows = np.append(samples.rows_in(*SCORED), validation[~is_met])
    return rows[samples[rows].is_named]


def rehearsal_of(
    samples: Samples, vectors: np.ndarray, known: np.ndarray, strangers: np.ndarray
) -> Rehearsal:
    """The gallery is all that the run's own will be, but for the known probes."""
    gallery = samples.is_usable
    gallery[known] = False
    return Rehearsal(vectors, samples.codes, np.flatnonzero(gallery), known, strangers)


def rehearsal_on_held_out(samples: Samples, vectors: np.ndarray, rows: np.ndarray) -> Rehearsal:
    """For a model that never trained on these rows. Where it trained on other photos of their
    identities, as with digits, those are what they are searched among.
    """
    taught = np.setdiff1d(samples.rows_in(TRAIN, VALIDATION), rows)
    occasions = duplicates.occasions(samples)
    is_met = _is_among(samples.labels[rows], samples.labels[taught])
    met, unmet = rows[is_met], rows[~is_met]
    met = met[~np.isin(occasions[met], occasions[taught])]
    known = np.append(met, unmet[later_sightings(samples[unmet], seed=0)])
    return rehearsal_of(samples, vectors, known, rows)


def calibrate(
    held_out: list[Rehearsal],
    delivered: Rehearsal,
    caveats: list[str],
    is_like_use: bool,
    fused: Rehearsal | None = None,
) -> Calibration:
    """`held_out` are by the models that were scored, the run's own split first.

    `is_like_use` is false where the known probes are easier than a later sighting will be.
    `fused` is the delivered model's again, with keypoints.
    """
    first, is_seen = held_out[0], SEEN in caveats
    caveat = "they were measured on identities that the model was trained on" if is_seen else ""
    cosines = Calibration.of(first.vectors[first.strangers], first.codes[first.strangers], caveat)
    others = [each for each in held_out if each is not delivered]
    plain = replace(cosines, rules=Rules.of(delivered, others, is_like_use))
    if not (fused and fused.fusion and fused.keypoints is not None):
        return plain
    rows = _a_sample(first.strangers, first.codes)
    bonus = fused.fusion.bonus_among(list(fused.keypoints[rows]), first.vectors[rows])
    cosines = Calibration.of(first.vectors[rows], first.codes[rows], caveat, bonus)
    cosines = replace(cosines, rules=Rules.of(fused, others, is_like_use))
    return replace(plain, fusion=fused.fusion, fused=cosines)


def _a_sample(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Several rows each of as many identities as there is time to compare."""
    groups, rng = Groups.of(LabelEncoder().encode(codes[rows])), np.random.default_rng(0)
    each = max(8, MOST_COMPARED // len(groups.sizes))
    members = (
        rng.permutation(groups.rows(code))[:each] for code in rng.permutation(len(groups.sizes))
    )
    return rows[np.concatenate(list(members))[:MOST_COMPARED]]


def is_one_sitting(samples: Samples, metrics: dict[str, Any], is_images: bool) -> bool:
    """Whether each individual's photos seem to be of one occasion. With no dates or cameras to go
    by, the sign is that they can be told apart with no training at all.
    """
    if samples.days is not None:
        return False
    if {SAME_BURST, SAME_DAY} & set(metrics["caveats"]):
        return True
    is_easy = metrics.get("cross_validation", metrics)["untrained"]["rank1"] >= _TOO_EASY
    return is_easy and is_images and samples.cameras is None


def _is_among(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    known = set(others)  # np.isin would sort them, and labels may be of mixed types
    return np.array([label in known for label in labels], bool)
