"""The fit of a quadratic model, from raw rows to a manifold."""

from dataclasses import replace

import numpy as np

from quadpca._data.memory import require_memory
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
from quadpca._linalg.ridge import require_room
from quadpca._linalg.runs import is_time_series, time_runs, with_duplicates_together
from quadpca._linalg.spectrum import Precision, Spectrum, Standardisation
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder_fitting import DecoderFit
from quadpca.quadratic.greedy import greedy_axes
from quadpca.quadratic.guard_fitting import fit_fade
from quadpca.quadratic.incomplete import curve_fills_better, fit_with_gaps
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.residuals import SketchedResiduals
from quadpca.quadratic.settings import DecoderSize, Settings

_COPIED_VALUES = 2**25  # wide data past this size is only ever read by columns


def fit_manifold(
    rows: Rows,
    standard: Standardisation,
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
    rows: Rows, standard: Standardisation, count: Count, groups: Array | None, settings: Settings
) -> Manifold:
    # 1. The axes: PCA's encoder.
    spectrum, q = _find_axes(rows, standard, count, settings)
    subspace = spectrum.subspace(q)

    # 2. The folds: held-out rows, with axes that have not seen them.
    has_residual = spectrum.variances[q:].max(initial=0) > spectrum.noise_floor
    wants_decoder = has_residual and settings.alpha != np.inf
    runs = _runs(rows, subspace, settings) if groups is None and has_residual else None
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
    fade = fit_fade(rows, subspace, decoder, calibration, tested, settings.seed, fitted.distances)
    manifold = Manifold(subspace, calibration, decoder, fade, holds_out_runs=runs is not None)

    # 5. Whether gaps are better filled from the curve or from the plane.
    return replace(manifold, curve_fills_gaps=curve_fills_better(manifold, rows, tested[0]))


def _find_axes(
    rows: Rows, standard: Standardisation, count: Count, settings: Settings
) -> tuple[Spectrum, int]:
    """The spectrum, with the encoder's q axes first, and q."""
    if not callable(count):
        _require_room(rows, count, settings)  # before any row is read
    if settings.greedy:
        spectrum, q = greedy_axes(
            rows, standard, count, settings.pool, settings.device, settings.seed
        )
    else:
        needs_all = _needs_all(rows, count, settings)
        wanted = (lambda variances: counted(count, variances)) if needs_all else count
        spectrum = decompose(rows, standard, wanted, settings.device)
        q = counted(count, spectrum.variances)
    _require_room(rows, q, settings)
    return spectrum, q


def _needs_all(rows: Rows, count: Count, settings: Settings) -> bool:
    """Whether the decoder will work in the coordinates of every axis, as `WideResiduals` does."""
    if callable(count) or rows.n >= rows.d or settings.alpha == np.inf:
        return False
    if krylov.is_quicker(rows, count, Precision.ladder(rows.dtype)[0]):
        return False
    return rows.n * rows.d > _COPIED_VALUES or Products(count).size > rows.n


def _runs(rows: Rows, subspace: Subspace, settings: Settings) -> Array | None:
    """Group labels for rows in time order, whose neighbours would give them away."""
    if settings.hold_out == "rows":
        return None
    pairs = SketchedResiduals(subspace, settings.seed).pairs(rows)

    def whitened(some: Rows) -> Array:
        return subspace.all_scores(some) * subspace.whitening

    # Drift under noise can only flatter a decoder, so plain PCA is spared that test.
    for_drift = None if settings.alpha == np.inf else whitened
    if settings.hold_out == "runs" or is_time_series(rows, lambda x: pairs.of(x)[1], for_drift):
        return with_duplicates_together(time_runs(rows), rows, settings.seed)
    return None


def _require_room(rows: Rows, q: int, settings: Settings) -> None:
    count = 0 if settings.landmarks == "auto" else min(settings.landmarks, rows.n)
    require_memory(32 * count**2, f"A decoder with {count:,} landmarks", "Lower `n_landmarks`.")
    width = max(min(rows.n, rows.d) - q, 0)
    is_dense = DecoderSize.choose(settings, q, rows.n, width).squares is None
    if width and is_dense and settings.alpha != np.inf:
        require_room(Products(q), rows.n, width, Precision.ladder(rows.dtype)[0])
