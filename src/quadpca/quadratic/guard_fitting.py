"""Set the guard on scores alone, so that it costs familiar held-out rows almost nothing."""

from math import isqrt

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.lift import Products
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard import PAST_THE_RANGE, Fade, SelfCheck, agreement
from quadpca.quadratic.leverage import fit_leverage

_GIVEN_UP = 0.005  # on each side of T²: the most rows, and the most of the gain or of the error
_FADE_WIDTH = 1.25  # in T², from full trust to none
_NO_HOLE = 0.01  # of the median T²: rows this near the mean show that the data passes through it

# The self-check. On text and images, more inputs or rows than these told no more rows apart.
_MOST_INPUTS = 32
_SAMPLE_ROWS = 8000
_ROWS_PER_FEATURE = 50
_RIDGE = 0.3  # for each feature
# What it may cost held-out rows: the first for a strict ramp, as a share of PCA's error, and the
# second for any ramp, as a share of the decoder's gain.
_STRICT_COST = 0.003
_MOST_COST = 0.05
_STRICTEST = 0.5  # of the median agreement: past this, no more strange rows are turned away
_LEAST_RAMP = 0.1  # its width, so that the gain has no jump
_MARGIN = 0.1  # new rows may agree this much less than any held-out row

_REACH_WIDTH = 2.0  # in squared distance to the nearest landmark, from full trust to none
_LEAST_REACH = 1e-5  # float32 can round a distance of 0 to this


def fit_fade(
    rows: Rows,
    subspace: Subspace,
    decoder: Decoder,
    calibration: Calibration,
    folds: list[Array],
    seed: int,
    distances: Array | None = None,
) -> Fade:
    """`folds` are the numbers of the rows that `calibration` measured.

    With landmarks, `distances` are those rows' squared distances to their nearest, fold by fold.
    """
    inputs = min(subspace.q, _MOST_INPUTS, isqrt(rows.n // 4))  # about 8 rows for each feature
    count = min(_ROWS_PER_FEATURE * Products(inputs).size, _SAMPLE_ROWS)
    tested = np.sort(np.concatenate(folds))  # in the order of `calibration`
    numbers = np.union1d(rows.sample_numbers(count, seed), tested)
    labels = np.full(len(numbers), -1)
    for label, fold in enumerate(folds):
        labels[np.searchsorted(numbers, fold)] = label
    Z = subspace.all_scores(rows.picked(numbers)) * subspace.whitening

    t2 = squared_norms(Z)
    lowest, highest = (t2.min(), t2.max()) if len(Z) == rows.n else t2_range(rows, subspace)
    knots = fade_knots(calibration, float(lowest), float(highest))
    self_check = None
    if inputs >= 3:  # with fewer scores, no two others are there to predict one
        self_check = _fit_self_check(
            Z, inputs, labels, np.searchsorted(numbers, tested), calibration
        )
    if distances is not None:
        in_order = distances[np.argsort(np.concatenate(folds), kind="stable")]
        return Fade(knots, self_check, reach=_landmark_reach(in_order, calibration))
    return Fade(knots, self_check, fit_leverage(rows, subspace, decoder, calibration, seed))


def t2_range(rows: Rows, subspace: Subspace) -> tuple[float, float]:
    def extremes(X: Array) -> tuple[float, float]:
        t2 = subspace.t2(subspace.scores(X))
        return t2.min(), t2.max()

    rows = rows.as_stored()
    ranges = list(rows.map(extremes, block_rows(rows.stored_width, least=16)))
    return float(np.min(ranges)), float(np.max(ranges))


def fade_knots(calibration: Calibration, lowest: float, highest: float) -> Array:
    """Trust as narrow a range as held-out rows allow, inside the training range of T².

    Each side may give up held-out rows while that costs little. So stray training rows do not
    widen the range on noisy data, and a clean curve is trusted to its very ends.
    """
    order = np.argsort(calibration.t2)
    t2 = calibration.t2[order]
    gained = (calibration.spe - calibration.decoded_spe)[order]
    allowance = _GIVEN_UP * min(gained.sum(), calibration.decoded_spe.sum())

    def edge(t2: Array, gained: Array, extreme: float) -> float:
        spent = np.cumsum(np.maximum(gained[: int(_GIVEN_UP * len(t2))], 0))
        given_up = int(np.sum(spent <= allowance))
        return float(np.clip(t2[given_up - 1], lowest, highest)) if given_up else extreme

    leeway = PAST_THE_RANGE**0.5  # between two training rows, a curve may swing just past both
    low = edge(t2, gained, lowest / leeway)
    high = edge(t2[::-1], gained[::-1], highest * leeway)
    outer_low = max(low / _FADE_WIDTH, lowest / PAST_THE_RANGE)
    outer_high = min(high * _FADE_WIDTH, highest * PAST_THE_RANGE)
    if lowest < _NO_HOLE * np.median(t2):
        outer_low, low = -1, 0
    return np.array([outer_low, low, high, outer_high])


def _landmark_reach(distances: Array, calibration: Calibration) -> Array:
    """The nearest ramp that costs held-out rows little, or else one past them all."""
    gained = calibration.spe - calibration.decoded_spe
    allowance = _GIVEN_UP * min(gained.sum(), calibration.decoded_spe.sum())
    for start in np.quantile(distances, np.linspace(0.5, 1, 101)):
        ramp = np.array([1, _REACH_WIDTH]) * max(start, _LEAST_REACH)
        if np.interp(distances, ramp, (0, 1)) ** 2 @ gained <= allowance:
            break
    return ramp


def _fit_self_check(
    Z: Array, inputs: int, labels: Array, tested: Array, calibration: Calibration
) -> SelfCheck | None:
    """`labels` gives the fold of each row of Z, or −1. `calibration` is of the rows at `tested`."""
    lift = Products(inputs)
    tame = is_inlier(squared_norms(Z))
    parts = range(-1, labels.max() + 1)
    sums = {label: _sums(lift, Z[tame & (labels == label)]) for label in parts}
    total = np.sum(list(sums.values()), axis=0)

    agreements = np.zeros(len(Z))
    for label in parts[1:]:
        weights = _from_the_others(total - sums[label], inputs).astype(Z.dtype)
        agreements[labels == label] = agreement(Z[labels == label], lift, weights)
    ramp = _affordable_ramp(agreements[tested], calibration)
    if ramp is None:
        return None
    if len(parts) > 2:  # a single fold is a small one, and its weights can stay
        weights = _from_the_others(total, inputs).astype(Z.dtype)
    return SelfCheck(inputs, weights, ramp)


def _sums(lift: Products, Z: Array) -> Array:
    """[ΦᵀΦ ΦᵀZ], without the linear features, so that z and −z get the same prediction."""
    features = lift(Z[:, : lift.q])
    features[1 : lift.q + 1] = 0
    return np.hstack([features @ features.T, features @ Z], dtype=FLOAT64)


def _from_the_others(sums: Array, inputs: int) -> Array:
    """Ridge weights for each score, on the features in which that score has no part.

    One inverse serves all: each score's solution is the full one, with its own features then
    constrained to zero.
    """
    m = len(sums)
    inverse = np.linalg.inv(sums[:, :m] + _RIDGE * m * np.eye(m))
    weights = inverse @ sums[:, m:]
    first, second = np.triu_indices(inputs + 1)
    for score in range(inputs):
        own = np.flatnonzero((first == score + 1) | (second == score + 1))
        pull = np.linalg.solve(inverse[np.ix_(own, own)], weights[own, score])
        weights[:, score] -= pull @ inverse[own]
        weights[own, score] = 0
    return weights


def _affordable_ramp(agreements: Array, calibration: Calibration) -> Array | None:
    """The strictest one; None where agreement does not mark familiar rows, as if Gaussian."""
    gained = calibration.spe - calibration.decoded_spe

    def cost(ramp: Array, margin: float = 0) -> float:
        """At gain g, a row gives up about (1 − g)² of what it had gained."""
        return float(np.interp(agreements - margin, ramp, (1, 0)) ** 2 @ gained)

    loosest = _LEAST_RAMP / 2
    tops = np.linspace(max(_STRICTEST * np.median(agreements), loosest), loosest, 12)
    ramps = [np.array([min(top - _LEAST_RAMP, 0), top]) for top in tops]
    cheap = [ramp for ramp in ramps if cost(ramp) <= _STRICT_COST * calibration.spe.sum()]
    for ramp in [*cheap, ramps[-1]]:
        # On a clean curve, one row that is doubted would outweigh the error of all the others.
        spoils = cost(ramp, _MARGIN) > 2 * _MOST_COST * calibration.decoded_spe.sum()
        if cost(ramp) <= _MOST_COST * gained.sum() and not spoils:
            return ramp
    return None
