"""A matrix as re-readable blocks of finite floats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

from quadpca._core.parallel import imap
from quadpca._core.progress import track
from quadpca._core.types import FLOAT32, FLOAT64, Array, DType, Matrix

Result = TypeVar("Result")

_SMALL_VALUES = 2**25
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


class GapError(ValueError):
    """NaN, where it is not allowed."""


class Mapped:
    """A source whose rows pass through `function` as they are read."""

    def __init__(self, rows: "Rows", function: Callable[[Array], Array]) -> None:
        self._rows, self._function = rows, function
        self.shape, self.dtype = (rows.n, rows.d), rows.dtype

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):  # all rows, some columns
            return np.vstack(list(self._rows.map(lambda X: self._function(X)[key].copy())))
        return self._function(
            self._rows.read(key) if isinstance(key, slice) else self._rows.take(key)
        )


class _Window:
    """A slice of a source that would read from disk if it were sliced now."""

    def __init__(self, source: Matrix, span: slice) -> None:
        self._source, self._rows = source, range(source.shape[0])[span]
        self.shape, self.dtype = (len(self._rows), source.shape[1]), source.dtype

    def __getitem__(self, span: slice) -> Array:
        rows = self._rows[span]
        return self._source[rows.start : rows.stop]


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
        in_memory = isinstance(self.source, np.ndarray)
        source = self.source[span] if in_memory else _Window(self.source, span)
        return replace(self, source=source, first=self.first + span.start)

    def through(self, function: Callable[[Array], Array]) -> "Rows":
        """These rows as `function` turns them into others of the same shape."""
        if self.n * self.d <= _SMALL_VALUES:  # do it once, and not in every pass
            return Rows(np.vstack(list(self.map(function))), name=self.name)
        return Rows(Mapped(self, function), name=self.name)

    def read(self, span: slice = slice(0, None)) -> Array:
        block = self._checked(self.source[span], range(self.source.shape[0])[span])
        if len(self.excluded):
            first, last = np.searchsorted(self.excluded, (span.start, span.start + len(block)))
            block = np.delete(block, self.excluded[first:last] - span.start, axis=0)
        return block

    def take(self, indices: Array) -> Array:
        """The rows of `source` at the sorted `indices`."""
        return self._checked(self.source[indices], indices)

    def sample(self, count: int) -> Array:
        """At most `count` rows, drawn from the whole source, which may be sorted by topic."""
        if self.n <= count:
            return self.read()
        ranks = np.sort(np.random.default_rng(0).choice(self.n, count, replace=False))
        kept_before = self.excluded - np.arange(len(self.excluded))
        return self.take(ranks + np.searchsorted(kept_before, ranks, side="right"))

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

        def apply(span: slice) -> list[Result]:
            block = self.read(span)
            return [function(block)] if len(block) else []

        parts = spans(self.source.shape[0], size or block_rows(self.d))
        for results in track(imap(apply, parts, block_bytes), label, len(parts)):
            yield from results

    def fill(
        self,
        outputs: tuple[Array, ...],
        function: Callable[[Array, slice], tuple[Array, ...]],
        size: int | None = None,
        label: str | None = None,
    ) -> None:
        """Write what `function(block, span)` returns for each block into `outputs[i][span]`."""

        def apply(span: slice) -> None:
            for output, values in zip(outputs, function(self.read(span), span), strict=True):
                output[span] = values

        parts = spans(self.n, size or block_rows(self.d))
        for _ in track(imap(apply, parts), label, len(parts)):
            pass

    def _checked(self, values: Array, numbers: range | Array, first_column: int = 0) -> Array:
        block = np.asarray(values, self.dtype)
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
