"""Place landmarks among the scores, and choose their number on held-out rows."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.landmarks import Balanced, Landmarks, WithLandmarks
from quadpca._linalg.lift import Lift
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.regression import Regression, TrainTestSplit, is_clear_gain
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.settings import Settings

AUTOMATIC_COUNTS = (256, 1024, 4096)
_LEAST_GAIN = 0.01  # of a typical row's error: what four times the landmarks must take off
_ROWS_PER_LANDMARK = 16  # that k-means sees
_K_MEANS_STEPS = 3  # ten gave no less error on images, text or simulations
_SLOPE_ROWS = 300
# For each row. With more of a ridge the quadratic blurs the slopes across a simulation's paths, and
# with a hundredth of this they become arbitrary.
_SLOPE_RIDGE = 1e-4
_LEAST_SLOPE = 1e-3  # of the mean squared slope, so that the metric ignores no direction
# A row's usual distance from the mean. Images, text and simulations all do about as well from a
# sixth of this to twice it, and less needs a ridge that float32 cannot resolve.
_RADIUS = 1.5


@dataclass(frozen=True)
class LandmarkSpace:
    """Whitened training scores, and the metric in which landmarks are placed among them."""

    quadratic: Lift
    Z: Array
    metric: Array
    seed: int

    @classmethod
    def of(cls, pairs: Pairs, quadratic: Lift, count: int, seed: int) -> Self:
        """For up to `count` landmarks.

        AAᵀ is the mean of JᵀJ, where J is the derivative of a quadratic fit. So distances count
        along the directions in which the residual changes.
        """
        Z = pairs.inputs(_ROWS_PER_LANDMARK * count, seed)
        Z = Z[is_inlier(squared_norms(Z))]
        some = pairs.drawn(max(len(Z), _ROWS_PER_LANDMARK * quadratic.size), seed)
        system = build_system(quadratic, some, Precision.ladder(Z.dtype)[0])
        weights = system.weights_at(
            max(_SLOPE_RIDGE * some.rows.total_weight, system.weakest_alpha)
        )

        def squared_slopes(block: Array) -> Array:
            J = quadratic.slopes(block, weights).astype(FLOAT64)
            return np.sum(J @ J.mT, axis=0)

        values, vectors = eigenpairs(Rows(Z).drawn(_SLOPE_ROWS, seed).sum(squared_slopes, 64))
        metric = vectors.T * np.sqrt(values / (values.mean() or 1) + _LEAST_SLOPE)
        metric *= _RADIUS / (np.sqrt(squared_norms(Z @ metric).mean()) or 1)
        return cls(quadratic, Z, metric.astype(Z.dtype), seed)

    def lift(self, count: int) -> Balanced:
        """With landmarks at the centres of k-means, or at every distinct row if there are few."""
        from sklearn.cluster import KMeans

        Z = Rows(self.Z).sample(_ROWS_PER_LANDMARK * count, self.seed)
        centres = np.unique(Z, axis=0) @ self.metric
        if len(centres) > count:
            k_means = KMeans(count, init="random", n_init=1, max_iter=_K_MEANS_STEPS)
            k_means.set_params(random_state=self.seed % 2**32)
            # It warns of centres that near copies leave without rows, which do no harm here.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                centres = k_means.fit(centres).cluster_centers_
        return Balanced(WithLandmarks(self.quadratic, Landmarks(self.metric, centres)), Z.dtype)


@dataclass(frozen=True)
class LandmarkFit:
    """The number of landmarks that held-out rows prefer, and how they fared."""

    count: int
    regression: Regression
    distances: Array  # squared, from each held-out row to its nearest landmark


def choose_landmarks(
    trials: list[TrainTestSplit], lifts: list[Lift], errors: Array, settings: Settings
) -> LandmarkFit | None:
    """`lifts` are the trials' quadratics, and `errors` are the held-out errors to beat.

    The result is None if the count is "auto", and none clearly beats them.
    """
    wanted, seed = settings.landmarks, settings.seed
    counts = AUTOMATIC_COUNTS if wanted == "auto" else (wanted,)
    layouts = [
        LandmarkSpace.of(trial.train, lift, counts[-1], seed)
        for trial, lift in zip(trials, lifts, strict=True)
    ]
    best, previous = None, errors
    for count in track(counts, "landmarks", len(counts)):
        tried = [layout.lift(count) for layout in layouts]
        # A held-out run at the edge of the data is an extrapolation. Its errors would dwarf the
        # others', and choose far too strong a ridge for new runs between the old ones.
        regression = Regression(trials, tried, layouts[0].Z.dtype, settings.alpha, by_ratio=True)
        if wanted == "auto" and not _is_typically_less(regression.errors, previous):
            break
        previous = regression.errors
        if wanted != "auto" or is_clear_gain(errors, regression.errors):
            nearest = [x.plain.landmarks.nearest(t.Z) for x, t in zip(tried, trials, strict=True)]
            best = LandmarkFit(count, regression, np.concatenate(nearest))
        if count >= len(layouts[0].Z):
            break
    return best


def _is_typically_less(errors: Array, others: Array) -> bool:
    """Whether their geometric mean is clearly lower."""
    logarithms = np.log(np.array([others, errors]) + np.finfo(FLOAT64).tiny)
    return first_near_best(logarithms, standard_errors=2, slack=_LEAST_GAIN) == 1
