"""A run of stored rows that never changes, apart from rows being marked deleted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.ids import from_stored
from quadpca.index.scan.lists import Lists


@dataclass(frozen=True)
class Segment:
    """Rows in order of cluster. The arrays are usually memory maps."""

    lists: Lists
    ids: Array  # int64, or UTF-8 bytes
    by_id: Array  # the rows in order of id
    deleted: Array  # rows, sorted

    @classmethod
    def build(cls, scheme: Scheme, codes: Array, terms: Array, ids: Array) -> Self:
        lists, order = Lists.build(scheme, codes, terms)
        ids = ids[order]
        return cls(lists, ids, np.argsort(ids).astype(np.uint32), np.empty(0, np.uint32))

    @classmethod
    def merge(cls, scheme: Scheme, picks: list[tuple[Self, Array]]) -> Self:
        """One segment from the chosen rows of several."""
        parts = ((*one.lists.take(scheme, rows), one.ids[rows]) for one, rows in picks)
        return cls.build(scheme, *map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_arrays(cls, ids: Array, by_id: Array, deleted: Array, **lists: Array) -> Self:
        return cls(Lists(**lists), ids, by_id, deleted)

    def arrays(self) -> dict[str, Array]:
        return self.lists.arrays() | {"ids": self.ids, "by_id": self.by_id, "deleted": self.deleted}

    @property
    def size(self) -> int:
        """The number of rows, deleted ones included."""
        return len(self.ids)

    def ids_at(self, rows: Array) -> Array:
        return from_stored(self.ids[rows])

    def __len__(self) -> int:
        return len(self.ids) - len(self.deleted)

    @cached_property
    def dead(self) -> Array:
        """A flag for each row, or no flags if no row is deleted."""
        flags = np.zeros(len(self.ids) if len(self.deleted) else 0, bool)
        flags[self.deleted] = True
        return flags

    def is_sound(self, scheme: Scheme) -> bool:
        n = self.size
        return (
            self.lists.is_sound(scheme, n)
            and self.ids.shape == self.by_id.shape == (n,)
            and bool(np.all(self.deleted < n))
        )

    def live_rows(self) -> Array:
        return np.delete(np.arange(len(self.ids)), self.deleted)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Which of `ids` are here and not deleted, and their rows."""
        # Bisecting by hand reads only a few pages, where searchsorted would copy the mapped arrays.
        places, step = np.zeros(len(ids), np.intp), 1 << len(self.ids).bit_length()
        while step := step >> 1:
            ahead = np.minimum(places + step, len(self.ids) - 1)
            places = np.where(self.ids[self.by_id[ahead]] <= ids, ahead, places)
        rows = self.by_id[places]
        here = self.ids[rows] == ids
        if len(self.deleted):
            here &= ~self.dead[rows]
        return here, rows[here]

    def without(self, ids: Array) -> Self:
        """This segment itself if it holds none of `ids`."""
        rows = self.find(ids)[1]
        return replace(self, deleted=np.union1d(self.deleted, rows)) if len(rows) else self
