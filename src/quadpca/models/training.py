"""The fit of a quadratic model: axes, then folds, then the decoder and its guard."""

from dataclasses import dataclass, replace

import numpy as np

from quadpca._core.folds import LEAST_HELD_OUT, Fold, calibrate, choose_held_out, make_folds
from quadpca._core.lift import Lift, Products, Squares
from quadpca._core.ridge import Pairs, require_room
from quadpca._core.rows import Rows
from quadpca._core.spectrum import Precision, Spectrum, WideSpectrum
from quadpca._core.subspace import Subspace
from quadpca._core.types import Array
from quadpca.models.decoder import Decoder
from quadpca.models.gaps import curve_is_better
from quadpca.models.guard import Fade
from quadpca.models.manifold import Manifold
from quadpca.models.regression import Regression, Trial
from quadpca.models.residuals import Residuals, WideResiduals
from quadpca.models.squares import learn_squares


@dataclass(frozen=True)
class Settings:
    alpha: float | None = None  # None: choose it
    decoder: str = "auto"
    n_squares: int | None = None
    held_out: int = LEAST_HELD_OUT


def require_room_for(rows: Rows, q: int, settings: Settings) -> None:
    width = min(rows.n, rows.d) - q
    if width and settings.alpha != np.inf and _Plan(settings, q, rows.n, width).dense:
        require_room(Products(q), rows.n, width, Precision.ladder(rows.dtype)[0])


def fit_quadratic(spectrum: Spectrum, q: int, groups: Array | None, settings: Settings) -> Manifold:
    rows, subspace = spectrum.rows, spectrum.subspace(q)
    left_over = spectrum.variances[q:]
    can_help = left_over.max(initial=0) > spectrum.noise_floor and settings.alpha != np.inf
    plan = _Plan(settings, q, rows.n, len(left_over))
    require_room_for(rows, q, settings)

    folds = list(
        make_folds(spectrum, choose_held_out(rows, subspace, groups, settings.held_out), q)
    )
    fold_spaces = [fold.subspace(q) for fold in folds]
    linear = Manifold(subspace, calibrate(folds, fold_spaces))
    if not can_help:
        return linear

    t2_range = _t2_range(rows, subspace)
    residuals = plan.residuals(spectrum, subspace)
    dtype = subspace.components.dtype
    # Among many rows a small fold hardly moves the axes, so its trial can use the final ones,
    # and the trial's decoder is the final one too.
    shared = (
        rows.n >= 10 * settings.held_out
        and len(folds) == 1
        and not isinstance(spectrum, WideSpectrum)
    )
    if shared:
        held_out = folds[0].indices
        train = residuals.pairs(rows.without(held_out))
        trials = [Trial(train, *residuals.prepare(folds[0].test))]
    else:
        trials = [_own_trial(*pair) for pair in zip(folds, fold_spaces, strict=True)]
    if not trials:  # too few distinct rows to hold any out
        return linear

    regression = Regression(trials, plan.make_lift, dtype, settings.alpha)
    if settings.alpha is None and not regression.helps:
        return linear
    if not shared or 8 * len(held_out) > rows.n:
        lift, weights = regression.refit(residuals.pairs(rows))
    elif settings.alpha is None:
        lift, weights = regression.first_fit()
    else:
        lift, weights = regression.extend(residuals.pairs(Rows(rows.take(held_out))))

    weights, axes = residuals.place(weights)
    directions = lift.directions if isinstance(lift, Squares) else None
    weights = np.ascontiguousarray(weights, dtype)
    decoder = Decoder(subspace.whitening, directions, weights, axes, regression.alpha)
    calibration = calibrate(folds, fold_spaces, regression.ratios)
    manifold = Manifold(subspace, calibration, decoder, Fade.fit(calibration, *t2_range))
    cells = rows.take(folds[0].tested[: 2**15 // (rows.d + 8 * q) + 16])
    return replace(manifold, curve_fills_gaps=curve_is_better(manifold, cells))


class _Plan:
    """Which lift to use. The dense one grows as q², and its fit as q⁴."""

    def __init__(self, settings: Settings, q: int, n: int, width: int) -> None:
        m = Products(q).size
        affordable = m <= 4000 or (m <= 10_000 and m * width <= 2**24)
        self.dense = affordable if settings.decoder == "auto" else settings.decoder == "dense"
        self._squares = settings.n_squares or max(min(2048, n // 16, m // 2), q)
        self._size = m if self.dense else self._squares

    def make_lift(self, pairs: Pairs) -> Lift:
        if self.dense:
            return Products(pairs.q)
        return learn_squares(pairs, self._squares)

    def residuals(self, spectrum: Spectrum, subspace: Subspace) -> Residuals:
        q, d = subspace.q, subspace.d
        return (
            WideResiduals(spectrum, subspace)
            if isinstance(spectrum, WideSpectrum)
            else Residuals(spectrum, subspace, rotate=self._size * q > (d - q) * d)
        )


def _own_trial(fold: Fold, subspace: Subspace) -> Trial:
    residuals = Residuals(fold.spectrum, subspace)
    return Trial(residuals.pairs(fold.spectrum.rows), *residuals.prepare(fold.test))


def _t2_range(rows: Rows, subspace: Subspace) -> tuple[float, float]:
    ranges = [(t2.min(), t2.max()) for t2 in rows.map(lambda X: subspace.t2(subspace.scores(X)))]
    return float(np.min(ranges)), float(np.max(ranges))
