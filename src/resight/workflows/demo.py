"""`resight demo`: the ordinary pipeline on synthetic data, with no network."""

import os
from pathlib import Path

from resight.config import layered
from resight.data.synthetic import write_beetles
from resight.errors import InputError
from resight.events import Listener, Note, Working, log_notes
from resight.folders import free_path, is_occupied
from resight.runs import Run
from resight.workflows.train import train


def demo(
    out: str | os.PathLike[str] | None = None, *, time: str = "35s", on_event: Listener = log_notes
) -> Run:
    """Draw synthetic beetles into OUT/synthetic-beetles, and train on them into OUT/run."""
    layered({"time": time})  # a slip shows before anything is drawn
    folder = free_path("demo") if out is None else Path(out).expanduser()
    if is_occupied(folder):
        raise InputError(f"{folder} is not empty. Give another --out.")
    data = folder / "synthetic-beetles"
    on_event(Working("Drawing synthetic beetles"))
    write_beetles(data)
    on_event(Note(f"Drew synthetic beetles into {data}."))
    return train(data, folder / "run", time=time, backbone="small", on_event=on_event)
