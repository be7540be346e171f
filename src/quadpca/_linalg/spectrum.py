"""The principal axes and variances of some rows, found by factoring a matrix of products."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from quadpca._data.parallel import imap, serial_blas
from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType
from quadpca._linalg.eigen import singular_pairs, square_root
from quadpca._linalg.lanczos import leading_eigenpairs
from quadpca._linalg.subspace import Subspace, orient, squared_norms
from quadpca._linalg.sums import LEAST_BLOCK, Scatter, gram, root_weighted, triangular_factor

_EPS = float(np.finfo(FLOAT64).eps)


class SolverPrecision(Enum):
    """The arithmetic by which many rows are reduced to a small matrix.

    Each value is the rounding error of an eigenvalue, as a share of the largest eigenvalue.
    """

    SINGLE = float(np.finfo(FLOAT32).eps)  # a Gram matrix from float32 products
    DOUBLE = _EPS  # a Gram matrix in float64
    ORTHOGONAL = _EPS**2  # QR and SVD in float64

    @property
    def dtype(self) -> DType:
        return FLOAT32 if self is SolverPrecision.SINGLE else FLOAT64

    @staticmethod
    def ladder(dtype: DType) -> list["SolverPrecision"]:
        """Return the precisions to try on data of this type, cheapest first."""
        return list(SolverPrecision)[0 if dtype == FLOAT32 else 1 :]


@dataclass(frozen=True)
class Standardisation:
    """How rows are centred and scaled."""

    unit_variance: bool = False  # divide each column by its standard deviation
    scale: Array | None = None  # or divide the columns by these
    reference: Array | None = None  # subtract this in place of the mean


CENTRED = Standardisation()


class Spectrum:
    """The min(n, d) principal axes of some rows, and their variances (divisor n − 1).

    Where `is_complete` is False, only the leading axes are known. Of the later variances, only the
    sum is then right.
    """

    mean: Array
    scale: Array | None
    variances: Array
    is_complete = True

    _axes: Array  # as rows; a subclass that does not keep them overrides `axes`
    _by_axis: tuple[str, ...] = ("variances", "_axes")  # the attributes with an entry for each axis

    def __init__(self, rows: Rows, standard: Standardisation, precision: SolverPrecision) -> None:
        self.rows = rows
        self.standard = standard
        self.precision = precision

    def reordered(self, order: Array) -> Self:
        """Return a copy with its axes in this order."""
        other = copy(self)
        vars(other).update({name: getattr(self, name)[order] for name in self._by_axis})
        return other

    def without(self, indices: Array, leading: int) -> "Spectrum | None":
        """Return the spectrum of the rows other than those at `indices`, by updating this one.

        It has at least `leading` axes. The result is None if it must be found from scratch.
        """
        return None

    def sample_coordinates(self, count: int, seed: int) -> Array:
        """Return the scores of at most `count` rows on every axis."""
        return self.subspace(len(self.variances)).scores(self.rows.sample(count, seed))

    def axes(self, start: int, stop: int) -> Array:
        """Return the axes from `start` up to `stop`, as rows."""
        return self._axes[start:stop]

    def subspace(self, q: int) -> Subspace:
        """Return the encoder that has the first q axes."""
        axes = orient(self._leading(q))
        # With weights, n rows can count as more than n, so q may exceed the number of axes.
        variances = np.pad(self.variances[:q], (0, max(q - len(self.variances), 0)))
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
            float(self.variances[q:].sum()),
        )

    @property
    def noise_floor(self) -> float:
        """The variance that rounding alone can put on an axis, with a margin of 4 in deviation.

        Rounding enters in the eigenproblem, in the stored values, and in subtracting the mean.
        """
        offset = self.mean if self.scale is None else self.mean / self.scale
        resolution = max(self.precision.value, 16 * float(np.finfo(self.rows.dtype).eps) ** 2)
        return float(16 * resolution * self.variances.max() + np.sum((4 * _EPS * offset) ** 2))

    def _leading(self, q: int) -> Array:
        """Return the first q axes, orthonormal even past the rank of the data."""
        return self.axes(0, q)

    def _check_range(self, least: float, most: float) -> None:
        """Raise OverflowError if these sums of squares are near an end of their type's range."""
        info = np.finfo(self.precision.dtype)
        vanished = self.precision is SolverPrecision.SINGLE and least < float(info.tiny) ** 0.6
        if vanished or not most < float(info.max) ** 0.8:
            raise OverflowError


class TallSpectrum(Spectrum):
    """The spectrum of n ≥ d rows, from their d × d scatter matrix, which takes one pass."""

    def __init__(
        self,
        rows: Rows,
        standard: Standardisation,
        precision: SolverPrecision,
        scatter: Scatter,
        leading: int | None,
    ) -> None:
        super().__init__(rows, standard, precision)
        self.scatter = scatter
        self.mean = mean = scatter.mean if standard.reference is None else standard.reference
        self.scale = standard.scale
        matrix = scatter.matrix
        squares = np.diagonal(matrix)
        least = squares.max()
        if standard.unit_variance:
            self.scale = deviations(squares, scatter.mean, scatter.n)
            # With scaling even the smallest column matters. A sum of 0 may be an underflow and not
            # a constant column, so the size of the column's mean stands in for it.
            unseen = np.where(scatter.mean, np.minimum(abs(scatter.mean), 1) ** 2 * _EPS, np.inf)
            least = np.where(squares > 0, squares, unseen).min()
        self._check_range(least, squares.max())

        if precision is SolverPrecision.ORTHOGONAL:
            unit = 1 if self.scale is None else self.scale
            size = block_rows(rows.d, least=LEAST_BLOCK)
            blocks = rows.weighted_map(
                lambda block, weights: root_weighted((block - mean) / unit, weights),
                size,
                "covariance (QR)",
            )
            values, self._axes = singular_pairs(triangular_factor(blocks))
        else:
            if standard.reference is not None:
                offset = scatter.mean - standard.reference
                matrix = matrix + np.outer(scatter.n * offset, offset)
            if self.scale is not None:
                matrix = matrix / np.outer(self.scale, self.scale)
            values, self._axes = leading_eigenpairs(matrix, leading, precision.dtype)
            self.is_complete = len(self._axes) == rows.d
        self.variances = values / max(rows.total_weight - 1, 1)

    def without(self, indices: Array, leading: int) -> Spectrum | None:
        """Subtract those rows' scatter matrix if they are few, and else sum the others' again."""
        rest = self.rows.without(indices)
        if rest.n < rest.d:
            return None
        scatter = None
        if 4 * len(indices) <= self.rows.n:
            scatter = self.scatter - Scatter.over(self.rows.subset(indices), self.precision.dtype)
            size = np.trace if self.scale is None else np.diagonal
            if np.any(size(scatter.matrix) < 1e-2 * size(self.scatter.matrix)):
                scatter = None  # those rows held nearly all the variance, so digits have cancelled
        scatter = scatter or Scatter.over(rest, self.precision.dtype)
        try:
            return TallSpectrum(rest, self.standard, self.precision, scatter, leading)
        except OverflowError:  # the other rows vary too little for this precision
            return None


class WideSpectrum(Spectrum):
    """The spectrum of n < d rows, from their n × n Gram matrix, summed over blocks of columns.

    It keeps the left singular vectors, and turns them into axes on demand, with one more pass.
    """

    _by_axis = ("variances", "_left", "_singular")
    _matrix: Array | None = None  # the Gram matrix, kept only if some axes are unknown

    def __init__(
        self, rows: Rows, standard: Standardisation, precision: SolverPrecision, leading: int | None
    ) -> None:
        super().__init__(rows, standard, precision)
        self._weights = rows.weights_in()
        self._spans = spans(rows.d, block_rows(rows.n, least=LEAST_BLOCK))
        self.mean = np.empty(rows.d) if standard.reference is None else standard.reference
        self.scale = np.empty(rows.d) if standard.unit_variance else standard.scale
        if precision is SolverPrecision.ORTHOGONAL:
            factor = triangular_factor(self._over_columns(lambda span: self._measure(span).T))
            values, self._left = singular_pairs(factor)
        else:
            matrix = np.zeros((rows.n, rows.n))
            for part in self._over_columns(self._gram):
                matrix += part
            self._check_range(np.trace(matrix), np.trace(matrix))
            values, self._left = leading_eigenpairs(matrix, leading, precision.dtype)
            self.is_complete = len(self._left) == rows.n
            self._matrix = None if self.is_complete else matrix
        self._singular = np.sqrt(values)
        self.variances = values / max(rows.total_weight - 1, 1)

    def coordinates(self) -> Array:
        """Return the rows as an n × n matrix that keeps all their lengths and angles.

        Its first columns are the scores on the known axes.
        """
        known = self._left.T * self._singular[: len(self._left)]
        if self._matrix is not None:
            rest = self._matrix - known @ known.T
            with serial_blas():  # SciPy's threads would wait for NumPy's to go idle
                known = np.hstack([known, square_root(rest)[:, : -len(self._left)]])
        if self._weights is not None:
            known = root_weighted(known, 1 / self._weights)
        return np.ascontiguousarray(known, self.precision.dtype)

    def sample_coordinates(self, count: int, seed: int) -> Array:
        return self.coordinate_rows().sample(count, seed)

    def coordinate_rows(self) -> Rows:
        """Return `coordinates` with the rows' weights."""
        return Rows(self.coordinates(), weights=self._weights)

    def axes(self, start: int, stop: int) -> Array:
        return self.combine(np.eye(stop - start), start)

    def combine(self, weights: Array, start: int) -> Array:
        """Return `weights @ axes(start, start + j)`, where `weights` has j columns."""
        which = slice(start, start + weights.shape[1])
        singular = np.where(self.variances > self.noise_floor, self._singular, np.inf)[which]
        mix = ((weights / singular) @ self._left[which]).astype(self.precision.dtype)
        out = np.empty((len(mix), self.rows.d), mix.dtype)
        parts = self._over_columns(lambda s: mix @ self._standardised(self.rows.columns(s), s))
        for span, part in zip(self._spans, parts, strict=True):
            out[:, span] = part
        return out

    def _leading(self, q: int) -> Array:
        return orthonormal_completion(self.axes(0, min(q, self.rows.n)), q)

    def _over_columns(self, function: Callable[[slice], Array]) -> Iterator[Array]:
        results = imap(function, self._spans, 16 * self.rows.n**2)
        yield from track(results, "covariance", len(self._spans))

    def _gram(self, span: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # `_check_range` follows
            return gram(self._measure(span).T)

    def _measure(self, span: slice) -> Array:
        """Record these columns' mean and scale, and return them standardised."""
        block = self.rows.columns(span)
        weights = self._weights
        mean = (
            block.mean(axis=0, dtype=FLOAT64)
            if weights is None
            else weights @ block / weights.sum()
        )
        if self.standard.reference is None:
            self.mean[span] = mean
        if self.standard.unit_variance and self.scale is not None:
            squares = squared_norms(root_weighted(block - mean, weights).T)
            self.scale[span] = deviations(squares, mean, self.rows.total_weight)
        return self._standardised(block, span)

    def _standardised(self, block: Array, span: slice) -> Array:
        centred = np.empty(block.shape, self.precision.dtype)
        np.subtract(block, self.mean[span], out=centred, casting="same_kind")
        if self.scale is not None:
            centred /= self.scale[span].astype(centred.dtype)
        return root_weighted(centred, self._weights)


class CoordinateSpectrum(Spectrum):
    """The spectrum of wide rows, restated in their n coordinates. There the axes are the identity.

    Folds work in these coordinates, and so never read the d columns again.
    """

    def __init__(self, wide: WideSpectrum) -> None:
        self.mean = np.zeros(wide.rows.n)
        self.scale = None
        self.variances = wide.variances
        standard = Standardisation(reference=None if wide.standard.reference is None else self.mean)
        super().__init__(wide.coordinate_rows(), standard, wide.precision)

    def axes(self, start: int, stop: int) -> Array:
        return np.eye(stop - start, self.rows.d, start)


def orthonormal_completion(axes: Array, q: int) -> Array:
    """Return q orthonormal rows: `axes` freed of rounding, and then arbitrary further ones."""
    return np.linalg.qr(np.pad(axes.astype(FLOAT64), ((0, q - len(axes)), (0, 0))).T)[0].T


def deviations(squares: Array, mean: Array, n: float) -> Array:
    """Return each column's standard deviation from its sum of squares, or 1 if it is constant."""
    spreads = np.sqrt(np.maximum(squares, 0) / max(n - 1, 1))
    return np.where(spreads > 16 * _EPS * np.abs(mean), spreads, 1.0)
