"""Place landmarks among the scores, and choose their number on held-out rows."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.landmarks import Landmarks, WithLandmarks
from quadpca._linalg.lift import Quadratic
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.regression import Regression, TrainTestSplit, is_clear_gain
from quadpca._linalg.ridge import build_system
from quadpca._linalg.spectrum import SolverPrecision
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.residuals import Residuals
from quadpca.quadratic.settings import Settings

AUTOMATIC_COUNTS = (256, 1024, 4096)
_LEAST_GAIN = 0.01  # each of those counts must take this share off a typical row's error
_ROWS_PER_LANDMARK = 16  # the size of the sample on which k-means runs
_K_MEANS_STEPS = 3  # ten gave no less error on images, text or simulations

# The metric comes from the slopes of a quadratic, averaged over so many rows.
_SLOPE_ROWS = 300
# That quadratic's ridge, for each row. A stronger one blurs the slopes across a simulation's paths,
# and with a hundredth of this they become arbitrary.
_SLOPE_RIDGE = 1e-4
# This share of the mean squared slope is added in every direction, because the residual may change
# along one in a way that no quadratic sees.
_LEAST_SLOPE = 1e-3
# The metric puts a typical row this far from the mean. Images, text and simulations all do about as
# well from a sixth of this to twice it. Less needs a ridge that float32 cannot resolve.
_RADIUS = 1.5


class LandmarkSpace:
    """A sample Z of whitened training scores, and the metric in which to place landmarks."""

    def __init__(
        self, residuals: Residuals, rows: Rows, quadratic: Quadratic, count: int, seed: int
    ) -> None:
        """Sample the scores and fit the metric, for up to `count` landmarks.

        The metric A has AAᵀ equal to the mean of JᵀJ, where J is the derivative of a quadratic fit.
        So distances count along the directions in which the residual changes.
        """
        subspace, sample = residuals.subspace, rows.random_subset(_ROWS_PER_LANDMARK * count, seed)
        Z = subspace.all_scores(sample) * subspace.whitening
        Z = Rows(Z, weights=sample.weights_in()).sample(len(Z))  # each row as often as it weighs
        Z = Z[is_inlier(squared_norms(Z))]
        pairs = residuals.pairs(rows).random_subset(
            max(len(Z), _ROWS_PER_LANDMARK * quadratic.size), seed
        )
        system = build_system(quadratic, pairs, SolverPrecision.ladder(Z.dtype)[0])
        weights = system.weights_at(
            max(_SLOPE_RIDGE * pairs.rows.total_weight, system.weakest_alpha)
        )

        def squared_slopes(block: Array) -> Array:
            J = quadratic.slopes(block, weights).astype(FLOAT64)
            return np.sum(J @ J.mT, axis=0)

        values, vectors = eigenpairs(
            Rows(Z).random_subset(_SLOPE_ROWS, seed).sum(squared_slopes, 64)
        )
        metric = vectors.T * np.sqrt(values / (values.mean() or 1) + _LEAST_SLOPE)
        metric *= _RADIUS / (np.sqrt(squared_norms(Z @ metric).mean()) or 1)
        self.quadratic, self.seed = quadratic, seed
        self.Z, self.metric = Z, metric.astype(Z.dtype)

    def lift(self, count: int) -> WithLandmarks:
        """Return a lift with landmarks at k-means centres, or at every distinct row if few."""
        from sklearn.cluster import KMeans

        Z = Rows(self.Z).sample(_ROWS_PER_LANDMARK * count, self.seed)
        centres = np.unique(Z, axis=0) @ self.metric
        if len(centres) > count:
            k_means = KMeans(count, init="random", n_init=1, max_iter=_K_MEANS_STEPS)
            k_means.set_params(random_state=self.seed % 2**32)
            # Near copies can leave a centre without rows. k-means warns, but that does no harm.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                centres = k_means.fit(centres).cluster_centers_
        return WithLandmarks(self.quadratic, Landmarks(self.metric, centres), Z.dtype)


@dataclass(frozen=True)
class LandmarkFit:
    """The number of landmarks that held-out rows prefer, and how those rows fared with it."""

    count: int
    regression: Regression
    distances: Array  # the squared distance from each held-out row to its nearest landmark


def choose_landmarks(
    splits: list[TrainTestSplit],
    residuals: list[Residuals],
    quadratics: list[Quadratic],
    to_beat: Array,
    settings: Settings,
) -> LandmarkFit | None:
    """Fit landmarks on the splits, each of which has its own `residuals` and its own quadratic.

    The result is None if the count is "auto" and no count clearly beats the errors `to_beat`.
    """
    wanted = settings.landmarks
    counts = AUTOMATIC_COUNTS if wanted == "auto" else (wanted,)
    spaces = [
        LandmarkSpace(of_split, split.train.rows, quadratic, counts[-1], settings.seed)
        for split, of_split, quadratic in zip(splits, residuals, quadratics, strict=True)
    ]
    best, previous = None, to_beat
    for count in track(counts, "landmarks", len(counts)):
        lifts = [space.lift(count) for space in spaces]
        # A held-out run at the edge of the data is an extrapolation. In a sum its errors would
        # dwarf the others', and choose far too strong a ridge for new runs between the old ones.
        regression = Regression(splits, lifts, spaces[0].Z.dtype, settings.alpha, geometric=True)
        if wanted == "auto" and not _is_typically_less(regression.errors, previous):
            break
        previous = regression.errors
        if wanted != "auto" or is_clear_gain(to_beat, regression.errors):
            distances = [
                lift.landmarks.squared_distances(split.Z).min(axis=0)
                for lift, split in zip(lifts, splits, strict=True)
            ]
            best = LandmarkFit(count, regression, np.concatenate(distances))
        if count >= len(spaces[0].Z):  # every row is a landmark already
            break
    return best


def _is_typically_less(errors: Array, others: Array) -> bool:
    """Return whether the geometric mean of `errors` is clearly lower than that of `others`."""
    logarithms = np.log(np.array([others, errors]) + np.finfo(FLOAT64).tiny)
    return first_near_best(logarithms, standard_errors=2, slack=_LEAST_GAIN) == 1
