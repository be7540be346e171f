"""Fit a decoder on given axes: first on the folds, to choose and judge it, and then for good."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.types import Array
from quadpca._linalg.folds import Fold
from quadpca._linalg.krylov import KrylovSpectrum
from quadpca._linalg.lift import Lift, Quadratic
from quadpca._linalg.regression import Regression, TrainTestSplit, is_clear_gain
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.landmark_fitting import LandmarkFit, LandmarkSpace, choose_landmarks
from quadpca.quadratic.residuals import Residuals, SketchedResiduals
from quadpca.quadratic.settings import DecoderSize, Settings

# A lone fold with at most this share of the rows hardly moves the axes or the decoder. So it is
# judged on the final axes, and the decoder that was fitted without it can be the final one.
_SMALL_FOLD = 1 / 8
# Landmarks' weights are stored on fewer axes if that adds under this share of the median error.
_TRUNCATION_ERROR = 0.01


@dataclass(frozen=True)
class FittedDecoder:
    """A decoder, and two values for each held-out row, fold after fold."""

    decoder: Decoder
    ratios: Array  # the row's squared error over PCA's
    landmark_distances: Array | None = None  # its squared distance to the nearest landmark


class DecoderFit:
    """One fit of a decoder on `subspace`. `fold_spaces` has the axes fitted without each fold."""

    def __init__(
        self,
        spectrum: Spectrum,
        subspace: Subspace,
        folds: list[Fold],
        fold_spaces: list[Subspace],
        settings: Settings,
    ) -> None:
        self._subspace, self._settings = subspace, settings
        self._rows = rows = spectrum.rows
        self._held_out = folds[0].indices
        self._is_sketched = isinstance(spectrum, KrylovSpectrum)
        width = rows.d if self._is_sketched else min(rows.n, rows.d) - subspace.q
        self._size = DecoderSize(settings, subspace.q, rows.n, width)
        self._residuals = Residuals.cheapest(
            spectrum, subspace, self._size.features, settings.device
        )
        self._final_rows = rows.random_subset(self._size.rows, settings.seed)

        is_small_fold = len(folds) == 1 and len(self._held_out) <= _SMALL_FOLD * rows.n
        # Other wide rows have their folds in n coordinates, where the final axes do not apply.
        self._on_final_axes = is_small_fold and (self._is_sketched or rows.n >= rows.d)
        if self._on_final_axes:
            fold_spaces = [subspace]
            training = [rows.without(self._held_out).random_subset(self._size.rows, settings.seed)]
        else:
            training = [fold.spectrum.rows for fold in folds]
        self._fold_residuals = [self._quick_residuals(axes) for axes in fold_spaces]
        self._splits = [
            TrainTestSplit.of(residuals.pairs(train), fold.test)
            for residuals, train, fold in zip(self._fold_residuals, training, folds, strict=True)
        ]

    def run(self) -> FittedDecoder | None:
        """Return the decoder, or None if none gains enough on the held-out rows."""
        settings, splits = self._settings, self._splits
        lifts = [self._size.make_lift(split.train) for split in splits]
        quadratic = Regression(splits, lifts, self._subspace.components.dtype, settings.alpha)
        if settings.landmarks:
            to_beat = quadratic.errors if quadratic.helps else quadratic.baseline_errors
            chosen = choose_landmarks(splits, self._fold_residuals, lifts, to_beat, settings)
            if chosen is not None and self._is_worthwhile(chosen.regression, chosen.count):
                return self._with_landmarks(chosen)
        if not self._is_worthwhile(quadratic):
            return None
        fit = self._reused(quadratic)
        if fit is None:
            lift = self._final_quadratic()
            fit = lift, quadratic.refit(lift, self._residuals.pairs(self._final_rows))
        return FittedDecoder(self._residuals.decoder(*fit, quadratic.alpha), quadratic.ratios)

    def _with_landmarks(self, chosen: LandmarkFit) -> FittedDecoder:
        """Return the final decoder, with the chosen number of landmarks."""
        regression, residuals, rows = chosen.regression, self._residuals, self._final_rows
        subspace, seed = self._subspace, self._settings.seed
        fit = self._reused(regression)
        if fit is None:
            space = LandmarkSpace(
                self._quick_residuals(subspace), rows, self._final_quadratic(), chosen.count, seed
            )
            if rows.sparse_matrix is None:
                tolerance = _TRUNCATION_ERROR * float(np.median(regression.errors))
                axes = SketchedResiduals(subspace, seed).leading_axes(rows, tolerance)
                if axes is not None:
                    residuals = Residuals(subspace, axes, self._settings.device)
            lift = space.lift(chosen.count)
            fit = lift, regression.refit(lift, residuals.pairs(rows))
        decoder = residuals.decoder(*fit, regression.alpha)
        return FittedDecoder(decoder, regression.ratios, chosen.distances)

    def _is_worthwhile(self, regression: Regression, n_landmarks: int = 0) -> bool:
        """Return whether to keep the decoder. It is always kept if the user gave its strength.

        The more its weights outnumber the data's own values, as with sparse rows, the more it must
        gain.
        """
        rows = self._rows
        n_weights = min(self._size.features + n_landmarks, rows.n) * rows.d
        cost = n_weights / (rows.n * rows.as_stored().stored_width)
        is_given = self._settings.alpha is not None
        return is_given or is_clear_gain(regression.baseline_errors, regression.errors, cost)

    def _reused(self, regression: Regression) -> tuple[Lift, Array] | None:
        """Return the lift and weights fitted on the fold, or None if they cannot be the final ones.

        A strength that the user gave is promised all the rows, so the fold's are then added.
        """
        if self._is_sketched or not self._on_final_axes:
            return None
        if self._settings.alpha is None:
            return regression.first_fit()
        return regression.extend(self._residuals.pairs(self._rows.subset(self._held_out)))

    def _final_quadratic(self) -> Quadratic:
        return self._size.make_lift(self._quick_residuals(self._subspace).pairs(self._final_rows))

    def _quick_residuals(self, axes: Subspace) -> Residuals:
        """Return the residuals on which to make choices: a sketch, if the matrix is large."""
        if self._is_sketched:
            return SketchedResiduals(axes, self._settings.seed)
        if axes is self._subspace:
            return self._residuals
        return Residuals(axes, None, self._settings.device)
