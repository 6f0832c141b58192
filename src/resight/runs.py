"""The run folder: what is in it, and reading it back. docs/runs.md describes the format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from resight.config import Config, layered, read_settings
from resight.data.samples import Samples, column
from resight.errors import InputError
from resight.events import Event, Working
from resight.files import replacing, write_json
from resight.models.model import Model

FORMAT = 1

MANIFEST = "run.json"
CONFIG = "config.json"
SAMPLES = "samples.json"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.pt"
LOG = "log.jsonl"
METRICS = "metrics.json"
EMBEDDINGS = "embeddings.npy"
THUMBNAILS = "thumbnails.npz"
REPORT = "report.html"
_FILES = [
    REPORT,
    METRICS,
    THUMBNAILS,
    EMBEDDINGS,
    LOG,
    CHECKPOINT,
    MODEL,
    SAMPLES,
    CONFIG,
    MANIFEST,
]
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A run folder. It is a path too, so `resight.load(run)` works."""

    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Run":
        run = cls(Path(path).expanduser())
        if not run.has(MANIFEST):
            raise InputError(f"{path} is not a run folder, such as `resight train` writes.")
        if (found := run._json(MANIFEST)["format"]) > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this release reads {FORMAT}: upgrade resight."
            )
        return run

    def __fspath__(self) -> str:
        return str(self.path)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise InputError(
                f"{self.path} has no {name}. If training was cut short, finish it with --resume."
            )
        return self.path / name

    @property
    def config(self) -> Config:
        return layered(read_settings(self.file(CONFIG)))

    @property
    def metrics(self) -> dict[str, Any]:
        return self._json(METRICS)

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @property
    def samples(self) -> Samples:
        table = self._json(SAMPLES)
        return Samples(Path(table.pop("source")), **{name: column(v) for name, v in table.items()})

    @property
    def embeddings(self) -> np.ndarray:
        """A row for each of `samples`."""
        return np.load(self.file(EMBEDDINGS))

    @property
    def log(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.file(LOG).read_bytes().splitlines()]

    def model(self, device: str | None = None) -> Model:
        return Model.load(self.file(MODEL), device)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. A new one that stays empty is removed again."""
        is_new, lock = not self.path.exists(), FileLock(self.path / _LOCK, timeout=0)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Choose another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()
            if is_new and not self.is_occupied():
                (self.path / _LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def is_occupied(self) -> bool:
        return self.path.exists() and any(entry.name != _LOCK for entry in self.path.iterdir())

    def rewind_log(self, step: int) -> None:
        """Forget the steps after a checkpoint, and any line that a kill cut short."""
        lines = self.file(LOG).read_bytes().splitlines(keepends=True)
        with replacing(self.path / LOG) as log:
            log.writelines(
                x for x in lines if x.endswith(b"\n") and json.loads(x).get("step", 0) <= step
            )

    def start(self, config: Config, samples: Samples) -> None:
        """Replaces the files of an earlier run, and no others."""
        for name in _FILES:
            (self.path / name).unlink(missing_ok=True)
        write_json(self.path / MANIFEST, {"format": FORMAT})
        table = {name: v.tolist() for name, v in samples.columns().items() if name != "vectors"}
        write_json(self.path / SAMPLES, {"source": str(samples.source), **table}, indent=None)
        write_json(self.path / CONFIG, config.model_dump())

    def record(self, event: Event) -> None:
        if not isinstance(event, Working):
            with (self.path / LOG).open("a") as log:
                log.write(
                    json.dumps({"event": type(event).__name__.lower(), **asdict(event)}) + "\n"
                )

    def save_embeddings(self, embeddings: np.ndarray) -> None:
        with replacing(self.path / EMBEDDINGS) as file:
            np.save(file, embeddings)

    def _json(self, name: str) -> Any:
        try:
            return json.loads(self.file(name).read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path / name} is damaged ({error}). Copy it again.") from None


def load(run: str | os.PathLike[str], device: str | None = None) -> Model:
    """The best model of a run."""
    return Run.open(run).model(device)


def free_path(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 and so on that is not taken."""
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())
