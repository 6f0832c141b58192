"""The commands and their flags. Each loads its workflow only when called, so --help is quick."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

import resight
from resight import cli
from resight.cli import output, verdicts
from resight.cli.progress import listening
from resight.config import Config, Reading, explain
from resight.errors import InputError
from resight.options import Auditing, Comparing, Embedding, Scoring, Tuning

app = App(
    name="resight",
    help="Learn to tell individuals apart from labelled photos, and score it on unseen ones.",
    version=lambda: resight.__version__,
    result_action="return_none",
    suppress_keyboard_interrupt=False,
)

Switch = Annotated[bool, Parameter(negative="", show_default=False)]
Json = Annotated[Switch, Parameter(help="Print the results as JSON. Progress goes to stderr.")]
OwnBackbone = Annotated[
    str | None, Parameter(help="For a run on a backbone of your own: its module:function again.")
]


@app.command(sort_key=0)
def demo(*, out: Path | None = None, time: str = "35s", json: Json = False) -> None:
    """Do the whole job on synthetic beetles, offline, in about a minute.

    Args:
        out: A folder for the images and the run. The default is a new one under runs/.
        time: The budget for training.
    """
    with listening() as listener:
        run = resight.demo(out, time=time, on_event=listener)
    output.show_run(run, json)


@app.command(sort_key=1)
def train(
    data: Path,
    /,
    *,
    out: Path | None = None,
    config: Path | None = None,
    resume: Switch = False,
    overwrite: Switch = False,
    json: Json = False,
    settings: Annotated[Config | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """Train a model, score it on unseen identities, and write a report.

    Args:
        data: A folder with a sub-folder for each identity, a split folder, or an .npz of vectors.
        out: The run folder. The default is a new one under runs/.
        config: A TOML or JSON file of settings. Flags win over it.
        resume: Carry on from the checkpoint in --out.
        overwrite: Replace the run in --out.
    """
    with listening() as listener:
        run = resight.train(
            data,
            out,
            config=config,
            resume=resume,
            overwrite=overwrite,
            on_event=listener,
            started=cli.STARTED,
            **_given(settings),
        )
    output.show_run(run, json)


@app.command(sort_key=2)
def evaluate(
    run: Path,
    data: Path | None = None,
    /,
    *,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[
        Scoring | None, Parameter(name="*", group="Options", negative_iterable="")
    ] = None,
) -> None:
    """Score a run's model on its own test identities or on other data, or saved embeddings.

    Args:
        run: A run folder, or an .npz file of embeddings and labels.
        data: Other data. Its test part is scored, or all of it if it is not split.
    """
    with listening() as listener:
        evaluation = resight.evaluate_run(
            run, data, backbone=backbone, on_event=listener, **_given(options)
        )
    output.show_evaluation(evaluation.summary(), options or Scoring(), json)


@app.command(sort_key=3)
def embed(
    run: Path,
    data: Path,
    /,
    *,
    out: Path,
    overwrite: Switch = False,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[Embedding | None, Parameter(name="*", group="Options")] = None,
) -> None:
    """Write the embeddings of a folder of images, labelled or not.

    Args:
        run: A run folder.
        data: A folder of images, or an .npz of vectors.
        out: The .npz file to write.
        overwrite: Replace that file if it exists.
    """
    with listening() as listener:
        embedded = resight.embed(
            run,
            data,
            out,
            overwrite=overwrite,
            backbone=backbone,
            on_event=listener,
            **_given(options),
        )
    output.show_embedded(out, len(embedded.vectors), embedded.vectors.shape[1], json)


@app.command(sort_key=4)
def compare(
    data: Path,
    /,
    *,
    other: Path | None = None,
    out: Path | None = None,
    config: Path | None = None,
    resume: Switch = False,
    overwrite: Switch = False,
    json: Json = False,
    settings: Annotated[
        Comparing | None, Parameter(name="*", group="Settings", negative_iterable="")
    ] = None,
) -> None:
    """Find which loss suits this data, and whether the difference is more than noise.

    Args:
        data: As for train.
        other: A second data set, on which every model is scored too.
        out: The folder to write. The default is a new one under runs/.
        config: A TOML or JSON file of train's settings. Flags win over it.
        resume: Carry on in --out. Further losses and seeds may be added.
        overwrite: Replace the comparison in --out.
    """
    with listening() as listener:
        result = resight.compare(
            data,
            out,
            other=other,
            config=config,
            resume=resume,
            overwrite=overwrite,
            on_event=listener,
            **_given(settings),
        )
    verdicts.show_comparison(result, json)


@app.command(sort_key=5)
def tune(
    data: Path,
    /,
    *,
    out: Path | None = None,
    config: Path | None = None,
    overwrite: Switch = False,
    json: Json = False,
    settings: Annotated[Tuning | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """Search for margins, scales, weights, the learning rate and the embedding's length.

    Args:
        data: As for train.
        out: The folder to write. The default is a new one under runs/.
        config: A TOML or JSON file of train's settings, to start from.
        overwrite: Replace the search in --out.
    """
    with listening() as listener:
        result = resight.tune(
            data,
            out,
            config=config,
            overwrite=overwrite,
            on_event=listener,
            started=cli.STARTED,
            **_given(settings),
        )
    verdicts.show_tuned(result, json)


@app.command(sort_key=6)
def audit(
    data: Path,
    /,
    *,
    model: Path | None = None,
    out: Path | None = None,
    overwrite: Switch = False,
    json: Json = False,
    options: Annotated[Auditing | None, Parameter(name="*", group="Options")] = None,
) -> None:
    """Find wrong labels, duplicates and leaks. The data is only read.

    Args:
        data: As for train.
        model: A run whose model is to judge, unless it was trained on these identities.
        out: The folder to write. The default is a new one under runs/.
        overwrite: Replace the audit in --out, and any edits to its table.
    """
    with listening() as listener:
        result = resight.audit(
            data,
            out,
            model=model,
            overwrite=overwrite,
            on_event=listener,
            started=cli.STARTED,
            **_given(options),
        )
    verdicts.show_audit(result, json)


@app.command(sort_key=7)
def report(run: Path, /, *, json: Json = False) -> None:
    """Build a run's report again, from its folder alone.

    Args:
        run: A run folder.
    """
    page = resight.rebuild_report(run)
    output.show_json({"report": str(page)}) if json else output.say(f"Report: {page}")


def run(arguments: list[str]) -> int:
    """The exit code. A user's mistake gets a message and no traceback."""
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        cause = error.__cause__
        output.show_error(explain(cause) if isinstance(cause, ValidationError) else str(error))
        return 2
    except (InputError, OSError) as error:
        output.show_error(str(error))
        return 1
    except KeyboardInterrupt as stop:
        return getattr(stop, "exit_code", 130)
    return 0


def _given(flags: Reading | None) -> dict[str, Any]:
    return flags.model_dump(exclude_unset=True) if flags else {}
