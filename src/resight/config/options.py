"""The options of the commands other than train."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from resight.config.asked import Config
from resight.config.group import without
from resight.config.reading import OnDevice
from resight.config.values import Duration


@without("cameras", "dates", "similar_names")
class Searching(OnDevice):
    """How the photos of `search` and `cluster` are read."""


@without("bursts", "exclude", "identity_depth")
class Verifying(Searching):
    """How the two photos of `verify` are read."""


@without("bursts", "cameras", "dates")
class Enrolling(OnDevice):
    """How the photos of `enroll` are read."""


class _Flipping(OnDevice):
    flip: bool = False
    """Average each image's embedding with its mirror image's."""


@without("similar_names")
class Embedding(_Flipping):
    """How `embed` applies a run's model."""


class Scoring(_Flipping):
    """What is measured."""

    metric: Literal["cosine", "euclidean"] = "cosine"
    """How embeddings are compared."""
    rerank: bool = False
    """Use k-reciprocal re-ranking, and show it beside the plain scores."""
    keypoints: bool = True
    """Match keypoints too, if the model uses them, and show that beside the plain scores."""
    expand: int = Field(default=0, ge=0)
    """Average each query with this many of its nearest items (query expansion)."""
    verify: bool = False
    """Add verification (AUC, EER, TAR at FAR) and open-set identification."""
    far: list[Annotated[float, Field(ge=0, lt=1)]] | None = None
    """An FMR and FPIR for --verify, such as 0.001. It can be repeated."""
    knn: int | None = Field(default=None, ge=1)
    """Add the accuracy of a vote among this many neighbours."""
    one_shot: int | None = Field(default=None, ge=2)
    """Add one-shot accuracy among this many identities."""
    by: Literal["camera", "identity", "query"] | None = None
    """Break the ranking scores down."""

    @property
    def takes_keypoints(self) -> bool:
        """They add to cosines, which these other ways of ranking replace."""
        return self.keypoints and self.metric == "cosine" and not (self.rerank or self.expand)


@without(
    "fit", "shrinkage", "cross_validate", "refit", "chosen_on", "tensorboard", "validate_every"
)
class _ManyTrainings(Config):
    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        return self  # each training's own config checks it


class Comparing(_ManyTrainings):
    time: Duration | None = None
    """Budget for all the trainings together, such as 20m. Scoring them comes on top."""
    epochs: int | None = Field(default=None, ge=1)
    """Budget of each training, in passes over the training data."""
    loss: list[str] | None = None
    """A loss or a sum to try. Repeat it. The default is softmax, triplet, softmax with centre loss,
    arcface and circle."""
    seeds: int | None = Field(default=None, ge=1)
    """How many times each loss is trained. The default is 3."""


class Tuning(_ManyTrainings):
    time: Duration | None = None
    """Budget for the whole search, such as 20m."""
    epochs: int | None = Field(default=None, ge=1)
    """Budget of each trial, in passes over the training data. It can go with --time."""
    loss: str | None = None
    """The loss whose options and weights are tuned. Values in it are where the search starts."""
    trials: int = Field(default=16, ge=2)
    """How many whole trials the time is divided into. With --epochs, how many are run."""


class Auditing(OnDevice):
    time: Duration | None = None
    """Budget for training the models that judge the labels, such as 3m."""
    epochs: int | None = Field(default=None, ge=1)
    """The same budget in passes over the data. On a CPU such an audit repeats exactly."""
    backbone: str | None = None
    """That of the judges, as for train. Or --model's own backbone again, as module:function."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the judges."""
