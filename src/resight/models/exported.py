"""Running an ONNX file that `resight export` wrote. It needs no torch."""

import json
from math import prod
from pathlib import Path

import numpy as np

from resight.errors import InputError, require_extra
from resight.files import intact
from resight.matching.calibration import Calibration
from resight.metrics.geometry import unit_rows
from resight.models.embedder import Embedder

FORMAT = 3
METADATA = "resight"


class Exported(Embedder):
    def __init__(self, content: bytes):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Its idle threads would otherwise take the cores that decoding and searching need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        (given,), (result,) = self._session.get_inputs(), self._session.get_outputs()
        self._input, self.shape, self.dim = given.name, tuple(given.shape[1:3]), result.shape[1]
        self.metadata = json.loads(
            self._session.get_modelmeta().custom_metadata_map.get(METADATA, "{}")
        )
        if saved := self.metadata.get("calibration"):
            self.calibration = Calibration.from_json(saved)

    @classmethod
    def load(cls, path: Path) -> "Exported":
        require_extra("An ONNX model", "export", "onnxruntime")
        with intact(path):
            model = cls(path.read_bytes())
        if not model.metadata:
            raise InputError(f"{path} was not written by resight export.")
        if model.metadata["format"] > FORMAT:
            raise InputError(f"{path} has a later format: upgrade resight.")
        return model

    @property
    def fingerprint(self) -> str:
        return self.metadata["fingerprint"]

    def _embed(self, inputs: np.ndarray, rows: np.ndarray, flip: bool) -> np.ndarray:
        vectors = np.empty((len(rows), self.dim), np.float32)
        step = max(2, 2**17 // prod(self.shape))
        for start in range(0, len(rows), step):
            batch = inputs[rows[start : start + step]]
            views = (batch, batch[:, :, ::-1]) if flip else (batch,)
            results = [self._session.run(None, {self._input: view.copy()})[0] for view in views]
            vectors[start : start + step] = unit_rows(np.sum(results, axis=0))
        return vectors
