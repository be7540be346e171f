"""Fit the guard: as strict as it can be while it costs familiar held-out rows almost nothing.

A row's *benefit* is how much the decoder lowers its squared error. At gain g, the row loses about
(1 − g)² of that.
"""

from math import isqrt

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.lift import Products
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard import PAST_THE_RANGE, Guard, SelfCheck, agreement
from quadpca.quadratic.leverage import fit_leverage

# The tests of distance: T² from either side, and the distance to the nearest landmark.
_DISTANCE_COST = 0.005  # each may cost held-out rows this share of their benefit, or of their error
_FADE_WIDTH = 1.25  # the gain goes from 1 to 0 over this factor in T²
_REACH_WIDTH = 2.0  # and over this factor in the squared distance to the nearest landmark
_NO_HOLE = 0.01  # a T² under this share of the median shows that the data passes through its mean
_LEAST_REACH = 1e-5  # float32 can round a squared distance of 0 to this

# The self-check. On text and images, more inputs or rows than these caught no more strange rows.
_MOST_INPUTS = 32
_SAMPLE_ROWS = 8000
_RIDGE = 0.3  # times the number of features
_MOST_COST = 0.05  # the check is left out if it would cost more than this share of the benefit
_STRICT_COST = 0.003  # it is made stricter while it costs less than this share of PCA's error
_LEAST_RAMP = 0.1  # the gain rises over at least this range of agreement, so that it has no jump


def fit_guard(
    rows: Rows,
    subspace: Subspace,
    decoder: Decoder,
    calibration: Calibration,
    folds: list[Array],
    seed: int,
    landmark_distances: Array | None = None,
) -> Guard:
    """Return the guard for `decoder`.

    `folds` has the numbers of the rows that `calibration` measured. With landmarks,
    `landmark_distances` has each such row's squared distance to its nearest, fold after fold.
    """
    tested = np.concatenate(folds)
    order = np.argsort(tested, kind="stable")  # which is the order of `calibration`
    numbers = np.union1d(rows.sample_numbers(_SAMPLE_ROWS, seed), tested)
    Z = subspace.all_scores(rows.subset(numbers)) * subspace.whitening

    t2 = squared_norms(Z)
    lowest, highest = (t2.min(), t2.max()) if len(Z) == rows.n else t2_range(rows, subspace)
    knots = t2_knots(calibration, float(lowest), float(highest))

    self_check = None
    inputs = min(subspace.q, _MOST_INPUTS, isqrt(rows.n // 4))  # at least 8 rows for each feature
    if inputs >= 3:  # a score is predicted from products of two others
        places = [np.searchsorted(numbers, fold) for fold in folds]
        self_check = _fit_self_check(Z, inputs, places, calibration)
    if landmark_distances is not None:
        reach = _landmark_reach(landmark_distances[order], calibration)
        return Guard(knots, self_check, reach=reach)
    return Guard(knots, self_check, fit_leverage(rows, subspace, decoder, calibration, seed))


def t2_range(rows: Rows, subspace: Subspace) -> tuple[float, float]:
    """Return the least and the greatest T² of the rows."""

    def extremes(X: Array) -> tuple[float, float]:
        t2 = subspace.t2(subspace.scores(X))
        return t2.min(), t2.max()

    rows = rows.as_stored()
    ranges = list(rows.map(extremes, block_rows(rows.stored_width, least=16)))
    return float(np.min(ranges)), float(np.max(ranges))


def t2_knots(calibration: Calibration, lowest: float, highest: float) -> Array:
    """Return `Guard.knots` for training rows whose T² runs from `lowest` to `highest`.

    Each end of the trusted range moves inwards past a few held-out rows, while that costs little.
    So stray training rows do not widen the range on noisy data, and clean data is trusted to its
    very ends.
    """
    order = np.argsort(calibration.t2)
    t2, benefits = calibration.t2[order], _benefits(calibration)[order]

    def end(t2: Array, benefits: Array, extreme: float) -> float:
        """Return one end of the trusted range, given the rows from that end inwards."""
        costs = np.cumsum(np.maximum(benefits[: int(_DISTANCE_COST * len(t2))], 0))
        given_up = int(np.sum(costs <= _allowed_cost(calibration)))
        return float(np.clip(t2[given_up - 1], lowest, highest)) if given_up else extreme

    leeway = PAST_THE_RANGE**0.5  # between two training rows, T² may swing just past both
    low = end(t2, benefits, lowest / leeway)
    high = end(t2[::-1], benefits[::-1], highest * leeway)
    outer_low = max(low / _FADE_WIDTH, lowest / PAST_THE_RANGE)
    outer_high = min(high * _FADE_WIDTH, highest * PAST_THE_RANGE)
    if lowest < _NO_HOLE * np.median(t2):
        outer_low, low = -1, 0
    return np.array([outer_low, low, high, outer_high])


def _benefits(calibration: Calibration) -> Array:
    return calibration.spe - calibration.decoded_spe


def _allowed_cost(calibration: Calibration) -> float:
    """Return the squared error that one test of distance may add to the held-out rows."""
    return _DISTANCE_COST * min(_benefits(calibration).sum(), calibration.decoded_spe.sum())


def _cost(values: Array, ramp: Array, gains: tuple[int, int], calibration: Calibration) -> float:
    """Return the squared error that a test adds to the held-out rows, which have these `values`.

    The test has the two `gains` at the two ends of `ramp`.
    """
    return float((1 - np.interp(values, ramp, gains)) ** 2 @ _benefits(calibration))


def _landmark_reach(distances: Array, calibration: Calibration) -> Array:
    """Return the shortest `Guard.reach` that costs held-out rows little."""
    for start in np.quantile(distances, np.linspace(0.5, 1, 101)):  # the last one costs nothing
        reach = np.array([1, _REACH_WIDTH]) * max(start, _LEAST_REACH)
        if _cost(distances, reach, (1, 0), calibration) <= _allowed_cost(calibration):
            break
    return reach


def _fit_self_check(
    Z: Array, inputs: int, folds: list[Array], calibration: Calibration
) -> SelfCheck | None:
    """Return the self-check, or None if it would cost too much. `folds` index the rows of Z."""
    lift = Products(inputs)
    inliers = is_inlier(squared_norms(Z))
    labels = np.full(len(Z), len(folds))  # the last label is for rows that are in no fold
    for label, fold in enumerate(folds):
        labels[fold] = label
    sums = [_sums(lift, Z[inliers & (labels == label)]) for label in range(len(folds) + 1)]
    total = np.sum(sums, axis=0)

    agreements = np.zeros(len(Z))
    for fold, fold_sums in zip(folds, sums[:-1], strict=True):
        weights = _from_the_others(total - fold_sums, inputs).astype(Z.dtype)
        agreements[fold] = agreement(Z[fold], lift, weights)
    ramp = _strictest_ramp(agreements[np.sort(np.concatenate(folds))], calibration)
    if ramp is None:
        return None
    if len(folds) > 1:  # a single fold is a small one, so the weights fitted without it will do
        weights = _from_the_others(total, inputs).astype(Z.dtype)
    return SelfCheck(inputs, weights, ramp)


def _sums(lift: Products, Z: Array) -> Array:
    """Return [ΦᵀΦ ΦᵀZ], with the linear features zeroed so that z and −z predict the same."""
    features = lift(Z[:, : lift.q])
    features[1 : lift.q + 1] = 0
    return np.hstack([features @ features.T, features @ Z], dtype=FLOAT64)


def _from_the_others(sums: Array, inputs: int) -> Array:
    """Return ridge weights that predict each score from the features that do not contain it.

    One inverse serves all the scores. Each starts from the solution on every feature, and is then
    corrected by the constraint that the weights of its own features are zero.
    """
    m = len(sums)
    inverse = np.linalg.inv(sums[:, :m] + _RIDGE * m * np.eye(m))
    weights = inverse @ sums[:, m:]
    first, second = np.triu_indices(inputs + 1)
    for score in range(inputs):
        banned = np.flatnonzero((first == score + 1) | (second == score + 1))
        multipliers = np.linalg.solve(inverse[np.ix_(banned, banned)], weights[banned, score])
        weights[:, score] -= multipliers @ inverse[banned]
        weights[banned, score] = 0
    return weights


def _strictest_ramp(agreements: Array, calibration: Calibration) -> Array | None:
    """Return the strictest `SelfCheck.ramp` that held-out rows with these agreements can afford.

    The result is None if even the loosest costs too much, as it does for Gaussian scores.
    """
    # On clean data, doubting one row could add more error than all the other rows have.
    most = _MOST_COST * min(_benefits(calibration).sum(), 2 * calibration.decoded_spe.sum())
    cheap = min(_STRICT_COST * calibration.spe.sum(), most)
    loosest = _LEAST_RAMP / 2
    for top in np.linspace(max(np.median(agreements), loosest), loosest, 24):
        ramp = np.array([min(top - _LEAST_RAMP, 0), top])
        cost = _cost(agreements, ramp, (0, 1), calibration)
        if cost <= cheap:
            break
    return ramp if cost <= most else None
