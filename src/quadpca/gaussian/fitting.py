"""The fit of probabilistic PCA: the number of components, then the closed form or EM."""

import warnings
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.checks import count_components
from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import Fold, calibrate, choose_held_out, make_folds
from quadpca._linalg.spectrum import CENTRED, Spectrum, decompose
from quadpca._linalg.subspace import Subspace, orient, squared_norms
from quadpca.gaussian.distribution import Gaussian, least_noise
from quadpca.gaussian.em import em_steps

_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 2**26


@dataclass(frozen=True)
class Density:
    gaussian: Annotated[Gaussian, Key("gaussian")]
    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]
    # of each EM iteration; empty for the closed form
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]


def fit_density(
    rows: Rows, n_components: float | None, groups: Array | None, max_iter: int, tol: float
) -> Density:
    means, has_gaps = column_means(rows)
    if not has_gaps:
        return _closed_form(rows, n_components, groups)

    # Gaps filled with the column means give EM its start.
    count = min(rows.n, _SAMPLE_ROWS, max(_SAMPLE_VALUES // rows.d, 1000))
    chosen = np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False))
    sample, groups = rows.take(chosen), None if groups is None else groups[chosen]
    start = decompose(Rows(np.where(np.isnan(sample), means, sample)), CENTRED, lambda _: 1)
    if n_components is None:
        q = _likeliest_count_with_gaps(sample, start, groups)
    else:
        q = count_components(n_components, start.variances)
    model, history = _converge(rows, _start(start, q), max_iter, tol)
    if len(history) == max_iter:
        warnings.warn(
            f"EM had not converged to tol={tol} after max_iter={max_iter} iterations. "
            "Raise max_iter, or lower n_components.",
            ConvergenceWarning,
            stacklevel=3,
        )
    model, subspace = _principal_form(model)

    rng = np.random.default_rng(0)
    parts = np.array_split(sample, len(sample) // model.block_rows + 1)
    completed = Rows(np.vstack([model.draw_gaps(part, rng) for part in parts]))
    return Density(model, subspace, _closed_form(completed, q, groups).calibration, history)


def _closed_form(rows: Rows, n_components: float | None, groups: Array | None) -> Density:
    def count(variances: Array) -> int:
        return len(variances) if n_components is None else count_components(n_components, variances)

    spectrum = decompose(rows, CENTRED, count)
    q = count(spectrum.variances)
    folds = list(make_folds(spectrum, choose_held_out(rows, spectrum.subspace(1), groups), q))
    if n_components is None:
        q = _likeliest_count(folds, rows.d)
    calibration = calibrate(folds, [fold.subspace(q) for fold in folds])
    subspace = spectrum.subspace(q)
    return Density(Gaussian.most_likely(spectrum, subspace), subspace, calibration, np.empty(0))


def _likeliest_count(folds: list[Fold], d: int) -> int:
    """Every q at once: along the principal axes, the likelihood is a running sum."""
    most = min((min(fold.spectrum.rows.n - 2, d - 1) for fold in folds), default=0)
    if most < 2:
        return 1
    discarded = d - np.arange(1, most + 1)
    scores = []
    for fold in folds:
        values = fold.spectrum.variances
        floor = max(least_noise(values[0]), fold.spectrum.noise_floor)
        noise = np.maximum(np.cumsum(values[::-1])[::-1][1 : most + 1] / discarded, floor)
        values = np.maximum(values[:most], floor)
        T, E = fold.subspace(most).split(fold.test.astype(FLOAT64))
        later = np.cumsum(np.insert(T[:, :0:-1] ** 2, 0, squared_norms(E), axis=1), axis=1)[:, ::-1]
        inside = np.cumsum(T**2 / values + np.log(values), axis=1)
        scores.append(-0.5 * (inside + later / noise + discarded * np.log(noise)))
    return _simplest_of_the_best(np.vstack(scores)) + 1


def _likeliest_count_with_gaps(X: Array, start: Spectrum, groups: Array | None) -> int:
    """Fit generously, score each truncation on held-out rows, and widen until one is enough."""
    held_out = choose_held_out(start.rows, start.subspace(1), groups)
    if not held_out:
        return 1
    train, test = np.delete(X, held_out[0], axis=0), X[held_out[0][:1000]]
    train[:2] = np.where(np.isnan(train).all(axis=0), start.mean, train[:2])
    d, limit = X.shape[1], max(min(len(train) - 2, X.shape[1] - 1), 1)
    most = min(8, limit)
    while True:
        fitted, _ = _converge(Rows(train, True), _start(start, most), 30, 1e-4)
        W, counts = _principal_form(fitted)[0].W, np.unique(np.geomspace(1, most, 48).round())
        scores = []
        for q in counts.astype(int):
            noise = fitted.noise_variance + np.sum(W[:, q:] ** 2) / max(d - q, 1)
            scores.append(Gaussian(fitted.mean, W[:, :q], noise).posterior(test).log_likelihoods)
        best = int(counts[_simplest_of_the_best(np.column_stack(scores))])
        if best < 0.8 * most or most == limit:
            return best
        most = min(2 * most, limit)


def _simplest_of_the_best(scores: Array) -> int:
    """The first column whose mean is within one standard error of the highest."""
    behind = scores[:, [scores.mean(axis=0).argmax()]] - scores
    return int(np.argmax(behind.mean(axis=0) <= behind.std(axis=0) / np.sqrt(len(scores))))


def _start(spectrum: Spectrum, q: int) -> Gaussian:
    """The closed form, kept off σ² = 0, where EM cannot move."""
    model = Gaussian.most_likely(spectrum, spectrum.subspace(q))
    return replace(
        model, noise_variance=max(model.noise_variance, 1e-3 * spectrum.variances.mean())
    )


def _converge(rows: Rows, model: Gaussian, max_iter: int, tol: float) -> tuple[Gaussian, Array]:
    history: list[float] = []
    for latest, log_likelihood in track(islice(em_steps(rows, model), max_iter), "EM", max_iter):
        gain = log_likelihood - history[-1] if history else np.inf
        if gain >= 0:  # only rounding, on noiseless data, can make it otherwise
            model = latest
            history.append(log_likelihood)
        if gain < tol:
            break
    return model, np.array(history)


def _principal_form(model: Gaussian) -> tuple[Gaussian, Subspace]:
    """The same distribution with orthogonal columns in W, as the closed form has them."""
    axes, lengths, _ = np.linalg.svd(model.W, full_matrices=False)
    axes, variances = orient(axes.T), lengths**2 + model.noise_variance
    total = float(lengths @ lengths + len(model.W) * model.noise_variance)
    subspace = Subspace(model.mean, None, axes, variances, variances**-0.5, total)
    return Gaussian(model.mean, axes.T * lengths, model.noise_variance), subspace


def column_means(rows: Rows) -> tuple[Array, bool]:
    """The mean of each column's observed cells, and whether any cell is missing."""

    def sums(X: Array) -> Array:
        observed = ~np.isnan(X)
        if observed.all():
            return np.stack([X.sum(axis=0, dtype=FLOAT64), np.full(X.shape[1], len(X))])
        return np.stack([np.where(observed, X, 0).sum(axis=0, dtype=FLOAT64), observed.sum(axis=0)])

    totals, counts = rows.sum(sums)
    if not counts.all():
        raise ValueError(
            f"Column {np.argmin(counts)} of X (counting from 0) is NaN in all {rows.n} rows, "
            "and each column needs at least 1 value. Drop the column."
        )
    return totals / counts, bool(counts.min() < rows.n)
