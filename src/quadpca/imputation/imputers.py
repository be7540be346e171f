"""Pick the model that fills a table's gaps best, and measure how far off its fills are."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca.gaussian.base import GaussianModel
from quadpca.gaussian.counts import most_with_gaps
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.fitting import sample_every_column
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.mixture_pca import MixturePCA
from quadpca.gaussian.probabilistic import ProbabilisticPCA
from quadpca.gaussian.starts import SPARE_ROWS, Sample
from quadpca.imputation.clustered import clustered_mixtures
from quadpca.quadratic.estimator import QuadraticPCA

Filler: TypeAlias = ProbabilisticPCA | MixturePCA | QuadraticPCA

_SAMPLE_VALUES = 2**22  # that the chosen model is fitted on
_TRIAL_ROWS = 4000  # rank the models as more would
_MIXED_ROWS = 20_000  # give each Gaussian several hundred
_HIDDEN_SHARE = 0.1
_TOLERANCE = 1e-3  # of EM: fills settle long before the likelihood does
_TRIAL_STEPS = 15  # of EM, which are enough to rank the planes
_LEAST_TRIED_Q = 8  # too few components can fill as badly as one does
# Past these, one model would take many times as long as the rest of the command.
_MOST_CURVED_Q = 12  # or twice that, if the user chose it
_MOST_MIXED_Q = 12
_MIXTURE_SIZES = (2, 4, 8, 16, 32)
# From two to eight mixtures are averaged: as many as this many pairs of a row and a Gaussian allow.
_TRIAL_PAIRS = 2**13
_FINAL_PAIRS = 2**21
_LIKE_SPREADS = 2  # columns within this factor of each other gain too little from scaling to try
_LEAST_CELLS = 20  # hidden ones, for their errors to say as much as the model does
_FAR_SPANS = 100  # a lone value that lies so far beyond the others decides its column's variance


@dataclass(frozen=True)
class Imputer:
    """Fills each gap from the rest of its row. Observed cells never change."""

    models: Sequence[Filler | Mixture]  # of one kind; their fills are averaged
    units: Array | float = 1.0  # the models see X / units
    corrections: Array | float = 1.0  # for each column, true errors over those the models expect
    clipping_cost: float = 1.0  # the error of fills kept within the readings' range, over their own

    @property
    def method(self) -> str:
        model = self.models[0]
        return (MixturePCA if isinstance(model, Mixture) else type(model)).__name__

    @property
    def components(self) -> int:
        model = self.models[0]
        return model.q if isinstance(model, Mixture) else model.n_components_

    @property
    def mixtures(self) -> int:
        model = self.models[0]
        return len(model) if isinstance(model, Mixture) else getattr(model, "n_mixtures_", 1)

    def fill(self, batch: Array) -> Array:
        X = Rows(batch, allow_nan=True).read()
        return np.where(np.isnan(X), self._mean(_fills, self.models, X), X).astype(X.dtype)

    def deviations(self, batch: Array) -> Array:
        """The standard deviation of each fill's error, and 0 for an observed cell."""
        X = Rows(batch, allow_nan=True).read()
        expected = self._mean(_expected_deviations, self.models[:2], X)  # more would say the same
        return (expected * self.corrections).astype(X.dtype)

    def _mean(
        self, answer: Callable[[Any, Array], Array], models: Sequence[Any], X: Array
    ) -> Array:
        """The models' mean answer in X's units, and 0 for a row without gaps."""
        mean, has_gaps = np.zeros(X.shape), np.isnan(X).any(axis=1)
        if has_gaps.any():
            gappy = X[has_gaps] / self.units
            mean[has_gaps] = sum(answer(model, gappy) for model in models) / len(models)
        return mean * self.units


@dataclass(frozen=True)
class Attempt:
    imputer: Imputer
    errors: Array  # of its fills in a trial; 0 or NaN in a cell that was not hidden


@dataclass(frozen=True)
class Trial:
    """A sample of the table, and the same with some more cells hidden, on which to test fills."""

    sample: Array
    gappy: Array
    spreads: Array  # of the columns

    @classmethod
    def of(cls, sample: Array) -> "Trial":
        sample = sample.astype(FLOAT64)
        observed = ~np.isnan(sample)
        hidden = np.zeros_like(observed)
        hidden[observed] = np.random.default_rng(0).random(observed.sum()) < _HIDDEN_SHARE
        hidden[observed.argmax(axis=0), np.arange(sample.shape[1])] = False  # empty no column
        columns = np.ma.masked_invalid(sample)
        varies = (columns.max(axis=0) > columns.min(axis=0)).filled(False)
        spreads = np.where(varies, columns.std(axis=0).filled(1), 1)
        return cls(sample, np.where(hidden, np.nan, sample), spreads)

    def fitted(self, model: Filler, units: Array | float) -> Attempt:
        return self.attempt(Imputer([model.fit(self.gappy / units)], units))

    def attempt(self, imputer: Imputer) -> Attempt:
        return Attempt(imputer, imputer.fill(self.gappy) - self.sample)

    def best(self, attempts: list[Attempt]) -> Attempt:
        """The first that no other clearly beats.

        Errors are in each column's own spread, so that all columns count, and are not squared, so
        that a few wild cells do not decide.
        """
        losses = [np.nansum(np.abs(each.errors) / self.spreads, axis=1) for each in attempts]
        return attempts[first_near_best(losses)]

    def corrected(self, attempt: Attempt) -> Imputer:
        """Its imputer, with deviations that match its errors here, and the cost of clipping."""
        expected = attempt.imputer.deviations(self.gappy)
        corrections = deviation_corrections(attempt.errors, expected)
        cost = self._clipping_cost(attempt.errors)
        return replace(attempt.imputer, corrections=corrections, clipping_cost=cost)

    def _clipping_cost(self, errors: Array) -> float:
        least, most = np.fmin.reduce(self.gappy), np.fmax.reduce(self.gappy)
        clipped_errors = np.clip(errors, least - self.sample, most - self.sample)
        free, clipped = (np.nansum((each / self.spreads) ** 2) for each in (errors, clipped_errors))
        return float(np.sqrt(clipped / free)) if free else 1.0


def deviation_corrections(errors: Array, expected: Array) -> Array:
    """Each column's errors over its expected deviations. One with few errors follows the rest."""
    tested = (expected > 0) & ~np.isnan(errors)
    if tested.sum() < _LEAST_CELLS:
        return np.ones(errors.shape[1])
    squares = np.divide(errors, expected, out=np.zeros(errors.shape), where=tested) ** 2
    counts = tested.sum(axis=0)
    usual = squares.sum() / counts.sum()
    return np.sqrt((squares.sum(axis=0) + _LEAST_CELLS * usual) / (counts + _LEAST_CELLS))


def choose_imputer(X: Any, n_components: int | None, scale: bool | None) -> Imputer:
    """Probabilistic PCA, a curve or mixtures: whichever best fills cells hidden from all fits.

    With `scale` None, the same test decides whether to give each column unit variance.
    """
    rows = replace(as_rows(X), allow_nan=True)
    sample = _sampled(rows, max(_SAMPLE_VALUES // rows.d, 2000))
    trial = Trial.of(_sampled(sample, _TRIAL_ROWS).read())

    scalings = _scalings(scale, trial.spreads)
    plane = trial.best([_best_plane(trial, units, n_components) for units in scalings])
    units, q = plane.imputer.units, plane.imputer.components
    curves = [trial.fitted(model, units) for model in _curves(n_components, q, rows.d)]
    best = trial.best([plane, *(each for each in curves if not _is_disguised_plane(each.imputer))])

    gaussian = plane.imputer.models[0]._mixture.gaussians[0]  # type: ignore[union-attr]
    mixed, size = _best_mixtures(trial, gaussian, units, n_components)
    if mixed is None or trial.best([best, mixed]) is best:
        if best is plane:  # its deviations must be corrected as they are once EM has settled
            best = trial.fitted(ProbabilisticPCA(q, tol=_TOLERANCE), units)
        imputer = trial.corrected(best)
        model: Any = imputer.models[0]
        return replace(imputer, models=[model.fit(sample.read() / units)])
    clustered = Sample.of(_sampled(sample, _MIXED_ROWS).read() / units, gaussian, seed=0)
    count = _affordable(_FINAL_PAIRS, rows.n, size)
    mixtures = clustered_mixtures(clustered, size, mixed.imputer.components, count)
    return replace(trial.corrected(mixed), models=mixtures)


def saved_imputer(model: Any, X: Any) -> Imputer:
    """A loaded model, with its deviations corrected on X."""
    if not isinstance(model, Filler):
        raise ValueError(f"A {type(model).__name__} cannot impute. Use `quadpca fit --components`.")
    if isinstance(model, QuadraticPCA) and model._as_manifold().preprocessing:
        raise ValueError(
            "This model was fitted on preprocessed rows (SNV or Savitzky–Golay), so it cannot fill "
            "raw ones. Use a model without preprocessing, or none."
        )
    rows = replace(as_rows(X, model.n_features_in_), allow_nan=True)
    model.__dict__.pop("feature_names_in_", None)  # matched already, and batches have none
    trial = Trial.of(rows.sample(_TRIAL_ROWS))
    return trial.corrected(trial.attempt(Imputer([model])))


def far_readings(X: Any) -> dict[int, float]:
    """For each column with gaps, its least or greatest value if that lies far from all the others.

    Such a value is usually a code for a failed reading, such as -9999.
    """
    rows = replace(as_rows(X), allow_nan=True)

    def bounds(leave_out: Array) -> Array:
        least = most = np.full(rows.d, np.nan)
        for block in rows.map(np.asarray):
            kept = np.where(block == leave_out, np.nan, block)
            least, most = np.fmin(least, np.fmin.reduce(kept)), np.fmax(most, np.fmax.reduce(kept))
        return np.array([least, most])

    gaps = sum(rows.map(lambda block: np.isnan(block).sum(axis=0)))
    is_tested = (gaps > 0) & (rows.n - gaps >= _LEAST_CELLS)
    found: dict[int, float] = {}
    for extreme in bounds(np.full(rows.d, np.nan)):
        least, most = bounds(leave_out=extreme)
        beyond, span = np.maximum(least - extreme, extreme - most), most - least
        is_far = is_tested & (span > 0) & (beyond > _FAR_SPANS * span)
        found |= {int(j): float(extreme[j]) for j in np.flatnonzero(is_far)}
    return found


def _sampled(rows: Rows, count: int) -> Rows:
    return Rows(sample_every_column(rows, count)[1].astype(FLOAT64), allow_nan=True)


def _scalings(scale: bool | None, spreads: Array) -> list[Array | float]:
    if scale is None and spreads.max() > _LIKE_SPREADS * spreads.min():
        return [1.0, spreads]
    return [spreads if scale else 1.0]


def _best_plane(trial: Trial, units: Array | float, given: int | None) -> Attempt:
    """Double q until the fills stop gaining, then try the counts halfway to the best's sides."""
    attempts: dict[int, Attempt] = {}

    def best_with(count: int) -> int:
        if count not in attempts:
            model = ProbabilisticPCA(count, tol=_TOLERANCE, max_iter=_TRIAL_STEPS)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                attempts[count] = trial.fitted(model, units)
        return trial.best([attempts[q] for q in sorted(attempts)]).imputer.components

    if given:
        return attempts[best_with(given)]
    most = max(min(most_with_gaps(trial.gappy), len(trial.gappy) // 2), 1)
    q = best = best_with(1)
    while q < min(max(2 * best, _LEAST_TRIED_Q), most):
        best = best_with(q := min(2 * q, most))
    for count in (max(3 * best // 4, 1), min(3 * best // 2, most)):
        best = best_with(count)
    return attempts[best]


def _best_mixtures(
    trial: Trial, plane: Gaussian, units: Array | float, given: int | None
) -> tuple[Attempt | None, int]:
    """Double the number of Gaussians while the fills gain. Gives the best, and its number."""
    if plane.d < 2 or (given or 0) > _MOST_MIXED_Q:
        return None, 1
    sample = Sample.of(trial.gappy / units, plane, seed=0)
    q = min(plane.q, _MOST_MIXED_Q, plane.d - 1)
    best, best_size = None, 1
    for size in _MIXTURE_SIZES:
        if sample.rows.n < 2 * size * (q + SPARE_ROWS) or size > 4 * best_size:
            break
        count = _affordable(_TRIAL_PAIRS, sample.rows.n, size)
        latest = trial.attempt(Imputer(clustered_mixtures(sample, size, q, count), units))
        if best is None or trial.best([best, latest]) is latest:
            best, best_size = latest, size
    return best, best_size


def _affordable(pairs: int, n: int, size: int) -> int:
    """How many mixtures of this size to average."""
    return min(max(pairs // (n * size), 2), 8)


def _curves(given: int | None, q: int, d: int) -> list[Filler]:
    """A curve needs fewer components than the plane's q."""
    counts = {given or max(q // part, 1) for part in (1, 2, 4)}
    most = min(2 * _MOST_CURVED_Q if given else _MOST_CURVED_Q, d - 1)
    return [QuadraticPCA(count) for count in sorted(counts) if count <= most]


def _is_disguised_plane(imputer: Imputer) -> bool:
    model = imputer.models[0]
    return isinstance(model, QuadraticPCA) and not model.curve_fills_gaps_


def _fills(model: Filler | Mixture, X: Array) -> Any:
    if isinstance(model, Mixture):
        return model.over(Rows(X, allow_nan=True), Mixture.impute)
    return model.impute(X)


def _expected_deviations(model: Filler | Mixture, X: Array) -> Array:
    """A curve has no density, so it borrows that of its plane, with its own error as the noise."""
    if isinstance(model, GaussianModel):
        model = model._mixture
    if isinstance(model, Mixture):
        return model.over(Rows(X, allow_nan=True), Mixture.deviations)
    manifold = model._as_manifold()
    subspace = manifold.subspace
    gaussian = Gaussian.around(subspace)
    plane_error, curve_error = manifold.calibration.mean_errors()
    if manifold.curve_fills_gaps and 0 < curve_error < plane_error:
        noise = gaussian.noise_variance * curve_error / plane_error
        gaussian = replace(gaussian, noise_variance=noise)
    standardised = Rows(subspace.standardise(X), allow_nan=True)
    deviations = Mixture.of(gaussian).over(standardised, Mixture.deviations)
    return deviations if subspace.scale is None else deviations * subspace.scale
