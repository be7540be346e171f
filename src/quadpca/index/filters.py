"""The rows that a search may find: all of a snapshot's, or those of a filter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.ids import as_ids
from quadpca.index.scan.searcher import PreparedSegments
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot

# With a mask, the scan can skip only the blocks in which no row is allowed. So a `Filter` copies
# its rows into a segment of their own, unless it allows most rows anyway or the copy is too large.
_MOST_COPIED_SHARE = 0.6
_MOST_COPIED_BYTES = 2**28


@dataclass(frozen=True)
class AllowedRows:
    """The methods number a row as the scan does: its segment's number << 32 | its row in that."""

    scheme: Scheme | None
    segments: list[Segment]
    masks: list[Array]  # for each segment, which of its rows are allowed

    @classmethod
    def of(cls, snapshot: Snapshot, ids: Any = None) -> Self:
        """Allow every live row, or only the live rows that have these ids."""
        masks = []
        ids = None if ids is None else as_ids(ids, snapshot.id_kind, "allowed")
        for segment in snapshot.segments:
            mask = np.full(segment.size + 1, ids is None)  # absent ids, at −1, set the spare entry
            if ids is not None:
                rows = segment.ids.rows_of(ids)
                mask[rows.astype(np.intp, copy=False)] = True  # NumPy indexes fastest by intp
            mask = mask[:-1]
            masks.append(mask if segment.tombstones is None else mask & ~segment.tombstones)
        return cls(snapshot.scheme, snapshot.segments, masks)

    @cached_property
    def n(self) -> int:
        return sum(int(np.count_nonzero(mask)) for mask in self.masks)

    @cached_property
    def prepared(self) -> PreparedSegments:
        assert self.scheme is not None
        lists = (segment.lists for segment in self.segments)
        return PreparedSegments(self.scheme, list(zip(lists, self.masks, strict=True)))

    def copied_together(self) -> Self:
        """Return the same rows, in a segment of their own if that makes them quicker to search."""
        size = sum(segment.size for segment in self.segments)
        if self.scheme is None or not 0 < self.n <= _MOST_COPIED_SHARE * size:
            return self
        if self.n * self.scheme.n_bytes > _MOST_COPIED_BYTES:
            return self
        picks = list(zip(self.segments, map(np.flatnonzero, self.masks), strict=True))
        return type(self)(self.scheme, [Segment.merge(self.scheme, picks)], [np.ones(self.n, bool)])

    def rows(self) -> Array:
        """Return the numbers of all the allowed rows."""
        by_segment = map(np.flatnonzero, self.masks)
        return np.concatenate([number << 32 | rows for number, rows in enumerate(by_segment)])

    def ids_at(self, rows: Array) -> Array:
        return self._at(rows, lambda segment, within: segment.ids.at(within))

    def slots_at(self, rows: Array) -> Array:
        """Return the rows' numbers in the file of originals."""
        return self._at(rows, _slots_at)

    def _at(self, rows: Array, read: Callable[[Segment, Array], Array]) -> Array:
        """Call `read` for each segment's share of the rows, and put the results in their order."""
        if len(self.segments) == 1:
            return read(self.segments[0], rows)
        segment_of, within = np.divmod(rows, 2**32)
        parts = [read(segment, within[segment_of == i]) for i, segment in enumerate(self.segments)]
        values = np.empty(rows.shape, np.result_type(*parts))
        for i, part in enumerate(parts):
            values[segment_of == i] = part
        return values


def _slots_at(segment: Segment, rows: Array) -> Array:
    assert segment.slots is not None
    return segment.slots[rows]


class Filter:
    """A set of ids, prepared for many searches. Get one from `Index.filter`.

    It follows the index: after a write, it covers whichever rows then have its ids.
    """

    def __init__(self, ids: Any) -> None:
        self._ids = as_ids(ids).copy()
        self._by_snapshot: WeakKeyDictionary[Snapshot, AllowedRows] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"Filter({len(self._ids):,} ids)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._ids,)

    def _allowed_in(self, snapshot: Snapshot) -> AllowedRows:
        allowed = self._by_snapshot.get(snapshot)
        if allowed is None:
            allowed = AllowedRows.of(snapshot, self._ids).copied_together()
            self._by_snapshot[snapshot] = allowed
        return allowed
