"""Summaries of blocks of rows that can be merged, so that a fit never holds all of its rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.devices import to_device, to_host
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array, DType

# Rows or columns in a block. With fewer, adding up the blocks' matrices takes most of the time.
LEAST_BLOCK = 4000
# Threaded OpenBLAS has crashed in its symmetric routines on matrices much larger than this.
TILE = 10_000


def gram(block: Array) -> Array:
    """Return blockᵀ block. NumPy computes it with `syrk`, in half the time of a full product."""
    width = block.shape[1]
    if width <= TILE or not isinstance(block, np.ndarray):
        return block.T @ block
    out = np.empty((width, width), block.dtype)
    for span in spans(width, TILE):
        out[span, span.start :] = block[:, span].T @ block[:, span.start :]
        out[span.stop :, span] = out[span, span.stop :].T
    return out


def triangular_factor(blocks: Iterable[Array]) -> Array:
    """Return the R of the QR factorisation of the stacked blocks. RᵀR is their Gram matrix."""
    stack: list[Array] = []
    for block in blocks:
        stack = [np.asarray(np.linalg.qr(np.vstack([*stack, block], dtype=FLOAT64), mode="r"))]
    return stack[0]


def pivot_of(block: Array, dtype: DType) -> Array:
    """Return a point near the mean that is exact in `dtype`.

    Sums of squares about that point lose no digits to a large offset.
    """
    return block[:: len(block) // 64 + 1].mean(axis=0, dtype=FLOAT64).astype(dtype)


def root_weighted(block: Array, weights: Array | None) -> Array:
    """Multiply each row by the root of its weight, so that sums of products come out weighted."""
    return block if weights is None else block * np.sqrt(weights).astype(block.dtype)[:, None]


@dataclass(frozen=True)
class Scatter:
    """The count, the mean and Σ (x − mean)(x − mean)ᵀ of some rows, in float64."""

    n: float  # with weights, their sum
    mean: Array
    matrix: Array

    @classmethod
    def of(
        cls, block: Array, dtype: DType, device: str | None = None, weights: Array | None = None
    ) -> Self:
        """Summarise a block, with the product in `dtype`."""
        n = len(block) if weights is None else weights.sum()
        pivot = pivot_of(block, dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller retries in float64
            centred = to_device(block, device) - to_device(pivot, device)
            roots = to_device(
                np.ones(len(block)) if weights is None else weights**0.5, device, dtype
            )
            if weights is not None:
                centred *= roots[:, None]
            shift = to_host(roots @ centred).astype(FLOAT64) / n  # from the pivot to the mean
            matrix = np.outer(-n * shift, shift)
            matrix += to_host(gram(centred))
            return cls(n, pivot + shift, matrix)

    @classmethod
    def over(cls, rows: Rows, dtype: DType, device: str | None = None) -> Self:
        """Summarise all of the rows, in one pass."""
        size, block_bytes = block_rows(rows.d, least=LEAST_BLOCK), 32 * rows.d**2
        return rows.weighted_sum(
            lambda X, weights: cls.of(X, dtype, device, weights), size, "covariance", block_bytes
        )

    def __add__(self, other: Self) -> Self:
        """Merge the summaries of two sets of rows, by Chan's formula."""
        n = self.n + other.n
        with np.errstate(over="ignore", invalid="ignore"):
            shift = other.mean - self.mean
            matrix = np.outer(self.n * other.n / n * shift, shift)
            matrix += self.matrix
            matrix += other.matrix
            return type(self)(n, self.mean + shift * (other.n / n), matrix)

    def __sub__(self, other: Self) -> Self:
        """Take some of the rows back out. This is accurate while they are a small share of all."""
        return self + type(self)(-other.n, other.mean, -other.matrix)
