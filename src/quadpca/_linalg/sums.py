"""Summaries of row blocks that merge, so that a fit never needs two blocks at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.devices import to_device, to_host
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array, DType

LEAST_BLOCK = 4000  # rows or columns: a thinner block spends its time adding up matrices
TILE = 10_000  # threaded OpenBLAS has crashed in symmetric routines on much larger matrices


def gram(block: Array) -> Array:
    """blockᵀ block, which NumPy hands to `syrk`."""
    width = block.shape[1]
    if width <= TILE or not isinstance(block, np.ndarray):
        return block.T @ block
    out = np.empty((width, width), block.dtype)
    for span in spans(width, TILE):
        out[span, span.start :] = block[:, span].T @ block[:, span.start :]
        out[span.stop :, span] = out[span, span.stop :].T
    return out


def triangular_factor(blocks: Iterable[Array]) -> Array:
    """R of the QR factorisation of the stacked blocks: RᵀR is their Gram matrix, never formed."""
    stack: list[Array] = []
    for block in blocks:
        stack = [np.asarray(np.linalg.qr(np.vstack([*stack, block], dtype=FLOAT64), mode="r"))]
    return stack[0]


@dataclass(frozen=True)
class Scatter:
    """The count, the mean and Σ (x − mean)(x − mean)ᵀ of some rows, in float64."""

    n: int
    mean: Array
    matrix: Array

    @classmethod
    def of(cls, block: Array, dtype: DType, device: str | None = None) -> Self:
        """Summarise a block, with the product in `dtype`."""
        # The pivot is near the mean and exact in `dtype`, so a large offset costs no digits.
        pivot = block[:: len(block) // 64 + 1].mean(axis=0, dtype=FLOAT64).astype(dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller retries in float64
            centred = to_device(block, device) - to_device(pivot, device)
            ones = to_device(np.ones(len(block), dtype), device)
            rest = to_host(ones @ centred).astype(FLOAT64) / len(block)
            matrix = np.outer(-len(block) * rest, rest)
            matrix += to_host(gram(centred))
            return cls(len(block), pivot + rest, matrix)

    @classmethod
    def over(cls, rows: Rows, dtype: DType, device: str | None = None) -> Self:
        size = block_rows(rows.d, least=LEAST_BLOCK)
        block_bytes = 32 * rows.d**2
        return rows.sum(lambda X: cls.of(X, dtype, device), size, "covariance", block_bytes)

    def __add__(self, other: Self) -> Self:
        """Chan's update."""
        n = self.n + other.n
        with np.errstate(over="ignore", invalid="ignore"):
            shift = other.mean - self.mean
            matrix = np.outer(self.n * other.n / n * shift, shift)
            matrix += self.matrix
            matrix += other.matrix
            return type(self)(n, self.mean + shift * (other.n / n), matrix)

    def __sub__(self, other: Self) -> Self:
        """Take some rows back out. Accurate while they are a small share."""
        return self + type(self)(-other.n, other.mean, -other.matrix)
