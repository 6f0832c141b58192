"""The run folder: what is in it, and reading it back. docs/runs.md describes the format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from resight.files import intact, replacing, write_json
from resight.models.model import Model

FORMAT = 1

MANIFEST = "resight.json"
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
    MANIFEST,
    CONFIG,
    SAMPLES,
    MODEL,
    CHECKPOINT,
    LOG,
    EMBEDDINGS,
    THUMBNAILS,
    REPORT,
    METRICS,
]
_REPLACED = "replaced"
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A run folder. It is a path too, so `resight.load(run)` works."""

    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Run":
        run = cls(Path(path).expanduser())
        if not run.has(MANIFEST):
            raise InputError(f"{run.path} is not a run folder, such as `resight train` writes.")
        if (found := run._json(MANIFEST)["format"]) > FORMAT:
            raise InputError(f"{run.path} has the later format {found}: upgrade resight.")
        return run

    def __fspath__(self) -> str:
        return str(self.path)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise InputError(
                f"{self.path} has no {name}. If it was cut short, --resume finishes it."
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
        with intact(self.file(EMBEDDINGS)) as path:
            return np.load(path)

    @property
    def log(self) -> list[dict[str, Any]]:
        with intact(self.file(LOG)) as path:
            return [json.loads(line) for line in path.read_bytes().splitlines()]

    def model(self, device: str | None = None) -> Model:
        return Model.load(self.file(MODEL), device)

    def is_occupied(self) -> bool:
        return self.path.exists() and any(entry.name != _LOCK for entry in self.path.iterdir())

    @contextmanager
    def claimed(self, again: bool) -> Iterator[None]:
        """Hold the folder against other runs. It must be empty or, if `again`, may hold a run."""
        self._require_free(again)
        is_new, lock = not self.path.exists(), FileLock(self.path / _LOCK, timeout=0)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Give another --out."
            ) from None
        try:
            self._require_free(again)  # another run may have come and gone since
            yield
        finally:
            lock.release()
            if is_new and not self.is_occupied():
                (self.path / _LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def start(self, config: Config, samples: Samples) -> None:
        """A finished run that is here already is set aside, until `conclude`."""
        if self.has(METRICS):
            (self.path / _REPLACED).mkdir(exist_ok=True)
            for name in filter(self.has, _FILES):
                (self.path / name).replace(self.path / _REPLACED / name)
        self._clear()
        write_json(self.path / MANIFEST, {"format": FORMAT})
        self.save_samples(samples)
        write_json(self.path / CONFIG, config.model_dump())

    def conclude(self) -> None:
        Run(self.path / _REPLACED)._clear()
        with suppress(OSError):  # absent, or holding files of the user's
            (self.path / _REPLACED).rmdir()

    def save_samples(self, samples: Samples) -> None:
        table = {name: v.tolist() for name, v in samples.columns().items() if v.ndim == 1}
        write_json(self.path / SAMPLES, {"source": str(samples.source), **table}, indent=None)

    def save_embeddings(self, embeddings: np.ndarray) -> None:
        with replacing(self.path / EMBEDDINGS) as file:
            np.save(file, embeddings)

    def record(self, event: Event) -> None:
        if not isinstance(event, Working):
            with (self.path / LOG).open("a") as log:
                print(
                    json.dumps({"event": type(event).__name__.lower(), **asdict(event)}), file=log
                )

    def rewind_log(self, step: int) -> None:
        """Forget the steps after a checkpoint, and any line that a kill cut short."""
        *whole, _ = self.file(LOG).read_bytes().split(b"\n")
        with replacing(self.path / LOG) as log:
            log.writelines(
                line + b"\n" for line in whole if json.loads(line).get("step", 0) <= step
            )

    def _require_free(self, again: bool) -> None:
        if self.has(MANIFEST) and not again:
            raise InputError(
                f"{self.path} holds a run. Give --resume, --overwrite or another --out."
            )
        if self.is_occupied() and not self.has(MANIFEST):
            raise InputError(f"{self.path} is not empty, and is no run. Give another --out.")

    def _clear(self) -> None:
        for name in filter(self.has, _FILES):
            (self.path / name).unlink()

    def _json(self, name: str) -> Any:
        with intact(self.file(name)) as path:
            return json.loads(path.read_bytes())


def load(run: str | os.PathLike[str], device: str | None = None) -> Model:
    """The best model of a run."""
    return Run.open(run).model(device)


def free_path(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 and so on that is not taken."""
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())
