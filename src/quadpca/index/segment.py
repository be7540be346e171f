"""A run of stored rows that never changes, apart from rows being marked deleted."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.ids import IntegerIds, PackedIds, StringIds, pack_ids
from quadpca.index.scan.lists import InvertedLists


@dataclass(frozen=True, eq=False)
class Segment:
    """Rows in the order of their lists. The arrays are usually memory maps."""

    ids: PackedIds
    slots: Array | None  # each row's place among the originals, if the index keeps those
    coded: InvertedLists | None  # None while the index has no fitted codec
    unsuited: Array | None = None  # a bit for each row: whether it does not suit the codec
    # a flag for each row, or no flags if no row is deleted
    dead: Array = field(default_factory=lambda: np.zeros(0, bool))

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
        lists, order = InvertedLists.build(scheme, codes, terms)
        bits = np.packbits(unsuited[order]) if unsuited is not None and unsuited.any() else None
        return cls(pack_ids(ids[order]), None if slots is None else slots[order], lists, bits)

    @classmethod
    def merge(cls, scheme: Scheme | None, picks: list[tuple[Self, Array]]) -> Self:
        """One segment from the chosen rows of several."""
        ids = np.concatenate([one.ids_at(rows) for one, rows in picks])
        kept = [one.slots[rows] for one, rows in picks if one.slots is not None]
        slots = np.concatenate(kept) if kept else None
        if scheme is None:
            return cls(pack_ids(ids), slots, None)
        taken = (one.lists.take(scheme, rows) for one, rows in picks)
        codes, terms = map(np.concatenate, zip(*taken, strict=True))
        unsuited = np.concatenate([one._unsuited_flags()[rows] for one, rows in picks])
        return cls.build(scheme, codes, terms, ids, slots, unsuited)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        rest = dict(arrays)
        packing = StringIds if "id_text" in rest else IntegerIds
        ids = packing(*(rest.pop(part.name) for part in fields(packing)))
        slots, unsuited = rest.pop("slots", None), rest.pop("unsuited", None)
        return cls(ids, slots, InvertedLists(**rest) if rest else None, unsuited)

    def arrays(self) -> dict[str, Array]:
        """All but `dead`, which alone can change."""
        arrays = {} if self.coded is None else dict(self.coded.arrays())
        arrays |= {part.name: getattr(self.ids, part.name) for part in fields(self.ids)}
        optional = {"slots": self.slots, "unsuited": self.unsuited}
        return arrays | {name: array for name, array in optional.items() if array is not None}

    @property
    def lists(self) -> InvertedLists:
        assert self.coded is not None
        return self.coded

    @cached_property
    def size(self) -> int:
        """The number of rows, deleted ones included."""
        return len(self.ids)

    @cached_property
    def _length(self) -> int:
        return self.size - int(np.count_nonzero(self.dead))

    def __len__(self) -> int:
        return self._length

    @cached_property
    def n_unsuited(self) -> int:
        """Among the live rows."""
        if self.unsuited is None:
            return 0
        bits = self.unsuited & ~np.packbits(self.dead) if len(self.dead) else self.unsuited
        return int(np.bitwise_count(bits).sum())

    def _unsuited_flags(self) -> Array:
        if self.unsuited is None:
            return np.zeros(self.size, bool)
        return np.unpackbits(self.unsuited, count=self.size).view(bool)

    def ids_at(self, rows: Array) -> Array:
        return self.ids.at(rows)

    def live_rows(self) -> Array:
        return np.flatnonzero(~self.dead) if len(self.dead) else np.arange(self.size)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Which of `ids` are here and not deleted, and their rows."""
        rows = self.ids.rows_of(ids)
        here = rows >= 0
        if len(self.dead):
            here &= ~self.dead[rows]
        return here, rows[here].astype(np.intp)

    def without(self, ids: Array) -> Self:
        """This segment itself if it holds none of `ids`."""
        rows = self.find(ids)[1]
        if not len(rows):
            return self
        dead = self.dead.copy() if len(self.dead) else np.zeros(self.size, bool)
        dead[rows] = True
        return replace(self, dead=dead)
