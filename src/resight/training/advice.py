"""What to train with, for data like this."""

from typing import Any

import numpy as np

from resight.config import Config, layered
from resight.data.profile import Profile
from resight.training.defaults import choose_batch, make_plan
from resight.training.hardware import Hardware

NOISY = 0.03  # the share of wrong labels from which a gentler loss pays
_GENTLE_LOSS = "cosface(scale=12, margin=0.1, smoothing=0.1)"


def advise(profile: Profile, class_sizes: np.ndarray, noise: float) -> list[dict[str, Any]]:
    """Settings, each with its reason. On clean data they are what train would choose."""
    plan = make_plan(layered({"fit": "descent"}), profile, Hardware())
    choose_batch(plan, class_sizes)
    config, typical = plan.config, np.median(class_sizes)
    loss = {"loss": config.loss}, "train's default for such data; resight compare tries others"
    if noise >= NOISY:
        why = f"about {noise:.0%} of the labels look wrong, and hard mining would dwell on those"
        loss = {"loss": _GENTLE_LOSS}, f"{why}. Better still, mend or exclude them"
    batch = {"p": config.p, "k": config.k}, f"an identity has about {typical:.0f} samples"
    return [
        {"settings": settings, "reason": reason}
        for settings, reason in (loss, batch, _length(config, len(class_sizes)))
    ]


def _length(config: Config, identities: int) -> tuple[dict[str, Any], str]:
    if config.dim:
        return {"dim": config.dim}, f"ample for a small network and {identities:,} identities"
    if identities >= 10_000:
        return {"dim": 512}, f"the weights of {identities:,} classes grow with it"
    return {"dim": 0}, "the backbone's own length, since a new layer must be learnt from nothing"
