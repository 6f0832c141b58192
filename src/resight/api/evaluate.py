"""`resight evaluate`: score a run on its own test split or on other data, or saved embeddings."""

from pathlib import Path
from typing import Any

from resight.config.backbones import OwnBackbone
from resight.config.options import Scoring
from resight.data.reading import Data
from resight.distributed import dist_context
from resight.errors import InputError
from resight.evaluation.scoring import Evaluation, score
from resight.events import Listener, Working, log_notes
from resight.files import Place
from resight.runs import Run, embeddings


def evaluate_run(
    run: Place,
    data: Data | None = None,
    *,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    **options: Any,
) -> Evaluation:
    """Score a run's model, or embeddings that are saved in an .npz file.

    Args:
        run: A run folder, or the .npz file.
        data: Other data for the run's model: its test part is scored, or all of it if unsplit.
        backbone: For a run on a backbone of your own: that backbone again.
        on_event: Hears the notes and the progress.
        **options: Any other flag of the command.
    """
    how = Scoring.checked(options)
    on_event = dist_context().on_main(on_event)
    is_export = Path(run).suffix.lower() == ".onnx"
    if is_export and data is None:
        raise InputError("An exported model has no test split of its own: give DATA.")
    if Path(run).expanduser().is_file() and not is_export:
        if data is not None or how.flip:
            raise InputError(
                "Saved embeddings are scored as they are: DATA and --flip need a run folder."
            )
        scorable = embeddings.from_file(run, how, on_event)
    elif data is None:
        scorable = embeddings.of_own_test_split(Run.open(run), backbone, how, on_event)
    else:
        scorable = embeddings.of_other_data(run, data, backbone, how, on_event)
    on_event(Working("Scoring"))
    return score(scorable, how)
