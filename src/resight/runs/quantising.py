"""An export in int8, and what that costs on the run's test split."""

from dataclasses import replace
from typing import Any

import numpy as np

from resight.config.backbones import OwnBackbone
from resight.data.eval_set import EvalSet
from resight.data.loading import inputs_again
from resight.data.samples import TRAIN, Samples
from resight.errors import InputError
from resight.events import Listener, Working
from resight.matching.calibration import Calibration
from resight.models import onnx_file
from resight.models.exported import Exported
from resight.models.model import Model
from resight.runs.run import Run

_FOR_RANGES = 256


def quantised(
    run: Run, model: Model, graph: Any, backbone: OwnBackbone | None, emit: Listener
) -> tuple[Any, Calibration, list[float]]:
    """The graph, its calibration, and the mAP before and after."""
    samples, inputs = _inputs(run, model, emit)
    emit(Working("Quantising, and scoring the result"))
    for_ranges = inputs[np.random.default_rng(0).permutation(samples.rows_in(TRAIN))[:_FOR_RANGES]]

    graph = scored_graph = onnx_file.in_int8(graph, for_ranges)
    scored, test, calibration = model, EvalSet.test(samples), model.calibrated
    if run.is_refitted:  # the delivered model knows the test identities, and would hide harm
        scored = run.model("cpu", backbone, held_out=True)
        scored_graph = onnx_file.graph_of(scored, onnx_file.example_inputs(scored))
        scored_graph = onnx_file.in_int8(scored_graph, for_ranges)
    embeddings = Exported(scored_graph.SerializeToString()).embed_inputs(inputs, test.rows)
    maps = [test.scores(e).map for e in (scored.embed_inputs(inputs, test.rows), embeddings)]
    named = test.samples.is_named  # their cosines lie a little elsewhere
    cosines = calibration.of(embeddings[named], test.samples.labels[named], calibration.caveat)
    return (
        graph,
        replace(
            cosines, rules=calibration.rules, fusion=calibration.fusion, fused=calibration.fused
        ),
        maps,
    )


def _inputs(run: Run, model: Model, emit: Listener) -> tuple[Samples, np.ndarray]:
    """Of the test split, and of some training samples."""
    if not EvalSet.test(samples := run.samples).can_be_scored:
        raise InputError("--int8 is measured on the test samples, and too few remain.")
    some = np.random.default_rng(0).permutation(samples.rows_in(TRAIN))[:_FOR_RANGES]
    samples = samples[np.union1d(some, EvalSet.test(samples).rows)]
    return samples, inputs_again(samples, model.size, "--int8", emit)
