"""The backbones that resight knows by name, and what the automatic choices know of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    from torch import nn

SMALL, MEDIUM, LEAN, MLP = "small", "medium", "lean", "mlp"
FROM_SCRATCH = (SMALL, MEDIUM, MLP)
MOBILENET, RESNET = "mobilenetv3_large_100.ra_in1k", "resnet50.tv_in1k"
DINO, CONVNEXT = "vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k"
IN_PYTHON = "(given in Python)"

#: A module, a function that makes one, or that function's name as "module:function".
OwnBackbone = Union["nn.Module", Callable[[], "nn.Module"], str]

# Pixels (or vectors) a second in training, at speed 1. Embedding is three times as fast.
RATES = {
    MLP: 3e4,
    SMALL: 4e6,
    MEDIUM: 2.3e6,
    LEAN: 3.2e6,
    MOBILENET: 2.3e6,
    DINO: 2.2e5,
    CONVNEXT: 2.6e5,
    RESNET: 3e5,
}
OTHER_RATE = 8e5


def is_from_a_hub(name: str) -> bool:
    return name.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


def is_own(name: str | None) -> bool:
    return name == IN_PYTHON or (":" in (name or "") and not is_from_a_hub(name or ""))


def size_multiple(backbone: str) -> int:
    if backbone in FROM_SCRATCH:
        return 8
    return 14 if "patch14" in backbone else 16 if backbone == LEAN else 32


def usual_lr(backbone: str) -> float:
    """For a pretrained one. A hub's name need not say what it is, so that gets the gentlest."""
    is_delicate = any(word in backbone for word in ("vit", "deit", "swin", "eva", "convnext"))
    if is_delicate or is_from_a_hub(backbone):
        return 1e-4
    return 3e-3 if "mobilenet" in backbone else 1e-3
