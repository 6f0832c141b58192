"""One pass over the data: hand on the model's inputs, and learn what only the pixels can tell."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from resight.config import Reading
from resight.data import likeness
from resight.data.decode import decode
from resight.data.images import Size
from resight.data.samples import Samples, column
from resight.errors import InputError, counted, some_of
from resight.events import Listener, Note, Working
from resight.labels import Codebook

_MOST_BYTES_IN_MEMORY = 2**31


def stream(
    samples: Samples,
    size: Size | None,
    reading: Reading,
    take: Callable[[np.ndarray], object],
    emit: Listener,
) -> Samples:
    """Give `take` the inputs in order. Returns their samples, with copies and bursts marked."""
    if samples.vectors is not None:
        take(samples.vectors)
        hashes = column(likeness.fingerprints(samples.vectors))
        return replace(samples, fingerprints=hashes, copies=Codebook().encode(hashes))
    assert size
    prints, times, sketches = [], [], []
    failures: dict[int, str] = {}
    for chunk in decode([f"{samples.source}{os.sep}{path}" for path in samples.paths], size):
        if len(chunk.pixels):
            take(chunk.pixels)
        prints += likeness.fingerprints(chunk.pixels)
        times.append(chunk.times)
        sketches.append(chunk.sketches)
        failures |= chunk.failures
        emit(Working("Reading images", len(prints) + len(failures), len(samples)))
    broken = [f"{samples.paths[row]} ({why})" for row, why in failures.items()]
    if not prints:
        raise InputError(f"None of the images could be read: {some_of(broken)}.")
    if broken:
        emit(
            Note(
                f"Left out {counted(len(broken), 'unreadable image')}: {some_of(broken, 50)}.",
                warning=True,
            )
        )
    samples = samples[np.delete(np.arange(len(samples)), list(failures))]
    return _marked(
        samples, column(prints), np.concatenate(times), np.concatenate(sketches), reading
    )


def cache(
    samples: Samples, size: Size | None, reading: Reading, spill: Path, emit: Listener
) -> tuple[Samples, np.ndarray]:
    """All inputs as one array. A large one is mapped from a nameless file in the folder `spill`."""
    if size is None:
        assert samples.vectors is not None
        return stream(samples, size, reading, len, emit), samples.vectors
    if len(samples) * size[0] * size[1] * 3 <= _MOST_BYTES_IN_MEMORY:
        memory = bytearray()
        samples = stream(samples, size, reading, lambda pixels: memory.extend(pixels.data), emit)
        return samples, np.frombuffer(memory, np.uint8).reshape(-1, *size, 3)
    with TemporaryFile(dir=spill) as file:
        # Written, not mapped, at first: a full disk is then an error and not a crash.
        samples = stream(samples, size, reading, lambda pixels: file.write(pixels.data), emit)
        file.flush()
        return samples, np.memmap(file, np.uint8, "r+", shape=(len(samples), *size, 3))


def _marked(
    samples: Samples, prints: np.ndarray, times: np.ndarray, sketches: np.ndarray, reading: Reading
) -> Samples:
    links = [likeness.equals(Codebook().encode(prints)), *likeness.near_copies(sketches)]
    samples = replace(samples, fingerprints=prints, copies=likeness.components(len(samples), links))
    if reading.bursts and samples.cameras is None:
        encounters = likeness.encounters(samples.codes, times, sketches)
        if encounters.max() + 1 < len(samples):
            return replace(samples, encounters=encounters)
    return samples
