"""Find only the leading eigenpairs of a covariance or a Gram matrix, by Lanczos' method."""

from collections.abc import Callable

import numpy as np

from quadpca._data.types import FLOAT64, Array, DType
from quadpca._linalg.eigen import eigenpairs

# A step seldom gains more digits than this, so convergence is not tested before it could have come.
_DIGITS_PER_STEP = 3
_BLOCK_WIDTH = 8  # for a matrix that is at hand: 4 was as quick, and 16 slower
_EPS = float(np.finfo(FLOAT64).eps)


def leading_eigenpairs(matrix: Array, count: int | None, dtype: DType) -> tuple[Array, Array]:
    """Return `eigenpairs`, but with only the first `count` vectors where that is quicker.

    The values past those vectors are then only as `with_tail` gives them.
    """
    size = len(matrix)
    # Finding all eigenpairs takes about as long as multiplying `size` vectors here.
    if count is not None and expected_products(count) <= size:
        start = np.random.default_rng(0).standard_normal((_BLOCK_WIDTH, size))
        pairs = lanczos(lambda V: V @ matrix, start, count, float(np.finfo(dtype).eps), size)
        if pairs is not None and not may_have_missed(pairs[0][:count], _BLOCK_WIDTH, dtype):
            return with_tail(pairs[0], size, np.trace(matrix)), pairs[1]
    return eigenpairs(matrix, dtype)


def expected_products(count: int) -> int:
    """Return about how many vectors `lanczos` multiplies, on images, text and simulations."""
    return 8 * count + 128


def with_tail(values: Array, size: int, trace: float) -> Array:
    """Extend the leading eigenvalues to all `size`. The others share the rest of the trace."""
    others = size - len(values)
    return np.append(values, np.full(others, max(trace - values.sum(), 0) / others))


def lanczos(
    product: Callable[[Array], Array], start: Array, count: int, tolerance: float, budget: float
) -> tuple[Array, Array] | None:
    """Return `count` + 1 values and `count` vectors, by block Lanczos with thick restarts.

    `product` multiplies a block of row vectors by the matrix, and `start` is the first block. A
    pair has converged when its residual is under `tolerance` times √(λ₁λ). The extra value need
    not have converged, and is a lower bound. The result is None if the pairs have not converged
    after `budget` vectors have been multiplied.
    """
    width, size = start.shape
    kept = count + max(count // 2, 2 * width)  # the vectors that survive a restart
    basis = np.empty((2 * kept + 4 * width, size), start.dtype)
    projected = np.zeros((len(basis), len(basis)))  # the matrix in that basis
    rng = np.random.default_rng(0)
    block, used, coupled = _orthonormal(start, basis[:0], rng), 0, 0
    next_test, unit = 0, 0.0
    for step in range(int(budget // width)):
        # A block's image lies along itself, the next block, and the basis from `coupled` on.
        latest, near = slice(used, used + width), slice(coupled, used + width)
        basis[latest], coupled, used = block, used, used + width
        image = product(block)
        # The matrix holds squares of the data. In this unit, their squares stay in range too.
        unit = unit or float(np.abs(image).max()) or 1.0
        image /= unit
        overlaps = image @ basis[near].T
        projected[latest, near], projected[near, latest] = overlaps, overlaps.T
        remainder = image - overlaps @ basis[near]
        block = _orthonormal(remainder, basis[:used], rng)
        is_full = used + width > len(basis)
        if used <= count or (step < next_test and not is_full):
            continue

        # Only the latest block's image leaves the basis, so it gives every pair's residual.
        values, rotation = eigenpairs(projected[:used, :used])
        residuals = np.linalg.norm(rotation[:count, latest] @ (remainder @ block.T), axis=1)
        rounding = np.finfo(start.dtype).eps * values[0]
        allowed = tolerance * np.sqrt(values[0] * np.maximum(values[:count], rounding))
        allowed = np.maximum(allowed, _EPS * values[0])
        if np.all(residuals <= allowed):
            return values[: count + 1] * unit, rotation[:count].astype(basis.dtype) @ basis[:used]
        next_test = step + np.log10(np.max(residuals / allowed)) / _DIGITS_PER_STEP
        if is_full:
            basis[:kept] = rotation[:kept].astype(basis.dtype) @ basis[:used]
            projected = np.diag(np.pad(values[:kept], (0, len(basis) - kept)))
            used, coupled = kept, 0
    return None


def may_have_missed(values: Array, width: int, dtype: DType) -> bool:
    """Return whether one of the eigenvalues repeats `width` times, and so may repeat more often.

    A block of `width` vectors finds at most that many copies of a value. One-hot columns of
    equally common labels have such repeats.
    """
    rounding = np.sqrt(np.finfo(dtype).eps)
    values = values[values > rounding * values[0]]
    return bool(np.any(values[width - 1 :] > (1 - rounding) * values[: -width + 1]))


def _orthonormal(block: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Return orthonormal rows that span the part of `block` that is orthogonal to `basis`.

    If that part is short of rank, random directions take the place of those that it lacks.
    """
    is_projected = False
    while True:
        precise = block.astype(FLOAT64, copy=False)
        values, vectors = eigenpairs(precise @ precise.T)
        # A direction that is too weak for this Gram matrix is only enlarged, for the next pass.
        floor = _EPS * max(values[0], is_projected) or 1.0
        whitening = vectors / np.sqrt(np.maximum(values, floor))[:, None]
        block = (whitening @ precise).astype(block.dtype, copy=False)
        # If the projection left the rows nearly orthonormal, whitening has magnified no rounding.
        if is_projected and 0.5 < values[-1] <= values[0] < 2:
            return block
        is_lost, size = np.vecdot(block, block) <= _EPS, block.shape[1]
        block[is_lost] = rng.standard_normal((is_lost.sum(), size)) / size**0.5
        block -= (block @ basis.T) @ basis
        is_projected = True
