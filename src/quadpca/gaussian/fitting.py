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
from quadpca.gaussian.counts import best_filler, likeliest_count
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, condensed, converge, noise_floor, starting_point
from quadpca.gaussian.mixture import Mixture

_SAMPLE_ROWS = 20_000  # settle a count or a start, which more rows would hardly change
_SAMPLE_VALUES = 2**25  # 256 MB


@dataclass(frozen=True)
class GaussianFit:
    gaussian: Annotated[Gaussian, Key("gaussian")]
    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]
    # of each EM iteration; empty for the closed form
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]


def fit_gaussian(
    rows: Rows,
    n_components: float | None,
    groups: Array | None,
    max_iter: int,
    tol: float,
    seed: int = 0,
    is_diagonal: bool = False,
) -> GaussianFit:
    """`is_diagonal` gives each column its own noise."""
    if not is_diagonal:
        with suppress(GapError):  # so that complete data pays for no search
            return _closed_form(replace(rows, allow_nan=False), n_components, groups, seed)
    standard = Standardisation(unit_variance=is_diagonal)
    return _by_em(rows, n_components, groups, standard, Stopping(max_iter, tol), seed)


def _closed_form(
    rows: Rows, n_components: float | None, groups: Array | None, seed: int
) -> GaussianFit:
    count = _count(n_components)
    spectrum = decompose(rows, CENTRED, count)
    q = counted(count, spectrum.variances)
    only_limits = groups is None and n_components is not None
    if only_limits and (fold := training_fold(spectrum, q, LEAST_HELD_OUT, seed)):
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


def _count(n_components: float | None) -> Count:
    """How many axes to find. To choose among them takes all."""
    if n_components is None:
        return len
    return int(n_components) if n_components >= 1 else VarianceShare(n_components)


def _by_em(
    rows: Rows,
    n_components: float | None,
    groups: Array | None,
    standard: Standardisation,
    stopping: Stopping,
    seed: int,
) -> GaussianFit:
    sample, groups = sample_with_groups(rows, groups, seed)
    some, means, count = rows.drawn(len(sample), seed), observed_means(rows), _count(n_components)
    filled = some.through(lambda X: np.where(np.isnan(X), means, X))
    start = decompose(filled, standard, count)
    if n_components is None:
        first, widening = best_filler(sample, start, groups, seed)
    else:
        first, widening = starting_point(start, counted(count, start.variances)), 1.0
    fitted, log_likelihoods = converge(
        condensed(rows), Mixture.of(first), stopping, noise_floor(start)
    )
    stopping.warn_if_cut_short(log_likelihoods)
    # The count that fills best may be so large that maximum likelihood leaves too little noise.
    gaussian = fitted.gaussians[0]
    gaussian = replace(gaussian, noise_variance=gaussian.noise_variance * widening).leading(first.q)
    calibration = calibrate_gaussian(gaussian, sample, groups, seed)
    return GaussianFit(gaussian, gaussian.subspace, calibration, log_likelihoods)


def calibrate_gaussian(
    gaussian: Gaussian, X: Array, groups: Array | None, seed: int
) -> Calibration:
    """T² and SPE of the Gaussian's own rows when they are held out, with any gaps drawn from it."""
    rng = np.random.default_rng(seed)
    parts = np.array_split(X, len(X) // gaussian.block_rows + 1)
    completed = np.vstack([gaussian.draw_gaps(part, rng) for part in parts])
    standardised = Rows(completed / gaussian.subspace.units)
    return _closed_form(standardised, gaussian.q, groups, seed).calibration


def sample_with_groups(rows: Rows, groups: Array | None, seed: int) -> tuple[Array, Array | None]:
    """As many rows as choices are made on, and their groups."""
    count = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // rows.d, 1000))
    chosen, sample = sample_every_column(rows, count, seed)
    return sample, None if groups is None else groups[chosen]


def sample_every_column(rows: Rows, count: int, seed: int = 0) -> tuple[Array, Array]:
    """Row numbers, and those rows. A rare column that they all miss gets its mean, once."""
    chosen = rows.by_weight(rows.sample_numbers(count, seed))
    sample = np.array(rows.gathered(chosen).read())
    missed = np.isnan(sample).all(axis=0)
    if missed.any():
        sample[0, missed] = observed_means(rows)[missed]
    return chosen, sample


def observed_means(rows: Rows) -> Array:
    """The mean of each column's observed cells, of which each must have one."""
    means = column_means(rows)
    if np.isnan(means).any():
        raise ValueError(
            f"Column {np.argmax(np.isnan(means))} of X (counting from 0) is NaN in all {rows.n} "
            "rows, and each column needs at least 1 value. Drop the column."
        )
    return means
