"""Factor a covariance or a Gram matrix. Eigenvalues come largest first, and vectors as rows."""

import numpy as np

from quadpca._data.types import FLOAT32, FLOAT64, Array, DType

# NumPy solves eigenproblems in float64 only. From this size on, SciPy's float32 solver saves more
# time than it takes to wake SciPy's own BLAS threads.
_LARGE_EIGENPROBLEM = 1200


def eigenpairs(matrix: Array, dtype: DType = FLOAT64) -> tuple[Array, Array]:
    """Return all eigenvalues and eigenvectors, with at least the precision of `dtype`."""
    if dtype == FLOAT32 and len(matrix) >= _LARGE_EIGENPROBLEM:
        from scipy.linalg import eigh

        unit = np.float64(matrix.diagonal().max() or 1)  # keeps the matrix in float32's range
        values, vectors = eigh((matrix / unit).astype(dtype), driver="evd", check_finite=False)
        values, vectors = values * unit, vectors.astype(FLOAT64)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])


def singular_pairs(factor: Array) -> tuple[Array, Array]:
    """Return the `eigenpairs` of factorᵀ factor. Not forming that product doubles the digits."""
    _, singular, vectors = np.linalg.svd(factor, full_matrices=False)
    return singular**2, vectors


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
    """Return a square C with C Cᵀ = `matrix`, weakest columns last. `matrix` may be singular."""
    from scipy.linalg.lapack import dpstrf

    lower, pivots, rank, _ = dpstrf(matrix, lower=True)
    root = np.zeros_like(matrix)
    root[pivots - 1, :rank] = np.tril(lower[:, :rank])
    return root
