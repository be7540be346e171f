"""The codes of one segment, sorted into inverted lists, in the layout that the scan reads.

A list holds the rows of one cluster. Rows that lie outside every cluster get a list for each scale.

Beside its code, a row keeps its *term*: the part of its score that does not depend on the query,
such as one over its length. The rough estimate and the full estimate each need their own. Within a
list the terms vary little, so three bytes hold both.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, Array
from quadpca._simd.products import aligned
from quadpca._simd.vectors import LANES
from quadpca.codec.encoder import encode
from quadpca.codec.header import MODE_BITS, Header
from quadpca.codec.scheme import Parts, Scheme
from quadpca.index.scan.blocks import BLOCK, BitWeights, from_blocks, plane_count, to_blocks

TERM_PLANES = 2  # follow a block's codes, and hold its rough terms as uint16
OUTSIDE_LISTS = 256  # one for each scale that a header can give to an outside row


@dataclass(frozen=True)
class InvertedLists:
    codes: Array  # (blocks, planes + 2, 32) uint8
    differences: Array  # (n,) uint8: of each full term from the rough one
    sizes: Array  # (lists, 2) uint32: the number of each list that has rows, and how many
    ranges: Array  # (lists, 4) float32: the least rough term and its step; the same of differences

    @classmethod
    def build(cls, scheme: Scheme, codes: Array, terms: Array) -> tuple[Self, Array]:
        """Sort rows into lists. Also returns which of the given rows stands in each place."""
        numbers = list_numbers(scheme.header)[scheme.header.read(codes)].astype(np.uint16)
        order = np.argsort(numbers, kind="stable")
        counts = np.bincount(numbers)
        sizes = np.column_stack([np.flatnonzero(counts), counts[counts > 0]])
        rough, full = terms[order].T
        stored, rough_ranges = _round_terms(rough, sizes[:, 1], np.uint16)
        differences, difference_ranges = _round_terms(full - rough, sizes[:, 1], np.uint8)
        blocks = to_blocks(codes[order])
        term_planes = np.resize(stored, (len(blocks), BLOCK)).view(np.uint8)
        blocks = np.concatenate([blocks, term_planes.reshape(-1, TERM_PLANES, BLOCK)], axis=1)
        ranges = np.hstack([rough_ranges, difference_ranges])
        return cls(aligned(blocks), differences, sizes.astype(np.uint32), ranges), order

    @staticmethod
    def unpack_format_1(scheme: Scheme, blocks: Array, terms: Array, n: int) -> tuple[Array, Array]:
        """Read the codes and the terms that `build` takes from the arrays of a format 1 segment."""
        codes = from_blocks(blocks, np.arange(n), scheme.n_bytes)
        if scheme.frame.metric == "cosine" and scheme.frame.by_distance:  # it stored factors
            return codes, _terms(scheme, BitWeights(scheme), codes, scheme.parts(codes))
        return codes, terms[1:, :n].T

    def take(self, scheme: Scheme, rows: Array) -> tuple[Array, Array]:
        """Return the codes and the terms of some rows, as `build` takes them."""
        ranges = self.ranges[np.searchsorted(np.cumsum(self.sizes[:, 1]), rows, "right")]
        least, step, least_difference, difference_step = ranges.T
        stored = self.codes.reshape(len(self.codes), -1)[:, -TERM_PLANES * BLOCK :].view(np.uint16)
        rough = least + step * stored[np.divmod(rows, BLOCK)]
        full = rough + least_difference + difference_step * self.differences[rows]
        return from_blocks(self.codes, rows, scheme.n_bytes), np.column_stack([rough, full])

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def is_sound(self, scheme: Scheme, n: int) -> bool:
        """Whether the kernels, which check no bounds, can safely walk these arrays."""
        blocks, planes = -(-n // BLOCK), plane_count(scheme.n_bytes) + TERM_PLANES
        count, most = self.sizes.size // 2, scheme.header.n_clusters + OUTSIDE_LISTS
        expected = [
            ((blocks, planes, BLOCK), "u1"),
            ((n,), "u1"),
            ((count, 2), "u4"),
            ((count, 4), "f4"),
        ]
        if [(array.shape, array.dtype.str[1:]) for array in self.arrays().values()] != expected:
            return False
        numbers, rows = self.sizes.astype(np.int64).T
        return bool(rows.sum() == n and np.all(np.diff(numbers, append=most) > 0))

    def by_number(self, count: int) -> tuple[Array, Array]:
        """Return tables that are indexed by a list's number, with empty lists included.

        The first has the row at which each list starts, and then n. The second has its `ranges`.
        """
        if count not in self._by_number:
            numbers, rows = self.sizes.T
            sizes, ranges = np.zeros(count + 1, np.int64), np.zeros((count, 4), FLOAT32)
            sizes[numbers + 1] = rows
            ranges[numbers] = self.ranges
            self._by_number[count] = sizes.cumsum(), ranges
        return self._by_number[count]

    @cached_property
    def mode_counts(self) -> Array:
        """For each list that has rows, how many have each mode. This reads every block."""
        by_half = self.codes[:, 1].reshape(-1, LANES, 2).mT
        modes = by_half.ravel()[: len(self.differences)] >> (8 - MODE_BITS)
        lists = np.repeat(np.arange(len(self.sizes)), self.sizes[:, 1])
        counts = np.bincount(lists << MODE_BITS | modes, minlength=len(self.sizes) << MODE_BITS)
        return counts.reshape(len(self.sizes), -1)

    @cached_property
    def _by_number(self) -> dict[int, tuple[Array, Array]]:
        return {}


def list_numbers(header: Header) -> Array:
    """Return the list of each header. The outside lists are numbered after the clusters."""
    scale_fields = np.clip(np.arange(1 << header.bits) - header.zero, 0, OUTSIDE_LISTS - 1)
    return header.clusters + scale_fields


def code_rows(scheme: Scheme, rows: Rows) -> tuple[Array, Array, Array]:
    """The codes; each row's rough and full term, (n, 2); and its squared error, in the frame."""
    bits, frame = BitWeights(scheme), scheme.frame

    def code(X: Array, _: slice) -> tuple[Array, Array, Array]:
        coded = encode(scheme, X)
        misses = frame.centre(X) - coded.total() @ frame.axes
        return coded.codes, _terms(scheme, bits, coded.codes, coded), np.vecdot(misses, misses)

    codes, terms = np.empty((rows.n, scheme.n_bytes), np.uint8), np.empty((rows.n, 2), FLOAT32)
    outputs = codes, terms, np.empty(rows.n, FLOAT32)
    rows.fill(outputs, code, scheme.block_rows, "encode")
    return outputs


def _terms(scheme: Scheme, bits: BitWeights, codes: Array, parts: Parts) -> Array:
    header, frame = scheme.header, scheme.frame
    headers = header.read(codes)
    rough = parts.centroids + parts.shared
    rough[:, : scheme.coded] += bits.residuals(codes) * header.scales[headers, None]
    terms = np.column_stack([frame.row_terms(rough), frame.row_terms(scheme.estimate(parts))])
    terms[headers == header.zero] = frame.zero_term
    return terms


def _round_terms(values: Array, sizes: Array, dtype: type[np.integer]) -> tuple[Array, Array]:
    """Round values to whole steps from their list's least. Also returns those two values."""
    starts = np.cumsum(sizes) - sizes
    least, most = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    steps = np.maximum((most - least) / np.iinfo(dtype).max, 1e-30)
    whole = np.rint((values - least.repeat(sizes)) / steps.repeat(sizes)).astype(dtype)
    return whole, np.column_stack([least, steps])
