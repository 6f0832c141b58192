"""Every setting of a training, in the group of the part that uses it, as it is once resolved.

A field here is also a flag, a key of a config file and a keyword of `resight.train`.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from pydantic import Field

from resight.config.group import Group, automatic
from resight.config.reading import OnDevice
from resight.config.values import WHOLE_PICTURE, Duration, ImageSize, Interval, Region

Pool = Literal["own", "mean", "max", "mean+max", "gem"]
Neck = Literal["batch", "layer", "group"]


class General(OnDevice):
    recipe: str | None = None
    """Named settings to start from: bag-of-tricks, strong, vit, arcface or vectors."""
    tensorboard: bool = False
    """Also log to the run's tensorboard folder. Needs resight[tensorboard]."""
    keypoints: bool = automatic(False)
    """Try keypoint matching beside the embedding. It is kept if it helps on held-out photos."""


class Splitting(Group):
    validation_share: float = automatic(ge=0, lt=0.5)
    """Share of the identities held out to choose the model, where DATA sets none aside."""
    test_share: float = Field(default=0.2, gt=0, le=0.5)
    """Share of the identities held out to score it, where DATA sets none aside."""
    cross_validate: bool = automatic(False)
    """Hold out every identity in turn, training once for each test share."""
    refit: bool = automatic(True)
    """Deliver a model that learns from every identity outside a given test part. On by default."""
    chosen_on: str | None = None
    """Hashes of the identities that chose the settings in compare or tune. None is scored."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the split, the starting weights, the batches and the augmentation."""


class BudgetSettings(Group):
    time: Duration | None = None
    """Budget from the command's start to the saved model, such as 90s, 5m or 1h30m."""
    epochs: int | None = Field(default=None, ge=1)
    """Budget in passes over the training data. On a CPU such a run repeats bit for bit."""
    validate_every: Interval | None = None
    """Epochs (5) or time (30s) between validations, each of which saves a checkpoint."""


class ModelSettings(Group):
    fit: Literal["descent", "whitening"] = automatic("descent")
    """Fine-tune by gradient descent, or keep the backbone and compute a whitening head."""
    backbone: str = automatic()
    """One of resight's, such as lean or small; a timm model or hf-hub:NAME; or module:function."""
    pretrained: bool = True
    """Start a timm backbone from its published weights."""
    weights: str | None = None
    """A file to start a timm backbone or your own from, in place of downloading."""
    start_from: str | None = None
    """An earlier run folder, whose model is trained further."""
    last_stride: int = automatic(2, ge=1, le=2)
    """1 doubles the resolution of a CNN's last stage."""
    pool: Pool = automatic("own")
    """How the feature map becomes a vector. own is the backbone's way."""
    stripes: int = automatic(1, ge=1, le=16)
    """Horizontal bands of the feature map that are pooled apart."""
    neck: Neck = automatic("batch")
    """The norm layer that ends the head."""
    size: ImageSize | None = None
    """Height x width that images are resized to, such as 128x64."""
    region: Region = automatic(WHOLE_PICTURE)
    """The part of each resized image that the network sees: left, top, right, bottom, out of 1."""
    dim: int = automatic(0, ge=0)
    """The embedding's dimension. 0 keeps the backbone's own."""
    shrinkage: float = automatic(1.0, gt=0, le=1)
    """How little the head's whitening trusts the data, with either fit. At 1 there is none."""


class Batches(Group):
    p: int = automatic(ge=2)
    """Identities in a batch, over all processes."""
    k: int = automatic(ge=1)
    """Samples of each identity in a batch."""
    mine_every: int = Field(default=0, ge=0)
    """Epochs between embedding the training set to batch look-alikes together. 0 is never."""


class Optimization(Group):
    loss: str = automatic()
    """A loss or a sum of them, such as "arcface + 0.5 * triplet". Your own is module:function."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    """adam adds the weight decay to the gradient, as older recipes do."""
    lr: float = automatic(gt=0)
    """Peak learning rate."""
    head_lr_factor: float = automatic(1.0, gt=0)
    """How many times faster the head and the loss's own parameters learn."""
    final_lr: float = Field(default=0, ge=0)
    """The learning rate that the cosine ends at."""
    weight_decay: float = Field(default=0.05, ge=0)
    """Of kernels. Norms, biases and the loss's own parameters get none."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """Share of the budget over which the learning rate rises."""
    clip: float = Field(default=5.0, gt=0)
    """Largest gradient norm."""
    average: float = Field(default=0, ge=0, lt=1)
    """Keep a running average of the weights, with a decay such as 0.999. 0 is none."""
    freeze: float = automatic(0.0, ge=0, le=1)
    """Share of the backbone's layers, from the input on, that stay as they are."""
    freeze_depthwise: bool = automatic(False)
    """Also keep depthwise kernels wider than 3, whose gradients are slow on a CPU."""
    micro_batch: int | None = Field(default=None, ge=2)
    """Most rows that pass through the network at once. The loss still sees the whole batch."""
    precision: Literal["float32", "bfloat16"] = automatic("float32")
    """Of the backbone in training. The default is bfloat16 where the hardware has it."""
    compile: bool = automatic(False)
    """Train through torch.compile, which on CUDA also captures graphs."""


class Augmentation(Group):
    warp: float = automatic(0.0, ge=0, le=3)
    """Strength of random shifts, zooms, turns and shears. 0 is none, 1 suits handwriting."""
    crop: float = automatic(0.0, ge=0, le=0.5)
    """Pad by this share of the shorter side, and cut a random window of the first size."""
    mirror: bool = False
    """Flip half the images. Only for individuals whose two sides look alike."""
    turns: bool = automatic(False)
    """Train on each identity's turned and mirrored images as further identities."""
    color_jitter: float = automatic(0.0, ge=0, le=1)
    """Strength of random changes in brightness and contrast."""
    lighting: float = automatic(0.0, ge=0, le=1)
    """Strength of random changes in gamma. At 1, three images in ten also lose their colour."""
    erasing: float = automatic(0.0, ge=0, le=1)
    """Chance that a random patch of an image is blanked."""


@dataclass(frozen=True)
class Settings:
    """All that whitening needs."""

    general: General
    splitting: Splitting
    budget: BudgetSettings
    model: ModelSettings

    @classmethod
    def of(cls, flat: dict[str, Any]) -> Self:
        return cls(*(group.among(flat) for group in cls.groups()))

    @classmethod
    def groups(cls) -> list[Any]:
        return [field.type for field in fields(cls)]

    def flat(self) -> dict[str, Any]:
        return {name: value for group in vars(self).values() for name, value in group}


@dataclass(frozen=True)
class FineTuningSettings(Settings):
    batches: Batches
    optimization: Optimization
    augmentation: Augmentation

    def updated(self, **changes: Any) -> Self:
        return self.of(self.flat() | changes)
