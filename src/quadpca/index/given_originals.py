"""The uncompressed vectors of an index's rows, found by id."""

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.files.listing import signature
from quadpca.files.vectors import Vectors
from quadpca.index.fitting import SAMPLE_ROWS, are_originals
from quadpca.index.ids import PackedIds, StringIds, as_ids, check_distinct, pack_ids
from quadpca.index.inputs import is_path, opened, own_ids
from quadpca.index.snapshot import Snapshot

# Originals are checked again after each write, which should not cost a pass over their ids.
_PACKED_IDS: weakref.WeakKeyDictionary[Vectors, PackedIds] = weakref.WeakKeyDictionary()


class Originals(Protocol):
    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        """A C-contiguous matrix, and the row of it that holds each id, in the shape of `ids`."""


def open_originals(snapshot: Snapshot, given: Any) -> Originals | None:
    """From an array, a function of ids, a file's vectors or a path. False stands for none."""
    if given is False or not snapshot.segments:
        return None
    if callable(given):
        return _Fetched(given, snapshot.width)
    known: _Known | None = snapshot.memo.get("originals")
    if known is not None and known.given is not given and known.key != _key(given):
        known = None
    if known is None or known.snapshot() is not snapshot:
        known = snapshot.memo["originals"] = _checked(snapshot, given, known)
    return known.table


@dataclass(frozen=True)
class RowsById:
    """Rows with ids, or else with their numbers as ids."""

    rows: Rows
    ids: PackedIds | None = None

    def find(self, ids: Array) -> Array:
        """The row of each id, or −1."""
        if (ids.dtype == object) != isinstance(self.ids, StringIds):
            return np.full(len(ids), -1)
        if self.ids is None:
            return np.where((ids >= 0) & (ids < self.rows.n), ids, -1)
        return self.ids.rows_of(ids).astype(np.intp)

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        rows = ids if self._numbers_cover(ids) else self._all_of(ids)
        if self._matrix is not None:
            return self._matrix, rows
        return _gathered(self.rows.take, rows)

    def every_id(self) -> Array:
        numbers = np.arange(self.rows.n)
        return numbers if self.ids is None else self.ids.at(numbers)

    def _numbers_cover(self, ids: Array) -> bool:
        """One pass: a negative id is huge when unsigned."""
        by_number = self.ids is None and ids.dtype == np.int64
        return by_number and ids.view(np.uint64).max(initial=0) < self.rows.n

    def _all_of(self, ids: Array) -> Array:
        rows = self.find(ids.ravel()).reshape(ids.shape)
        if missing := ids[rows < 0][:1].tolist():
            raise ValueError(
                f"{self.rows.name} lacks the id {missing[0]!r}. Give every row of the index."
            )
        return rows

    @cached_property
    def _matrix(self) -> Array | None:
        source = getattr(self.rows.source, "mapped", self.rows.source)
        if not isinstance(source, np.ndarray):
            return None
        is_plain = source.dtype.isnative and source.flags.c_contiguous and source.flags.aligned
        return np.asarray(source) if is_plain else None


def matched(snapshot: Snapshot, X: Any, rows: Rows) -> RowsById:
    """X under its own ids or its row numbers: whichever agrees with a sample of the codes."""
    tables = [RowsById(rows)]
    if isinstance(X, Vectors) and X.ids is not None:
        place = 1 if own_ids(snapshot, X) is None else 0
        tables.insert(place, RowsById(rows, _packed_ids(X)))
    if snapshot.width != rows.d or not snapshot.segments:
        return tables[0]  # there is nothing to compare
    sample = snapshot.sample_ids(SAMPLE_ROWS)
    overlap = False
    for table in tables:
        found = table.find(sample)
        order = np.argsort(found)[np.count_nonzero(found < 0) :]
        overlap |= bool(len(order))
        if len(order) and are_originals(snapshot, sample[order], rows.take(found[order])):
            return table
    cause = "its rows do not match the codes" if overlap else "it lacks the ids"
    taken = "its row numbers" if len(tables) == 1 else "its own ids, or its row numbers,"
    raise ValueError(
        f"{rows.name} is not what this index stores: with {taken} as ids, {cause} of the index. "
        "Give the rows and columns that were added, under the ids that they were given."
    )


@dataclass(frozen=True)
class _Fetched:
    function: Callable[[Array], Any]
    width: int | None

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        return _gathered(self._fetch, ids)

    def _fetch(self, ids: Array) -> Array:
        X = as_rows(self.function(ids), self.width, "originals").read()
        if len(X) != len(ids):
            raise ValueError(f"originals gave {len(X)} rows for {len(ids)} ids. Give one to each.")
        return X


@dataclass(frozen=True)
class _Known:
    """The originals of the last search, opened and checked."""

    given: Any  # held, so that its address is not used again
    key: object
    stamp: object
    X: Any
    table: RowsById
    snapshot: "weakref.ref[Snapshot]"


def _checked(snapshot: Snapshot, given: Any, earlier: _Known | None) -> _Known:
    """A file that has not changed since the `earlier` search is not read again."""
    stamp = signature(os.fspath(given)) if is_path(given) else None
    X = earlier.X if earlier and stamp and stamp == earlier.stamp else opened(snapshot, given)
    table = matched(snapshot, X, snapshot.rows(X, "originals"))
    return _Known(given, _key(given), stamp, X, table, weakref.ref(snapshot))


def _key(given: Any) -> object:
    """Equal for one path, or for views of the same memory."""
    if isinstance(given, np.ndarray):
        return given.__array_interface__
    return os.fspath(given) if is_path(given) else id(given)


def _packed_ids(vectors: Vectors) -> PackedIds:
    if vectors not in _PACKED_IDS:
        ids = as_ids(vectors.ids)
        check_distinct(ids, len(vectors))
        _PACKED_IDS[vectors] = pack_ids(ids)
    return _PACKED_IDS[vectors]


def _gathered(fetch: Callable[[Array], Array], keys: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(keys, return_inverse=True)
    return np.ascontiguousarray(fetch(distinct)), places
