"""Pick the model that fills a table's gaps best, and measure how far off its fills are."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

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
from quadpca.quadratic.estimator import QuadraticPCA

Filler: TypeAlias = ProbabilisticPCA | MixturePCA | QuadraticPCA

_SAMPLE_VALUES = 2**22  # that the chosen model is fitted on
_TRIAL_ROWS = 4000  # rank the models as more would
_MIXED_ROWS = 20_000  # give each Gaussian well over a thousand
_HIDDEN_SHARE = 0.1
# Of EM. Fills settle long before the likelihood does, and a mixture's likelihood creeps on.
_TOLERANCE = 1e-3
_MIXTURE_TOLERANCE = 1e-2
# Past these, one model would take many times as long as the rest of the command.
_MOST_DOUBLED_Q = 48
_MOST_CURVED_Q = 24
_MOST_MIXED_Q = 12
_MOST_MIXTURES = 12
_LIKE_SPREADS = 2  # columns within this factor of each other gain too little from scaling to try
_STARTS = 4  # on digits, the mean of four mixtures' fills has 8% less error than one's
_LEAST_CELLS = 20  # hidden ones, for their errors to say as much as the model does


@dataclass(frozen=True)
class Imputer:
    """Fitted models of one kind, whose fills are averaged. Observed cells never change."""

    models: list[Filler]
    units: Array | float = 1.0  # the models see X / units
    corrections: Array | float = 1.0  # for each column, true errors over those the models expect

    @property
    def method(self) -> str:
        return type(self.models[0]).__name__

    @property
    def components(self) -> int:
        return self.models[0].n_components_

    @property
    def mixtures(self) -> int:
        return getattr(self.models[0], "n_mixtures_", 1)

    def fill(self, batch: Array) -> Array:
        X = Rows(batch, allow_nan=True).read()
        filled = np.mean([model.impute(X / self.units) for model in self.models], axis=0)
        return np.where(np.isnan(X), filled * self.units, X).astype(X.dtype)

    def deviations(self, batch: Array) -> Array:
        """The standard deviation of each fill's error, and 0 for an observed cell."""
        X = Rows(batch, allow_nan=True).read()
        expected = [_expected_deviations(model, X / self.units) for model in self.models]
        return (np.mean(expected, axis=0) * self.units * self.corrections).astype(X.dtype)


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

    def fitted(self, model: Filler, units: Array | float) -> Imputer:
        return Imputer([model.fit(self.gappy / units)], units)

    def best(self, imputers: list[Imputer]) -> Imputer:
        """The first that no other clearly beats.

        Errors are in each column's own spread, so that all columns count, and are not squared, so
        that a few wild cells do not decide.
        """
        errors = (np.abs(each.fill(self.gappy) - self.sample) / self.spreads for each in imputers)
        return imputers[first_near_best([np.nansum(each, axis=1) for each in errors])]

    def corrected(self, imputer: Imputer) -> Imputer:
        """With deviations that match its errors here. A column with few cells follows the rest."""
        expected = imputer.deviations(self.gappy)
        tested = (expected > 0) & ~np.isnan(self.sample)
        if tested.sum() < _LEAST_CELLS:
            return imputer
        errors = imputer.fill(self.gappy) - self.sample
        squares = np.divide(errors, expected, out=np.zeros(errors.shape), where=tested) ** 2
        counts = tested.sum(axis=0)
        usual = squares.sum() / counts.sum()
        ratios = (squares.sum(axis=0) + _LEAST_CELLS * usual) / (counts + _LEAST_CELLS)
        return replace(imputer, corrections=np.sqrt(ratios))


def choose_imputer(X: Any, n_components: int | None, scale: bool | None) -> Imputer:
    """Probabilistic PCA, a mixture or a curve: whichever best fills cells hidden from all fits.

    With `scale` None, the same test decides whether to give each column unit variance.
    """
    rows = replace(as_rows(X), allow_nan=True)
    sample = _sampled(rows, max(_SAMPLE_VALUES // rows.d, 2000))
    trial = Trial.of(_sampled(sample, _TRIAL_ROWS).read())
    scalings = _scalings(scale, trial.spreads)
    plane = trial.best(
        [trial.fitted(ProbabilisticPCA(n_components, tol=_TOLERANCE), units) for units in scalings]
    )
    mixtures = [trial.fitted(model, plane.units) for model in _mixtures(n_components, plane)]
    models = _rivals(n_components, plane.components, trial.gappy)
    rivals = [trial.fitted(model, plane.units) for model in models]
    # A mixture goes first, since held-out likelihood has already preferred it to one Gaussian.
    candidates = [each for each in [*mixtures, plane, *rivals] if not _is_disguised_plane(each)]
    best = trial.corrected(trial.best(candidates))
    return replace(best, models=_refitted(best, sample))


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
    return Trial.of(rows.sample(_TRIAL_ROWS)).corrected(Imputer([model]))


def _sampled(rows: Rows, count: int) -> Rows:
    return Rows(sample_every_column(rows, count)[1].astype(FLOAT64), allow_nan=True)


def _scalings(scale: bool | None, spreads: Array) -> list[Array | float]:
    if scale is None and spreads.max() > _LIKE_SPREADS * spreads.min():
        return [1.0, spreads]
    return [spreads if scale else 1.0]


def _mixtures(given: int | None, plane: Imputer) -> list[Filler]:
    """One, unless it would be too slow. Left to choose, it starts from the plane's q."""
    if given and given > _MOST_MIXED_Q:
        return []
    q = given if plane.components <= _MOST_MIXED_Q else _MOST_MIXED_Q
    return [MixturePCA(q, max_mixtures=_MOST_MIXTURES, tol=_MIXTURE_TOLERANCE)]


def _rivals(given: int | None, q: int, X: Array) -> list[Filler]:
    """Other planes, since the likeliest q may not fill best, and curves, which need fewer."""
    fewer = {given or max(q // part, 1) for part in (1, 2, 4)}
    more = set() if given else {min(2 * q, most_with_gaps(X), len(X) // 2, _MOST_DOUBLED_Q)}
    planes = [count for count in sorted(fewer | more) if count not in (0, q)]
    curves = [count for count in sorted(fewer) if count <= _MOST_CURVED_Q and count < X.shape[1]]
    return [
        *(ProbabilisticPCA(count, tol=_TOLERANCE) for count in planes),
        *map(QuadraticPCA, curves),
    ]


def _is_disguised_plane(imputer: Imputer) -> bool:
    if isinstance(model := imputer.models[0], QuadraticPCA):
        return not model.curve_fills_gaps_
    return isinstance(model, MixturePCA) and model.n_mixtures_ == 1


def _refitted(chosen: Imputer, sample: Rows) -> list[Filler]:
    """The same sizes, with no cell hidden. Mixtures differ by start, so several are fitted."""
    if chosen.mixtures == 1:
        model = chosen.models[0].set_params(n_components=chosen.components)
        return [model.fit(sample.read() / chosen.units)]
    X = _sampled(sample, _MIXED_ROWS).read() / chosen.units
    mixture = partial(MixturePCA, chosen.components, chosen.mixtures, tol=_MIXTURE_TOLERANCE)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* of n_mixtures")  # the user asked for no count
        return [mixture(random_state=seed).fit(X) for seed in range(_STARTS)]


def _expected_deviations(model: Filler, X: Array) -> Array:
    """A curve has no density, so it borrows that of its plane, with its own error as the noise."""
    if isinstance(model, GaussianModel):
        return model._mixture.over(Rows(X, allow_nan=True), Mixture.deviations)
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
