"""Everything after the last step: score the test identities once, and fill the run folder."""

from typing import Any

from resight import runs
from resight.data.protocol import Trial
from resight.data.samples import SCORED, VALIDATION
from resight.data.thumbnails import write_thumbnails
from resight.events import Listener, Working
from resight.files import write_json
from resight.metrics import evaluate
from resight.models.model import Model
from resight.report.page import write_report
from resight.runs import Run
from resight.workflows.prepare import Prepared


def finish(
    run: Run, prepared: Prepared, untrained: Model, training: dict[str, Any], emit: Listener
) -> None:
    emit(Working("Scoring the test identities"))
    samples, inputs = prepared.samples, prepared.inputs
    embeddings = run.model(prepared.config.device).embed_inputs(inputs)
    run.save_embeddings(embeddings)
    test, validation = Trial.of(samples, *SCORED), Trial.of(samples, VALIDATION)
    arguments = {
        "test": test.arguments(embeddings[test.rows]),
        "untrained": test.arguments(untrained.embed_inputs(inputs, test.rows)),
        "validation": validation.arguments(embeddings[validation.rows]),
    }
    scores = {name: evaluate(**given).summary() for name, given in arguments.items()}
    write_json(
        run.path / runs.METRICS, {**scores, "caveats": prepared.caveats, "training": training}
    )
    emit(Working("Writing the report"))
    if untrained.size:
        write_thumbnails(run.path / runs.THUMBNAILS, inputs, samples.columns()["sketches"])
    write_report(run)
    run.conclude()
