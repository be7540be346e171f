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


def pivot_of(block: Array, dtype: DType) -> Array:
    """A point near the mean that is exact in `dtype`. From it, a large offset costs no digits."""
    return block[:: len(block) // 64 + 1].mean(axis=0, dtype=FLOAT64).astype(dtype)


def weighed(block: Array, weights: Array | None) -> Array:
    """Each row times the root of its weight, so that plain sums of products are weighted."""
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
            rest = to_host(roots @ centred).astype(FLOAT64) / n
            matrix = np.outer(-n * rest, rest)
            matrix += to_host(gram(centred))
            return cls(n, pivot + rest, matrix)

    @classmethod
    def over(cls, rows: Rows, dtype: DType, device: str | None = None) -> Self:
        size, block_bytes = block_rows(rows.d, least=LEAST_BLOCK), 32 * rows.d**2
        return rows.weighted_sum(
            lambda X, weights: cls.of(X, dtype, device, weights), size, "covariance", block_bytes
        )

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
