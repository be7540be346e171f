"""Fill each gap from the rest of its row, and say how far off the fill may be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.gaussian.base import GaussianModel
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.mixture_pca import MixturePCA
from quadpca.gaussian.probabilistic import ProbabilisticPCA
from quadpca.quadratic.estimator import QuadraticPCA

Estimator: TypeAlias = ProbabilisticPCA | MixturePCA | QuadraticPCA

LEAST_CELLS = 20  # fewer cells than this say too little about a column


@dataclass(frozen=True)
class Imputer:
    """Fills gaps with the mean of its models' fills. Observed cells never change."""

    models: Sequence[Estimator | Mixture]  # all of one kind
    units: Array | float = 1.0  # the models see X / units
    corrections: Array | float = 1.0  # see `deviation_corrections`

    @property
    def method(self) -> str:
        """The name of the estimator that has this kind of model."""
        model = self.models[0]
        if isinstance(model, Mixture):
            return "MixturePCA" if len(model) > 1 else "ProbabilisticPCA"
        return type(model).__name__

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
        self,
        answer: Callable[[Estimator | Mixture, Array], Array],
        models: Sequence[Estimator | Mixture],
        X: Array,
    ) -> Array:
        """The mean of `answer(model, X)` over the models, in X's units. Complete rows get 0."""
        mean, has_gaps = np.zeros(X.shape), np.isnan(X).any(axis=1)
        if has_gaps.any():
            gappy = X[has_gaps] / self.units
            mean[has_gaps] = sum(answer(model, gappy) for model in models) / len(models)
        return mean * self.units


def deviation_corrections(errors: Array, expected: Array) -> Array:
    """For each column, the factor that makes a model's `expected` deviations match its `errors`.

    Only hidden cells count: the others have an error of NaN or a deviation of 0. Each factor is
    drawn towards the whole table's, so a column with few hidden cells follows the other columns.
    """
    tested = (expected > 0) & ~np.isnan(errors)
    if tested.sum() < LEAST_CELLS:
        return np.ones(errors.shape[1])
    squares = np.divide(errors, expected, out=np.zeros(errors.shape), where=tested) ** 2
    counts = tested.sum(axis=0)
    overall = squares.sum() / counts.sum()
    return np.sqrt((squares.sum(axis=0) + LEAST_CELLS * overall) / (counts + LEAST_CELLS))


def _fills(model: Estimator | Mixture, X: Array) -> Array:
    if isinstance(model, Mixture):
        return model.over(Rows(X, allow_nan=True), Mixture.impute)
    return np.asarray(model.impute(X))


def _expected_deviations(model: Estimator | Mixture, X: Array) -> Array:
    """The standard deviation that the model itself gives each fill."""
    if isinstance(model, GaussianModel):
        return model.impute(X, return_std=True)[1]
    if isinstance(model, Mixture):
        rows = Rows(X, allow_nan=True)
        return model.over(rows, lambda mixture, block: mixture.impute_with_deviations(block)[1])
    return _manifold_deviations(model, X)


def _manifold_deviations(model: QuadraticPCA, X: Array) -> Array:
    """On a manifold, a gap's distribution has no closed form.

    So these are the deviations of probabilistic PCA on the same axes, with its noise lowered by as
    much as the manifold lowers the error of held-out rows.
    """
    manifold, columns = model._fitted().manifold, model._fitted().columns
    subspace = manifold.subspace
    gaussian = Gaussian.around(subspace)
    plane_error, manifold_error = manifold.calibration.mean_errors()
    if manifold.curve_fills_gaps and 0 < manifold_error < plane_error:
        noise = gaussian.noise_variance * manifold_error / plane_error
        gaussian = replace(gaussian, noise_variance=noise)
    standardised = subspace.standardise(columns.narrow(X))
    deviations = _expected_deviations(Mixture.of(gaussian), standardised) * subspace.units
    return columns.widen(deviations, np.nan)
