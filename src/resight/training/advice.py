"""What to train with, for data like this."""

from typing import Any

import numpy as np

from resight.config import Config, layered
from resight.data.profile import Profile
from resight.training.defaults import choose_batch, make_plan
from resight.training.hardware import Hardware

NOISY = 0.03  # a share of wrong labels that is worth acting on


def advise(profile: Profile, class_sizes: np.ndarray, noise: float) -> list[dict[str, Any]]:
    """Settings, each with its reason. They are what train would choose."""
    plan = make_plan(layered({"fit": "descent"}), profile, Hardware())
    choose_batch(plan, class_sizes)
    config, typical = plan.config, np.median(class_sizes)
    why = "train's default for such data; resight compare tries others"
    if noise >= NOISY:
        why += f". About {noise:.0%} of the labels look wrong, so mend or exclude those first"
    loss = {"loss": config.loss}, why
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
