"""The fit of probabilistic PCA: the number of components, then the closed form or EM."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from quadpca._data.rows import GapError, Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.columns import column_means
from quadpca._linalg.decomposition import Count, VarianceShare, counted, decompose
from quadpca._linalg.folds import (
    LEAST_HELD_OUT,
    calibrate,
    choose_held_out,
    make_folds,
    training_fold,
)
from quadpca._linalg.spectrum import CENTRED, Standardisation
from quadpca._linalg.subspace import Subspace
from quadpca.gaussian.best_filler import best_filler
from quadpca.gaussian.counts import likeliest_count
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, condensed, converge_one, least_own_noise, starting_point

# Sizes and starts are chosen on a sample, since more rows would hardly change them.
_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 2**25  # wide rows get a smaller sample, of 256 MB


@dataclass(frozen=True)
class GaussianFit:
    """What a `ProbabilisticPCA` stores."""

    gaussian: Annotated[Gaussian, Key("gaussian")]
    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]
    # The mean at each EM iteration; empty for the closed form
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]


def fit_gaussian(
    rows: Rows,
    n_components: float | None,
    groups: Array | None,
    stopping: Stopping,
    seed: int = 0,
    is_diagonal: bool = False,
) -> GaussianFit:
    """Fit in closed form, or by EM if the rows have gaps or each column has its own noise."""
    if not is_diagonal:
        with suppress(GapError):  # trying it saves complete rows a pass in search of gaps
            return _closed_form(replace(rows, allow_nan=False), n_components, groups, seed)
    gaussian, log_likelihoods = fit_by_em(rows, n_components, groups, stopping, seed, is_diagonal)
    stopping.warn_if_cut_short(log_likelihoods)
    calibration = calibrate_gaussian(gaussian, *sample_with_groups(rows, groups, seed), seed)
    return GaussianFit(gaussian, gaussian.subspace, calibration, log_likelihoods)


def _closed_form(
    rows: Rows, n_components: float | None, groups: Array | None, seed: int
) -> GaussianFit:
    count = _axes_to_find(n_components)
    spectrum = decompose(rows, CENTRED, count)
    q = counted(count, spectrum.variances)
    # With q given, held-out rows only calibrate the model, and training rows may do as well.
    only_calibrates = groups is None and n_components is not None
    if only_calibrates and (fold := training_fold(spectrum, q, LEAST_HELD_OUT, seed)):
        folds = [fold]
    else:
        held_out = choose_held_out(rows, spectrum.subspace(1), groups, seed=seed)
        folds = list(make_folds(spectrum, held_out, q))
    if n_components is None:
        q = likeliest_count(folds, rows.d)
    calibration = calibrate(folds, [fold.subspace(q) for fold in folds])
    subspace = spectrum.subspace(q)
    gaussian = Gaussian.most_likely(subspace, rows.total_weight)
    return GaussianFit(gaussian, subspace, calibration, np.empty(0))


def fit_by_em(
    rows: Rows,
    n_components: float | None,
    groups: Array | None,
    stopping: Stopping,
    seed: int = 0,
    is_diagonal: bool = False,
) -> tuple[Gaussian, Array]:
    """The Gaussian that EM reaches, and the mean log-likelihood at each iteration."""
    count = _axes_to_find(n_components)
    filled = filled_with(observed_means(rows), rows.random_subset(_sample_size(rows), seed))
    spectrum = decompose(filled, Standardisation(unit_variance=is_diagonal), count)
    if n_components is None:
        start, floor = best_filler(*sample_with_groups(rows, groups, seed), spectrum, seed)
    else:
        start = starting_point(spectrum, counted(count, spectrum.variances))
        floor = least_own_noise(spectrum)
    gaussian, log_likelihoods = converge_one(condensed(rows), start, stopping, floor)
    return gaussian.leading(gaussian.q), log_likelihoods  # which turns W onto the principal axes


def _axes_to_find(n_components: float | None) -> Count:
    """How many principal axes a fit needs. To choose q, it needs them all."""
    if n_components is None:
        return len
    return int(n_components) if n_components >= 1 else VarianceShare(n_components)


def calibrate_gaussian(
    gaussian: Gaussian, X: Array, groups: Array | None, seed: int
) -> Calibration:
    """T² and SPE of the rows X when they are held out of a fit of the Gaussian's size.

    Gaps are first filled with draws from the Gaussian. Their means would make the rows look tamer
    than they are.
    """
    rng = np.random.default_rng(seed)
    blocks = np.array_split(X, len(X) // gaussian.block_rows + 1)
    completed = np.vstack([gaussian.draw_gaps(block, rng) for block in blocks])
    standardised = Rows(completed / gaussian.subspace.units)
    return _closed_form(standardised, gaussian.q, groups, seed).calibration


def sample_with_groups(rows: Rows, groups: Array | None, seed: int) -> tuple[Array, Array | None]:
    """The sample of rows on which sizes and starts are chosen, and those rows' groups."""
    numbers, sample = sample_every_column(rows, _sample_size(rows), seed)
    return sample, None if groups is None else groups[numbers]


def _sample_size(rows: Rows) -> int:
    return min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // rows.d, LEAST_HELD_OUT))


def sample_every_column(rows: Rows, count: int, seed: int = 0) -> tuple[Array, Array]:
    """The numbers and the values of at most `count` rows, which have a value in every column.

    If the sample misses all of a column's values, its first row gets the column's mean.
    """
    numbers = rows.by_weight(rows.sample_numbers(count, seed))
    sample = np.array(rows.subset_in_memory(numbers).read())
    missed = np.isnan(sample).all(axis=0)
    if missed.any():
        sample[0, missed] = observed_means(rows)[missed]
    return numbers, sample


def filled_with(means: Array, rows: Rows) -> Rows:
    """The rows, with each gap at its column's entry in `means`."""
    return rows.through(lambda X: np.where(np.isnan(X), means, X))


def observed_means(rows: Rows) -> Array:
    """The mean of each column's observed cells. A column that has none is refused."""
    means = column_means(rows)
    if np.isnan(means).any():
        raise ValueError(
            f"Column {np.argmax(np.isnan(means))} of X (counting from 0) is NaN in all {rows.n} "
            "rows, and each column needs at least 1 value. Drop the column."
        )
    return means
