"""Decoding many images in parallel, a chunk at a time."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from loky import ProcessPoolExecutor, cpu_count
from PIL import Image

from resight.data import images
from resight.data.images import Picture, Size

# Threads serve large photos well, but small ones spend their time in Python, holding its lock.
_WORTH_PROCESSES = 4000
_CHUNK_BYTES = 2**23
_SKETCH_SIDE = 16


class Chunk(NamedTuple):
    """A run of pictures. The arrays have a row for each one that could be read."""

    pixels: np.ndarray
    times: np.ndarray
    sketches: np.ndarray  # tiny flattened copies, for finding near-duplicates
    failures: dict[int, str]  # why, by position in the whole sequence


def decode(pictures: Sequence[Picture], size: Size) -> Iterator[Chunk]:
    """In order. Only a few chunks are held at a time, however slowly they are taken."""
    cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's processes share
    workers = min(cores, 16, len(pictures)) or 1
    length = max(1, min(512, _CHUNK_BYTES // (3 * size[0] * size[1]), len(pictures) // workers))
    many_files = len(pictures) >= _WORTH_PROCESSES and all(
        isinstance(p, str | images.Crop) for p in pictures
    )
    if len(pictures) <= length:
        yield _chunk(pictures, 0, size)
        return
    # Unlike multiprocessing's, loky's workers neither fork nor run the caller's script again.
    executor = ProcessPoolExecutor(workers) if many_files else ThreadPoolExecutor(workers)
    waiting: deque[Future[Chunk]] = deque()
    with executor:
        for start in range(0, len(pictures), length):
            waiting.append(executor.submit(_chunk, pictures[start : start + length], start, size))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _chunk(pictures: Sequence[Picture], start: int, size: Size) -> Chunk:
    pixels, times, sketches, failures = [], [], [], {}
    for position, picture in enumerate(pictures, start):
        try:
            values, time = images.load(picture, size)
        except images.UNREADABLE as error:
            failures[position] = images.why_unreadable(error)
            continue
        pixels.append(values)
        times.append(time)
        sketches.append(
            Image.fromarray(values).resize((_SKETCH_SIDE,) * 2, Image.Resampling.BOX).tobytes()
        )
    return Chunk(
        np.array(pixels, np.uint8).reshape(-1, *size, 3),
        np.array(times, float),
        np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, 3 * _SKETCH_SIDE**2),
        failures,
    )
