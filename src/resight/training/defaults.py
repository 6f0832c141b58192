"""The automatic choices: pure functions from what the data is like to the settings left out."""

from typing import Any

import numpy as np

from resight.config import Config, layered, seconds
from resight.data.profile import Profile
from resight.models.backbones import MLP, SMALL

PRETRAINED = "mobilenetv3_large_100.ra_in1k"
_TINY_SIDE = 48

Choices = dict[str, Any]


def choose_model(config: Config, profile: Profile, accelerated: bool) -> tuple[Config, str]:
    """The settings that decoding waits for, and the reason for them."""
    if profile.size is None:
        backbone, reason = MLP, "the data are vectors"
    elif profile.strokes:
        backbone, reason = SMALL, "the images are strokes on a plain ground"
    elif max(profile.size) <= _TINY_SIDE:
        backbone, reason = SMALL, "the images are tiny"
    else:
        backbone, reason = PRETRAINED, "the images are photos"
    if config.backbone:
        backbone, reason = config.backbone, "the backbone was given"
    choices: Choices = {
        "backbone": backbone,
        "warp": 0,
        "color_jitter": 0,
        "erasing": 0,
        "freeze": 0,
    }
    if backbone == MLP or profile.size is None:
        choices |= {"dim": 0, "lr": 1e-3, "loss": "triplet(mining=all)"}
    elif backbone == SMALL:
        choices |= {
            "dim": 128,
            "lr": 3e-3,
            "loss": "cosface(scale=16, margin=0.15) + 0.3 * circle(scale=32, margin=0.4)",
            "size": _fit(profile.size, 32, 8),
        }
        choices |= {"warp": 1} if profile.strokes else {"warp": 0.5, "color_jitter": 0.2}
    else:
        transformer = any(word in backbone for word in ("vit", "deit", "swin", "eva", "convnext"))
        fine_tuning = config.pretrained or config.weights
        patch = 14 if "patch14" in backbone else 32
        choices |= {
            "dim": 0,
            "lr": 1e-4 if transformer else 3e-3 if "mobilenet" in backbone else 1e-3,
            "loss": "normsoftmax(scale=16, smoothing=0.1) + supcon",
            "size": _fit(profile.size, 224 if accelerated else 128, patch),
            "freeze": 0.3 if fine_tuning and not accelerated else 0,
            "warp": 0.3,
            "color_jitter": 0.1,
        }
    return _filled(config, choices), reason


def choose_schedule(config: Config, class_sizes: np.ndarray, accelerated: bool) -> Config:
    """The settings that depend on the training split."""
    batch = 128 if config.backbone in (SMALL, MLP) else 64
    k = config.k or int(np.clip(np.median(class_sizes), 2, max(4, batch // len(class_sizes))))
    p = config.p or min(len(class_sizes), max(2, batch // k))
    config = _filled(config, {"p": p, "k": k})
    if not (config.time or config.epochs):
        # Rough figures for two cores: the schedule fits itself to the time, whatever the speed.
        epochs, rate = {MLP: (50, 30_000), SMALL: (50, 5_000)}.get(config.backbone or "", (15, 250))
        minutes = epochs * class_sizes.sum() / (rate * (8 if accelerated else 1)) / 60
        config = _filled(config, {"time": f"{np.clip(round(minutes), 1, 30)}m"})
    if config.time:
        return _filled(config, {"validate_every": f"{max(1, round(seconds(config.time) / 4))}s"})
    return _filled(config, {"validate_every": max(1, (config.epochs or 0) // 4)})


def _filled(config: Config, choices: Choices) -> Config:
    return layered(choices, config.model_dump())


def _fit(size: tuple[int, int], side: int, multiple: int) -> tuple[int, ...]:
    """The data's shape, with no more pixels than a square of `side` and none made up."""
    shrink = min(1, side / (size[0] * size[1]) ** 0.5)
    return tuple(max(1, round(length * shrink / multiple)) * multiple for length in size)
