"""The fit of probabilistic PCA: the number of components, then the closed form or EM."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from quadpca._data.checks import count_components
from quadpca._data.rows import GapError, Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import Fold, calibrate, choose_held_out, make_folds
from quadpca._linalg.spectrum import CENTRED, Count, Spectrum, counted, decompose
from quadpca._linalg.subspace import Subspace
from quadpca.gaussian.counts import likeliest_count, likeliest_count_with_gaps
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, converge, starting_point
from quadpca.gaussian.mixture import Mixture

_SAMPLE_ROWS = 20_000  # settle a count or a start, which more rows would hardly change
_SAMPLE_VALUES = 2**25  # 256 MB
_PLENTY = 1000  # rows to a column, from which training rows flatter a fit by under 1%
_TESTED_ROWS = 4000


@dataclass(frozen=True)
class Density:
    gaussian: Annotated[Gaussian, Key("gaussian")]
    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]
    # of each EM iteration; empty for the closed form
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]


def fit_density(
    rows: Rows,
    n_components: float | None,
    groups: Array | None,
    max_iter: int,
    tol: float,
    seed: int = 0,
) -> Density:
    try:  # so that complete data pays for no search
        return _closed_form(replace(rows, allow_nan=False), n_components, groups, seed)
    except GapError:
        pass
    return _by_em(rows, n_components, groups, Stopping(max_iter, tol), seed)


def _closed_form(
    rows: Rows, n_components: float | None, groups: Array | None, seed: int
) -> Density:
    count = _count(n_components)
    spectrum = decompose(rows, CENTRED, count)
    q = counted(count, spectrum.variances)
    folds = _folds(spectrum, q, groups, seed, n_components is None)
    if n_components is None:
        q = likeliest_count(folds, rows.d)
    calibration = calibrate(folds, [fold.subspace(q) for fold in folds])
    subspace = spectrum.subspace(q)
    return Density(Gaussian.most_likely(spectrum, subspace), subspace, calibration, np.empty(0))


def _count(n_components: float | None) -> Count:
    """How many axes to find. To choose among them takes all."""
    if n_components is None:
        return len
    return int(n_components) if n_components >= 1 else partial(count_components, n_components)


def _folds(
    spectrum: Spectrum, q: int, groups: Array | None, seed: int, choosing: bool
) -> list[Fold]:
    """Held-out rows, unless they would only set limits and the fit cannot have learnt them."""
    rows = spectrum.rows
    if groups is None and not choosing and rows.n >= _PLENTY * rows.d:
        tested = rows.sample_numbers(_TESTED_ROWS, seed)
        return [Fold(tested, tested, rows.take(tested), spectrum)]
    held_out = choose_held_out(rows, spectrum.subspace(1), groups, seed=seed)
    return list(make_folds(spectrum, held_out, q))


def _by_em(
    rows: Rows, n_components: float | None, groups: Array | None, stopping: Stopping, seed: int
) -> Density:
    sample, groups = sample_with_groups(rows, groups, seed)
    means = np.nanmean(sample, axis=0, dtype=FLOAT64)
    count = _count(n_components)
    start = decompose(Rows(np.where(np.isnan(sample), means, sample)), CENTRED, count)
    if n_components is None:
        q = likeliest_count_with_gaps(sample, start, groups, seed)
    else:
        q = counted(count, start.variances)
    fitted, log_likelihoods = converge(rows, Mixture.of(starting_point(start, q)), stopping)
    stopping.warn_if_cut_short(log_likelihoods)
    subspace = fitted.gaussians[0].subspace
    gaussian = fitted.gaussians[0].leading(q)
    calibration = calibrate_gaussian(gaussian, sample, groups, seed)
    return Density(gaussian, subspace, calibration, log_likelihoods)


def calibrate_gaussian(
    gaussian: Gaussian, X: Array, groups: Array | None, seed: int
) -> Calibration:
    """T² and SPE of the Gaussian's own rows when they are held out, with any gaps drawn from it."""
    rng = np.random.default_rng(seed)
    parts = np.array_split(X, len(X) // gaussian.block_rows + 1)
    completed = Rows(np.vstack([gaussian.draw_gaps(part, rng) for part in parts]))
    return _closed_form(completed, gaussian.q, groups, seed).calibration


def sample_with_groups(rows: Rows, groups: Array | None, seed: int) -> tuple[Array, Array | None]:
    """As many rows as choices are made on, and their groups."""
    count = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // rows.d, 1000))
    chosen, sample = sample_every_column(rows, count, seed)
    return sample, None if groups is None else groups[chosen]


def sample_every_column(rows: Rows, count: int, seed: int = 0) -> tuple[Array, Array]:
    """Row numbers, and those rows. A rare column that they all miss gets its mean, once."""
    chosen = rows.sample_numbers(count, seed)
    sample = np.array(rows.take(chosen))
    missed = np.isnan(sample).all(axis=0)
    if missed.any():
        sample[0, missed] = column_means(rows)[0][missed]
    return chosen, sample


def column_means(rows: Rows) -> tuple[Array, bool]:
    """The mean of each column's observed cells, and whether any cell is missing."""

    def sums(X: Array) -> Array:
        observed = ~np.isnan(X)
        return np.stack([np.where(observed, X, 0).sum(axis=0, dtype=FLOAT64), observed.sum(axis=0)])

    totals, counts = rows.sum(sums)
    if not counts.all():
        raise ValueError(
            f"Column {np.argmin(counts)} of X (counting from 0) is NaN in all {rows.n} rows, "
            "and each column needs at least 1 value. Drop the column."
        )
    return totals / counts, bool(counts.min() < rows.n)
