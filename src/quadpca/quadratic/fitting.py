"""The fit of a quadratic model, from raw rows to a manifold."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import GapError, Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import Fold, calibrate, choose_held_out, make_folds
from quadpca._linalg.lift import Products
from quadpca._linalg.regression import Regression, Trial
from quadpca._linalg.ridge import require_room
from quadpca._linalg.spectrum import Count, Precision, Spectrum, Standard, counted, decompose
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.greedy import greedy_axes
from quadpca.quadratic.guard_fitting import fit_fade
from quadpca.quadratic.incomplete import curve_fills_better, fit_with_gaps
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.residuals import Residuals
from quadpca.quadratic.settings import DecoderSize, Settings

_COPIED_VALUES = 2**25  # wide data past this size is only ever read by columns
_SMALL_SHARE = 1 / 8  # of the rows: leaving so few out of the decoder costs less than a second fit


def fit_manifold(
    rows: Rows,
    standard: Standard,
    count: Count,
    groups: Array | None,
    settings: Settings,
    preprocessing: Preprocessing,
) -> Manifold:
    """For rows that may need preprocessing, or have gaps."""

    def fit(complete: Rows) -> Manifold:
        return _fit(complete, standard, count, groups, settings)

    if preprocessing:
        return replace(fit(rows.through(preprocessing)), preprocessing=preprocessing)
    try:
        return fit(replace(rows, allow_nan=False))  # so that complete data pays for no search
    except GapError:
        pass
    return fit_with_gaps(fit, rows, standard, count, groups, settings.seed)


def _fit(
    rows: Rows, standard: Standard, count: Count, groups: Array | None, settings: Settings
) -> Manifold:
    # 1. The axes: PCA's encoder.
    spectrum, q = _find_axes(rows, standard, count, settings)
    subspace = spectrum.subspace(q)

    # 2. The folds: held-out rows, with axes that have not seen them.
    held_out = choose_held_out(rows, subspace, groups, settings.held_out, settings.seed)
    folds = list(make_folds(spectrum, held_out, q, refit=not settings.greedy))
    fold_spaces = [fold.subspace(q) for fold in folds]

    # 3. The decoder, unless nothing is left to predict or the folds show no gain.
    has_residual = spectrum.variances[q:].max(initial=0) > spectrum.noise_floor
    fitted = None
    if folds and has_residual and settings.alpha != np.inf:
        fitted = _fit_decoder(spectrum, subspace, folds, fold_spaces, settings)
    if fitted is None:
        return Manifold(subspace, calibrate(folds, fold_spaces))
    decoder, error_ratios = fitted
    calibration = calibrate(folds, fold_spaces, error_ratios)

    # 4. The guard for scores that come without their rows.
    tested = [fold.tested for fold in folds]
    fade = fit_fade(rows, subspace, decoder, calibration, tested, settings.seed)
    manifold = Manifold(subspace, calibration, decoder, fade)

    # 5. Whether gaps are better filled from the curve or from the plane.
    return replace(manifold, curve_fills_gaps=curve_fills_better(manifold, rows, tested[0]))


def _find_axes(
    rows: Rows, standard: Standard, count: Count, settings: Settings
) -> tuple[Spectrum, int]:
    """The spectrum, with the encoder's q axes first, and q."""
    if not callable(count):
        _require_room(rows, count, settings)  # before any row is read
    if settings.greedy:
        spectrum, q = greedy_axes(
            rows, standard, count, settings.pool, settings.device, settings.seed
        )
    else:
        wanted = (lambda variances: counted(count, variances)) if _needs_all(rows, count) else count
        spectrum = decompose(rows, standard, wanted, settings.device)
        q = counted(count, spectrum.variances)
    _require_room(rows, q, settings)
    return spectrum, q


def _needs_all(rows: Rows, count: Count) -> bool:
    """Whether the decoder will work in the coordinates of every axis, as `WideResiduals` does."""
    if callable(count) or rows.n >= rows.d:
        return False
    return rows.n * rows.d > _COPIED_VALUES or Products(count).size > rows.n


def _require_room(rows: Rows, q: int, settings: Settings) -> None:
    width = min(rows.n, rows.d) - q
    is_dense = DecoderSize.choose(settings, q, rows.n, width).squares is None
    if width and is_dense and settings.alpha != np.inf:
        require_room(Products(q), rows.n, width, Precision.ladder(rows.dtype)[0])


def _fit_decoder(
    spectrum: Spectrum,
    subspace: Subspace,
    folds: list[Fold],
    fold_spaces: list[Subspace],
    settings: Settings,
) -> tuple[Decoder, Array] | None:
    """The decoder, and its error over PCA's on each held-out row."""
    rows, held_out = spectrum.rows, folds[0].indices
    size = DecoderSize.choose(settings, subspace.q, rows.n, min(rows.n, rows.d) - subspace.q)
    residuals = Residuals.cheapest(spectrum, subspace, size.features, settings.device)

    # Trials choose the strength. Among many rows a small fold hardly moves the axes, so its trial
    # can use the final ones.
    on_final_axes = len(folds) == 1 and rows.n >= max(10 * settings.held_out, rows.d)
    if on_final_axes:
        train = rows.without(held_out).drawn(size.rows, settings.seed)
        trials = [Trial.of(residuals.pairs(train), folds[0].test)]
    else:
        trials = [
            Trial.of(Residuals(axes, None, settings.device).pairs(fold.spectrum.rows), fold.test)
            for fold, axes in zip(folds, fold_spaces, strict=True)
        ]
    regression = Regression(trials, size.make_lift, subspace.components.dtype, settings.alpha)
    if settings.alpha is None and not regression.helps:
        return None

    # The weights at that strength, by the least work.
    if not on_final_axes or len(held_out) > _SMALL_SHARE * rows.n:
        lift, weights = regression.refit(residuals.pairs(rows.drawn(size.rows, settings.seed)))
    elif settings.alpha is None:
        lift, weights = regression.first_fit()
    else:
        lift, weights = regression.extend(residuals.pairs(rows.picked(held_out)))
    return residuals.decoder(lift, weights, regression.alpha), regression.ratios
