"""The fit of a quadratic model on given axes: folds, then the decoder and its guard."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import Array
from quadpca._linalg.folds import LEAST_HELD_OUT, Fold, calibrate, choose_held_out, make_folds
from quadpca._linalg.lift import Lift, Products
from quadpca._linalg.regression import Regression, Trial
from quadpca._linalg.ridge import Pairs, require_room
from quadpca._linalg.spectrum import Precision, Spectrum, WideSpectrum
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.gaps import curve_is_better
from quadpca.quadratic.guard import Fade
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.residuals import Residuals, WideResiduals
from quadpca.quadratic.squares import learn_squares

# Estimating m weights from n rows adds about m / n to the error: past these, under 0.5%.
_ROWS_PER_FEATURE, _LEAST_DRAWN = 200, 200_000


@dataclass(frozen=True)
class Settings:
    alpha: float | None = None  # None: choose it
    decoder: str = "auto"
    n_squares: int | None = None
    held_out: int = LEAST_HELD_OUT
    max_rows: int | Literal["auto"] | None = "auto"
    pool: int | None = None  # of a greedy basis, with 0 for the default; None for the leading axes
    device: str | None = None
    seed: int = 0


class Plan:
    """Which lift to use, and on how many rows. The dense one grows as q², and its fit as q⁴."""

    def __init__(self, settings: Settings, q: int, n: int, width: int) -> None:
        m = Products(q).size
        affordable = m <= 4000 or (m <= 10_000 and m * width <= 2**24)
        self.dense = affordable if settings.decoder == "auto" else settings.decoder == "dense"
        self._squares = settings.n_squares or max(min(2048, n // 16, m // 2), q)
        self._size, self._device = m if self.dense else self._squares, settings.device
        self.rows = settings.max_rows or n
        if settings.max_rows == "auto":
            enough = max(_ROWS_PER_FEATURE * self._size, _LEAST_DRAWN)
            self.rows = enough if settings.alpha is None else n

    def make_lift(self, pairs: Pairs) -> Lift:
        return Products(pairs.q) if self.dense else learn_squares(pairs, self._squares)

    def residuals(self, spectrum: Spectrum, subspace: Subspace) -> Residuals:
        if isinstance(spectrum, WideSpectrum):
            return WideResiduals(spectrum, subspace)
        q, d = subspace.q, subspace.d
        others = spectrum.axes(q, d) if self._size * q > (d - q) * d else None
        return Residuals(subspace, others, self._device)


def require_room_for(rows: Rows, q: int, settings: Settings) -> None:
    width = min(rows.n, rows.d) - q
    if width and settings.alpha != np.inf and Plan(settings, q, rows.n, width).dense:
        require_room(Products(q), rows.n, width, Precision.ladder(rows.dtype)[0])


def fit_quadratic(spectrum: Spectrum, q: int, groups: Array | None, settings: Settings) -> Manifold:
    rows, subspace, left_over = spectrum.rows, spectrum.subspace(q), spectrum.variances[q:]
    require_room_for(rows, q, settings)
    held_out = choose_held_out(rows, subspace, groups, settings.held_out, settings.seed)
    folds = list(make_folds(spectrum, held_out, q, refit=settings.pool is None))
    fold_spaces = [fold.subspace(q) for fold in folds]
    linear = Manifold(subspace, calibrate(folds, fold_spaces))
    if not folds or settings.alpha == np.inf or left_over.max(initial=0) <= spectrum.noise_floor:
        return linear

    seen_t2, plan = t2_range(rows, subspace), Plan(settings, q, rows.n, len(left_over))
    residuals, drawn = plan.residuals(spectrum, subspace), int(plan.rows)
    # Among many rows a small fold hardly moves the axes, so its trial can use the final ones,
    # and the trial's decoder is the final one too.
    many = rows.n >= 10 * settings.held_out and len(folds) == 1
    shared = many and not isinstance(spectrum, WideSpectrum)
    if shared:
        train = residuals.pairs(rows.without(held_out[0]).drawn(drawn))
        trials = [Trial.of(train, folds[0].test)]
    else:
        trials = [
            _own_trial(*pair, settings.device) for pair in zip(folds, fold_spaces, strict=True)
        ]

    regression = Regression(trials, plan.make_lift, subspace.components.dtype, settings.alpha)
    if settings.alpha is None and not regression.helps:
        return linear
    if not shared or 8 * len(held_out[0]) > rows.n:
        lift, weights = regression.refit(residuals.pairs(rows.drawn(drawn)))
    elif settings.alpha is None:
        lift, weights = regression.first_fit()
    else:
        lift, weights = regression.extend(residuals.pairs(Rows(rows.take(held_out[0]))))

    decoder = residuals.decoder(lift, weights, regression.alpha)
    calibration = calibrate(folds, fold_spaces, regression.ratios)
    manifold = Manifold(subspace, calibration, decoder, Fade.fit(calibration, *seen_t2))
    return replace(manifold, curve_fills_gaps=curve_is_better(manifold, rows, folds[0].tested))


def t2_range(rows: Rows, subspace: Subspace) -> tuple[float, float]:
    def extremes(X: Array) -> tuple[float, float]:
        t2 = subspace.t2(subspace.scores(X))
        return t2.min(), t2.max()

    ranges = list(rows.map(extremes, block_rows(rows.d, least=16)))
    return float(np.min(ranges)), float(np.max(ranges))


def _own_trial(fold: Fold, subspace: Subspace, device: str | None) -> Trial:
    return Trial.of(Residuals(subspace, None, device).pairs(fold.spectrum.rows), fold.test)
