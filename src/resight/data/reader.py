"""Choosing the reader for DATA."""

import os
from dataclasses import replace
from pathlib import Path

from resight.config import Reading
from resight.data.folders import read_folder
from resight.data.samples import Samples
from resight.data.vectors import read_vectors
from resight.errors import InputError, some_of
from resight.events import Listener, Note


def read(
    data: str | os.PathLike[str], reading: Reading, emit: Listener, need_labels: bool = True
) -> Samples:
    path = Path(data).expanduser().absolute()
    if path.is_dir():
        samples = read_folder(path, reading, emit, need_labels)
    elif not path.exists():
        raise InputError(f"There is nothing at {data}.")
    elif path.suffix.lower() == ".npz":
        samples = read_vectors(path, need_labels)
    else:
        raise InputError(f"{data} is neither a folder of images nor an .npz file of vectors.")
    if not reading.cameras:
        samples = replace(samples, cameras=None)
    if need_labels:
        emit(Note(f"Found {samples.describe()}: {some_of(dict.fromkeys(samples.labels), 3)}."))
    return samples
