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

# A mask spares the scan only blocks that have no wanted row, so a filter that will be used again
# copies its rows together, unless it keeps most of them anyway or the copy would be large.
_MOST_COPIED_SHARE = 0.6
_MOST_COPIED_BYTES = 2**28


@dataclass(frozen=True)
class AllowedRows:
    scheme: Scheme | None
    segments: list[Segment]
    wanted: list[Array]  # for each segment, a flag for each row

    @classmethod
    def of(cls, snapshot: Snapshot, ids: Any = None) -> Self:
        """Every row that is not deleted, or those of them that have these ids."""
        wanted = []
        ids = None if ids is None else as_ids(ids, snapshot.id_kind, "allowed")
        for segment in snapshot.segments:
            flags = np.full(segment.size + 1, ids is None)
            if ids is not None:
                rows = segment.ids.rows_of(ids).astype(np.intp, copy=False)  # the quickest index
                flags[rows] = True  # an absent id sets the spare flag
            wanted.append(
                flags[:-1] if segment.tombstones is None else flags[:-1] & ~segment.tombstones
            )
        return cls(snapshot.scheme, snapshot.segments, wanted)

    @cached_property
    def n(self) -> int:
        return sum(int(np.count_nonzero(flags)) for flags in self.wanted)

    @cached_property
    def prepared(self) -> PreparedSegments:
        assert self.scheme is not None
        lists = (segment.lists for segment in self.segments)
        return PreparedSegments(self.scheme, list(zip(lists, self.wanted, strict=True)))

    def gathered(self) -> Self:
        """The same rows, in a segment of their own if that makes searching them quicker."""
        size = sum(segment.size for segment in self.segments)
        if self.scheme is None or not 0 < self.n <= _MOST_COPIED_SHARE * size:
            return self
        if self.n * self.scheme.n_bytes > _MOST_COPIED_BYTES:
            return self
        picks = list(zip(self.segments, map(np.flatnonzero, self.wanted), strict=True))
        return type(self)(self.scheme, [Segment.merge(self.scheme, picks)], [np.ones(self.n, bool)])

    def rows(self) -> Array:
        """All of them, numbered as the scan numbers them: see `SegmentTable`."""
        places = map(np.flatnonzero, self.wanted)
        return np.concatenate([number << 32 | rows for number, rows in enumerate(places)])

    def ids_at(self, rows: Array) -> Array:
        return self._at(rows, Segment.ids_at)

    def slots_at(self, rows: Array) -> Array:
        """The rows' places among the originals that the index keeps."""
        return self._at(rows, _slots_at)

    def _at(self, rows: Array, read: Callable[[Segment, Array], Array]) -> Array:
        if len(self.segments) == 1:
            return read(self.segments[0], rows)
        numbers, places = np.divmod(rows, 2**32)
        parts = [read(one, places[numbers == number]) for number, one in enumerate(self.segments)]
        found = np.empty(rows.shape, np.result_type(*parts))
        for number, part in enumerate(parts):
            found[numbers == number] = part
        return found


def _slots_at(segment: Segment, rows: Array) -> Array:
    assert segment.slots is not None
    return segment.slots[rows]


class Filter:
    """A set of ids, prepared for many searches. Get one from `Index.filter`.

    It follows the index: after a write, it covers whichever rows then have its ids.
    """

    def __init__(self, ids: Any) -> None:
        self._ids = as_ids(ids).copy()
        self._scopes: WeakKeyDictionary[Snapshot, AllowedRows] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"Filter({len(self._ids):,} ids)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._ids,)

    def _scope(self, snapshot: Snapshot) -> AllowedRows:
        scope = self._scopes.get(snapshot)
        if scope is None:
            scope = self._scopes[snapshot] = AllowedRows.of(snapshot, self._ids).gathered()
        return scope
