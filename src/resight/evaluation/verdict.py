"""What a run's scores mean for its user, in the words of both the terminal and the report."""

import shlex
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from resight.config.asked import Config
from resight.config.files import as_flags
from resight.config.reading import Reading
from resight.errors import counted
from resight.matching.forecast import Doubt

_WEAK, _STRONG = 0.5, 0.9  # as shares of best answers that are right
_OUTCOMES = {
    "top1": "The best answer is right",
    "top5": "The right one is among the first five",
    "matched": '"match", and rightly',
    "matched_wrongly": '"match", but wrongly',
    "unsure": '"unsure": you pick from the candidates',
    "unknown": '"unknown": turned away',
}
_DOUBTS = {
    Doubt.ONE_SITTING: "Expect less: each individual seems to have been photographed in "
    "one sitting, so the data cannot show how a later sighting will fare.",
    Doubt.SEEN_BEFORE: "Expect less: the run that this one started from may have trained "
    "on the photos that were searched for.",
    Doubt.FEW_IDENTITIES: "Too few individuals could be searched for to vouch for the forecast.",
}

_FLATTERING = {Doubt.ONE_SITTING, Doubt.SEEN_BEFORE}


class Verdict(NamedTuple):
    text: str
    is_good: bool


class Step(NamedTuple):
    text: str
    command: str


class ForecastText(NamedTuple):
    """outcomes: Rows of a table. basis: How they were measured."""

    headline: str
    outcomes: list[list[str]]
    basis: str
    steps: list[Step]


def forecast_text(
    metrics: dict[str, Any], config: Config, data: Path | None, run: str
) -> ForecastText | None:
    """There is no `data` if it was a Python object, which no command reads."""
    if not (in_use := metrics.get("in_use")):
        return None
    headline = (
        f"For a later sighting, among all {in_use['identities']:,} individuals, the best answer "
        f"is right {'at best' if _FLATTERING & set(in_use['doubts']) else 'about'} "
        f"{in_use['top1']:.0%} of the time."
    )
    low, high = (round(100 * end) for end in in_use["top1_interval"])
    outcomes = [[text, f"{in_use[key]:.0%}"] for key, text in _OUTCOMES.items()]
    outcomes[0][0] += f" (95% interval: {low} to {high})"
    if (alone := in_use.get("top1_without_keypoints")) is not None:
        outcomes.insert(1, ["The same without keypoints, by the embedding alone", f"{alone:.0%}"])
    return ForecastText(headline, outcomes, _basis(in_use), _next_steps(metrics, config, data, run))


def _basis(in_use: dict[str, Any]) -> str:
    text = (
        f"Measured on {counted(in_use['probed_identities'], 'individual')}, by searching for "
        f"{counted(in_use['probes'], 'sample')} that the model had not trained on"
    )
    if (apart := in_use["held_back_by"]) != "photo":
        return f"{text}, each from another {apart} than its individual's other photos."
    return f"{text}. No dates tell them apart, so one from another day may fare worse."


def verdict(metrics: dict[str, Any]) -> Verdict:
    lead, findings = metrics.get("cross_validation", metrics), len(metrics.get("findings", []))
    after, before, in_use = lead["test"], lead["untrained"], metrics.get("in_use")
    if in_use and in_use["doubts"]:
        return Verdict(_DOUBTS[Doubt(in_use["doubts"][0])], False)
    if after["map"] <= before["map"]:
        whom = " the measuring model" if metrics.get("training", {}).get("refitted") else ""
        return Verdict(f"Training did not help{whom}.", False)
    if after["intervals"]["map"][0] <= before["intervals"]["map"][1]:
        return Verdict("Training may have helped, but the two models' intervals overlap.", False)
    if findings:
        return Verdict(
            f"Training helped, but with {counted(findings, 'finding')} to act on.", False
        )
    if metrics["caveats"]:
        return Verdict("Training helped, but these scores may flatter the model.", False)
    if not in_use:
        return Verdict("Training helped, but this run has no forecast of its searches.", False)
    if in_use["top1"] < _WEAK:
        return Verdict("Training helped, but most best answers will be wrong.", False)
    return Verdict("Training worked.", True)


def _next_steps(metrics: dict[str, Any], config: Config, data: Path | None, run: str) -> list[Step]:
    reading = as_flags(config.model_dump(include=set(Reading.model_fields), exclude_defaults=True))
    in_use, train = metrics["in_use"], ["train", str(data), *reading]
    steps = [("Ask who is in new photos", ["search", run, "NEW_PHOTOS"])]
    if Doubt.ONE_SITTING in in_use["doubts"]:
        steps.append(("Add photos from other days, and train again", train))
    elif Doubt.FEW_IDENTITIES in in_use["doubts"]:
        steps.append(("Add more individuals, each from two days or more, and train again", train))
    elif in_use["top1"] < _STRONG:
        minutes = max(5, ceil(4 * metrics["training"]["seconds"] / 60))
        steps.append(("Look for wrong labels", ["audit", str(data), *reading]))
        if config.fit == "descent":
            steps.append(("Train for longer", [*train, "--time", f"{minutes}m"]))
    steps = steps if data else steps[:1]
    return [Step(text, shlex.join(["resight", *words])) for text, words in steps]
