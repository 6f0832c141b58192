"""The one place where queries meet a gallery: scores, a tile at a time, on every core."""

from collections.abc import Callable, Iterator
from math import ceil
from threading import local
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from resight.errors import InputError, require_one_of
from resight.metrics.geometry import (
    as_whole_numbers,
    inverse_lengths,
    repeated_rows,
    unit_rows,
    with_lengths,
)
from resight.metrics.inputs import Bonus
from resight.metrics.products import blas_threads, on_cpu, on_device

Metric = Literal["cosine", "euclidean"]
Result = TypeVar("Result")

# A taller tile repays the packing of the gallery better, up to about this many rows.
_TILE_ROWS = 1024
_BLOCK_COLUMNS = 1024
_BYTES_IN_TILES = 2**29
_PAIRS_FOR_A_THREAD = 2**20


class Scorer:
    """Higher is nearer: a score is a cosine, or minus a squared distance in some unit.

    Identical gallery rows get identical scores, which a matrix product alone does not give.
    With a torch `device`, the products are taken there. With `as_is`, scores are the rows' plain
    products: nothing is copied or examined, and identical rows may differ by rounding.
    A `bonus` is added to the scores in `map_rows` and `pairs`.
    """

    def __init__(
        self,
        query: np.ndarray,
        gallery: np.ndarray,
        metric: Metric,
        device: Any = None,
        as_is: bool = False,
        bonus: Bonus = None,
    ):
        require_one_of("metric", metric, get_args(Metric))
        if bonus is not None and (metric, bonus.shape) != ("cosine", (len(query), len(gallery))):
            raise InputError(
                "A bonus has a row for each query and a column for each item's cosine."
            )
        self.metric, self.bonus = metric, bonus if bonus is None else bonus.tocsr()
        self._factors: tuple[np.ndarray, np.ndarray] | None = None
        if as_is:
            self.query, self.gallery = query, gallery
        elif metric == "euclidean":
            self.query, self.gallery, self._unit = with_lengths(query, gallery)
        elif codes := as_whole_numbers(query, gallery):
            # Their products are exact and often tie, which normalising first would undo.
            self.query, self.gallery = codes
            self._factors = inverse_lengths(self.query), inverse_lengths(self.gallery)
        else:
            self.gallery = unit_rows(gallery)
            self.query = self.gallery if query is gallery else unit_rows(query)
        # Each row that has a twin, the kind that it is of, and the first row of each kind.
        self.twins, self.kinds, self.firsts = repeated_rows(
            self.gallery[:1] if as_is else self.gallery
        )
        sides = self.query, self.gallery
        self._product = on_cpu(*sides) if device is None else on_device(*sides, device)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.query), len(self.gallery)

    def map_rows(self, visit: Callable[[range, np.ndarray], Result]) -> list[Result]:
        """Call `visit(queries, scores)` on tiles of whole rows, from several threads.

        It may overwrite the scores, and must not keep them. Results come in the queries' order.
        """
        buffers = local()

        def work(queries: range) -> Result:
            if len(getattr(buffers, "scores", ())) < len(queries):
                buffers.scores = np.empty((len(queries), len(self.gallery)), np.float32)
            scores = buffers.scores[: len(queries)]
            self.multiply(queries, slice(None), scores)
            if len(self.twins):
                for row in scores:
                    self.tie_twins(row)
            if self.bonus is not None:
                scores += self.bonus[queries.start : queries.stop].toarray()
            return visit(queries, scores)

        return self._in_threads(work, width=len(self.gallery))

    def map_strips(self, visit: Callable[["Strip"], Result]) -> list[Result]:
        """As `map_rows`, for work that can take a row in pieces, which then stay in the cache."""
        width = _BLOCK_COLUMNS + len(self.firsts)
        return self._in_threads(lambda queries: visit(Strip(self, queries)), width)

    def multiply(self, queries: range, items: slice | np.ndarray, out: np.ndarray) -> None:
        self._product(queries, items, out)
        if self._factors:
            out *= self._factors[1][items]
            out *= self._factors[0][queries, None]

    def tie_twins(self, row: np.ndarray) -> np.ndarray:
        """Give identical gallery items the score of the first of them, in place."""
        row[self.twins] = row[self.firsts][self.kinds]
        return row

    def pairs(self, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scores of listed pairs alone."""
        from resight.metrics.kernels import pair_products

        scores = pair_products(self.query, self.gallery, queries.astype(int), items.astype(int))
        if self._factors:
            scores = scores * self._factors[1][items] * self._factors[0][queries]
        return scores if self.bonus is None else scores + self.bonus[queries, items]

    def squared_distances(self, scores: np.ndarray) -> np.ndarray:
        return 2 - 2 * scores if self.metric == "cosine" else -scores

    def in_user_units(self, scores: Any) -> Any:
        """Cosines, or Euclidean distances."""
        if self.metric == "cosine":
            return scores
        return self._unit * np.sqrt(np.maximum(-scores, 0, dtype=float))

    def _in_threads(self, work: Callable[[range], Result], width: int) -> list[Result]:
        """Each thread multiplies and then visits its own tile, so neither waits for the other."""
        queries, items = self.shape
        with blas_threads(min(queries, queries * items // _PAIRS_FOR_A_THREAD)) as (pool, workers):
            tallest = max(1, min(_TILE_ROWS, _BYTES_IN_TILES // (4 * width * workers)))
            height = ceil(queries / (workers * ceil(queries / (workers * tallest))))  # even shares
            everyone = range(queries)
            return list(pool.map(work, (everyone[i : i + height] for i in everyone[::height])))


class Strip:
    """Some queries against the gallery, a block of columns at a time."""

    def __init__(self, scorer: Scorer, queries: range):
        self.scorer, self.queries = scorer, queries
        self._by_kind = np.empty((len(queries), len(scorer.firsts)), np.float32)
        scorer.multiply(queries, scorer.firsts, self._by_kind)

    def scores_of(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Of listed pairs, with rows counted from the strip's first. Twins tie with the blocks'."""
        scorer = self.scorer
        scores = scorer.pairs(rows + self.queries.start, items)
        twinned = np.isin(items, scorer.twins)
        kinds = scorer.kinds[scorer.twins.searchsorted(items[twinned])]
        scores[twinned] = self._by_kind[rows[twinned], kinds]
        return scores

    def blocks(
        self, rows: np.ndarray, items: np.ndarray, fill: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each block's first column and its scores, with `fill` for the listed pairs."""
        scorer, order = self.scorer, items.argsort()
        rows, items = rows[order], items[order]
        height, width = len(self.queries), len(scorer.gallery)
        buffer = np.empty(height * _BLOCK_COLUMNS, np.float32)
        for first in range(0, width, _BLOCK_COLUMNS):
            bounds = first, min(first + _BLOCK_COLUMNS, width)
            scores = buffer[: height * (bounds[1] - first)].reshape(height, -1)
            scorer.multiply(self.queries, slice(*bounds), scores)
            twins, listed = (
                slice(*columns.searchsorted(bounds)) for columns in (scorer.twins, items)
            )
            scores[:, scorer.twins[twins] - first] = self._by_kind[:, scorer.kinds[twins]]
            scores[rows[listed], items[listed] - first] = fill
            yield first, scores


class Best:
    """The k highest scores of each row so far, best first. Ties go to the lower column."""

    def __init__(self, rows: int, k: int):
        self.scores = np.full((rows, k), -np.inf, np.float32)
        self.columns = np.full((rows, k), -1)

    def merge(self, first: int, scores: np.ndarray) -> None:
        from resight.metrics.kernels import keep_best

        keep_best(scores, first, self.scores, self.columns)
