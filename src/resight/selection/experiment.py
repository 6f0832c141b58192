"""What compare and tune share: one split, decoded once, and many short trainings on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resight.config.asked import Config, merge_configs
from resight.config.backbones import OwnBackbone
from resight.config.files import over_its_recipe
from resight.config.loss_settings import with_suited_settings
from resight.config.settings import FineTuningSettings
from resight.data.reading import Data, read
from resight.data.samples import VALIDATION
from resight.data.split import hashes_of
from resight.errors import InputError
from resight.events import Listener
from resight.files import write_json
from resight.fitting import request
from resight.fitting.fine_tuner import FineTuner
from resight.fitting.fitted import Fitted
from resight.fitting.prepare import Prepared, resolve, split_up

BEST = "best.json"

_ONE_PLAIN_TRAINING = {
    "fit": "descent",
    "cross_validate": False,
    "refit": False,
    "shrinkage": 1,
    "tensorboard": False,
}
_OF_THE_TRIALS = {*_ONE_PLAIN_TRAINING, "time", "epochs", "validation_share", "validate_every"}
_VALIDATION_SHARE = 0.2  # more than train's, since choosing is the whole job here
_MOST_CHOOSERS = 5000


def for_trials(given: Config, out: Path) -> Config:
    """A recipe's or an earlier run's settings, as far as they suit a choice among trainings."""
    if given.validation_share == 0:
        raise InputError("The choice is made on validation identities: raise --validation-share.")
    whole = over_its_recipe(request.with_earlier_model(given, out))
    share = {"validation_share": whole.validation_share or _VALIDATION_SHARE}
    return merge_configs(whole.given, _ONE_PLAIN_TRAINING, share)


@dataclass(frozen=True)
class Experiment:
    """seconds: Of each training, unless the budget is in epochs."""

    prepared: Prepared
    settings: FineTuningSettings
    own_backbone: OwnBackbone | None
    seconds: float

    @classmethod
    def of(
        cls, data: Data, asked: Config, backbone: Any, repeats: int, spill: Path, emit: Listener
    ) -> "Experiment":
        plan, decoded = resolve(read(data, asked, emit), asked, spill, emit, repeats=repeats)
        plan.chosen.keypoints = False  # they have given the region, and losses go by the embedding
        prepared, own = split_up(plan, decoded, emit), request.own_backbone(backbone)
        return cls(prepared, plan.resolved(), own, plan.training_seconds)

    def fit(
        self, emit: Listener, validations: int, checkpoint: Path | None = None, **changes: Any
    ) -> Fitted:
        if epochs := self.settings.budget.epochs:
            changes["validate_every"] = -(-epochs // validations)
        else:
            changes["time"] = f"{self.seconds:f}s"
            changes["validate_every"] = f"{self.seconds / validations:f}s"
        settings = self.settings.updated(
            **changes | {"loss": with_suited_settings(changes["loss"])}
        )
        samples, inputs = self.prepared.samples, self.prepared.inputs
        return FineTuner(settings, samples, inputs, self.own_backbone).fit_once(emit, checkpoint)

    def write_best(self, folder: Path, given: Config, **chosen: Any) -> dict[str, Any]:
        """A config for train. What depends on the budget is left for train to choose again."""
        kept = {name: v for name, v in given.given.items() if name not in _OF_THE_TRIALS}
        samples, earlier = self.prepared.samples, (given.chosen_on or "").split("-")
        choosers = {*hashes_of(samples[samples.rows_in(VALIDATION)].names), *earlier} - {""}
        settings = kept | {"backbone": self.settings.model.backbone, **chosen}
        # A given test part has no choosers in it, and very many leave nothing to luck.
        if not self.prepared.has_test and len(choosers) <= _MOST_CHOOSERS:
            settings["chosen_on"] = "-".join(sorted(choosers))
        write_json(folder / BEST, settings)
        return settings
