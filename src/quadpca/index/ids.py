"""Check users' ids, which are int64 or strings, and pack them compactly for a segment."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from quadpca._data.rows import spans
from quadpca._data.types import Array

MOST_ID_BYTES = 1024
# Sorted integer ids take 16 bytes each with their order, and an entry of a direct table takes 4.
_MOST_TABLE_ENTRIES_PER_ID = 16 // 4
_DECODED_AT_ONCE = 2**16  # a Python string takes some 60 bytes, so not all ids are decoded together


def as_ids(ids: Any, kind: str | None = None, name: str = "ids") -> Array:
    """Return one id, or any iterable of ids, as a flat array of int64 or of `str` objects.

    `kind` is the kind that they must be: "integer", "string", or None for either. `name` is what
    errors call the argument. An array of int64 is not copied.
    """
    is_array = hasattr(ids, "dtype")
    if not is_array and isinstance(ids, Iterable) and not isinstance(ids, str | bytes):
        ids = list(ids)
    values = np.atleast_1d(np.asarray(ids, None if is_array else object))
    if values.ndim != 1:
        raise ValueError(f"{name} has shape {values.shape}. Give a flat list of ids.")
    if not len(values):
        return np.empty(0, object if kind == "string" else np.int64)
    types = set(map(type, values)) if values.dtype.kind in "OT" else {values.dtype.type}
    if all(issubclass(one, str) for one in types):
        values = values.astype(object)
    elif all(issubclass(one, int | np.integer) and one is not bool for one in types):
        values = _as_int64(values)
    elif types <= {bool, np.bool_}:
        raise ValueError(f"{name} is a mask of booleans. Give the ids that it picks.")
    else:
        names = ", ".join(sorted(one.__name__ for one in types))
        raise ValueError(f"{name} holds {names}. Give all integers or all strings.")
    if kind not in (None, kind_of_ids(values)):
        raise ValueError(f"This index has {kind} ids, not {kind_of_ids(values)}s. Give {kind}s.")
    return values


def _as_int64(values: Array) -> Array:
    with suppress(OverflowError):  # Python integers raise this, but uint64 would wrap around
        if values.dtype.kind != "u" or values.max() < 2**63:
            return values.astype(np.int64, copy=False)
    raise ValueError("An id does not fit in a signed 64-bit integer. Use strings.")


def kind_of_ids(ids: Array) -> str:
    return "string" if ids.dtype == object else "integer"


def check_distinct(ids: Array, n: int) -> None:
    """Raise ValueError unless there are n ids, all different."""
    if len(ids) != n:
        raise ValueError(f"There are {len(ids):,} ids for {n:,} rows. Give one id to each row.")
    if ids.dtype == object and len(set(ids)) == n:  # far quicker than sorting them
        return
    ordered = np.sort(ids)
    if repeated := ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist():
        raise ValueError(f"The id {repeated[0]!r} is given more than once. Make the ids distinct.")


@dataclass(frozen=True, eq=False)
class IntegerIds:
    """Integer ids as offsets from the least: four bytes each, unless they lie over 2³² apart."""

    id_range: Array  # the least and the greatest
    id_offsets: Array  # uint32, or int64 that may have wrapped around

    def __len__(self) -> int:
        return len(self.id_offsets)

    def at(self, rows: Array) -> Array:
        return self.id_offsets[rows] + self.id_range[0]

    def rows_of(self, ids: Array) -> Array:
        """Return the row of each id, or −1. Dense ids use a direct table, and others bisection."""
        offsets = ids - self.id_range[0]
        unsigned = offsets.view(np.uint64)  # so that ids below the range count as above it
        if not (unsigned <= self._span).any():
            return np.full(len(ids), -1)
        if self._span < _MOST_TABLE_ENTRIES_PER_ID * len(self):
            offsets += 1  # for the table's first entry
            return self._table.take(offsets, mode="clip")
        ordered, order = self._sorted
        places = np.minimum(np.searchsorted(ordered, unsigned), len(order) - 1)
        return np.where(ordered[places] == unsigned, order[places], -1)

    @cached_property
    def _span(self) -> int:
        return int(self.id_range[1]) - int(self.id_range[0])

    @cached_property
    def _table(self) -> Array:
        """The row at each offset, or −1. One more −1 at each end catches the ids out of range."""
        table = np.full(self._span + 3, -1, np.min_scalar_type(-len(self)))
        table[1:][self.id_offsets] = np.arange(len(self))
        return table

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        return _sorted_with_order(self.id_offsets.astype(np.uint64))


@dataclass(frozen=True, eq=False)
class StringIds:
    """String ids as one buffer of UTF-8."""

    id_text: Array
    id_bounds: Array  # where each id begins, and then where the last ends

    def __len__(self) -> int:
        return len(self.id_bounds) - 1

    def at(self, rows: Array) -> Array:
        text, flat = self.id_text.data, rows.ravel()
        starts, stops = self.id_bounds[:-1][flat].tolist(), self.id_bounds[1:][flat].tolist()
        ids = [str(text[start:stop], "utf-8") for start, stop in zip(starts, stops, strict=True)]
        return np.array(ids, object).reshape(rows.shape)

    def rows_of(self, ids: Array) -> Array:
        """Return the row of each id, or −1, by sorted hashes. A dict takes ten times the memory."""
        ordered, order = self._by_hash
        hashes = _hashes(ids)
        places = np.searchsorted(ordered, hashes)
        rows = np.full(len(ids), -1)
        sought = np.arange(len(ids))
        while len(sought):  # further rounds are needed only if ids share a hash
            sought = sought[places[sought] < len(order)]
            sought = sought[ordered[places[sought]] == hashes[sought]]
            candidates = order[places[sought]]
            same = self.at(candidates) == ids[sought]
            rows[sought[same]] = candidates[same]
            sought = sought[~same]
            places += 1
        return rows

    @cached_property
    def _by_hash(self) -> tuple[Array, Array]:
        runs = (np.arange(span.start, span.stop) for span in spans(len(self), _DECODED_AT_ONCE))
        return _sorted_with_order(np.concatenate([_hashes(self.at(rows)) for rows in runs]))


PackedIds: TypeAlias = IntegerIds | StringIds


def pack_ids(ids: Array) -> PackedIds:
    """Pack one or more ids from `as_ids`. Raises ValueError if a string is too long."""
    if ids.dtype != object:
        least, greatest = int(ids.min()), int(ids.max())
        offsets = (ids - least).astype(np.uint32 if greatest - least < 2**32 else np.int64)
        return IntegerIds(np.array([least, greatest]), offsets)
    encoded = [text.encode() for text in ids]
    if len(longest := max(encoded, key=len)) > MOST_ID_BYTES:
        raise ValueError(
            f"The id {longest[:40]!r}… has {len(longest):,} bytes, and the limit is "
            f"{MOST_ID_BYTES:,}. Use shorter ids, such as hashes."
        )
    bounds = np.cumsum([0, *map(len, encoded)])
    text = np.frombuffer(b"".join(encoded), np.uint8)
    return StringIds(text, bounds.astype(np.min_scalar_type(len(text))))


def _hashes(ids: Array) -> Array:
    return np.fromiter(map(hash, ids), np.int64, len(ids))


def _sorted_with_order(keys: Array) -> tuple[Array, Array]:
    order = np.argsort(keys)
    return keys[order], order
