"""Prepare the rows that a fit sees: draw them, drop outliers, hold some out, and find the axes."""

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
from quadpca.codec.settings import LARGEST_VALUE, MOST_SAMPLE_ROWS

_SAMPLE_VALUES = 2**26  # a fit holds a few float32 copies of its rows, so this takes about 1 GB
LEAST_SAMPLE_ROWS = 20_000  # a codec needs this many, whatever memory they take
_MOST_HELD_OUT = 4000  # the fit codes these rows many times over
SUMMARY_ROWS = 1000  # enough for a median or a variance that need only be roughly right
_SMOOTHED_BELOW = 500  # held-out rows. With so many, each variance is good to 6%.


@dataclass(frozen=True)
class TrainingSet:
    """The training and held-out rows in the frame's coordinates, and facts about each axis."""

    frame: Frame
    train: Array
    test: Array  # the held-out rows
    centred_test: Array  # the same before they were turned onto the axes, so with all d columns
    variances: Array  # measured on held-out rows, since eigenvalues overstate the leading ones
    common: Array  # the mean's energy on each axis. It counts only under dot, and is otherwise 0.
    importance: Array  # how much an error on each axis harms a search

    @classmethod
    def of(cls, rows: Rows, metric: str, seed: int) -> Self:
        for _ in rows.map(len, label="checking"):  # refuse a bad row now, whether drawn or not
            pass
        count = np.clip(_SAMPLE_VALUES // rows.d, LEAST_SAMPLE_ROWS, MOST_SAMPLE_ROWS)
        X = rows.sample(int(count), seed)
        _check_magnitude(X)
        frame, centred = _centre(_inliers(unit_rows(X)[0] if metric == "cosine" else X), metric)
        del X

        folds = choose_held_out(Rows(centred), None, None, seed=seed)
        # If all the rows are equal there is no fold, and any fifth of them will do.
        held_out = folds[0][:_MOST_HELD_OUT] if folds else np.arange(max(len(centred) // 5, 1))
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

    def drawn(self, count: int, seed: int) -> Self:
        """This set with at most `count` of its training rows, and all of its held-out ones."""
        return replace(self, train=Rows(self.train).sample(count, seed))

    def leading(self, count: int) -> Self:
        """This set on its first `count` axes alone."""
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
        """The variance of these offsets on each axis, estimated as for `variances`."""
        return _variances(test_offsets, train_offsets, self.frame.metric)


def _check_magnitude(X: Array) -> None:
    largest = max(float(X.max()), -float(X.min()))
    if largest and not 1 / LARGEST_VALUE <= largest <= LARGEST_VALUE:
        raise ValueError(
            f"The largest value in X is {largest:.1e} in size, and a codec needs one from "
            f"{1 / LARGEST_VALUE:.0e} to {LARGEST_VALUE:.0e}. Rescale X, or correct that value."
        )


def _inliers(X: Array) -> Array:
    """The rows that are not outliers. One outlier would take an axis, a centroid and most bits."""
    rows = Rows(X)
    median = np.median(rows.sample(SUMMARY_ROWS).astype(FLOAT64), axis=0)
    squares = np.concatenate(list(rows.map(lambda X: squared_norms(X - median))))
    # The second test catches a fill value that stands in more than 1% of the rows.
    kept = is_inlier(squares, multiple=5) & is_inlier(squares, multiple=100, quantile=0.9)
    return X if kept.all() else X[kept]


def _centre(X: Array, metric: str) -> tuple[Frame, Array]:
    """A frame that has no axes yet, and the rows centred and scaled by it."""
    rows = Rows(X)
    mean = rows.sum(lambda X: X.sum(axis=0, dtype=FLOAT64)) / rows.n
    variance = rows.sum(lambda X: squared_norms(X - mean).sum()) / rows.n
    # Equal rows have no spread but rounding, so the unit is kept above the mean's last digits.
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
    # With few rows, their Gram matrix is the smaller one. QR fills out the axes that they span.
    X = np.vstack([rows.read(), rows.n**0.5 * mean])
    spanned = X.T @ eigenpairs(X @ X.T)[1].T
    return qr((spanned / (np.abs(spanned).max() or 1)).astype(FLOAT32))[0].T


def _variances(test: Array, train: Array, metric: str) -> Array:
    """The mean square of the held-out rows on each axis, made safe against there being few.

    Estimates from few rows are noisy, so they are smoothed to fall from each axis to the next.
    Under dot the first axis is the mean's, whose variance may be anything, so it is not smoothed.
    """
    variances = squared_norms(test.T) / len(test)
    if len(test) < _SMOOTHED_BELOW:
        first = int(metric == "dot")
        variances[first:] = isotonic_regression(variances[first:], increasing=False).x
    # A few distinct held-out rows may not vary on an axis at all, though the training rows do.
    variances = np.maximum(variances, np.mean(Rows(train).sample(SUMMARY_ROWS) ** 2, axis=0) / 16)
    return np.maximum(variances, 1e-14 * max(variances.max(), 1e-6))  # float32's rounding


def _importance(variances: Array, common: Array) -> Array:
    """The weight of each axis's squared error.

    Queries vary more along the leading axes, so errors there change scores more. The power is low
    because a search must tell near neighbours apart, and those differ more evenly than rows at
    large do. Under dot, every query also has the mean in it, so an error along the mean costs more.
    """
    typical = float(variances @ variances / variances.sum())
    return (variances / typical) ** 0.25 + np.minimum(common / typical, 1e4)
