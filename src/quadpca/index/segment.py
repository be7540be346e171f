"""A run of stored rows that never changes, apart from rows being marked deleted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.nibbles import BLOCK, from_blocks, to_blocks


@dataclass(frozen=True)
class Segment:
    """Rows in order of cluster. The arrays are usually memory maps."""

    codes: Array  # in blocks of 32 rows
    terms: Array  # (3, padded n): each row's scale, and its rough and fine `Frame.row_terms`
    ids: Array  # int64, or UTF-8 bytes
    starts: Array  # where each cluster begins, and then n
    by_id: Array  # the rows in order of id
    deleted: Array  # rows, sorted

    @classmethod
    def build(cls, scheme: Scheme, codes: Array, terms: Array, ids: Array) -> Self:
        header = scheme.header
        clusters = header.clusters[header.read(codes)].astype(np.uint16)
        order = np.argsort(clusters, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(clusters, minlength=header.n_clusters + 1)))
        ids = ids[order]
        by_id = np.argsort(ids).astype(np.uint32)
        terms = np.pad(terms[order].T, ((0, 0), (0, -len(ids) % BLOCK)))
        return cls(
            to_blocks(codes[order]),
            np.ascontiguousarray(terms),
            ids,
            starts,
            by_id,
            np.empty(0, np.uint32),
        )

    @classmethod
    def merge(cls, scheme: Scheme, picks: list[tuple[Self, Array]]) -> Self:
        """One segment from the chosen rows of several."""
        parts = (
            (from_blocks(one.codes, rows, scheme.n_bytes), one.terms.T[rows], one.ids[rows])
            for one, rows in picks
        )
        return cls.build(scheme, *map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.ids) - len(self.deleted)

    @cached_property
    def dead(self) -> Array:
        """A flag for each row, or no flags if no row is deleted."""
        flags = np.zeros(len(self.ids) if len(self.deleted) else 0, bool)
        flags[self.deleted] = True
        return flags

    @cached_property
    def for_kernels(self) -> tuple[Array, Array, Array, Array]:
        """All read-only, mapped or not, so that one compiled kernel serves."""
        codes, starts, terms = (np.asarray(a).view() for a in (self.codes, self.starts, self.terms))
        codes.flags.writeable = starts.flags.writeable = terms.flags.writeable = False
        return codes, starts, terms, self.dead

    def is_sound(self, scheme: Scheme) -> bool:
        """Whether the kernels, which check no bounds, can safely walk these arrays."""
        n, starts = len(self.ids), self.starts
        arrays = self.codes, self.terms, starts
        blocks, size = -(-n // BLOCK), scheme.n_bytes + scheme.n_bytes % 2
        shapes = (blocks, size, BLOCK), (3, blocks * BLOCK), (scheme.header.n_clusters + 2,)
        return (
            tuple(array.shape for array in arrays) == shapes
            and [array.dtype.name for array in arrays] == ["uint8", "float32", "int64"]
            and self.ids.shape == self.by_id.shape == (n,)
            and (starts[0], starts[-1]) == (0, n)
            and bool(np.all(np.diff(starts) >= 0) and np.all(self.deleted < n))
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
