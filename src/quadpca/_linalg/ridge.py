"""Ridge regression of targets E on lifted features Φ(Z): min ‖E − ΦW‖² + α‖W‖²."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from quadpca._data.devices import beside, cast, to_host
from quadpca._data.extras import require
from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.sources import dense
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.lift import Lift
from quadpca._linalg.spectrum import SolverPrecision
from quadpca._linalg.sums import LEAST_BLOCK, TILE

# The coefficients, and a function that gives their derivative with respect to ln α.
Solution: TypeAlias = tuple[Array, Callable[[], Array]]


@dataclass(frozen=True)
class Pairs:
    """Inputs and targets for a regression, computed a block at a time.

    `prepare` turns a block of `rows` into q inputs Z and `width` targets E. E may be sparse.
    """

    rows: Rows
    prepare: Callable[[Array], tuple[Array, Array]]
    q: int
    width: int

    def blocks(
        self, size: int, label: str | None = "decoder"
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield Z, E and the square roots of the rows' weights, as NumPy arrays."""
        prepare = self.prepare

        def block(X: Array, weights: Array | None) -> tuple[Array, Array, Array]:
            Z, E = map(to_host, prepare(X))
            return Z, E, np.ones(len(Z)) if weights is None else np.sqrt(weights)

        return self.rows.weighted_map(block, size, label)

    def sample(self, count: int, seed: int) -> tuple[Array, Array]:
        """Return Z and E for at most `count` rows, drawn in proportion to their weights."""
        numbers = self.rows.by_weight(self.rows.sample_numbers(count, seed))
        return self.of(self.rows.subset_in_memory(numbers))

    def random_subset(self, count: int, seed: int) -> Self:
        """Return the pairs of at most `count` of the rows."""
        return replace(self, rows=self.rows.random_subset(count, seed))

    def of(self, rows: Rows) -> tuple[Array, Array]:
        """Return Z and E for any other rows, as NumPy arrays."""
        rows = rows.as_stored() if self.rows.keeps_sparse else replace(rows, keeps_sparse=False)
        size = block_rows(rows.stored_width + self.width, least=16)
        Z, E, _ = zip(*replace(self, rows=rows).blocks(size, label=None), strict=True)
        return np.vstack(Z), np.vstack(E)


@dataclass
class _Sums:
    """ΦᵀΦ, as the lift's moments, and ΦᵀE. One block keeps its type, and totals are float64."""

    moments: Array
    cross: Array

    def __iadd__(self, other: Self) -> Self:
        self.moments, self.cross = cast(self.moments, FLOAT64), cast(self.cross, FLOAT64)
        self.moments += other.moments
        self.cross += other.cross
        return self

    def __add__(self, other: Self) -> Self:
        return type(self)(self.moments + 0, self.cross + 0).__iadd__(other)


class System(ABC):
    """A ridge problem, reduced to what a solve at any strength α needs.

    A solve gives *coefficients*. They are the weights W, except in the dual form.
    """

    size: int  # the order of the matrix that each solve factors
    trace: float  # ‖Φ‖²

    def __init__(self, lift: Lift, precision: SolverPrecision) -> None:
        self.lift = lift
        self.precision = precision

    @property
    def weakest_alpha(self) -> float:
        """The strength below which rounding errors outweigh the ridge."""
        return 2 * self.precision.value * self.trace

    @abstractmethod
    def absorb(self, pairs: Pairs) -> None:
        """Add these rows to the problem."""

    @abstractmethod
    def solve(self, alpha: float) -> Solution:
        """Solve the problem at the strength α."""

    def design(self, Z: Array) -> Array:
        """Return the matrix that turns coefficients into predictions at Z."""
        return self.lift(Z.astype(self.precision.dtype)).T

    def weights(self, coefficients: Array) -> Array:
        """Return W, which has one row for each feature."""
        return coefficients

    def weights_at(self, alpha: float) -> Array:
        return self.weights(self.solve(alpha)[0])


class Primal(System):
    """(ΦᵀΦ + αI) W = ΦᵀE, from sums whose size does not depend on the row count."""

    def __init__(self, lift: Lift, precision: SolverPrecision) -> None:
        super().__init__(lift, precision)
        self.size = lift.size
        self._sums: _Sums | None = None

    def absorb(self, pairs: Pairs) -> None:
        lift, prepare, dtype = self.lift, pairs.prepare, self.precision.dtype

        def sums(X: Array, weights: Array | None) -> _Sums:
            Z, E = (cast(part, dtype) for part in prepare(X))
            roots = None if weights is None else beside(np.sqrt(weights), Z, dtype)
            features, moments = lift.with_moments(Z, roots)
            if roots is not None:
                features *= roots
            return _Sums(moments, features @ E)

        # A block must be large enough to pay for adding its sums to the total.
        least = pairs.width if pairs.rows.keeps_sparse else min(4 * self.size, LEAST_BLOCK // 2)
        size = block_rows(self.size + pairs.rows.stored_width, least)
        block_bytes = dtype.itemsize * (2 * lift.moment_count + size * self.size)
        total = pairs.rows.weighted_sum(sums, size, "decoder", block_bytes)
        if self._sums is not None:
            total += self._sums
        self._sums = _Sums(cast(total.moments, dtype), cast(total.cross, dtype))
        self.trace = lift.trace(total.moments)

    def solve(self, alpha: float) -> Solution:
        assert self._sums is not None
        return _solve_shifted(self.lift.gram(self._sums.moments), self._sums.cross, alpha)


class Dual(System):
    """(ΦΦᵀ + αI) A = E and W = ΦᵀA: the smaller system when rows are fewer than features."""

    def __init__(self, lift: Lift, precision: SolverPrecision) -> None:
        super().__init__(lift, precision)
        self._blocks: list[tuple[Array, Array, Array]] = []

    def absorb(self, pairs: Pairs) -> None:
        size, dtype = block_rows(pairs.rows.d, least=256), self.precision.dtype
        self._blocks += [
            (Z, dense(E) * roots[:, None].astype(dtype), roots)
            for Z, E, roots in pairs.blocks(size)
        ]
        self._Z, self._E, self._roots = (
            np.concatenate(part, dtype=dtype) for part in zip(*self._blocks, strict=True)
        )
        self._kernel = self.design(self._Z)
        self._kernel *= self._roots[:, None]
        self.size, self.trace = len(self._Z), float(np.trace(self._kernel, dtype=FLOAT64))

    def solve(self, alpha: float) -> Solution:
        return _solve_shifted(self._kernel.copy(), self._E, alpha)

    def design(self, Z: Array) -> Array:
        return self.lift.kernel(Z.astype(self.precision.dtype), self._Z) * self._roots

    def weights(self, coefficients: Array) -> Array:
        weights = np.zeros((self.lift.size, coefficients.shape[1]), coefficients.dtype)
        for span in spans(self.size, block_rows(self.lift.size, least=500)):
            weights += self.lift(self._Z[span]) * self._roots[span] @ coefficients[span]
        return weights


class Orthogonal(System):
    """Solves by Φ = QR and an SVD of R, which suits collinear features and a ridge near zero."""

    size = 0  # once the SVD is known, a solve factors nothing

    def __init__(self, lift: Lift) -> None:
        super().__init__(lift, SolverPrecision.ORTHOGONAL)
        self._factor = np.zeros((0, lift.size))  # R
        self._rotated = np.zeros(0)  # QᵀE

    def absorb(self, pairs: Pairs) -> None:
        lift = self.lift
        for Z, E, roots in pairs.blocks(max(2 * lift.size, LEAST_BLOCK // 2)):
            earlier = len(self._factor)
            features = (lift(Z.astype(FLOAT64)) * roots).T
            Q, self._factor = np.linalg.qr(np.vstack([self._factor, features]))
            rotated = (Q[earlier:].T * roots) @ E
            self._rotated = rotated + Q[:earlier].T @ self._rotated if earlier else rotated
        left, self._singular, self._right = np.linalg.svd(self._factor, full_matrices=False)
        self._targets = left.T @ self._rotated
        self.trace = float(self._singular @ self._singular)

    def solve(self, alpha: float) -> Solution:
        alpha = max(alpha, self.weakest_alpha)
        inverse = 1 / (self._singular**2 + alpha)[:, None]
        rotated = self._singular[:, None] * inverse * self._targets
        return self._right.T @ rotated, lambda: self._right.T @ (-alpha * inverse * rotated)


def require_decoder_memory(
    n_features: int, n: int, width: int, precision: SolverPrecision, n_landmarks: int = 0
) -> None:
    """Raise MemoryError if a ridge from so many features and landmarks cannot be fitted.

    It has n rows and `width` targets.
    """
    m = n_features + n_landmarks
    order = min(m, n)
    # The sums and the factor of a Gram matrix, or what QR and the SVD hold
    matrices = (
        5 * order * (m + width) if precision is SolverPrecision.ORTHOGONAL else 2.2 * order**2
    )
    itemsize = (FLOAT64 if n_landmarks else precision.dtype).itemsize  # the kernel takes float64
    landmarks = f" and {n_landmarks:,} landmarks" if n_landmarks else ""
    require_memory(
        itemsize * (matrices + 5 * m * width),
        f"A decoder with {n_features:,} features{landmarks}, fitted on {n:,} rows,",
        "Lower `n_landmarks` or `n_components`, or use `decoder='factored'`.",
    )


def build_system(lift: Lift, pairs: Pairs, precision: SolverPrecision) -> System:
    """Read the pairs once, into the cheapest kind of system that has this precision."""
    require_decoder_memory(lift.size, pairs.rows.n, pairs.width, precision)
    system: System
    if precision is SolverPrecision.ORTHOGONAL:
        system = Orthogonal(lift)
    elif pairs.rows.n < 0.9 * lift.size:  # with more rows, the dual form saves no time
        system = Dual(lift, precision)
    else:
        system = Primal(lift, precision)
    system.absorb(pairs)
    return system


def _solve_shifted(matrix: Array, targets: Array, alpha: float) -> Solution:
    """Solve (matrix + αI) C = targets. Reads and overwrites the upper triangle of `matrix`."""
    matrix.reshape(-1)[:: len(matrix) + 1] += alpha
    solve = _factor(matrix.T)  # the transpose is in LAPACK's order: no copy
    solution = solve(targets)
    return to_host(solution), lambda: to_host(solve(-alpha * solution))


def _factor(A: Any) -> Callable[[Array], Array]:
    """Factor the lower triangle of A, and return a function that solves with that factor."""
    if isinstance(A, np.ndarray):
        return partial(cho_solve, (_cholesky(A), True), check_finite=False)
    # The array API has no triangular solve.
    torch = require("torch", "gpu")
    lower, failed_at = torch.linalg.cholesky_ex(A)
    if failed_at:
        raise np.linalg.LinAlgError
    return lambda targets: torch.cholesky_solve(targets, lower)


def _cholesky(A: Array) -> Array:
    """Return the lower Cholesky factor, in place. A matrix larger than `TILE` goes by tiles."""
    if len(A) <= TILE:
        return cholesky(A, lower=True, overwrite_a=True, check_finite=False)
    for span in spans(len(A), TILE // 4):
        done, below = slice(span.start), slice(span.stop, None)
        A[span.start :, span] -= A[span.start :, done] @ A[span, done].T
        A[span, span] = tile = cholesky(A[span, span], lower=True, check_finite=False)
        A[below, span] = solve_triangular(tile, A[below, span].T, lower=True, check_finite=False).T
    return A
