"""Choose the model that fills a table's gaps best, by testing each on hidden cells."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from quadpca._data.checks import check_n_components, check_several_rows
from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.hiding import hidden_cells
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import UNTIL_SETTLED, Stopping, converge_one
from quadpca.gaussian.fitting import fit_by_em, sample_every_column
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.starts import SPARE_ROWS, MixtureSample
from quadpca.imputation.imputer import Estimator, Imputer, deviation_corrections
from quadpca.imputation.readings import column_spreads
from quadpca.quadratic.estimator import QuadraticPCA

_TEST_ROWS = 4000  # enough to rank the models reliably
_HIDDEN_FOLDS = 10  # a tenth of the cells are hidden, which leaves the rows much as they are
_FINAL_VALUES = 2**22  # the winner is fitted on at most this many cells, which bounds the time
_FINAL_MIXTURE_ROWS = 20_000  # gives each Gaussian several hundred
_FEW_STEPS = Stopping(max_iter=15, tol=1e-3)  # for EM that starts from a fit of much the same rows
_TWO_STEPS = Stopping(max_iter=3, tol=0)  # the first iteration only scores the start
# With more components, a manifold or a mixture would take far longer than the rest of the command.
_MOST_COMPONENTS = 12
_MIXTURE_SIZES = (2, 4, 8, 16, 32)
# A mixture's cost is its rows times its Gaussians. These budgets set how many are averaged.
_TEST_BUDGET = 2**13
_FINAL_BUDGET = 2**21
_LIKE_SPREADS = 2  # columns whose spreads are within this factor gain too little from scaling
_LEAST_GAIN = 0.02  # over the plane: the best of several rivals can gain less by luck alone
_SCALING_COMPONENTS = 4  # of the models that decide whether to scale


@dataclass(frozen=True)
class _ScoredImputer:
    imputer: Imputer
    errors: Array  # of its fills of the hidden cells; 0 or NaN in every other cell


class _HiddenCellTest:
    """A sample of the table, and a copy of it in which some of the readings are hidden."""

    def __init__(self, sample: Array) -> None:
        self.sample = sample.astype(FLOAT64)
        self.spreads = column_spreads(self.sample)
        hidden = hidden_cells(sample.shape, _HIDDEN_FOLDS)
        first_readings = np.isnan(sample).argmin(axis=0)
        hidden[first_readings, np.arange(sample.shape[1])] = False  # so that no column is emptied
        self.gappy = np.where(hidden, np.nan, self.sample)  # this is all that the models see

    def score(self, imputer: Imputer) -> _ScoredImputer:
        return _ScoredImputer(imputer, imputer.fill(self.gappy) - self.sample)

    def best(self, candidates: list[_ScoredImputer], least_gain: float = 0) -> _ScoredImputer:
        """The first candidate that no other beats clearly, and by more than the share `least_gain`.

        Errors are in units of each column's spread, so that all columns count. They are not
        squared, so that a few wild cells do not decide.
        """
        losses = [np.nansum(np.abs(each.errors) / self.spreads, axis=1) for each in candidates]
        return candidates[first_near_best(losses, slack=least_gain * np.mean(losses[0]))]

    def corrected(self, scored: _ScoredImputer) -> Imputer:
        """The imputer, with deviations that match its errors on the hidden cells."""
        expected = scored.imputer.deviations(self.gappy)
        return replace(scored.imputer, corrections=deviation_corrections(scored.errors, expected))


def choose_imputer(X: Any, n_components: int | None, scale: bool | None) -> Imputer:
    """Probabilistic PCA, a manifold or mixtures: whichever fills hidden cells of X best.

    If `scale` is None, the same test decides whether to give each column unit variance.
    """
    rows = replace(as_rows(X), allow_nan=True)
    check_several_rows(rows)
    sample = _sampled(rows, max(_FINAL_VALUES // rows.d, _TEST_ROWS // 2))
    test = _HiddenCellTest(_sampled(sample, _TEST_ROWS).read())
    check_n_components(n_components, Rows(test.sample))

    # 1. Probabilistic PCA, which settles the units and q for the other models.
    units = _units(test, scale, n_components)
    plane = _plane(test, units, n_components)
    gaussian = _gaussian_of(plane.imputer)

    # 2. Its rivals, which must clearly beat it.
    manifolds = _manifolds(test, units, n_components, gaussian.q)
    mixed, n_gaussians = _best_mixtures(test, units, n_components, gaussian)
    best = test.best([plane, *manifolds, *([mixed] if mixed else [])], _LEAST_GAIN)

    # 3. The winner, fitted again on the larger sample with nothing hidden.
    models: list[Any]
    if best is plane:
        # The noise may not fall, or the deviations that were just tested would no longer hold.
        scaled = Rows(sample.read() / units, allow_nan=True)
        gaussian, _ = converge_one(scaled, gaussian, _FEW_STEPS, gaussian.noise_variance)
        models = [Mixture.of(gaussian)]
    elif best is mixed:
        scaled_rows = _sampled(sample, _FINAL_MIXTURE_ROWS).read() / units
        count = _affordable(_FINAL_BUDGET, rows.n, n_gaussians)
        clustered = MixtureSample.of(scaled_rows, gaussian, seed=0)
        models = _rough_mixtures(clustered, n_gaussians, best.imputer.components, count)
    else:
        models = [QuadraticPCA(best.imputer.components).fit(sample.read() / units)]
    return replace(test.corrected(best), models=models)


def saved_imputer(model: Any, X: Any) -> Imputer:
    """An imputer that uses a loaded model, with its deviations corrected on hidden cells of X."""
    if not isinstance(model, Estimator):
        raise ValueError(f"A {type(model).__name__} cannot impute. Use `quadpca fit --components`.")
    if isinstance(model, QuadraticPCA) and model._fitted().manifold.preprocessing:
        raise ValueError(
            "This model was fitted on preprocessed rows (SNV or Savitzky–Golay), so it cannot fill "
            "raw ones. Use a model without preprocessing, or none."
        )
    rows = replace(as_rows(X, model.n_features_in_), allow_nan=True)
    # The reader has matched the columns by name, and the blocks that follow are plain arrays.
    model.__dict__.pop("feature_names_in_", None)
    test = _HiddenCellTest(rows.sample(_TEST_ROWS))
    return test.corrected(test.score(Imputer([model])))


def _sampled(rows: Rows, count: int) -> Rows:
    return Rows(sample_every_column(rows, count)[1].astype(FLOAT64), allow_nan=True)


def _units(test: _HiddenCellTest, scale: bool | None, given_q: int | None) -> Array | float:
    """The columns' spreads if they are to be scaled, and otherwise 1.

    Units matter most to a model with few components, so a small and quick one decides.
    """
    spreads = test.spreads
    if scale is not None or spreads.max() <= _LIKE_SPREADS * spreads.min():
        return spreads if scale else 1.0
    q = given_q or min(_SCALING_COMPONENTS, len(spreads) // 2, len(test.sample) // 2)
    return test.best([_plane(test, 1.0, q), _plane(test, spreads, q)]).imputer.units


def _plane(test: _HiddenCellTest, units: Array | float, q: int | None) -> _ScoredImputer:
    stopping = _FEW_STEPS if q is None else UNTIL_SETTLED  # choosing q leaves a fit nearly settled
    gaussian, _ = fit_by_em(Rows(test.gappy / units, allow_nan=True), q, None, stopping)
    return test.score(Imputer([Mixture.of(gaussian)], units))


def _gaussian_of(plane: Imputer) -> Gaussian:
    (mixture,) = plane.models
    assert isinstance(mixture, Mixture)
    return mixture.gaussians[0]


def _manifolds(
    test: _HiddenCellTest, units: Array | float, given_q: int | None, plane_q: int
) -> list[_ScoredImputer]:
    """Quadratic models of the plane's q, and of a half and a quarter of it, which may be enough.

    A model that chose to fill gaps from its own plane is no rival, and is left out.
    """
    counts = {given_q or max(plane_q // part, 1) for part in (1, 2, 4)}
    most = 2 * _MOST_COMPONENTS if given_q else _MOST_COMPONENTS  # one model in place of three
    most = min(most, len(test.spreads) - 1)
    models = [QuadraticPCA(q).fit(test.gappy / units) for q in sorted(counts) if q <= most]
    return [test.score(Imputer([model], units)) for model in models if model.curve_fills_gaps_]


def _best_mixtures(
    test: _HiddenCellTest, units: Array | float, given_q: int | None, plane: Gaussian
) -> tuple[_ScoredImputer | None, int]:
    """The best average of mixtures, if any can be fitted, and the number of clusters in each.

    That number is doubled until two doublings in a row fail to improve the fills.
    """
    if plane.d < 2 or (given_q or 0) > _MOST_COMPONENTS:
        return None, 1
    sample = MixtureSample.of(test.gappy / units, plane, seed=0)
    q = min(plane.q, _MOST_COMPONENTS, plane.d - 1)
    best, best_size = None, 1
    for size in _MIXTURE_SIZES:
        # Clusters differ in size, so the average one must have twice the rows that it needs.
        if sample.rows.n < 2 * size * (q + SPARE_ROWS) or size > 4 * best_size:
            break
        count = _affordable(_TEST_BUDGET, sample.rows.n, size)
        latest = test.score(Imputer(_rough_mixtures(sample, size, q, count), units))
        if best is None or test.best([best, latest]) is latest:
            best, best_size = latest, size
    return best, best_size


def _rough_mixtures(sample: MixtureSample, size: int, q: int, count: int) -> list[Mixture]:
    """`count` mixtures, each with a probabilistic PCA for each of `size` k-means clusters.

    Each Gaussian sees only its own cluster, so K of them cost little more to fit than one. Any such
    mixture fills worse than one that EM has converged. But the errors differ from one clustering to
    the next, so the mean of a few such mixtures fills better.
    """
    return [sample.from_labels(labels, q, _TWO_STEPS) for labels in sample.clusterings(size, count)]


def _affordable(budget: int, n: int, n_gaussians: int) -> int:
    """How many mixtures of this size to average over n rows: from two to eight."""
    return min(max(budget // (n * n_gaussians), 2), 8)
