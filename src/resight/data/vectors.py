"""Vectors and their labels in an .npz file."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from resight.data.samples import SPLIT_NAMES, Samples, column
from resight.errors import InputError, require_one_of, some_of
from resight.files import replacing
from resight.labels import Codebook
from resight.metrics.inputs import as_rows

_NAMES = {
    "vectors": ["vectors", "embeddings", "features", "feats", "feat", "x"],
    "labels": ["labels", "label", "ids", "pids", "y"],
    "cameras": ["cameras", "camera", "camids", "cams"],
    "splits": ["splits", "split"],
    "paths": ["paths", "path"],
    "encounters": ["encounters"],
}


def read_vectors(path: Path, need_labels: bool = True) -> Samples:
    found = _arrays(path)
    for needed in ("vectors", "labels")[: 1 + need_labels]:
        if needed not in found:
            raise InputError(
                f"{path} has no {needed}: name the array {' or '.join(_NAMES[needed])}."
            )
    vectors = as_rows(found.pop("vectors"), f"file {path}")
    columns = {name: _column(values, name, len(vectors), path) for name, values in found.items()}
    if "splits" in columns:
        given = [str(split).strip().lower() for split in columns["splits"]]
        for split in set(given):
            require_one_of("split", split, SPLIT_NAMES)
        columns["splits"] = column(SPLIT_NAMES[split] for split in given)
    columns.setdefault("paths", column(f"row {row}" for row in range(len(vectors))))
    columns.setdefault("labels", column([""] * len(vectors)))
    return Samples(source=path, vectors=vectors, **columns)


def write_vectors(path: Path, vectors: np.ndarray, samples: Samples) -> None:
    """An .npz that `read_vectors` takes back, and that loads without pickle."""
    columns = {
        name: np.array(v.tolist())
        for name, v in samples.columns().items()
        if name in _NAMES and name != "vectors"
    }
    with replacing(path) as file:
        np.savez(file, vectors=vectors, allow_pickle=False, **columns)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        archive = np.load(path)
        keys = {key.lower(): key for key in archive.files}
    except (BadZipFile, EOFError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not an .npz file, such as numpy.savez writes.") from error
    found = {}
    with archive:
        for name, spellings in _NAMES.items():
            present = [keys[spelling] for spelling in spellings if spelling in keys]
            if len(present) > 1:
                raise InputError(
                    f"In {path}, any of {some_of(present)} could be the {name}: keep one."
                )
            try:
                if present:
                    found[name] = archive[present[0]]
            except (BadZipFile, ValueError) as error:
                raise InputError(
                    f"The array {present[0]} in {path} is damaged or holds Python objects, "
                    "which are unsafe to load. Save text with .astype(str)."
                ) from error
    return found


def _column(values: np.ndarray, name: str, rows: int, path: Path) -> np.ndarray:
    if values.shape not in ((rows,), (rows, 1), (1, rows)):
        raise InputError(f"{path} has {rows:,} vectors, but {name} of shape {list(values.shape)}.")
    values = np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values
    Codebook().encode(values.ravel(), name)  # refuses missing values
    return column(values.ravel().tolist())
