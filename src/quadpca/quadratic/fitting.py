"""Fit a quadratic model: from raw rows to a manifold."""

from dataclasses import replace
from functools import partial

import numpy as np

from quadpca._data.rows import GapError, Rows
from quadpca._data.types import Array
from quadpca._linalg import krylov
from quadpca._linalg.decomposition import Count, counted, decompose
from quadpca._linalg.folds import (
    calibrate,
    choose_held_out,
    make_folds,
    outermost_runs,
    training_fold,
)
from quadpca._linalg.lift import Products
from quadpca._linalg.ridge import require_decoder_memory
from quadpca._linalg.runs import is_time_series, time_runs, with_duplicates_together
from quadpca._linalg.spectrum import SolverPrecision, Spectrum, Standardisation
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder_fitting import DecoderFit
from quadpca.quadratic.greedy import greedy_axes
from quadpca.quadratic.guard_fitting import fit_guard
from quadpca.quadratic.incomplete import curve_fills_better, fit_with_gaps
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing
from quadpca.quadratic.residuals import SketchedResiduals
from quadpca.quadratic.settings import DecoderSize, Settings

_MOST_COPIED_VALUES = 2**25  # larger wide data is read a block of columns at a time, never by rows


def fit_manifold(
    rows: Rows,
    standard: Standardisation,
    count: Count,
    groups: Array | None,
    settings: Settings,
    preprocessing: Preprocessing = NO_PREPROCESSING,
) -> Manifold:
    """Return the fitted manifold, after any preprocessing. Without that, rows may have gaps."""

    def fit(complete: Rows) -> Manifold:
        return _fit(complete, standard, count, groups, settings)

    if preprocessing:
        return replace(fit(rows.through(preprocessing)), preprocessing=preprocessing)
    try:
        return fit(replace(rows, allow_nan=False))  # complete data is spared a search for gaps
    except GapError:
        pass
    return fit_with_gaps(fit, rows, standard, count, groups, settings.seed)


def _fit(
    rows: Rows, standard: Standardisation, count: Count, groups: Array | None, settings: Settings
) -> Manifold:
    """Fit on rows that have no gaps."""
    # 1. The axes: PCA's encoder.
    spectrum, q = _find_axes(rows, standard, count, settings)
    subspace = spectrum.subspace(q)

    # 2. The folds: held-out rows, with axes that have not seen them.
    has_residual = spectrum.variances[q:].max(initial=0) > spectrum.noise_floor
    wants_decoder = has_residual and settings.alpha != np.inf
    runs = _series_runs(rows, subspace, settings) if groups is None and has_residual else None
    is_plain_pca = groups is None and runs is None and not wants_decoder and not settings.greedy
    if is_plain_pca and (
        fold := training_fold(spectrum, q, settings.least_held_out, settings.seed)
    ):
        return Manifold(subspace, calibrate([fold], [subspace]))
    if runs is None:
        held_out = choose_held_out(rows, subspace, groups, settings.least_held_out, settings.seed)
    else:
        held_out = outermost_runs(runs, settings.least_held_out)
    folds = list(make_folds(spectrum, held_out, q, refit=not settings.greedy))
    fold_spaces = [fold.subspace(q) for fold in folds]

    # 3. The decoder, unless nothing is left to predict or the folds show no gain.
    fitted = None
    if folds and wants_decoder:
        fitted = DecoderFit(spectrum, subspace, folds, fold_spaces, settings).run()
    if fitted is None and settings.greedy and wants_decoder:
        # Those axes were picked for a decoder. Without one, the leading axes are better.
        return _fit(rows, standard, q, groups, replace(settings, greedy=False))
    if fitted is None:
        return Manifold(subspace, calibrate(folds, fold_spaces), holds_out_runs=runs is not None)
    decoder = fitted.decoder
    calibration = calibrate(folds, fold_spaces, fitted.ratios)

    # 4. The guard for scores that come without their rows.
    tested = [fold.tested for fold in folds]
    distances = fitted.landmark_distances
    guard = fit_guard(rows, subspace, decoder, calibration, tested, settings.seed, distances)
    manifold = Manifold(subspace, calibration, decoder, guard, holds_out_runs=runs is not None)

    # 5. Whether gaps are better filled from the manifold or from PCA's plane.
    return replace(manifold, curve_fills_gaps=curve_fills_better(manifold, rows, tested[0]))


def _find_axes(
    rows: Rows, standard: Standardisation, count: Count, settings: Settings
) -> tuple[Spectrum, int]:
    """Return the spectrum, with the encoder's q axes first, and q."""
    if not callable(count):
        _require_memory(rows, count, settings)  # before any row is read
    if settings.greedy:
        spectrum, q = greedy_axes(rows, standard, count, settings)
    else:
        # Given a function and not a number, `decompose` finds every axis.
        wanted = partial(counted, count) if _needs_all_axes(rows, count, settings) else count
        spectrum = decompose(rows, standard, wanted, settings.device)
        q = counted(count, spectrum.variances)
    _require_memory(rows, q, settings)
    return spectrum, q


def _needs_all_axes(rows: Rows, count: Count, settings: Settings) -> bool:
    """Return whether the decoder is best fitted on `WideResiduals`, which takes every axis."""
    if callable(count) or rows.n >= rows.d or settings.alpha == np.inf:
        return False
    if krylov.is_quicker(rows, count, SolverPrecision.ladder(rows.dtype)[0]):
        return False
    return rows.n * rows.d > _MOST_COPIED_VALUES or Products(count).size > rows.n


def _series_runs(rows: Rows, subspace: Subspace, settings: Settings) -> Array | None:
    """Return labels that cut a time series into runs, or None if single rows may be held out."""
    if settings.hold_out == "rows":
        return None
    pairs = SketchedResiduals(subspace, settings.seed).pairs(rows)

    def residuals(some: Rows) -> Array:
        return pairs.of(some)[1]

    def whitened(some: Rows) -> Array:
        return subspace.all_scores(some) * subspace.whitening

    # Drift under noise misleads only the choice of a decoder, so plain PCA is spared that test.
    for_drift = None if settings.alpha == np.inf else whitened
    if settings.hold_out == "runs" or is_time_series(rows, residuals, for_drift):
        return with_duplicates_together(time_runs(rows), rows, settings.seed)
    return None


def _require_memory(rows: Rows, q: int, settings: Settings) -> None:
    """Raise MemoryError now if the decoder that the settings ask for could not be fitted."""
    width = min(rows.n, rows.d) - q
    if width > 0 and settings.alpha != np.inf:
        n_features = DecoderSize(settings, q, rows.n, width).features
        n_landmarks = 0 if settings.landmarks == "auto" else min(settings.landmarks, rows.n)
        precision = SolverPrecision.ladder(rows.dtype)[0]
        require_decoder_memory(n_features, rows.n, width, precision, n_landmarks)
