"""The one place where queries meet a gallery: scores, a tile of whole rows at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock, local
from typing import Any, Literal, TypeVar, get_args

import numpy as np
from threadpoolctl import ThreadpoolController

from resight.errors import require_one_of

Metric = Literal["cosine", "euclidean"]
Result = TypeVar("Result")

# A taller tile repays the packing of the gallery better, up to about this many rows.
_TILE_ROWS = 512
_BYTES_IN_TILES = 2**30
_BLOCK_COLUMNS = 2048
_PAIRS_FOR_A_THREAD = 2**20
_ONE_MAP_AT_A_TIME = Lock()  # the BLAS thread limit belongs to the whole process


class Scorer:
    """Higher is nearer: a score is a cosine, or minus a squared distance in some unit.

    Identical gallery rows get identical scores, which a matrix product alone does not give.
    With a torch `device`, the products are taken there.
    """

    def __init__(self, query: np.ndarray, gallery: np.ndarray, metric: Metric, device: Any = None):
        require_one_of("metric", metric, get_args(Metric))
        self.metric = metric
        if metric == "cosine":
            self.gallery = unit_rows(gallery)
            self.query = self.gallery if query is gallery else unit_rows(query)
        else:
            self.query, self.gallery, self._unit = _with_lengths(query, gallery)
        self._copies, self._originals = repeated_rows(self.gallery)
        self._multiply = self._on_cpu if device is None else _on_device(self.gallery, device)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.query), len(self.gallery)

    def map(self, visit: Callable[[range, np.ndarray], Result]) -> list[Result]:
        """Call `visit(queries, scores)` on every tile, from several threads.

        It may overwrite the scores, and must not keep them. Results come in the queries' order.
        """
        queries, items = self.shape
        with _ONE_MAP_AT_A_TIME:
            workers = max((pool["num_threads"] for pool in _blas().info()), default=1)
            workers = max(1, min(workers, queries * items // _PAIRS_FOR_A_THREAD))
            height = max(1, min(_TILE_ROWS, _BYTES_IN_TILES // (4 * items * workers)))
            rounds = -(-queries // (height * workers))
            height = -(-queries // (rounds * workers))
            buffers = local()

            def work(first: int) -> Result:
                rows = range(first, min(first + height, queries))
                if not hasattr(buffers, "scores"):
                    buffers.scores = np.empty((height, items), np.float32)
                scores = buffers.scores[: len(rows)]
                self._multiply(self.query[rows.start : rows.stop], scores)
                if len(self._copies):
                    for row in scores:
                        self.tie_copies(row)
                return visit(rows, scores)

            # Each thread multiplies and then visits its own tile, so neither waits for the other.
            with _blas().limit(limits=1), ThreadPoolExecutor(workers) as pool:
                return list(pool.map(work, range(0, queries, height)))

    def tie_copies(self, row: np.ndarray) -> np.ndarray:
        """Give each gallery item the score of the first that is identical to it, in place."""
        row[self._copies] = row[self._originals]
        return row

    def nearest(self, k: int, skip_self: bool = False) -> np.ndarray:
        """The k nearest gallery rows for each query, nearest first, with ties by index."""
        from resight.metrics.kernels import best_columns

        def visit(rows: range, scores: np.ndarray) -> np.ndarray:
            if skip_self:
                scores[np.arange(len(rows)), rows] = -np.inf
            return best_columns(scores, k)

        return np.concatenate(self.map(visit))

    def pairs(self, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scores of listed pairs alone."""
        from resight.metrics.kernels import pair_products

        return pair_products(self.query, self.gallery, queries.astype(int), items.astype(int))

    def squared_distances(self, scores: np.ndarray) -> np.ndarray:
        return 2 - 2 * scores if self.metric == "cosine" else -scores

    def in_user_units(self, scores: Any) -> Any:
        """Cosines, or Euclidean distances."""
        if self.metric == "cosine":
            return scores
        return self._unit * np.sqrt(np.maximum(-scores, 0, dtype=float))

    def _on_cpu(self, queries: np.ndarray, out: np.ndarray) -> None:
        # BLAS clears its output before adding to it, which costs least within the cache.
        for first in range(0, len(self.gallery), _BLOCK_COLUMNS):
            block = slice(first, first + _BLOCK_COLUMNS)
            np.matmul(queries, self.gallery[block].T, out=out[:, block])


def _on_device(gallery: np.ndarray, device: Any) -> Callable[[np.ndarray, np.ndarray], None]:
    import torch

    # A caller who trains with TensorFloat-32 on would lose three digits of every score.
    reduced = (
        torch.device(device).type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )
    columns = torch.from_numpy(gallery).to(device, torch.float64 if reduced else torch.float32).T

    def multiply(queries: np.ndarray, out: np.ndarray) -> None:
        torch.from_numpy(out).copy_(torch.from_numpy(queries).to(columns) @ columns)

    return multiply


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """A copy with each row of length 1. An all-zero row stays zero."""
    with np.errstate(over="ignore", under="ignore"):
        squared = np.einsum("ij,ij->i", rows, rows)
    extreme = ~((squared > 1e-30) & (squared < 1e30))
    units = rows / np.sqrt(np.where(extreme, 1, squared))[:, None]
    wide = rows[extreme].astype(np.float64)
    units[extreme] = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-300)
    return units


def _with_lengths(query: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows (2q, -|q|², -1) and (g, 1, |g|²), whose product is -|q - g|², and their unit."""
    # Far from the origin, distances cancel to noise. A median also keeps whole numbers exact.
    origin = np.median(gallery[:: len(gallery) // 256 + 1], axis=0)
    # A power of two, so that dividing is exact and no square leaves the range of a float.
    largest = max(query.max(), -query.min(), gallery.max(), -gallery.min())
    unit = 2.0 ** (int(np.frexp(largest)[1]) - 1)
    left, right = (np.ones((len(rows), len(origin) + 2), np.float32) for rows in (query, gallery))
    for rows, out, length in ((query, left, -2), (gallery, right, -1)):
        moved = np.subtract(rows, origin, out=out[:, :-2])
        moved /= unit
        out[:, length] = np.einsum("ij,ij->i", moved, moved)
    left[:, :-2] *= 2
    left[:, -2:] *= -1
    return left, right, unit


def repeated_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal an earlier one, and for each the first of its kind."""
    # A sum of the bits, less the sign bit that tells 0.0 from -0.0, rules out nearly every row.
    checksums = rows.view(np.uint32).sum(1, dtype=np.uint32) << 1
    _, kind, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[kind] > 1)
    whole = (rows[suspects] + np.float32(0)).view(f"V{rows.shape[1] * 4}")[:, 0]
    _, first, kind = np.unique(whole, return_index=True, return_inverse=True)
    originals = suspects[first[kind]]
    return suspects[originals != suspects], originals[originals != suspects]
