"""The rows that a fit sees: drawn, cleared of wild ones, split, and turned onto their axes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import qr
from scipy.optimize import isotonic_regression

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.folds import choose_held_out
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.subspace import orient, squared_norms, unit_rows
from quadpca._linalg.sums import Scatter
from quadpca.codec.frame import Frame

_SAMPLE_VALUES = 2**26  # a fit holds a few float32 copies of the sample, so about 1 GB
_SAMPLE_ROWS = (20_000, 200_000)
_MOST_HELD_OUT = 4000
FLOOR_ROWS = 1000  # training rows, which put a floor under each held-out variance
_SMOOTHED_BELOW = 500  # held-out rows; with more, a variance is good to 6%
_MAGNITUDES = (1e-120, 1e120)  # squares stay within float64, also for rows 10⁹ times as far out


@dataclass(frozen=True)
class TrainingSet:
    """Rows in the frame's coordinates, and what the held-out ones say about each axis."""

    frame: Frame
    train: Array
    test: Array
    centred_test: Array  # before it was turned, so with nothing left out
    variances: Array  # held-out, so unlike the eigenvalues they are not flattered
    common: Array  # the energy that every query has on the axis; only dot products have any
    importance: Array  # the weight of the axis's error

    @classmethod
    def of(cls, rows: Rows, metric: str, seed: int) -> Self:
        for _ in rows.map(len, label="checking"):  # a bad row is named now, sampled or not
            pass
        X = rows.sample(int(np.clip(_SAMPLE_VALUES // rows.d, *_SAMPLE_ROWS)), seed)
        _check_magnitude(X)
        frame, centred = _centre(_tame(unit_rows(X)[0] if metric == "cosine" else X), metric)
        del X

        folds = choose_held_out(Rows(centred), None, None, seed=seed)
        held_out = folds[0][:_MOST_HELD_OUT] if folds else np.arange(len(centred) // 5)
        kept = Rows(centred).without(held_out)

        # Under dot, the mean is part of every query, so it gets an axis of its own to code finely.
        mean = frame.mean / frame.unit * (metric == "dot")
        frame = replace(frame, stored_axes=orient(_all_axes(kept, mean)).astype(np.float16))
        train = np.vstack(list(kept.map(lambda block: block @ frame.axes.T)))
        test = centred[held_out] @ frame.axes.T
        variances = _variances(test, train, metric)
        common = (frame.axes @ mean) ** 2
        return cls(
            frame=frame,
            train=train,
            test=test,
            centred_test=centred[held_out],
            variances=variances,
            common=common,
            importance=_importance(variances, common),
        )

    def leading(self, count: int) -> Self:
        """On the first `count` axes alone."""
        return replace(
            self,
            frame=replace(self.frame, stored_axes=self.frame.stored_axes[:count]),
            train=np.ascontiguousarray(self.train[:, :count]),
            test=np.ascontiguousarray(self.test[:, :count]),
            variances=self.variances[:count],
            common=self.common[:count],
            importance=self.importance[:count],
        )

    def variances_of(self, test_offsets: Array, train_offsets: Array) -> Array:
        """Of the rows' offsets from something, on each axis."""
        return _variances(test_offsets, train_offsets, self.frame.metric)


def _check_magnitude(X: Array) -> None:
    largest = max(float(X.max()), -float(X.min()))
    if largest and not _MAGNITUDES[0] <= largest <= _MAGNITUDES[1]:
        raise ValueError(
            f"The largest value in X is {largest:.1e} in size, and a codec needs one from "
            f"{_MAGNITUDES[0]:.0e} to {_MAGNITUDES[1]:.0e}. Rescale X, or correct that value."
        )


def _tame(X: Array) -> Array:
    """The rows that are not wild. One wild row would take an axis, a centroid and most bits."""
    rows = Rows(X)
    median = np.median(rows.sample(1000).astype(FLOAT64), axis=0)
    squares = np.concatenate(list(rows.map(lambda X: squared_norms(X - median))))
    # The second test catches a fill value that stands in more than 1% of the rows.
    tame = is_inlier(squares, multiple=5) & is_inlier(squares, multiple=100, quantile=0.9)
    return X if tame.all() else X[tame]


def _centre(X: Array, metric: str) -> tuple[Frame, Array]:
    """A frame that has no axes yet, and the rows as it centres and scales them."""
    rows = Rows(X)
    mean = rows.sum(lambda X: X.sum(axis=0, dtype=FLOAT64)) / rows.n
    variance = rows.sum(lambda X: squared_norms(X - mean).sum()) / rows.n
    unit = float(np.sqrt(max(variance, 1e-26 * (mean @ mean)))) or 1.0
    frame = Frame(metric, mean, unit, np.empty((0, rows.d), np.float16))
    centred = np.empty(X.shape, FLOAT32)
    rows.fill((centred,), lambda X, _: (frame.centre(X),))
    return frame, centred


def _all_axes(rows: Rows, mean: Array) -> Array:
    """The d eigenvectors of the rows' covariance plus mean·meanᵀ, largest first."""
    if 2 * rows.n > rows.d:
        matrix = Scatter.over(rows, FLOAT32).matrix / rows.n + np.outer(mean, mean)
        return eigenpairs(matrix, FLOAT32)[1]
    X = np.vstack([rows.read(), rows.n**0.5 * mean])
    spanned = X.T @ eigenpairs(X @ X.T)[1].T
    return qr((spanned / (np.abs(spanned).max() or 1)).astype(FLOAT32))[0].T


def _variances(test: Array, train: Array, metric: str) -> Array:
    """From few rows they are noisy, so are smoothed to fall, but for the mean's axis under dot."""
    variances = squared_norms(test.T) / len(test)
    if len(test) < _SMOOTHED_BELOW:
        first = int(metric == "dot")
        variances[first:] = isotonic_regression(variances[first:], increasing=False).x
    # A few distinct held-out rows may not stir an axis at all, though the training rows do.
    variances = np.maximum(variances, np.mean(Rows(train).sample(FLOOR_ROWS) ** 2, axis=0) / 16)
    return np.maximum(variances, 1e-14 * max(variances.max(), 1e-6))


def _importance(variances: Array, common: Array) -> Array:
    """Queries vary more along the leading axes, so errors there weigh more. Near neighbours differ
    more evenly than rows at large do, hence the low power."""
    typical = float(variances @ variances / variances.sum())
    return (variances / typical) ** 0.25 + np.minimum(common / typical, 1e4)
