"""The fit of a decoder on given axes: trials on the folds, and then its final weights."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.types import Array
from quadpca._linalg.folds import Fold
from quadpca._linalg.krylov import KrylovSpectrum
from quadpca._linalg.lift import Lift
from quadpca._linalg.regression import Regression, TrainTestSplit
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.landmark_fitting import LandmarkFit, LandmarkSpace, choose_landmarks
from quadpca.quadratic.residuals import Residuals, SketchedResiduals
from quadpca.quadratic.settings import DecoderSize, Settings

_SMALL_SHARE = 1 / 8  # of the rows: leaving so few out of the decoder costs less than a second fit
_LEFT_OUT = 0.01  # of the median held-out error: what landmarks' weights may lose to take less room


@dataclass(frozen=True)
class FittedDecoder:
    """The arrays have a value for each held-out row, fold after fold."""

    decoder: Decoder
    ratios: Array  # its squared error over PCA's
    distances: Array | None = None  # squared, to its nearest landmark


class DecoderFit:
    """`fold_spaces` are the axes that were fitted without each of the `folds`."""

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
        self._size = DecoderSize.choose(settings, subspace.q, rows.n, width)
        self._residuals = Residuals.cheapest(
            spectrum, subspace, self._size.features, settings.device
        )
        self._final_rows = rows.drawn(self._size.rows, settings.seed)

        # Among many rows a small fold hardly moves the axes, so its trial can use the final ones.
        is_plenty = rows.n >= max(10 * settings.least_held_out, 0 if self._is_sketched else rows.d)
        self._on_final_axes = len(folds) == 1 and is_plenty
        if self._on_final_axes:
            train = rows.without(self._held_out).drawn(self._size.rows, settings.seed)
            self._trials = [
                TrainTestSplit.of(self._for_trials(subspace).pairs(train), folds[0].test)
            ]
        else:
            self._trials = [
                TrainTestSplit.of(self._for_trials(axes).pairs(fold.spectrum.rows), fold.test)
                for fold, axes in zip(folds, fold_spaces, strict=True)
            ]

    def run(self) -> FittedDecoder | None:
        """None if no decoder gains enough."""
        settings, trials = self._settings, self._trials
        lifts = [self._size.make_lift(trial.train) for trial in trials]
        quadratic = Regression(trials, lifts, self._subspace.components.dtype, settings.alpha)
        if settings.landmarks:
            errors = quadratic.errors if quadratic.helps else quadratic.errors_before
            choice = choose_landmarks(trials, lifts, errors, settings)
            if choice is not None and self._is_worthwhile(choice.regression, choice.count):
                return self._with_landmarks(choice)
        if not self._is_worthwhile(quadratic):
            return None
        fit = self._from_trial(quadratic)
        if fit is None:
            lift = self._final_quadratic()
            fit = lift, quadratic.refit(lift, self._residuals.pairs(self._final_rows))
        return FittedDecoder(self._residuals.decoder(*fit, quadratic.alpha), quadratic.ratios)

    def _with_landmarks(self, choice: LandmarkFit) -> FittedDecoder:
        regression, residuals, rows = choice.regression, self._residuals, self._final_rows
        fit = self._from_trial(regression)
        if fit is None:
            pairs = self._for_trials(self._subspace).pairs(rows)
            layout = LandmarkSpace.of(
                pairs, self._final_quadratic(), choice.count, self._settings.seed
            )
            if rows.sparse_matrix is None:
                sketch = SketchedResiduals(self._subspace, self._settings.seed)
                axes = sketch.leading_axes(rows, _LEFT_OUT * float(np.median(regression.errors)))
                if axes is not None:
                    residuals = Residuals(self._subspace, axes, self._settings.device)
            lift = layout.lift(choice.count)
            fit = lift, regression.refit(lift, residuals.pairs(rows))
        decoder = residuals.decoder(*fit, regression.alpha)
        return FittedDecoder(decoder, regression.ratios, choice.distances)

    def _is_worthwhile(self, regression: Regression, n_landmarks: int = 0) -> bool:
        """A decoder must gain more, the more its weights outnumber the data's own values.

        That happens with sparse rows. A given strength is always used.
        """
        rows = self._rows
        n_weights = min(self._size.features + n_landmarks, rows.n) * rows.d
        cost = n_weights / (rows.n * rows.as_stored().stored_width)
        return self._settings.alpha is not None or regression.pays_for(cost)

    def _from_trial(self, regression: Regression) -> tuple[Lift, Array] | None:
        """The trial's own lift and weights, where they can serve as the final ones."""
        is_small = len(self._held_out) <= _SMALL_SHARE * self._rows.n
        if self._is_sketched or not (self._on_final_axes and is_small):
            return None
        if self._settings.alpha is None:
            return regression.first_fit()
        return regression.extend(self._residuals.pairs(self._rows.picked(self._held_out)))

    def _final_quadratic(self) -> Lift:
        return self._size.make_lift(self._for_trials(self._subspace).pairs(self._final_rows))

    def _for_trials(self, axes: Subspace) -> Residuals:
        if self._is_sketched:
            return SketchedResiduals(axes, self._settings.seed)
        if axes is self._subspace:
            return self._residuals
        return Residuals(axes, None, self._settings.device)
