"""A segment: rows that are stored together and never change. Deleting one adds a tombstone."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.ids import IntegerIds, PackedIds, StringIds, pack_ids
from quadpca.index.scan.lists import InvertedLists


@dataclass(frozen=True, eq=False)
class Segment:
    """Rows in the order of their inverted lists. The arrays are usually memory maps.

    `size` counts every row, and `len` only the live ones.
    """

    ids: PackedIds
    slots: Array | None  # each row's number in the file of originals, if the index keeps one
    coded: InvertedLists | None  # None while the index has no fitted codec
    unsuited: Array | None = None  # packed bits, set where a row does not suit the codec
    tombstones: Array | None = None  # a mask of the deleted rows, if there are any

    @classmethod
    def build(
        cls,
        scheme: Scheme,
        codes: Array,
        terms: Array,
        ids: Array,
        slots: Array | None = None,
        unsuited: Array | None = None,
    ) -> Self:
        """Sort coded rows into inverted lists. `unsuited` is a mask."""
        lists, order = InvertedLists.build(scheme, codes, terms)
        bits = np.packbits(unsuited[order]) if unsuited is not None and unsuited.any() else None
        return cls(pack_ids(ids[order]), None if slots is None else slots[order], lists, bits)

    @classmethod
    def merge(cls, scheme: Scheme | None, picks: list[tuple[Self, Array]]) -> Self:
        """Copy rows into a new segment. `picks` pairs each segment with the rows to take."""
        ids = np.concatenate([segment.ids.at(rows) for segment, rows in picks])
        slot_parts = [segment.slots[rows] for segment, rows in picks if segment.slots is not None]
        slots = np.concatenate(slot_parts) if slot_parts else None
        if scheme is None:
            return cls(pack_ids(ids), slots, None)
        taken = (segment.lists.take(scheme, rows) for segment, rows in picks)
        codes, terms = map(np.concatenate, zip(*taken, strict=True))
        unsuited = np.concatenate([segment._unsuited_mask()[rows] for segment, rows in picks])
        return cls.build(scheme, codes, terms, ids, slots, unsuited)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The inverse of `arrays`."""
        rest = dict(arrays)
        packing = StringIds if "id_text" in rest else IntegerIds
        ids = packing(*(rest.pop(field.name) for field in fields(packing)))
        slots, unsuited = rest.pop("slots", None), rest.pop("unsuited", None)
        return cls(ids, slots, InvertedLists(**rest) if rest else None, unsuited)

    def arrays(self) -> dict[str, Array]:
        """Return the arrays of the segment's file, by name. Tombstones have a file of their own."""
        arrays = {} if self.coded is None else dict(self.coded.arrays())
        arrays |= {field.name: getattr(self.ids, field.name) for field in fields(self.ids)}
        optional = {"slots": self.slots, "unsuited": self.unsuited}
        return arrays | {name: array for name, array in optional.items() if array is not None}

    @property
    def lists(self) -> InvertedLists:
        assert self.coded is not None
        return self.coded

    @cached_property
    def size(self) -> int:
        return len(self.ids)

    def __len__(self) -> int:
        return self._n_live

    @cached_property
    def _n_live(self) -> int:
        n_deleted = 0 if self.tombstones is None else int(np.count_nonzero(self.tombstones))
        return self.size - n_deleted

    @cached_property
    def n_unsuited(self) -> int:
        """How many live rows do not suit the codec."""
        if (bits := self.unsuited) is None:
            return 0
        if self.tombstones is not None:
            bits = bits & ~np.packbits(self.tombstones)
        return int(np.bitwise_count(bits).sum())

    def _unsuited_mask(self) -> Array:
        if self.unsuited is None:
            return np.zeros(self.size, bool)
        return np.unpackbits(self.unsuited, count=self.size).view(bool)

    def live_rows(self) -> Array:
        return np.arange(self.size) if self.tombstones is None else np.flatnonzero(~self.tombstones)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Return a mask of the ids that are live in this segment, and the rows of those ids."""
        rows = self.ids.rows_of(ids)
        is_here = rows >= 0
        if self.tombstones is not None:
            is_here &= ~self.tombstones[rows]
        return is_here, rows[is_here].astype(np.intp)

    def without(self, ids: Array) -> Self:
        """Return the segment with tombstones for these ids, or itself if it has none of them."""
        _, rows = self.find(ids)
        if not len(rows):
            return self
        mask = np.zeros(self.size, bool) if self.tombstones is None else self.tombstones.copy()
        mask[rows] = True
        return replace(self, tombstones=mask)
