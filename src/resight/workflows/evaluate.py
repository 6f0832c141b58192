"""`resight evaluate`: score a run on its own test split, or on other data."""

import os
from dataclasses import dataclass, replace
from typing import Any

from resight.config import Reading, checked
from resight.data import protocol
from resight.data.protocol import Trial
from resight.data.reader import read
from resight.data.samples import SCORED, TRAIN, VALIDATION
from resight.errors import InputError
from resight.events import Listener, log_notes
from resight.metrics import Scores, evaluate
from resight.runs import Run
from resight.workflows.embed import Embedded, embed_samples


@dataclass(frozen=True)
class Evaluation:
    """caveats: Why the scores may flatter the model, such as "seen identities"."""

    scores: Scores
    caveats: list[str]

    def summary(self) -> dict[str, Any]:
        return {**self.scores.summary(), "caveats": self.caveats}


def evaluate_run(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    on_event: Listener = log_notes,
    **reading: Any,
) -> Evaluation:
    """Score a run's model on the test part of DATA (all of it if unsplit), or on its own."""
    folder, how = Run.open(run), checked(Reading, reading)
    if data is None:
        if how != Reading():
            raise InputError("Options for reading need DATA: a run's own test split is fixed.")
        test = Trial.of(folder.samples, *SCORED)
        embedded = Embedded(folder.embeddings[test.rows], test.samples)
        caveats = folder.metrics["caveats"]
    else:
        embedded, caveats = _other_data(folder, data, how, device, on_event)
    trial = Trial.of(embedded.samples)
    trial.check("data")
    return Evaluation(evaluate(**trial.arguments(embedded.vectors)), caveats)


def _other_data(
    run: Run, data: str | os.PathLike[str], how: Reading, device: str | None, emit: Listener
) -> tuple[Embedded, list[str]]:
    samples = read(data, how, emit)
    vectors, samples = embed_samples(
        run.model(device), samples[protocol.scored_rows(samples)], how, emit
    )
    protocol.report_copies(samples, emit)
    samples, caveats = protocol.settle_bursts(samples, 1, emit)
    known = replace(run.samples, copies=None)  # numbers for copies hold only within one table
    caveats += protocol.seen_caveat(samples, known[known.rows_in(TRAIN, VALIDATION)], emit)
    return Embedded(vectors, samples), caveats
