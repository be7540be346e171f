"""The fit of a decoder on given axes: trials on the folds, and then its final weights."""

from quadpca._data.types import Array
from quadpca._linalg.folds import Fold
from quadpca._linalg.krylov import KrylovSpectrum
from quadpca._linalg.regression import Regression, Trial
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.residuals import Residuals, SketchedResiduals
from quadpca.quadratic.settings import DecoderSize, Settings

_SMALL_SHARE = 1 / 8  # of the rows: leaving so few out of the decoder costs less than a second fit


def fit_decoder(
    spectrum: Spectrum,
    subspace: Subspace,
    folds: list[Fold],
    fold_spaces: list[Subspace],
    settings: Settings,
) -> tuple[Decoder, Array] | None:
    """The decoder, and its error over PCA's on each held-out row. None if it gains too little."""
    rows, held_out = spectrum.rows, folds[0].indices
    is_sketched = isinstance(spectrum, KrylovSpectrum)
    width = rows.d if is_sketched else min(rows.n, rows.d) - subspace.q
    size = DecoderSize.choose(settings, subspace.q, rows.n, width)
    residuals = Residuals.cheapest(spectrum, subspace, size.features, settings.device)

    def residuals_of(axes: Subspace) -> Residuals:
        if is_sketched:
            return SketchedResiduals(axes, settings.seed)
        return residuals if axes is subspace else Residuals(axes, None, settings.device)

    # 1. Trials choose the strength. Among many rows a small fold hardly moves the axes, so its
    # trial can use the final ones.
    is_plenty = rows.n >= max(10 * settings.held_out, 0 if is_sketched else rows.d)
    on_final_axes = len(folds) == 1 and is_plenty
    if on_final_axes:
        train = rows.without(held_out).drawn(size.rows, settings.seed)
        trials = [Trial.of(residuals_of(subspace).pairs(train), folds[0].test)]
    else:
        trials = [
            Trial.of(residuals_of(axes).pairs(fold.spectrum.rows), fold.test)
            for fold, axes in zip(folds, fold_spaces, strict=True)
        ]
    regression = Regression(trials, size.make_lift, subspace.components.dtype, settings.alpha)

    # 2. A decoder must gain more, the more its weights outnumber the data's own values. That
    # happens with sparse rows.
    cost = min(size.features, rows.n) * rows.d / (rows.n * rows.as_stored().stored_width)
    if settings.alpha is None and not regression.pays_for(cost):
        return None

    # 3. The weights at that strength, by the least work.
    if is_sketched or not on_final_axes or len(held_out) > _SMALL_SHARE * rows.n:
        everything = rows.drawn(size.rows, settings.seed)
        lift = size.make_lift(
            (residuals_of(subspace) if is_sketched else residuals).pairs(everything)
        )
        weights = regression.refit(lift, residuals.pairs(everything))
    elif settings.alpha is None:
        lift, weights = regression.first_fit()
    else:
        lift, weights = regression.extend(residuals.pairs(rows.picked(held_out)))
    return residuals.decoder(lift, weights, regression.alpha), regression.ratios
