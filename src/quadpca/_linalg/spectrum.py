"""The eigenpairs of the data's covariance, by the cheapest route that resolves them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from quadpca._data.memory import require_memory
from quadpca._data.parallel import imap
from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType
from quadpca._linalg.subspace import Subspace, orient
from quadpca._linalg.sums import Scatter, gram, triangular_factor

_EPS = float(np.finfo(FLOAT64).eps)
# NumPy solves in float64 only. From this size on, float32 is worth waking SciPy's own BLAS threads.
_LARGE_EIGENPROBLEM = 1200


class Precision(Enum):
    """Ways to reduce many rows to a small problem. The value is the rounding error of an
    eigenvalue, as a share of the largest."""

    SINGLE = float(np.finfo(FLOAT32).eps)  # a Gram matrix from float32 products
    DOUBLE = _EPS  # a Gram matrix in float64
    ORTHOGONAL = _EPS**2  # QR and SVD in float64

    @property
    def dtype(self) -> DType:
        return FLOAT32 if self is Precision.SINGLE else FLOAT64

    @staticmethod
    def ladder(dtype: DType) -> list["Precision"]:
        """What to try on data of this type, cheapest first."""
        return list(Precision)[0 if dtype == FLOAT32 else 1 :]


@dataclass(frozen=True)
class Standard:
    """How rows are centred and scaled."""

    unit_variance: bool = False
    scale: Array | None = None  # given, and not estimated
    reference: Array | None = None  # in place of the mean


CENTRED = Standard()


class Spectrum(ABC):
    """All min(n, d) principal axes of some rows, and their variances (divisor n − 1)."""

    mean: Array
    scale: Array | None
    variances: Array

    _by_axis: tuple[str, ...] = ("variances",)  # the attributes that have an entry for each axis

    def __init__(self, rows: Rows, standard: Standard, precision: Precision) -> None:
        self.rows, self.standard, self.precision = rows, standard, precision

    def reordered(self, order: Array) -> Self:
        other = copy(self)
        vars(other).update({name: getattr(self, name)[order] for name in self._by_axis})
        return other

    def sample_coordinates(self, count: int) -> Array:
        """Some of the rows, on every axis."""
        return self.subspace(len(self.variances)).scores(self.rows.sample(count))

    @abstractmethod
    def combine(self, weights: Array, start: int = 0) -> Array:
        """`weights` (k, j) times the j axes from `start` on: k vectors of d values."""

    def axes(self, start: int, stop: int) -> Array:
        return self.combine(np.eye(stop - start), start)

    def subspace(self, q: int) -> Subspace:
        """The leading q axes."""
        axes = orient(self._leading(q))
        variances = self.variances[:q]
        whitening = np.zeros(q)
        np.divide(1, np.sqrt(variances), out=whitening, where=variances > self.noise_floor)
        dtype = self.precision.dtype
        return Subspace(
            self.mean,
            None if self.scale is None else self.scale.astype(dtype),
            np.ascontiguousarray(axes, dtype),
            variances,
            whitening.astype(dtype),
            float(self.variances.sum()),
        )

    @property
    def noise_floor(self) -> float:
        """The variance that rounding alone can put on an axis."""
        offset = self.mean if self.scale is None else self.mean / self.scale
        resolution = max(self.precision.value, 16 * float(np.finfo(self.rows.dtype).eps) ** 2)
        return float(16 * resolution * self.variances.max() + np.sum((4 * _EPS * offset) ** 2))

    def _leading(self, q: int) -> Array:
        return self.axes(0, q)

    def _check_range(self, least: float, most: float) -> None:
        """Raise OverflowError if sums of squares of these sizes are not safe in their type."""
        info = np.finfo(self.precision.dtype)
        vanished = self.precision is Precision.SINGLE and least < float(info.tiny) ** 0.6
        if vanished or not most < float(info.max) ** 0.8:
            raise OverflowError


class TallSpectrum(Spectrum):
    """For n ≥ d: from the d × d scatter matrix, in one pass."""

    _by_axis = ("variances", "_axes")

    def __init__(
        self, rows: Rows, standard: Standard, precision: Precision, scatter: Scatter
    ) -> None:
        super().__init__(rows, standard, precision)
        self.scatter, self.mean, matrix = scatter, scatter.mean, scatter.matrix
        squares, scale = np.diagonal(matrix), standard.unit_variance
        self.scale = _deviations(squares, self.mean, rows.n) if scale else standard.scale
        # Scaling makes every column matter, and a sum of 0 may be an underflow, not a constant.
        sizes = np.where(
            squares > 0,
            squares,
            np.where(self.mean, np.minimum(abs(self.mean), 1) ** 2 * _EPS, np.inf),
        )
        self._check_range(sizes.min() if scale else squares.max(), squares.max())
        if standard.reference is not None:
            self.mean, offset = standard.reference, scatter.mean - standard.reference
            matrix = matrix + np.outer(rows.n * offset, offset)
        mean, unit = self.mean, np.ones(rows.d) if self.scale is None else self.scale
        if precision is Precision.ORTHOGONAL:
            size = block_rows(rows.d, least=4000)
            blocks = rows.map(lambda block: (block - mean) / unit, size, "covariance (QR)")
            values, self._axes = _singular_pairs(triangular_factor(blocks))
        else:
            values, self._axes = eigenpairs(matrix / np.outer(unit, unit), precision.dtype)
        self.variances = values / max(rows.n - 1, 1)

    def combine(self, weights: Array, start: int = 0) -> Array:
        return weights @ self.axes(start, start + weights.shape[1])

    def axes(self, start: int, stop: int) -> Array:
        return self._axes[start:stop]

    def without(self, indices: Array) -> "TallSpectrum":
        """The spectrum of the other rows."""
        rest, scatter = self.rows.without(indices), None
        if 4 * len(indices) <= self.rows.n and len(indices) * rest.d <= 2**26:
            scatter = self.scatter - Scatter.of(self.rows.take(indices), self.precision.dtype)
            size = np.trace if self.scale is None else np.diagonal
            if np.any(size(scatter.matrix) < 1e-2 * size(self.scatter.matrix)):
                scatter = None  # those rows held the variance, so too much has cancelled
        scatter = scatter or Scatter.over(rest, self.precision.dtype)
        return TallSpectrum(rest, self.standard, self.precision, scatter)


class WideSpectrum(Spectrum):
    """For n < d: from the n × n Gram matrix, a block of columns at a time."""

    _by_axis = ("variances", "_left", "_singular")

    def __init__(self, rows: Rows, standard: Standard, precision: Precision) -> None:
        super().__init__(rows, standard, precision)
        self._spans = spans(rows.d, block_rows(rows.n, least=4000))
        self.mean = np.empty(rows.d) if standard.reference is None else standard.reference
        self.scale = np.empty(rows.d) if standard.unit_variance else standard.scale
        if precision is Precision.ORTHOGONAL:
            factor = triangular_factor(self._over_columns(lambda span: self._measure(span).T))
            values, self._left = _singular_pairs(factor)
        else:
            matrix = np.zeros((rows.n, rows.n))
            for part in self._over_columns(self._gram):
                matrix += part
            self._check_range(np.trace(matrix), np.trace(matrix))
            values, self._left = eigenpairs(matrix, precision.dtype)
        self._singular = np.sqrt(values)
        self.variances = values / max(rows.n - 1, 1)

    def coordinates(self) -> Array:
        """The rows on all n axes: the same geometry as the data, in an n × n matrix."""
        return np.ascontiguousarray(self._left.T * self._singular, self.precision.dtype)

    def sample_coordinates(self, count: int) -> Array:
        return Rows(self.coordinates()).sample(count)

    def combine(self, weights: Array, start: int = 0) -> Array:
        which = slice(start, start + weights.shape[1])
        singular = np.where(self.variances > self.noise_floor, self._singular, np.inf)[which]
        mix = ((weights / singular) @ self._left[which]).astype(self.precision.dtype)
        out = np.empty((len(mix), self.rows.d), mix.dtype)
        parts = self._over_columns(lambda s: mix @ self._standardised(self.rows.columns(s), s))
        for span, part in zip(self._spans, parts, strict=True):
            out[:, span] = part
        return out

    def _leading(self, q: int) -> Array:
        # QR restores orthogonality to the weak axes, and completes the set past the data's rank.
        return np.linalg.qr(self.axes(0, q).T.astype(FLOAT64))[0].T

    def _over_columns(self, function: Callable[[slice], Array]) -> Iterator[Array]:
        results = imap(function, self._spans, 16 * self.rows.n**2)
        yield from track(results, "covariance", len(self._spans))

    def _gram(self, span: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # `_check_range` follows
            return gram(self._measure(span).T)

    def _measure(self, span: slice) -> Array:
        """Record these columns' mean and scale, and return them standardised."""
        block = self.rows.columns(span)
        mean = block.mean(axis=0, dtype=FLOAT64)
        if self.standard.reference is None:
            self.mean[span] = mean
        if self.standard.unit_variance and self.scale is not None:
            squares = block.var(axis=0, dtype=FLOAT64) * len(block)
            self.scale[span] = _deviations(squares, mean, len(block))
        return self._standardised(block, span)

    def _standardised(self, block: Array, span: slice) -> Array:
        centred = np.empty(block.shape, self.precision.dtype)
        np.subtract(block, self.mean[span], out=centred, casting="same_kind")
        if self.scale is not None:
            centred /= self.scale[span].astype(centred.dtype)
        return centred


class OwnAxes(Spectrum):
    """Wide rows in their n coordinates, where the axes are the identity."""

    def __init__(self, wide: WideSpectrum) -> None:
        self.mean, self.scale, self.variances = np.zeros(wide.rows.n), None, wide.variances
        standard = Standard(reference=None if wide.standard.reference is None else self.mean)
        super().__init__(Rows(wide.coordinates()), standard, wide.precision)

    def combine(self, weights: Array, start: int = 0) -> Array:
        return weights @ np.eye(weights.shape[1], self.rows.d, start)


def decompose(
    rows: Rows, standard: Standard, count: Callable[[Array], int], device: str | None = None
) -> Spectrum:
    """The spectrum, precise enough to tell `count(variances)` axes from the next one."""
    size = min(rows.n, rows.d)
    require_memory(
        48 * size**2,
        f"The eigenproblem of {rows.n:,} rows and {rows.d:,} columns",
        "Fit on fewer rows or fewer columns.",
    )
    spectrum: Spectrum
    for precision in Precision.ladder(rows.dtype):
        try:
            if rows.n < rows.d:
                spectrum = WideSpectrum(rows, standard, precision)
            else:
                scatter = Scatter.over(rows, precision.dtype, device)
                spectrum = TallSpectrum(rows, standard, precision, scatter)
        except OverflowError:
            if precision is Precision.SINGLE:
                continue
            raise ValueError(
                f"{rows.name} spreads over more than 1e120, so its squares overflow float64. "
                "Divide it by a constant."
            ) from None
        variances = spectrum.variances
        weakest = variances[min(count(variances), max(rows.n - 2, 0), rows.d - 1)]
        resolved = weakest >= precision.value**0.6 * variances[0]
        if resolved or (rows.dtype, precision) == (FLOAT32, Precision.DOUBLE):
            break
    return spectrum


def _deviations(squares: Array, mean: Array, n: int) -> Array:
    """Each column's standard deviation, or 1 where it is constant."""
    deviations = np.sqrt(np.maximum(squares, 0) / max(n - 1, 1))
    return np.where(deviations > 16 * _EPS * np.abs(mean), deviations, 1.0)


def eigenpairs(matrix: Array, dtype: DType = FLOAT64) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors as rows, at least as precise as `dtype`."""
    if dtype == FLOAT32 and len(matrix) >= _LARGE_EIGENPROBLEM:
        from scipy.linalg import eigh

        unit = np.float64(matrix.diagonal().max() or 1)
        values, vectors = eigh((matrix / unit).astype(dtype), driver="evd", check_finite=False)
        values, vectors = values * unit, vectors.astype(FLOAT64)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])


def _singular_pairs(factor: Array) -> tuple[Array, Array]:
    """`eigenpairs` of factorᵀ factor, with twice the digits."""
    _, singular, vectors = np.linalg.svd(factor, full_matrices=False)
    return singular**2, vectors
