"""PCA's encoder and its linear decoder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from quadpca._data.devices import namespace
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.sources import dense, is_sparse
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key

# While the mean is within so many deviations of the origin, multiplying rows before centring them
# costs at most three bits.
_MOST_OFFSET = 8


@dataclass(frozen=True)
class Subspace:
    """The principal axes P, which give a row x the scores t = Pᵀ (x − μ) / scale.

    Methods take a block of rows, and work in the wider of its type and that of `components`.
    """

    mean: Annotated[Array, Key("mean")]  # (d,) float64
    scale: Annotated[Array | None, Key("scale")]  # (d,)
    components: Annotated[Array, Key("components")]  # (q, d): Pᵀ
    variances: Annotated[Array, Key("variances")]  # (q,) float64, with divisor n − 1
    # (q,) one over each score's deviation, or 0 where that is rounding noise
    whitening: Annotated[Array, Key("whitening")]
    total_variance: Annotated[float, Key("total_variance")]
    # The variance of all other axes. It is stored because subtracting from the total loses digits.
    discarded_variance: Annotated[float | None, Key("discarded_variance")] = None

    @property
    def q(self) -> int:
        return len(self.components)

    @property
    def d(self) -> int:
        return len(self.mean)

    @property
    def discarded(self) -> float:
        """The total variance of the other d − q axes."""
        if self.discarded_variance is None:
            return max(float(self.total_variance - self.variances.sum()), 0)
        return self.discarded_variance

    def standardise(self, X: Array) -> Array:
        """Return (x − μ) / scale for each row."""
        if X.itemsize == self.components.itemsize < self.mean.itemsize:
            high, low = self._split_mean
            centred = X - high
            if low is not None:
                centred -= low
        else:
            centred = X - self.mean
        if self.scale is not None:
            centred /= self.scale
        return centred

    def restore(self, centred: Array) -> Array:
        """Undo `standardise`, in place."""
        if self.scale is not None:
            centred *= self.scale
        centred += self._split_mean[0] if centred.itemsize < self.mean.itemsize else self.mean
        return centred

    def scores(self, X: Array) -> Array:
        """Return the scores of a block, which may be sparse."""
        if not is_sparse(X) and not (self._is_near_origin and X.dtype == self.components.dtype):
            return self.standardise(X) @ self.components.T
        weights, offset = self._projection
        T = X @ weights
        T -= offset
        return T

    def all_scores(self, rows: Rows) -> Array:
        """Return the scores of all the rows, which must have no gaps."""
        if (T := self.scores_at_once(rows)) is not None:
            return T
        rows = rows.as_stored()
        return np.vstack(list(rows.map(self.scores, block_rows(rows.stored_width, least=16))))

    def scores_at_once(self, rows: Rows) -> Array | None:
        """Return the scores from one product, which is quickest.

        The result is None if the rows must first be converted, centred, picked out or imputed.
        """
        if rows.sparse_matrix is not None:
            return self.scores(rows.as_stored().read()).astype(rows.dtype, copy=False)
        X = rows.source
        is_ready = type(X) is np.ndarray and X.dtype == self.components.dtype and X.flags.forc
        if not is_ready or not self._is_near_origin or len(rows.excluded):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            T = self.scores(np.asarray(X))
        return T if np.isfinite(T).all() else None  # NaN or infinity in a row reaches its scores

    def split(self, X: Array) -> tuple[Array, Array]:
        """Return the scores t and the residuals e, in standardised units."""
        E = self.standardise(X)
        T = E @ self.components.T
        E -= T @ self.components
        return T, E

    def measure(self, X: Array) -> tuple[Array, Array]:
        """Return the scores, and the squared length of each residual. X may be sparse."""
        if not is_sparse(X):
            T, E = self.split(X)
            return T, squared_norms(E)
        if not self._is_near_origin:
            parts = (self.measure(dense(X[span])) for span in spans(X.shape[0], block_rows(self.d)))
            T, errors = map(np.concatenate, zip(*parts, strict=True))
            return T, errors
        matrix: Any = X.astype(FLOAT64)  # a copy, since `power` sorts its matrix in place
        T, weights = self.scores(X), self.units**-2.0
        lengths = matrix.power(2) @ weights - 2 * (matrix @ (weights * self.mean))
        return T, np.maximum(lengths + weights @ self.mean**2 - squared_norms(T), 0)

    def t2(self, T: Array) -> Array:
        """Return Hotelling's T²: the squared length of the whitened scores."""
        return squared_norms(T * self.whitening)

    @property
    def units(self) -> Array:
        """`scale` in float64, or ones where there is none."""
        return np.ones(self.d) if self.scale is None else self.scale.astype(FLOAT64)

    @cached_property
    def _is_near_origin(self) -> bool:
        """Whether the mean is small enough for `_projection` to be precise."""
        if not isinstance(self.mean, np.ndarray):
            return False
        offset = np.hypot.reduce(self.mean / self.units, initial=0)
        return bool(offset <= _MOST_OFFSET * self.total_variance**0.5)

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """W and b such that t = xW − b, which needs no centred copy of the rows."""
        weights = self.components if self.scale is None else self.components / self.scale
        weights = weights.astype(self.components.dtype, copy=False)
        return weights.T, (weights @ self.mean).astype(weights.dtype)

    @cached_property
    def _split_mean(self) -> tuple[Array, Array | None]:
        """The mean rounded to float32, and the remainder.

        The remainder is None where it is no larger than the rounding of a centred row.
        """
        xp = namespace(self.mean)
        high = xp.astype(self.mean, xp.float32)
        low = self.mean - high
        relative = low if self.scale is None else low / self.scale
        matters = relative @ relative > 1e-13 * self.total_variance
        return high, xp.astype(low, xp.float32) if matters else None


def squared_norms(A: Array) -> Array:
    """Return each row's squared length, in float64 unless A is a tensor."""
    if not isinstance(A, np.ndarray):
        return namespace(A).vecdot(A, A)
    return np.einsum("ij,ij->i", A, A, dtype=FLOAT64)


def orient(axes: Array) -> Array:
    """Flip each row so that the first of its largest entries is positive."""
    # The tolerance keeps rounding from choosing between entries that tie.
    least = (1 - 1e-4) * np.maximum(axes.max(axis=1), -axes.min(axis=1))[:, None]
    largest = np.argmax((axes >= least) | (axes <= -least), axis=1)
    return axes * np.sign(axes[np.arange(len(axes)), largest])[:, None]


def unit_rows(X: Array) -> tuple[Array, Array]:
    """Return the rows at unit length, and their lengths. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=FLOAT64))
    return X / np.where(lengths > 0, lengths, 1).astype(X.dtype)[:, None], lengths
