"""The codes of one segment, in order of cluster and in the layout that the scan reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, Array
from quadpca.codec.encoder import encode
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.nibbles import BLOCK, BitWeights, from_blocks, to_blocks


@dataclass(frozen=True)
class Lists:
    codes: Array  # in blocks of 32 rows
    terms: Array  # (3, padded n): each row's scale, and its rough and fine `Frame.row_terms`
    starts: Array  # where each cluster begins, and then n

    @classmethod
    def build(cls, scheme: Scheme, codes: Array, terms: Array) -> tuple[Self, Array]:
        """The lists, and which of the given rows stands in each of their places."""
        header = scheme.header
        clusters = header.clusters[header.read(codes)].astype(np.uint16)
        order = np.argsort(clusters, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(clusters, minlength=header.n_clusters + 1)))
        terms = np.pad(terms[order].T, ((0, 0), (0, -len(codes) % BLOCK)))
        return cls(to_blocks(codes[order]), np.ascontiguousarray(terms), starts), order

    @staticmethod
    def unpack_format_1(scheme: Scheme, blocks: Array, terms: Array, n: int) -> tuple[Array, Array]:
        """What `build` takes, from the files of a format 1 segment and in their order."""
        return from_blocks(blocks, np.arange(n), scheme.n_bytes), terms.T[:n]

    def take(self, scheme: Scheme, rows: Array) -> tuple[Array, Array]:
        """The codes and the terms of some rows, as `build` takes them."""
        return from_blocks(self.codes, rows, scheme.n_bytes), self.terms.T[rows]

    def arrays(self) -> dict[str, Array]:
        return {"codes": self.codes, "terms": self.terms, "starts": self.starts}

    @cached_property
    def for_kernels(self) -> tuple[Array, ...]:
        """All read-only, mapped or not, so that one compiled kernel serves."""
        codes, starts, terms = (np.asarray(a).view() for a in (self.codes, self.starts, self.terms))
        codes.flags.writeable = starts.flags.writeable = terms.flags.writeable = False
        return codes, starts, terms

    def is_sound(self, scheme: Scheme, n: int) -> bool:
        """Whether the kernels, which check no bounds, can safely walk these arrays."""
        arrays = self.codes, self.terms, self.starts
        blocks, size = -(-n // BLOCK), scheme.n_bytes + scheme.n_bytes % 2
        shapes = (blocks, size, BLOCK), (3, blocks * BLOCK), (scheme.header.n_clusters + 2,)
        return (
            tuple(array.shape for array in arrays) == shapes
            and [array.dtype.name for array in arrays] == ["uint8", "float32", "int64"]
            and (self.starts[0], self.starts[-1]) == (0, n)
            and bool(np.all(np.diff(self.starts) >= 0))
        )


def code_rows(scheme: Scheme, rows: Rows) -> tuple[Array, Array]:
    """The codes, and the terms that `Segment` keeps beside them, (n, 3)."""
    header, bits = scheme.header, BitWeights(scheme)

    def code(X: Array, _: slice) -> tuple[Array, Array]:
        coded = encode(scheme, X)
        headers = header.read(coded.codes)
        scales = header.scales[headers]
        rough, fine = coded.centroids.copy(), coded.centroids + coded.predictions
        rough[:, : scheme.coded] += bits.residuals(coded.codes) * scales[:, None]
        fine[:, : scheme.coded] += coded.residuals[:, : scheme.coded] * scheme.tuning.boost
        terms = np.column_stack([scales, *map(scheme.frame.row_terms, (rough, fine))])
        terms[headers == header.zero] = 0
        return coded.codes, terms

    outputs = np.empty((rows.n, scheme.n_bytes), np.uint8), np.empty((rows.n, 3), FLOAT32)
    rows.fill(outputs, code, scheme.block_rows, "encode")
    return outputs
