"""The embeddings that `evaluate` scores, each with its caveats."""

from dataclasses import replace
from pathlib import Path

from resight.config.backbones import OwnBackbone
from resight.config.options import Scoring
from resight.config.reading import Reading
from resight.data.copies import undisputed_rows
from resight.data.eval_set import EvalSet, scored_part
from resight.data.loading import inputs_again, with_copies
from resight.data.reading import Data, read
from resight.errors import InputError
from resight.evaluation.encounters import settled
from resight.evaluation.scoring import Scorable
from resight.events import Listener, Note, warn
from resight.files import Place
from resight.models.embedding import embed_samples
from resight.runs.lineage import seen_by
from resight.runs.run import Run, load


def from_file(path: Place, how: Scoring, emit: Listener) -> Scorable:
    # Equal embeddings may come from different photos, so they still match, under a caveat.
    samples = with_copies(scored_part(read(path, how, emit)), Reading(bursts=False))
    samples, caveats = settled(samples, emit)
    return Scorable(samples.columns()["vectors"], samples, caveats)


def of_own_test_split(
    run: Run, backbone: OwnBackbone | None, how: Scoring, emit: Listener
) -> Scorable:
    if any(getattr(how, name) != default for name, default in Reading()):
        raise InputError("Options for reading need DATA: a run's own test split is fixed.")
    test, caveats = EvalSet.test(run.samples), run.metrics["caveats"]
    if not test.can_be_scored:
        raise InputError(f"Too few of {run.path}'s test samples remain after removals. Give DATA.")
    if run.has_removals:
        warn(emit, "Samples were removed from this run, and what remains is scored.")
    if run.is_refitted:
        emit(Note("These are the scores of the measuring model, which never saw the test split."))
    if how.flip:
        model = run.model(how.device, backbone, held_out=True)
        inputs = inputs_again(test.samples, model.size, "--flip", emit)
        vectors = model.tuned_for(len(inputs)).embed_inputs(inputs, flip=True)
    else:
        vectors = run.held_out_embeddings[test.rows]
    keypoints = run.keypoints(test.rows) if how.takes_keypoints else None
    fusion = None if keypoints is None else run.calibration.fusion
    return Scorable(vectors, replace(test.samples, keypoints=keypoints), caveats, fusion)


def of_other_data(
    run: Place, data: Data, backbone: OwnBackbone | None, how: Scoring, emit: Listener
) -> Scorable:
    model = load(run, how.device, backbone)
    found = scored_part(read(data, how, emit))
    vectors, samples = embed_samples(
        model, found, how, emit, how.flip, keypoints=how.takes_keypoints
    )
    rows = undisputed_rows(samples, emit)
    samples, caveats = settled(samples[rows], emit)
    seen = seen_by(Run(Path(run).expanduser()), samples, emit)
    fusion = None if samples.keypoints is None else model.calibrated.fusion
    return Scorable(vectors[rows], samples, caveats + seen, fusion)
