"""A matrix as re-readable blocks of finite floats."""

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
from quadpca._data.sources import Computed, Picked
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType, Matrix

Result = TypeVar("Result")

_SMALL_VALUES = 2**25  # 256 MB at most: cheaper to keep than to compute again in each pass
_NONE = np.empty(0, np.intp)
BLOCK_VALUES = 2**19  # a few arrays of this size stay in cache


def block_rows(width: int, least: int = 1) -> int:
    """Rows to a block, when each takes `width` values of working space."""
    return max(BLOCK_VALUES // width, least)


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def float_type(dtype: DType) -> DType:
    """float32 where it holds every value of `dtype` exactly, else float64."""
    return FLOAT32 if np.can_cast(dtype, np.float32) else FLOAT64


def has_gaps(X: Array) -> bool:
    return bool(X.size and np.isnan(X.min()))


def unmasked(values: Any) -> Any:
    """A masked array with NaN in its masked cells; anything else as it is."""
    if type(values) is np.ndarray or not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    return np.ma.filled(values.astype(float_type(values.dtype), copy=False), np.nan)


class GapError(ValueError):
    """NaN, where it is not allowed."""


@dataclass(frozen=True)
class Rows:
    """The rows of `source`, less any `excluded`, converted and checked one block at a time.

    Blocks may be views of the user's array: never write to one.
    """

    source: Matrix
    allow_nan: bool = False
    name: str = "X"
    first: int = 0  # the number that errors give to the first row
    excluded: Array = field(default_factory=lambda: _NONE)  # sorted

    @property
    def n(self) -> int:
        return self.source.shape[0] - len(self.excluded)

    @property
    def d(self) -> int:
        return self.source.shape[1]

    @property
    def dtype(self) -> DType:
        return float_type(self.source.dtype)

    def without(self, indices: Array) -> Self:
        """Also leave out the rows of `source` at `indices`."""
        return replace(self, excluded=np.union1d(self.excluded, indices))

    def window(self, span: slice) -> Self:
        """A run of the source's rows, which keep their numbers in error messages."""
        is_view = isinstance(self.source, np.ndarray) or is_dask(self.source)
        rows = range(self.source.shape[0])[span]
        source = self.source[span] if is_view else Picked(self.source, rows)
        return replace(self, source=source, first=self.first + span.start)

    def through(self, function: Callable[[Array], Array]) -> "Rows":
        """These rows as `function` turns them into others of the same shape."""
        if self.n * self.d <= _SMALL_VALUES:
            return Rows(np.vstack(list(self.map(function))), name=self.name)
        if is_dask(self.source):
            array: Any = self.source
            convert = lambda X: function(Rows(X, allow_nan=True).read())  # noqa: E731
            source = array.rechunk({1: -1}).map_blocks(convert, meta=np.empty((0, 0), self.dtype))
        else:
            whole = replace(self, excluded=_NONE)

            def read(key: slice | Array) -> Array:
                return function(whole.read(key) if isinstance(key, slice) else whole.take(key))

            source = Computed(read, (whole.n, self.d), self.dtype, block_rows(self.d))
        return Rows(source, name=self.name, excluded=self.excluded)

    def read(self, span: slice = slice(0, None)) -> Array:
        block = self._checked(self.source[span], range(self.source.shape[0])[span])
        if len(self.excluded):
            first, last = np.searchsorted(self.excluded, (span.start, span.start + len(block)))
            kept = np.ones(len(block), bool)
            kept[self.excluded[first:last] - span.start] = False
            block = block.compress(kept, axis=0)  # for narrow rows, much quicker than `delete`
        return block

    def take(self, indices: Array) -> Array:
        """The rows of `source` at the sorted `indices`."""
        return self._checked(self.source[indices], indices)

    def sample_numbers(self, count: int, seed: int = 0) -> Array:
        """The sorted numbers of at most `count` rows, for `take`.

        One is drawn from each of `count` equal runs, because the source may be sorted by topic.
        """
        count = min(count, self.n)
        bounds = np.arange(count + 1) * self.n // max(count, 1)
        ranks = np.random.default_rng(seed).integers(bounds[:-1], bounds[1:])
        kept_before = self.excluded - np.arange(len(self.excluded))
        return ranks + np.searchsorted(kept_before, ranks, side="right")

    def sample(self, count: int, seed: int = 0) -> Array:
        """The rows at `sample_numbers`."""
        return self.read() if self.n <= count else self.take(self.sample_numbers(count, seed))

    def drawn(self, count: int, seed: int = 0) -> Self:
        """The same as `sample`, but read only when needed."""
        return self if self.n <= count else self.picked(self.sample_numbers(count, seed))

    def picked(self, indices: Array) -> Self:
        """The same as `take`, but read only when needed."""
        source = self.source[indices] if is_dask(self.source) else Picked(self.source, indices)
        return replace(self, source=source, excluded=_NONE)

    def columns(self, span: slice) -> Array:
        block = self._checked(self.source[:, span], range(self.source.shape[0]), span.start)
        return np.delete(block, self.excluded, axis=0) if len(self.excluded) else block

    def map(
        self,
        function: Callable[[Array], Result],
        size: int | None = None,
        label: str | None = None,
        block_bytes: int = 1,
    ) -> Iterator[Result]:
        """Yield `function(block)` for each block of at most `size` rows, in order."""
        if is_dask(self.source):
            job = self._job(lambda rows, _: list(rows.map(function, size, None, block_bytes)))
            yield from chain.from_iterable(over_chunks(self.source, self.excluded, job, label))
            return

        def apply(span: slice) -> list[Result]:
            block = self.read(span)
            return [function(block)] if len(block) else []

        parts = spans(self.source.shape[0], size or block_rows(self.d))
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
        if is_dask(self.source):
            job = self._job(lambda rows, _: rows.sum(function, size, None, block_bytes))
            return sum_chunks(self.source, self.excluded, job)
        return reduce(iadd, self.map(function, size, label, block_bytes))

    def fill(
        self,
        outputs: tuple[Array, ...],
        function: Callable[[Array, slice], tuple[Array, ...]],
        size: int | None = None,
        label: str | None = None,
    ) -> None:
        """Write what `function(block, span)` returns for each block into `outputs[i][span]`."""
        size = size or block_rows(self.d)

        def store(span: slice, results: tuple[Array, ...]) -> None:
            for output, values in zip(outputs, results, strict=True):
                output[span] = values

        def on_worker(rows: Rows, start: int) -> list[tuple[slice, tuple[Array, ...]]]:
            moved = [(s, slice(start + s.start, start + s.stop)) for s in spans(rows.n, size)]
            return [(there, function(rows.read(here), there)) for here, there in moved]

        if is_dask(self.source):
            chunks = over_chunks(self.source, self.excluded, self._job(on_worker), label)
            for span, results in chain.from_iterable(chunks):
                store(span, results)
        elif 0 < self.n <= size:
            store(slice(0, self.n), function(self.read(), slice(0, self.n)))
        else:
            parts = spans(self.n, size)
            done = imap(lambda span: store(span, function(self.read(span), span)), parts)
            for _ in track(done, label, len(parts)):
                pass

    def _job(self, function: Callable[["Rows", int], Any]) -> Job:
        """`function(a chunk's rows, its first row)`, to send to workers without the source."""
        allow_nan, name, first = self.allow_nan, self.name, self.first
        return lambda chunk, start, excluded: function(
            Rows(chunk, allow_nan, name, first + start, excluded), start
        )

    def _checked(self, values: Array, numbers: range | Array, first_column: int = 0) -> Array:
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
