"""Ridge regression of targets E on lifted features Φ(Z): min ‖E − ΦW‖² + α‖W‖²."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from quadpca._core.lift import Lift
from quadpca._core.memory import require_memory
from quadpca._core.rows import Rows, block_rows, spans
from quadpca._core.spectrum import Precision
from quadpca._core.sums import TILE, triangular_factor
from quadpca._core.types import FLOAT64, Array

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pairs:
    """Training data: `prepare` turns a block of `rows` into q inputs Z and `width` targets E."""

    rows: Rows
    prepare: Callable[[Array], tuple[Array, Array]]
    q: int
    width: int

    def map(
        self, function: Callable[[Array, Array], Result], size: int, block_bytes: int = 1
    ) -> Iterator[Result]:
        return self.rows.map(lambda X: function(*self.prepare(X)), size, "decoder", block_bytes)


class System(ABC):
    """The rows reduced to what a solve at any strength α needs."""

    size: int  # the order of the matrix that each solve factors
    trace: float  # ‖Φ‖²

    def __init__(self, lift: Lift, precision: Precision) -> None:
        self.lift = lift
        self.precision = precision

    @property
    def weakest_alpha(self) -> float:
        """Below this, rounding outweighs the ridge."""
        return 2 * self.precision.value * self.trace

    @abstractmethod
    def absorb(self, pairs: Pairs) -> None:
        """Add rows."""

    @abstractmethod
    def solve(self, alpha: float) -> tuple[Array, Array]:
        """The coefficients, and their derivative with respect to ln α."""

    def design(self, Z: Array) -> Array:
        """The matrix that turns coefficients into predictions at Z."""
        return self.lift(Z.astype(self.precision.dtype)).T

    def weights(self, coefficients: Array) -> Array:
        """W, one row to a feature."""
        return coefficients


class Primal(System):
    """(ΦᵀΦ + αI) W = ΦᵀE, from sums whose size does not depend on the row count."""

    def __init__(self, lift: Lift, precision: Precision, width: int) -> None:
        super().__init__(lift, precision)
        self.size, self.trace = lift.size, 0.0
        self._moments = np.zeros(lift.moment_count, precision.dtype)
        self._cross = np.zeros((lift.size, width))

    def absorb(self, pairs: Pairs) -> None:
        dtype = self.precision.dtype

        def sums(Z: Array, E: Array) -> tuple[Array, Array]:
            features, moments = self.lift.with_moments(Z.astype(dtype, copy=False))
            return moments, features @ E.astype(dtype, copy=False)

        size = block_rows(self.size + pairs.rows.d, least=2000)
        block_bytes = dtype.itemsize * (2 * len(self._moments) + size * self.size)
        total = self._moments.astype(FLOAT64)
        for moments, cross in pairs.map(sums, size, block_bytes):
            total += moments
            self._cross += cross
        self._moments = total.astype(dtype, copy=False)
        self.trace = self.lift.trace(self._moments)

    def solve(self, alpha: float) -> tuple[Array, Array]:
        matrix = self.lift.gram(self._moments, self.precision.dtype)
        return _solve_shifted(matrix, self._cross, alpha)


class Dual(System):
    """(ΦΦᵀ + αI) A = E and W = ΦᵀA: the smaller system when rows are fewer than features."""

    def __init__(self, lift: Lift, precision: Precision) -> None:
        super().__init__(lift, precision)
        self._blocks: list[tuple[Array, Array]] = []

    def absorb(self, pairs: Pairs) -> None:
        self._blocks += pairs.map(lambda Z, E: (Z, E), block_rows(pairs.rows.d, least=256))
        self._Z, self._E = (
            np.vstack(part, dtype=self.precision.dtype) for part in zip(*self._blocks, strict=True)
        )
        self._kernel = self.design(self._Z)
        self.size, self.trace = len(self._Z), float(np.trace(self._kernel, dtype=FLOAT64))

    def solve(self, alpha: float) -> tuple[Array, Array]:
        return _solve_shifted(self._kernel.copy(), self._E, alpha)

    def design(self, Z: Array) -> Array:
        return self.lift.kernel(Z.astype(self.precision.dtype), self._Z)

    def weights(self, coefficients: Array) -> Array:
        weights = np.zeros((self.lift.size, coefficients.shape[1]), coefficients.dtype)
        for span in spans(self.size, block_rows(self.lift.size, least=500)):
            weights += self.lift(self._Z[span]) @ coefficients[span]
        return weights


class Orthogonal(System):
    """Through the QR factor of [Φ E] and an SVD, for collinear features and a ridge near zero."""

    size = 0  # once the SVD is known, a solve factors nothing

    def __init__(self, lift: Lift) -> None:
        super().__init__(lift, Precision.ORTHOGONAL)
        self._factor: list[Array] = []

    def absorb(self, pairs: Pairs) -> None:
        m = self.lift.size
        blocks = pairs.map(lambda Z, E: np.hstack([self.design(Z), E]), max(2 * m, 2000))
        for block in blocks:
            # Rows past the m-th hold only what no weights can fit.
            self._factor = [triangular_factor([np.vstack([*self._factor, block])])[:m]]
        features, targets = np.hsplit(self._factor[0], [m])
        left, self._singular, self._right = np.linalg.svd(features, full_matrices=False)
        self._targets = left.T @ targets
        self.trace = float(self._singular @ self._singular)

    def solve(self, alpha: float) -> tuple[Array, Array]:
        alpha = max(alpha, self.weakest_alpha)
        inverse = 1 / (self._singular**2 + alpha)[:, None]
        rotated = self._singular[:, None] * inverse * self._targets
        return self._right.T @ rotated, self._right.T @ (-alpha * inverse * rotated)


def require_room(lift: Lift, n: int, width: int, precision: Precision) -> None:
    m, order = lift.size, min(lift.size, n)
    matrices = 5 * order * (m + width) if precision is Precision.ORTHOGONAL else 2.2 * order**2
    require_memory(
        precision.dtype.itemsize * (matrices + 5 * m * width),
        f"A decoder with {m:,} features, fitted on {n:,} rows,",
        'Lower n_components, or use decoder="factored".',
    )


def build_system(lift: Lift, pairs: Pairs, precision: Precision) -> System:
    require_room(lift, pairs.rows.n, pairs.width, precision)
    system: System
    if precision is Precision.ORTHOGONAL:
        system = Orthogonal(lift)
    elif pairs.rows.n < lift.size:
        system = Dual(lift, precision)
    else:
        system = Primal(lift, precision, pairs.width)
    system.absorb(pairs)
    return system


def _solve_shifted(matrix: Array, targets: Array, alpha: float) -> tuple[Array, Array]:
    """Solve (matrix + αI) C = targets. Reads and overwrites the upper triangle of `matrix`."""
    matrix[np.diag_indices_from(matrix)] += alpha
    factor = (_cholesky(matrix.T), True)  # the transpose is in LAPACK's order: no copy
    solution = cho_solve(factor, targets.astype(matrix.dtype), check_finite=False)
    return solution, cho_solve(factor, -alpha * solution, overwrite_b=True, check_finite=False)


def _cholesky(A: Array) -> Array:
    """The lower factor, in place, by tiles of a size that every BLAS survives."""
    if len(A) <= TILE:
        return cholesky(A, lower=True, overwrite_a=True, check_finite=False)
    for span in spans(len(A), TILE // 4):
        done, below = slice(span.start), slice(span.stop, None)
        A[span.start :, span] -= A[span.start :, done] @ A[span, done].T
        A[span, span] = tile = cholesky(A[span, span], lower=True, check_finite=False)
        A[below, span] = solve_triangular(tile, A[below, span].T, lower=True, check_finite=False).T
    return A
