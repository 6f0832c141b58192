"""The run folder: writing it, and reading it back."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from resight.config.asked import Config, merge_configs
from resight.config.backbones import OwnBackbone
from resight.config.files import read_settings, upgraded
from resight.config.settings import Settings
from resight.data.keypoints import read_keypoints
from resight.data.samples import Samples, column
from resight.errors import InputError
from resight.evaluation.calibration import (
    calibrate,
    held_out_rows,
    is_one_sitting,
    rehearsal_on_held_out,
)
from resight.evaluation.caveats import REMOVED
from resight.events import Event
from resight.files import DRAFTS, Place, intact, read_json, replacing, write_json
from resight.folders import claimed, drop_replaced, files_in, set_aside
from resight.matching.calibration import Calibration
from resight.models.exported import Exported
from resight.runs import layout

if TYPE_CHECKING:
    from resight.models.model import Model

_DRAFT_REVISION, _REVISION = ".revising", ".revised"


@dataclass(frozen=True)
class Run:
    """A run folder. It is a path too, so `resight.load(run)` works."""

    path: Path

    @classmethod
    def open(cls, path: Place) -> "Run":
        run = cls(Path(path).expanduser())
        if not run.has(layout.MANIFEST):
            hint = " The run comes first, before any photos." if run.path.is_file() else ""
            raise InputError(
                f"{run.path} is not a run folder, such as `resight train` writes.{hint}"
            )
        if run.format > layout.FORMAT:
            raise InputError(f"{run.path} has the later format {run.format}: upgrade resight.")
        run._adopt_revision()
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
    def format(self) -> int:
        return self._json(layout.MANIFEST)["format"]

    @property
    def config(self) -> Config:
        return merge_configs(upgraded(read_settings(self.file(layout.CONFIG))))

    @property
    def metrics(self) -> dict[str, Any]:
        return self._json(layout.METRICS)

    @property
    def report(self) -> Path:
        return self.path / layout.REPORT

    @property
    def samples(self) -> Samples:
        table = self._json(layout.SAMPLES)
        return Samples(Path(table.pop("source")), **{name: column(v) for name, v in table.items()})

    @property
    def embeddings(self) -> np.ndarray:
        """A row for each of `samples`."""
        return self._array(layout.EMBEDDINGS)

    def keypoints(self, rows: np.ndarray) -> np.ndarray | None:
        """Of these of the `samples`, if the model uses them."""
        return (
            read_keypoints(self.file(layout.KEYPOINTS), rows)
            if self.has(layout.KEYPOINTS)
            else None
        )

    @property
    def is_refitted(self) -> bool:
        return self.has(layout.HELD_OUT_MODEL)

    @property
    def has_progress(self) -> bool:
        """Whether there is anything to resume, or to lose."""
        return any(map(self.has, (layout.CHECKPOINT, layout.MODEL, layout.METRICS, layout.GALLERY)))

    @property
    def has_removals(self) -> bool:
        return self.has(layout.METRICS) and REMOVED in self.metrics["caveats"]

    @property
    def held_out_embeddings(self) -> np.ndarray:
        """By the model that was scored. They differ from `embeddings` only after a refit."""
        is_apart = self.is_refitted or self.has(
            layout.HELD_OUT_EMBEDDINGS
        )  # a revision has no model
        return self._array(layout.HELD_OUT_EMBEDDINGS if is_apart else layout.EMBEDDINGS)

    @property
    def log(self) -> list[dict[str, Any]]:
        with intact(self.file(layout.LOG)) as path:
            return [json.loads(line) for line in path.read_bytes().splitlines()]

    def model(
        self, device: str | None = None, backbone: OwnBackbone | None = None, held_out: bool = False
    ) -> "Model":
        from resight.models.model import Model  # torch, which an exported model does without

        name = layout.HELD_OUT_MODEL if held_out and self.is_refitted else layout.MODEL
        model = Model.load(self.file(name), device, backbone)
        has_rules = model.calibration and model.calibration.rules  # from format 4
        if not has_rules and all(
            map(self.has, (layout.SAMPLES, layout.EMBEDDINGS, layout.METRICS))
        ):
            model.calibration, model.calibrate = None, self._calibrate
        return model

    @property
    def calibration(self) -> Calibration:
        """The delivered model's."""
        from resight.models.model import read_calibration

        stored = read_calibration(self.file(layout.MODEL))
        return stored if stored and stored.rules else self._calibrate()

    def _calibrate(self) -> Calibration:
        """Of the model that was scored, on the identities that it did not learn from."""
        samples = self.samples
        # A whitening head is computed from the validation identities too.
        rows = held_out_rows(samples, with_validation=self.config.fit == "descent")
        rehearsal = rehearsal_on_held_out(samples, self.held_out_embeddings, rows)
        one_sitting = is_one_sitting(samples, self.metrics, self.has(layout.THUMBNAILS))
        return calibrate([rehearsal], rehearsal, self.metrics["caveats"], not one_sitting)

    def checkpoint(self, fold: int) -> Path:
        """Fold 0 is the run's own split."""
        return self.path / (f"checkpoint-{fold}.pt" if fold else layout.CHECKPOINT)

    def lineage(self) -> list["Run"]:
        """This run, the one that it started from, and so on, as far as they are still there."""
        line, run = [], self
        while run not in line and run.has(layout.SAMPLES):
            line.append(run)
            run = Run(Path(run.config.start_from or run.path))
        return line

    def claimed(self, again: bool) -> AbstractContextManager[None]:
        advice = "--resume, --overwrite" if self.has(layout.CHECKPOINT) else "--overwrite"
        refusal = f"holds a run. Give {advice} or another --out."
        return claimed(
            self.path, layout.MANIFEST, refusal if self.has_progress and not again else None
        )

    def start(self, settings: Settings, samples: Samples, events: list[Event]) -> None:
        """A run that is here already is set aside until `conclude`, finished or not."""
        if self.has_progress:
            # A copy, so that this is still known for a run folder if the next write fails.
            shutil.copyfile(
                self.path / layout.MANIFEST, set_aside(self.path, layout.FILES) / layout.MANIFEST
            )
        for file in files_in(self.path, [*layout.FILES, DRAFTS]):
            file.unlink()
        with suppress(OSError):
            (self.path / layout.TENSORBOARD).rmdir()
        write_json(self.path / layout.MANIFEST, {"format": layout.FORMAT})
        self.save_samples(samples)
        write_json(self.path / layout.CONFIG, merge_configs(settings.flat()).model_dump())
        for event in events:
            self.record(event)

    def conclude(self) -> None:
        write_json(
            self.path / layout.MANIFEST, {"format": layout.FORMAT}
        )  # it may have begun in an earlier one
        drop_replaced(self.path, [*layout.FILES, layout.MANIFEST])

    @contextmanager
    def revised(self) -> Iterator["Run"]:
        """A folder for files that are to replace this run's: all of them, even after a crash, or
        none. The checkpoints go too, as they fit the earlier samples alone.
        """
        draft = Run(self.path / _DRAFT_REVISION)
        shutil.rmtree(draft.path, ignore_errors=True)
        try:
            draft.path.mkdir()
            write_json(draft.path / layout.MANIFEST, {"format": layout.FORMAT})
            yield draft
            draft.path.replace(self.path / _REVISION)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)
        self._adopt_revision()

    def _adopt_revision(self) -> None:
        revision = self.path / _REVISION
        with suppress(FileNotFoundError):  # there is none, or another process is at it
            if (revision / layout.MANIFEST).exists():
                for file in files_in(self.path, [*layout.CHECKPOINTS, layout.TSNE, DRAFTS]):
                    file.unlink()
                drop_replaced(self.path, [*layout.FILES, layout.MANIFEST])
            for file in sorted(revision.iterdir(), key=lambda file: file.name != layout.MANIFEST):
                file.replace(self.path / file.name)
            revision.rmdir()

    def save_samples(self, samples: Samples) -> None:
        columns = replace(
            samples, vectors=None, sketches=None, contents=None, keypoints=None
        ).columns()
        table = {name: values.tolist() for name, values in columns.items()}
        write_json(
            self.path / layout.SAMPLES, {"source": str(samples.source), **table}, indent=None
        )

    def save_embeddings(self, name: str, embeddings: np.ndarray) -> None:
        with replacing(self.path / name) as file:
            np.save(file, embeddings)

    def record(self, event: Event) -> None:
        if name := layout.EVENTS.get(type(event)):
            with (self.path / layout.LOG).open("a") as log:
                print(json.dumps({"event": name, **asdict(event)}), file=log)

    def rewind_log(self, step: int) -> None:
        """Forget the steps after a checkpoint, and any line that a kill cut short."""
        *whole, _ = self.file(layout.LOG).read_bytes().split(b"\n")
        with replacing(self.path / layout.LOG) as log:
            log.writelines(
                line + b"\n" for line in whole if json.loads(line).get("step", 0) <= step
            )

    def _array(self, name: str) -> np.ndarray:
        with intact(self.file(name)) as path:
            return np.load(path)

    def _json(self, name: str) -> Any:
        return read_json(self.file(name))


def load(
    run: Place, device: str | None = None, backbone: OwnBackbone | None = None
) -> "Model | Exported":
    """The model of a run, or an exported one. A run on a backbone of your own needs it again."""
    if (path := Path(run).expanduser()).suffix.lower() != ".onnx" or path.is_dir():
        return Run.open(run).model(device, backbone)
    if not path.exists():
        raise InputError(f"There is nothing at {run}.")
    if device not in (None, "cpu"):
        raise InputError(
            "resight runs an exported model on the CPU. For a GPU, use its run folder."
        )
    return Exported.load(path)
