"""What searches for later sightings will give, by a rehearsal of them."""

from enum import StrEnum
from typing import Any

import numpy as np

from resight.matching.calibration import Calibration
from resight.matching.decision import MATCH, UNKNOWN, UNSURE, Decider, Strictness
from resight.matching.margins import RIVALS
from resight.matching.rehearsal import Rehearsal


class Doubt(StrEnum):
    """Why the data cannot vouch for a forecast. The values are stored."""

    ONE_SITTING = "one sitting"
    SEEN_BEFORE = "seen by an earlier run"
    FEW_IDENTITIES = "few identities"


def forecast(rehearsal: Rehearsal, calibration: Calibration) -> dict[str, Any]:
    """Shares of the known probes, under the default settings. The run format lists the keys."""
    is_fused, rows = bool(rehearsal.fusion), rehearsal.known
    gallery = rehearsal.individuals(calibration.for_scores(is_fused).depth_bias)
    codes, rising, _ = gallery.nearest(rehearsal.vectors[rows], RIVALS, leads=rehearsal.leads(rows))
    decisions, _ = Decider(calibration, gallery, is_fused).decide(rising, Strictness())
    is_own = rehearsal.enrolled[codes] == rehearsal.codes[rows, None]
    is_right, is_match = is_own[:, 0], decisions == MATCH
    shares = {
        "top1": is_right,
        "top5": is_own[:, :5].any(1),
        "matched": is_match & is_right,
        "matched_wrongly": is_match & ~is_right,
        "unsure": decisions == UNSURE,
        "unknown": decisions == UNKNOWN,
    }
    _, owners = np.unique(rehearsal.codes[rows], return_inverse=True)
    return {name: float(share.mean()) for name, share in shares.items()} | {
        "top1_interval": _interval(is_right, owners),
        "probes": len(rows),
        "probed_identities": int(owners.max()) + 1,
        "identities": len(gallery),
    }


def _interval(is_right: np.ndarray, owners: np.ndarray) -> list[float]:
    """Wilson's, at 95%. Unlike a bootstrap it stays wide where a few identities are all right.

    An identity's photos are not independent, so they count for as many as their spread implies.
    """
    rate, sizes = is_right.mean(), np.bincount(owners)
    variance = ((np.bincount(owners, is_right) - rate * sizes) ** 2).sum() / len(owners) ** 2
    count = np.clip(rate * (1 - rate) / max(variance, 1e-12), len(sizes), len(owners))
    z = 1.96
    reach = z * np.sqrt(rate * (1 - rate) / count + (z / 2 / count) ** 2)
    ends = (rate + z**2 / 2 / count + np.array([-reach, reach])) / (1 + z**2 / count)
    return ends.clip(0, 1).tolist()
