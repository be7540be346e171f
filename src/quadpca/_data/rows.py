"""`Rows`: any matrix as checked blocks of floats, over which a fit can make several passes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import chain
from operator import iadd
from typing import Any, Self, TypeVar

import numpy as np

from quadpca._data.dask_arrays import Job, is_dask, over_chunks, sum_chunks
from quadpca._data.parallel import imap
from quadpca._data.progress import track
from quadpca._data.sources import Computed, Picked, Sparse
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType, Matrix

Result = TypeVar("Result")

_SMALL_VALUES = 2**25  # computed rows up to this size (256 MB) are kept, to spare each later pass
_NONE = np.empty(0, np.intp)
BLOCK_VALUES = 2**19  # in one block, so that a few arrays of its size stay in cache


def block_rows(width: int, least: int = 1) -> int:
    """How many rows make a block, if each needs `width` values of working space."""
    return max(BLOCK_VALUES // width, least)


def spans(count: int, size: int) -> list[slice]:
    """Slices that cut `count` items into runs of `size`. The last may be shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def float_type(dtype: DType) -> DType:
    """float32 where it holds every value of `dtype` exactly, else float64."""
    return FLOAT32 if np.can_cast(dtype, np.float32) else FLOAT64


def has_gaps(X: Array) -> bool:
    """Whether X has a NaN. Its minimum is then NaN, so no mask need be built."""
    return bool(X.size and np.isnan(X.min()))


def unmasked(values: Any) -> Any:
    """A masked array with NaN in its masked cells; anything else as it is."""
    if type(values) is np.ndarray or not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    return np.ma.filled(values.astype(float_type(values.dtype), copy=False), np.nan)


def transformed(source: Matrix, function: Callable[[Array], Array]) -> Matrix:
    """A matrix that passes the rows of `source` through `function` whenever they are read."""
    n, d = source.shape
    no_rows = function(np.empty((0, d), source.dtype))  # shows the width and the type of the result
    shape = n, no_rows.shape[1]
    return Computed(lambda rows: function(source[rows]), shape, no_rows.dtype, block_rows(d))


def with_columns(source: Matrix, numbers: Array | list[int]) -> Matrix:
    """These columns of a matrix. A sparse or a Dask one stays so, and no other is read yet."""
    if isinstance(source, Sparse):
        return source.part((slice(None), numbers))
    return source[:, numbers] if is_dask(source) else transformed(source, lambda X: X[:, numbers])


class GapError(ValueError):
    """Raised for a NaN in rows that may have none."""


@dataclass(frozen=True)
class Rows:
    """The rows of `source`, less any `excluded`, converted and checked one block at a time.

    Row numbers and spans count the rows of `source`, the excluded ones too. Blocks may be views of
    the user's array: never write to one.

    `read`, `take` and `sample` return one block, of the rows in a span, at given numbers, or drawn
    at random. `window`, `subset` and `random_subset` choose rows in the same three ways, but return
    `Rows` and read nothing yet.
    """

    source: Matrix
    allow_nan: bool = False
    name: str = "X"  # what errors call the matrix
    first: int = 0  # the number that errors give to the first row
    excluded: Array = field(default_factory=lambda: _NONE)  # sorted row numbers
    weights: Array | None = None  # how many rows each row of the source counts as; all positive
    keeps_sparse: bool = False  # see `as_stored`

    @property
    def n(self) -> int:
        return self.source.shape[0] - len(self.excluded)

    @property
    def d(self) -> int:
        return self.source.shape[1]

    @property
    def dtype(self) -> DType:
        return float_type(self.source.dtype)

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights, which is n if they have none."""
        if self.weights is None:
            return self.n
        return float(np.delete(self.weights, self.excluded).sum())

    @property
    def sparse_matrix(self) -> Any:
        """The source as a SciPy matrix, if it is one that has no gaps; else None."""
        source = self.source
        return source.matrix if isinstance(source, Sparse) and source.is_finite else None

    @property
    def stored_width(self) -> int:
        """How many values a block stores for each row: d, or the mean count in a sparse block."""
        return self.sparse_matrix.nnz // self.source.shape[0] + 1 if self.keeps_sparse else self.d

    def as_stored(self) -> Self:
        """The same rows, whose blocks are sparse if the source is. Otherwise blocks are dense."""
        return self if self.sparse_matrix is None else replace(self, keeps_sparse=True)

    def without(self, indices: Array) -> Self:
        """The same rows, with those at `indices` excluded too."""
        return replace(self, excluded=np.union1d(self.excluded, indices))

    def window(self, span: slice) -> Self:
        """A run of the source's rows, which keep their numbers in error messages."""
        source: Matrix
        if isinstance(self.source, np.ndarray) or is_dask(self.source):
            source = self.source[span]
        else:
            source = Picked(self.source, range(self.source.shape[0])[span])
        return replace(self, source=source, first=self.first + span.start)

    def of_columns(self, numbers: Array) -> Self:
        """The same rows, with only the columns that have these sorted numbers."""
        if type(self.source) is np.ndarray:
            return replace(self, source=self.source.take(numbers, axis=1))
        return replace(self, source=with_columns(self.source, numbers))

    def through(self, function: Callable[[Array], Array]) -> "Rows":
        """The rows that `function` makes of these. It must return a block of the same shape.

        A small result is computed now. A large one is computed afresh whenever it is read.
        """
        if self.n * self.d <= _SMALL_VALUES:
            values = np.vstack(list(self.map(function)))
            return Rows(values, name=self.name, weights=self.weights_in())
        if is_dask(self.source):
            array: Any = self.source
            convert = lambda X: function(Rows(X, allow_nan=True).read())  # noqa: E731
            source = array.rechunk({1: -1}).map_blocks(convert, meta=np.empty((0, 0), self.dtype))
        else:
            unexcluded = replace(self, excluded=_NONE)

            def read(key: slice | Array) -> Array:
                block = unexcluded.read(key) if isinstance(key, slice) else unexcluded.take(key)
                return function(block)

            source = Computed(read, (unexcluded.n, self.d), self.dtype, block_rows(self.d))
        return Rows(source, name=self.name, excluded=self.excluded, weights=self.weights)

    def read(self, span: slice = slice(0, None)) -> Array:
        """The rows in `span` that are not excluded, as one block."""
        block = self._block(span, range(self.source.shape[0])[span])
        if not len(self.excluded):
            return block
        kept = self._kept_in(span)
        # For narrow rows, `compress` is much quicker than indexing.
        return block[kept] if self.keeps_sparse else block.compress(kept, axis=0)

    def weights_in(self, span: slice = slice(0, None)) -> Array | None:
        """The weights of the rows that `read(span)` returns, or None if they have none."""
        return None if self.weights is None else self.weights[span][self._kept_in(span)]

    def take(self, indices: Array) -> Array:
        """The rows at the sorted `indices`, as one block."""
        return self._block(indices, indices)

    def sample_numbers(self, count: int, seed: int = 0) -> Array:
        """The sorted numbers of at most `count` rows, for `take`.

        One is drawn from each of `count` equal runs, because the source may be sorted by topic.
        """
        count = min(count, self.n)
        bounds = np.arange(count + 1) * self.n // max(count, 1)
        ranks = np.random.default_rng(seed).integers(bounds[:-1], bounds[1:])
        kept_before = self.excluded - np.arange(len(self.excluded))
        return ranks + np.searchsorted(kept_before, ranks, side="right")

    def by_weight(self, numbers: Array) -> Array:
        """Resample these sorted row numbers by their rows' weights. Their count stays the same.

        Code that knows nothing of weights can then take plain averages over the resampled rows.
        """
        if self.weights is None:
            return numbers
        bounds = np.cumsum(self.weights[numbers])
        evenly = (np.arange(len(numbers)) + 0.5) * bounds[-1] / len(numbers)
        return numbers[np.searchsorted(bounds, evenly)]

    def sample(self, count: int, seed: int = 0) -> Array:
        """A sample of at most `count` rows as one block, drawn in proportion to their weights."""
        if self.weights is not None:
            return self.subset_in_memory(self.by_weight(self.sample_numbers(count, seed))).read()
        return self.read() if self.n <= count else self.take(self.sample_numbers(count, seed))

    def random_subset(self, count: int, seed: int = 0) -> Self:
        """A sample of at most `count` rows, which keep their weights and are read when needed."""
        return self if self.n <= count else self.subset(self.sample_numbers(count, seed))

    def subset(self, indices: Array) -> Self:
        """The rows at the sorted `indices`, which keep their weights and are read when needed."""
        source: Matrix
        if isinstance(self.source, Sparse):
            source = self.source.part(indices)
        else:
            source = self.source[indices] if is_dask(self.source) else Picked(self.source, indices)
        weights = None if self.weights is None else self.weights[indices]
        return replace(self, source=source, excluded=_NONE, weights=weights)

    def subset_in_memory(self, indices: Array) -> "Rows":
        """The rows at the sorted `indices`, which may repeat, in memory and without weights."""
        if isinstance(self.source, Sparse):
            return Rows(self.source.part(indices), self.allow_nan, self.name)
        distinct, places = np.unique(indices, return_inverse=True)
        values = self.take(distinct)
        return Rows(values if len(values) == len(indices) else values[places], self.allow_nan)

    def columns(self, span: slice) -> Array:
        """The columns in `span`, of all the rows, as one block."""
        block = self._checked(self.source[:, span], range(self.source.shape[0]), span.start)
        return np.delete(block, self.excluded, axis=0) if len(self.excluded) else block

    def map(
        self,
        function: Callable[[Array], Result],
        size: int | None = None,
        label: str | None = None,
        block_bytes: int = 1,
    ) -> Iterator[Result]:
        """Yield `function(block)` for each block of at most `size` rows, in order.

        The calls run on several threads, or on Dask's workers. `label` names the pass in a progress
        bar. `block_bytes` is the working memory of one call, which limits how many run at once.
        """
        return self.weighted_map(lambda block, _: function(block), size, label, block_bytes)

    def weighted_map(
        self,
        function: Callable[[Array, Array | None], Result],
        size: int | None = None,
        label: str | None = None,
        block_bytes: int = 1,
    ) -> Iterator[Result]:
        """The same, for a `function` that also takes the block's weights, or None."""
        if is_dask(self.source):
            job = self._job(
                lambda rows, _: list(rows.weighted_map(function, size, None, block_bytes))
            )
            yield from chain.from_iterable(over_chunks(self.source, self.excluded, job, label))
            return

        def apply(span: slice) -> list[Result]:
            block = self.read(span)
            return [function(block, self.weights_in(span))] if block.shape[0] else []

        parts = spans(self.source.shape[0], size or block_rows(self.stored_width))
        for results in track(imap(apply, parts, block_bytes), label, len(parts)):
            yield from results

    def sum(
        self,
        function: Callable[[Array], Any],
        size: int | None = None,
        label: str | None = None,
        block_bytes: int = 1,
    ) -> Any:
        """The total of what `map` would yield. The first result is added to in place."""
        return self.weighted_sum(lambda block, _: function(block), size, label, block_bytes)

    def weighted_sum(
        self,
        function: Callable[[Array, Array | None], Any],
        size: int | None = None,
        label: str | None = None,
        block_bytes: int = 1,
    ) -> Any:
        """The total of what `weighted_map` would yield."""
        if is_dask(self.source):
            job = self._job(lambda rows, _: rows.weighted_sum(function, size, None, block_bytes))
            return sum_chunks(self.source, self.excluded, job)
        return reduce(iadd, self.weighted_map(function, size, label, block_bytes))

    def fill(
        self,
        outputs: tuple[Array, ...],
        function: Callable[[Array, slice], tuple[Array, ...]],
        size: int | None = None,
        label: str | None = None,
    ) -> None:
        """Write the i-th result of each `function(block, span)` to `outputs[i][span]`."""
        size = size or block_rows(self.stored_width)

        def store(span: slice, results: tuple[Array, ...]) -> None:
            for output, values in zip(outputs, results, strict=True):
                output[span] = values

        def on_worker(rows: Rows, start: int) -> list[tuple[slice, tuple[Array, ...]]]:
            results = []
            for in_chunk in spans(rows.n, size):
                span = slice(start + in_chunk.start, start + in_chunk.stop)
                results.append((span, function(rows.read(in_chunk), span)))
            return results

        if is_dask(self.source):
            chunks = over_chunks(self.source, self.excluded, self._job(on_worker), label)
            for span, results in chain.from_iterable(chunks):
                store(span, results)
        elif 0 < self.n <= size:  # one block needs no threads, and small calls must be quick
            store(slice(0, self.n), function(self.read(), slice(0, self.n)))
        else:
            parts = spans(self.n, size)
            done = imap(lambda span: store(span, function(self.read(span), span)), parts)
            for _ in track(done, label, len(parts)):
                pass

    def _job(self, function: Callable[["Rows", int], Any]) -> Job:
        """A Dask job that calls `function(a chunk's rows, the number of its first row)`.

        The job does not capture `self`, which would send the whole source to every worker.
        """
        allow_nan, name, first, weights = self.allow_nan, self.name, self.first, self.weights

        def job(chunk: Array, start: int, excluded: Array) -> Any:
            chunk_weights = None if weights is None else weights[start : start + len(chunk)]
            rows = Rows(chunk, allow_nan, name, first + start, excluded, chunk_weights)
            return function(rows, start)

        return job

    def _kept_in(self, span: slice) -> Array:
        """A mask of the source's rows in `span` that are not excluded."""
        start, stop, _ = span.indices(self.source.shape[0])
        first, last = np.searchsorted(self.excluded, (start, stop))
        kept = np.ones(stop - start, bool)
        kept[self.excluded[first:last] - start] = False
        return kept

    def _block(self, key: slice | Array, numbers: range | Array) -> Array:
        if self.keeps_sparse:
            return self.sparse_matrix[key]
        return self._checked(self.source[key], numbers)

    def _checked(self, values: Array, numbers: range | Array, first_column: int = 0) -> Array:
        """`values` as floats. An error names a bad cell by `numbers` and `first_column`."""
        block = np.asarray(unmasked(values), self.dtype)
        if np.isfinite(block).all():
            return block
        bad = np.isinf(block) if self.allow_nan else ~np.isfinite(block)
        if not bad.any():
            return block
        row, column = np.argwhere(bad)[0]
        place = f"row {self.first + numbers[row]}, column {first_column + column} (counting from 0)"
        if np.isnan(block[row, column]):
            raise GapError(
                f"{self.name} has NaN at {place}, and every value must be finite. "
                "Drop the row, or fill the gap first (`quadpca impute` does that)."
            )
        raise ValueError(
            f"{self.name} has infinity at {place}, and no value may be infinite. "
            "Drop the row or replace the value."
        )
