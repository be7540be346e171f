"""The leading eigenpairs of a covariance that is known only through products with it."""

from collections.abc import Callable

import numpy as np

from quadpca._data.types import FLOAT64, Array, DType
from quadpca._linalg.eigen import eigenpairs

_MOST_DIGITS = 3  # that a step is likely to gain: no test of convergence is made sooner


def lanczos(
    product: Callable[[Array], Array], start: Array, count: int, tolerance: float, budget: float
) -> tuple[Array, Array] | None:
    """Block Lanczos with thick restarts: values largest first, and `count` vectors as rows.

    `product` multiplies a block of rows by the matrix, and `start` is the first block. A pair has
    converged when its residual is under `tolerance` times √(λ₁λ). The result is None if that takes
    more than `budget` vectors' products. There are more values than vectors: the later ones are
    lower bounds.
    """
    width, size = start.shape
    kept = count + max(count // 2, 2 * width)  # at a restart
    basis = np.empty((2 * kept + 4 * width, size), start.dtype)
    projected = np.zeros((len(basis), len(basis)))  # the matrix in that basis
    rng = np.random.default_rng(0)
    block, used, coupled = _orthonormal(start, basis[:0], rng), 0, 0
    next_test = 0
    for step in range(int(budget // width)):
        # A block's image lies along itself, the next block, and the basis from `coupled` on.
        latest, near = slice(used, used + width), slice(coupled, used + width)
        basis[latest], coupled, used = block, used, used + width
        image = product(block)
        overlaps = image @ basis[near].T
        projected[latest, near], projected[near, latest] = overlaps, overlaps.T
        remainder = image - overlaps @ basis[near]
        block = _orthonormal(remainder, basis[:used], rng)
        is_full = used + width > len(basis)
        if used <= count or (step < next_test and not is_full):
            continue

        # Only the latest block's image leaves the basis, so it gives every pair's residual.
        values, rotation = eigenpairs(projected[:used, :used])
        misses = np.linalg.norm(rotation[:count, latest] @ (remainder @ block.T), axis=1)
        least = np.finfo(start.dtype).eps * values[0]
        allowed = tolerance * np.sqrt(values[0] * np.maximum(values[:count], least))
        if np.all(misses <= allowed):
            return values, rotation[:count].astype(basis.dtype) @ basis[:used]
        next_test = step + np.log10(np.max(misses / allowed)) / _MOST_DIGITS
        if is_full:
            basis[:kept] = rotation[:kept].astype(basis.dtype) @ basis[:used]
            projected = np.diag(np.pad(values[:kept], (0, len(basis) - kept)))
            used, coupled = kept, 0
    return None


def may_have_missed(values: Array, width: int, dtype: DType) -> bool:
    """Whether a value repeats `width` times, which is all that so narrow a block can find of it.

    One-hot columns of equally common labels have such values.
    """
    rounding = np.sqrt(np.finfo(dtype).eps)
    values = values[values > rounding * values[0]]
    return bool(np.any(values[width - 1 :] > (1 - rounding) * values[: -width + 1]))


def _orthonormal(block: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Orthonormal rows that are orthogonal to `basis`, and span the rest of `block`.

    Where the block is short of rank, random directions take the place of those that it lacks.
    """
    is_projected = False
    while True:
        wide = block.astype(FLOAT64, copy=False)
        values, vectors = eigenpairs(wide @ wide.T)
        is_lost = values <= np.finfo(FLOAT64).eps * max(values[0], is_projected)
        block = ((vectors / np.sqrt(values + is_lost)[:, None]) @ wide).astype(
            block.dtype, copy=False
        )
        if is_projected and 0.5 < values[-1] <= values[0] < 2:  # so rounding has not been magnified
            return block
        block[is_lost] = (
            rng.standard_normal((is_lost.sum(), block.shape[1])) / block.shape[1] ** 0.5
        )
        block -= (block @ basis.T) @ basis
        is_projected = True
