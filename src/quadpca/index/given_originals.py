"""Originals that the user gives to `search` or `rebuild`: match them to ids, and check them."""

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.files.listing import signature
from quadpca.files.vectors import Vectors
from quadpca.index.fitting import SAMPLE_ROWS, are_originals
from quadpca.index.ids import PackedIds, StringIds, as_ids, check_distinct, pack_ids
from quadpca.index.inputs import file_ids, is_path, open_input
from quadpca.index.snapshot import Snapshot

# Originals are checked again after each write. This spares that check a pass over all their ids.
_PACKED_IDS: weakref.WeakKeyDictionary[Vectors, PackedIds] = weakref.WeakKeyDictionary()


def open_originals(snapshot: Snapshot, given: Any) -> "RowsById | _RowsFromFunction | None":
    """Open an array, `Vectors`, a path or a function of ids. Return None if `given` is False.

    All but a function are checked against the codes, once for each snapshot.
    """
    if given is False or not snapshot.segments:
        return None
    if callable(given):
        return _RowsFromFunction(given, snapshot.width)
    cached: _CachedOriginals | None = snapshot.cache.get("originals")
    if cached and cached.given is not given and _cache_key(cached.given) != _cache_key(given):
        cached = None
    if cached is None or cached.snapshot() is not snapshot:
        cached = snapshot.cache["originals"] = _open_and_check(snapshot, given, cached)
    return cached.rows


@dataclass(frozen=True)
class RowsById:
    """Rows that are looked up by id. If `ids` is None, a row's id is its number."""

    rows: Rows
    ids: PackedIds | None = None

    def find(self, ids: Array) -> Array:
        """Return the row of each id, or −1."""
        if (ids.dtype == object) != isinstance(self.ids, StringIds):
            return np.full(len(ids), -1)
        if self.ids is None:
            return np.where((ids >= 0) & (ids < self.rows.n), ids, -1)
        return self.ids.rows_of(ids).astype(np.intp)

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        """Return a C-contiguous matrix, and its row for each id, in the shape of `ids`."""
        numbers = ids if self._are_row_numbers(ids) else self._find_all(ids)
        if self._matrix is not None:
            return self._matrix, numbers
        return _fetch_distinct(self.rows.take, numbers)

    def all_ids(self) -> Array:
        numbers = np.arange(self.rows.n)
        return numbers if self.ids is None else self.ids.at(numbers)

    def _are_row_numbers(self, ids: Array) -> bool:
        """A shortcut for searches. One pass checks both bounds, as unsigned negatives are huge."""
        by_number = self.ids is None and ids.dtype == np.int64
        return by_number and ids.view(np.uint64).max(initial=0) < self.rows.n

    def _find_all(self, ids: Array) -> Array:
        numbers = self.find(ids.ravel()).reshape(ids.shape)
        if missing := ids[numbers < 0][:1].tolist():
            raise ValueError(
                f"{self.rows.name} lacks the id {missing[0]!r}. Give every row of the index."
            )
        return numbers

    @cached_property
    def _matrix(self) -> Array | None:
        """All the rows, if the reranker can read them where they lie."""
        source = getattr(self.rows.source, "mapped", self.rows.source)
        if not isinstance(source, np.ndarray):
            return None
        is_plain = source.dtype.isnative and source.flags.c_contiguous and source.flags.aligned
        return np.asarray(source) if is_plain else None


def match_originals(snapshot: Snapshot, X: Any, rows: Rows) -> RowsById:
    """Return X's `rows` under its file's ids or its row numbers, whichever agree with the codes.

    Only a sample is compared. Raises ValueError if neither agree.
    """
    candidates = [RowsById(rows)]
    if isinstance(X, Vectors) and X.ids is not None:
        rank = 1 if file_ids(snapshot, X) is None else 0
        candidates.insert(rank, RowsById(rows, _packed_ids(X)))
    if snapshot.width != rows.d or not snapshot.segments:
        return candidates[0]  # there is nothing to compare
    sample = snapshot.sample_ids(SAMPLE_ROWS)
    shares_ids = False
    for candidate in candidates:
        numbers = candidate.find(sample)
        present = np.argsort(numbers)[np.count_nonzero(numbers < 0) :]  # in the order of X's rows
        shares_ids |= bool(len(present))
        if len(present) and are_originals(snapshot, sample[present], rows.take(numbers[present])):
            return candidate
    cause = "its rows do not match the codes" if shares_ids else "it lacks the ids"
    tried = "its row numbers" if len(candidates) == 1 else "its own ids, or its row numbers,"
    raise ValueError(
        f"{rows.name} is not what this index stores: with {tried} as ids, {cause} of the index. "
        "Give the rows and columns that were added, under the ids that they were given."
    )


@dataclass(frozen=True)
class _RowsFromFunction:
    function: Callable[[Array], Any]
    width: int | None

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        return _fetch_distinct(self._fetch, ids)

    def _fetch(self, ids: Array) -> Array:
        X = as_rows(self.function(ids), self.width, "originals").read()
        if len(X) != len(ids):
            raise ValueError(f"originals gave {len(X)} rows for {len(ids)} ids. Give one to each.")
        return X


@dataclass(frozen=True)
class _CachedOriginals:
    """The originals of the last search, opened and checked against `snapshot`."""

    given: Any  # kept alive, so that no other object can take its address
    version: object  # of its files, if it is a path
    X: Any  # `given`, once opened
    rows: RowsById
    snapshot: "weakref.ref[Snapshot]"


def _open_and_check(
    snapshot: Snapshot, given: Any, earlier: _CachedOriginals | None
) -> _CachedOriginals:
    """A file that has not changed since the `earlier` search is checked, but not parsed again."""
    version = signature(os.fspath(given)) if is_path(given) else None
    if earlier and version and version == earlier.version:
        X = earlier.X
    else:
        X = open_input(snapshot, given)
    rows = match_originals(snapshot, X, snapshot.rows(X, "originals"))
    return _CachedOriginals(given, version, X, rows, weakref.ref(snapshot))


def _cache_key(given: Any) -> object:
    """Return a value that is equal for the same path, or for views of the same memory."""
    if isinstance(given, np.ndarray):
        return given.__array_interface__
    return os.fspath(given) if is_path(given) else id(given)


def _packed_ids(vectors: Vectors) -> PackedIds:
    if vectors not in _PACKED_IDS:
        ids = as_ids(vectors.ids)
        check_distinct(ids, len(vectors))
        _PACKED_IDS[vectors] = pack_ids(ids)
    return _PACKED_IDS[vectors]


def _fetch_distinct(fetch: Callable[[Array], Array], keys: Array) -> tuple[Array, Array]:
    """Fetch each distinct key's row once. Return that matrix, and its row for each key."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    return np.ascontiguousarray(fetch(distinct)), inverse
