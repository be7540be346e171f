"""Eigenpairs of a covariance or a Gram matrix: values largest first, and vectors as rows."""

import numpy as np

from quadpca._data.types import FLOAT32, FLOAT64, Array, DType

# NumPy solves in float64 only. From this size on, float32 is worth waking SciPy's own BLAS threads.
_LARGE_EIGENPROBLEM = 1200
_LEAST_ITERATED = 256  # a smaller matrix is solved whole in a few milliseconds
_MOST_DEGREE = 6
_MOST_GROWTH = 1e8  # of one vector over another in a step, which leaves the weaker 8 digits
_EPS = float(np.finfo(FLOAT64).eps)


def eigenpairs(matrix: Array, dtype: DType = FLOAT64) -> tuple[Array, Array]:
    """All of them, at least as precise as `dtype`."""
    if dtype == FLOAT32 and len(matrix) >= _LARGE_EIGENPROBLEM:
        from scipy.linalg import eigh

        unit = np.float64(matrix.diagonal().max() or 1)
        values, vectors = eigh((matrix / unit).astype(dtype), driver="evd", check_finite=False)
        values, vectors = values * unit, vectors.astype(FLOAT64)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])


def singular_pairs(factor: Array) -> tuple[Array, Array]:
    """`eigenpairs` of factorᵀ factor, with twice the digits."""
    _, singular, vectors = np.linalg.svd(factor, full_matrices=False)
    return singular**2, vectors


def leading_eigenpairs(matrix: Array, count: int | None, dtype: DType) -> tuple[Array, Array]:
    """The first `count` vectors, or all where that is quicker or `count` is None.

    There is always a value for each row of the matrix. Past the vectors, the next value is an
    estimate, and the others share what is left of the trace.
    """
    found = None if count is None else _iterate(matrix, count, float(np.finfo(dtype).eps))
    if count is None or found is None:
        return eigenpairs(matrix, dtype)
    return padded(found[0][: count + 1], len(matrix), np.trace(matrix)), found[1][:count]


def padded(values: Array, size: int, trace: float) -> Array:
    """The leading `values` of a matrix, and equal shares of what they leave of its trace."""
    others = size - len(values)
    return np.append(values, np.full(others, max(trace - values.sum(), 0) / others))


def _iterate(matrix: Array, count: int, eps: float) -> tuple[Array, Array] | None:
    """Subspace iteration with a Chebyshev filter; None where solving the whole would be quicker."""
    size = len(matrix)
    width = 2 * count + 8  # the spare vectors widen the gap that sets the pace
    if size < max(8 * width, _LEAST_ITERATED):
        return None
    affordable = 2 * size / width  # products, in about the time of the whole problem
    unit = matrix.diagonal().max() or 1
    V = np.random.default_rng(0).standard_normal((width, size))
    products = 0
    while True:
        V = np.linalg.qr(V.T)[0].T
        AV = V @ matrix / unit
        values, rotation = eigenpairs(AV @ V.T)
        V, AV = rotation @ V, rotation @ AV
        misses = np.linalg.norm(AV[:count] - values[:count, None] * V[:count], axis=1)
        rounding = np.maximum(eps * np.sqrt(values[0] * values[:count]), 64 * _EPS * values[0])
        if np.all(misses <= rounding):
            return values * unit, V

        # The filter stays within ±1 from 0 to `edge`, and grows as fast as it can beyond.
        edge = max(values[-1], _EPS * values[0])
        pace = np.arccosh(max(2 * values[count - 1] / edge - 1, 1))
        needed = np.log(np.max(misses / rounding)) / max(pace, _EPS)
        is_settled = products > 3  # before that, the values say little
        if is_settled and products + needed > affordable:
            return None
        safe = np.log(_MOST_GROWTH) / np.log(4 * values[0] / edge)
        degree = int(np.clip(safe, 1, min(products + 2, needed + 2, _MOST_DEGREE)))
        previous, V = V, AV * (2 / edge) - V
        for _ in range(degree - 1):
            previous, V = V, V @ matrix * (4 / edge / unit) - 2 * V - previous
        products += degree


def cholesky_qr(vectors: Array, shift: float = 0.0) -> Array:
    """Return orthonormal rows in float64 with the span of `vectors`, much sooner than QR would.

    The rows must be far from dependent, unless `shift` is given. That share of their total square
    is added to the Gram matrix's diagonal, so that dependent rows shrink to 0.
    """
    vectors = vectors.astype(FLOAT64, copy=False)
    gram = vectors @ vectors.T
    gram += (shift * gram.trace() + np.finfo(FLOAT64).tiny) * np.eye(len(gram))
    return np.linalg.inv(np.linalg.cholesky(gram)) @ vectors


def square_root(matrix: Array) -> Array:
    """A square C with C Cᵀ = matrix, which may be singular. Its weakest columns come last."""
    from scipy.linalg.lapack import dpstrf

    lower, pivots, rank, _ = dpstrf(matrix, lower=True)
    root = np.zeros_like(matrix)
    root[pivots - 1, :rank] = np.tril(lower[:, :rank])
    return root
