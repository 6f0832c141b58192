"""Where matrix products are taken: on single-threaded BLAS in each thread, or on a device."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

#: Writes the products of a run of queries with some gallery items into an array.
Product = Callable[[range, slice | np.ndarray, np.ndarray], object]


def on_cpu(query: np.ndarray, gallery: np.ndarray) -> Product:
    return lambda rows, items, out: np.matmul(query[rows.start : rows.stop], gallery[items].T, out)


def on_device(query: np.ndarray, gallery: np.ndarray, device: Any) -> Product:
    import torch

    # A caller who trains with TensorFloat-32 on would lose three digits of every score.
    is_cuda = torch.device(device).type == "cuda"
    reduced = is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    dtype = torch.float64 if reduced else torch.float32
    left, right = (torch.tensor(rows, device=device, dtype=dtype) for rows in (query, gallery))

    def multiply(rows: range, items: slice | np.ndarray, out: np.ndarray) -> None:
        torch.from_numpy(out).copy_(left[rows.start : rows.stop] @ right[items].T)

    return multiply


@contextmanager
def blas_threads(most: int) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Take over the cores that BLAS would use: a pool, and how many threads it has."""
    with _turn(os.getpid()):
        allowed = max((library["num_threads"] for library in _blas().info()), default=1)
        workers = max(1, min(allowed, most))
        with _blas().limit(limits=1), ThreadPoolExecutor(workers) as pool:
            yield pool, workers


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _turn(process: int) -> Lock:
    """The BLAS thread limit is the whole process's. A forked child needs a lock of its own."""
    return Lock()
