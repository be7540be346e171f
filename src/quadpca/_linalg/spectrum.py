"""The eigenpairs of the data's covariance, by the cheapest route that resolves them."""

from abc import ABC, abstractmethod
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
from quadpca._linalg.eigen import leading_eigenpairs, singular_pairs, square_root
from quadpca._linalg.subspace import Subspace, orient, squared_norms
from quadpca._linalg.sums import LEAST_BLOCK, Scatter, gram, triangular_factor, weighed

_EPS = float(np.finfo(FLOAT64).eps)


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
class Standardisation:
    """How rows are centred and scaled."""

    unit_variance: bool = False
    scale: Array | None = None  # given, and not estimated
    reference: Array | None = None  # in place of the mean


CENTRED = Standardisation()


class Spectrum(ABC):
    """The min(n, d) principal axes of some rows, and their variances (divisor n − 1).

    Unless it `is_complete`, it has only the leading axes, and the later variances are right only
    in their sum.
    """

    mean: Array
    scale: Array | None
    variances: Array
    is_complete = True

    _by_axis: tuple[str, ...] = ("variances",)  # the attributes that have an entry for each axis

    def __init__(self, rows: Rows, standard: Standardisation, precision: Precision) -> None:
        self.rows = rows
        self.standard = standard
        self.precision = precision

    def reordered(self, order: Array) -> Self:
        other = copy(self)
        vars(other).update({name: getattr(self, name)[order] for name in self._by_axis})
        return other

    def sample_coordinates(self, count: int, seed: int) -> Array:
        """Some of the rows, on every axis."""
        return self.subspace(len(self.variances)).scores(self.rows.sample(count, seed))

    @abstractmethod
    def combine(self, weights: Array, start: int = 0) -> Array:
        """`weights` (k, j) times the j axes from `start` on: k vectors of d values."""

    def axes(self, start: int, stop: int) -> Array:
        return self.combine(np.eye(stop - start), start)

    def subspace(self, q: int) -> Subspace:
        """The leading q axes."""
        axes = orient(self._leading(q))
        # Weighted rows may count as more than they are, and so be asked for more axes.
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
        self,
        rows: Rows,
        standard: Standardisation,
        precision: Precision,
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
            # Scaling makes every column matter, and a sum of 0 may be an underflow, not a constant.
            unseen = np.where(scatter.mean, np.minimum(abs(scatter.mean), 1) ** 2 * _EPS, np.inf)
            least = np.where(squares > 0, squares, unseen).min()
        self._check_range(least, squares.max())

        if precision is Precision.ORTHOGONAL:
            unit = 1 if self.scale is None else self.scale
            size = block_rows(rows.d, least=LEAST_BLOCK)
            blocks = rows.weighted_map(
                lambda block, weights: weighed((block - mean) / unit, weights),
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

    def combine(self, weights: Array, start: int = 0) -> Array:
        return weights @ self.axes(start, start + weights.shape[1])

    def axes(self, start: int, stop: int) -> Array:
        return self._axes[start:stop]

    def without(self, indices: Array, leading: int) -> "TallSpectrum":
        """The spectrum of the other rows."""
        rest = self.rows.without(indices)
        scatter = None
        if 4 * len(indices) <= self.rows.n:
            scatter = self.scatter - Scatter.over(self.rows.picked(indices), self.precision.dtype)
            size = np.trace if self.scale is None else np.diagonal
            if np.any(size(scatter.matrix) < 1e-2 * size(self.scatter.matrix)):
                scatter = None  # those rows held the variance, so too much has cancelled
        scatter = scatter or Scatter.over(rest, self.precision.dtype)
        return TallSpectrum(rest, self.standard, self.precision, scatter, leading)


class WideSpectrum(Spectrum):
    """For n < d: from the n × n Gram matrix, a block of columns at a time."""

    _by_axis = ("variances", "_left", "_singular")
    _matrix: Array | None = None  # kept while some axes are unknown

    def __init__(
        self, rows: Rows, standard: Standardisation, precision: Precision, leading: int | None
    ) -> None:
        super().__init__(rows, standard, precision)
        self._weights = rows.weights_in()
        self._spans = spans(rows.d, block_rows(rows.n, least=LEAST_BLOCK))
        self.mean = np.empty(rows.d) if standard.reference is None else standard.reference
        self.scale = np.empty(rows.d) if standard.unit_variance else standard.scale
        if precision is Precision.ORTHOGONAL:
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
        """The rows on n axes, the known ones first: the data's geometry in an n × n matrix."""
        known = self._left.T * self._singular[: len(self._left)]
        if self._matrix is not None:
            rest = self._matrix - known @ known.T
            with serial_blas():  # SciPy's threads would wait for NumPy's to go idle
                known = np.hstack([known, square_root(rest)[:, : -len(self._left)]])
        if self._weights is not None:
            known = weighed(known, 1 / self._weights)
        return np.ascontiguousarray(known, self.precision.dtype)

    def sample_coordinates(self, count: int, seed: int) -> Array:
        return self.own_rows().sample(count, seed)

    def own_rows(self) -> Rows:
        return Rows(self.coordinates(), weights=self._weights)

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
            squares = squared_norms(weighed(block - mean, weights).T)
            self.scale[span] = deviations(squares, mean, self.rows.total_weight)
        return self._standardised(block, span)

    def _standardised(self, block: Array, span: slice) -> Array:
        centred = np.empty(block.shape, self.precision.dtype)
        np.subtract(block, self.mean[span], out=centred, casting="same_kind")
        if self.scale is not None:
            centred /= self.scale[span].astype(centred.dtype)
        return weighed(centred, self._weights)


class OwnAxes(Spectrum):
    """Wide rows in their n coordinates, where the axes are the identity."""

    def __init__(self, wide: WideSpectrum) -> None:
        self.mean = np.zeros(wide.rows.n)
        self.scale = None
        self.variances = wide.variances
        standard = Standardisation(reference=None if wide.standard.reference is None else self.mean)
        super().__init__(wide.own_rows(), standard, wide.precision)

    def combine(self, weights: Array, start: int = 0) -> Array:
        return weights @ np.eye(weights.shape[1], self.rows.d, start)


def orthonormal_completion(axes: Array, q: int) -> Array:
    """QR restores orthogonality to the weak axes, and completes the set past the data's rank."""
    return np.linalg.qr(np.pad(axes.astype(FLOAT64), ((0, q - len(axes)), (0, 0))).T)[0].T


def deviations(squares: Array, mean: Array, n: float) -> Array:
    """Each column's standard deviation, or 1 where it is constant."""
    spreads = np.sqrt(np.maximum(squares, 0) / max(n - 1, 1))
    return np.where(spreads > 16 * _EPS * np.abs(mean), spreads, 1.0)
