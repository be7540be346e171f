"""Maximum likelihood by EM, for a mixture or one Gaussian, on rows that may have gaps."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import add
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.memory import require_memory
from quadpca._data.progress import track
from quadpca._data.rows import GapError, Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.sums import Scatter
from quadpca._linalg.symmetric import full_matrices, outer_products, solve, upper
from quadpca.gaussian.distribution import Gaussian, MaskedBlock, Posterior, least_noise
from quadpca.gaussian.exact_em import exact_steps, has_exact_steps
from quadpca.gaussian.mixture import NEGLIGIBLE_SHARE, Mixture

# Each M step is drawn towards the present parameters, with the weight of this many rows. A column
# that a Gaussian's rows never observe then keeps its parameters, and no other column is affected.
_INERTIA = 1e-8
_LEAST_OWN_NOISE = 1e-10  # of a column's variance


@dataclass(frozen=True)
class Stopping:
    """When EM stops."""

    max_iter: int
    tol: float  # the least gain in the mean log-likelihood that is worth another iteration

    def warn_if_cut_short(self, log_likelihoods: Array) -> None:
        if len(log_likelihoods) == self.max_iter:
            warnings.warn(
                f"EM had not converged to tol={self.tol} after max_iter={self.max_iter} "
                "iterations. Raise max_iter, or lower n_components.",
                ConvergenceWarning,
                stacklevel=4,
            )


# For a fit that only fills gaps or labels rows. Those settle long before the likelihood does.
UNTIL_SETTLED = Stopping(max_iter=1000, tol=1e-3)


@dataclass(frozen=True)
class Expectations:
    """One Gaussian's sufficient statistics: sums over rows, weighted by its responsibilities.

    Below, y = (1, z) and c = x − μ.
    """

    overall: Array  # the triangle of E[yyᵀ]
    by_column: Array  # the same over the rows that observe each column; just one if there is no gap
    cross: Array  # (d, 1 + q): cⱼ E[y]
    squares: Array  # (d,): c² of each column's observed cells

    @classmethod
    def of(
        cls, gaussian: Gaussian, cells: MaskedBlock, posterior: Posterior, weights: Array
    ) -> Self:
        counted = weights > NEGLIGIBLE_SHARE
        rows = slice(None) if counted.all() else np.flatnonzero(counted)
        cells, weights = cells[rows], weights[rows]
        centred = cells.minus(gaussian.mean)
        Y = np.column_stack([np.ones(len(weights)), posterior.means[rows]])
        weighted = Y * weights[:, None]
        latent = slice(gaussian.q + 1, None)  # the part of y's triangle that is z's
        if cells.observed is None:
            overall = (weighted.T @ Y)[upper(gaussian.q + 1)]
            overall[latent] += weights.sum() * posterior.triangles[0]
            by_column = overall[None]
        else:
            moments = outer_products(Y)
            moments[:, latent] += posterior.triangles[rows]
            overall = weights @ moments
            by_column = (cells.observed.T * weights) @ moments
        return cls(overall, by_column, centred.T @ weighted, weights @ centred**2)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class _EStep:
    """The sums of an E step over some rows. Those of separate blocks can be added."""

    expectations: list[Expectations]
    log_likelihood: float

    @classmethod
    def of(cls, mixture: Mixture, X: Array, weights: Array | None) -> Self:
        cells = MaskedBlock.of(X)
        inference = mixture.infer(cells)
        weights = np.ones(len(X)) if weights is None else weights
        each = zip(
            mixture.gaussians, inference.posteriors, inference.responsibilities.T, strict=True
        )
        expectations = [Expectations.of(g, cells, z, shares * weights) for g, z, shares in each]
        return cls(expectations, float(inference.log_likelihoods @ weights))

    def __add__(self, other: Self) -> Self:
        expectations = list(map(add, self.expectations, other.expectations))
        return type(self)(expectations, self.log_likelihood + other.log_likelihood)


def starting_point(spectrum: Spectrum, q: int) -> Gaussian:
    """The closed-form fit, as a start for EM. A spectrum of scaled columns gives diagonal noise.

    σ² is at least a thousandth of a column's mean variance, because EM cannot move from σ² = 0.
    """
    subspace = spectrum.subspace(q)
    gaussian = Gaussian.most_likely(replace(subspace, scale=None), spectrum.rows.total_weight)
    noise = max(gaussian.noise_variance, 1e-3 * gaussian.total_variance / gaussian.d)
    return replace(gaussian, noise_variance=noise).scaled(subspace.scale)


def least_own_noise(spectrum: Spectrum) -> float | Array:
    """The noise floor for EM from `starting_point`: one for each column if the noise is diagonal.

    The noise of a column that the others explain, such as a copy, would otherwise fall to 0, and
    the likelihood would grow without bound.
    """
    return 0.0 if spectrum.scale is None else _LEAST_OWN_NOISE * spectrum.scale**2


def condensed(rows: Rows) -> Rows:
    """Fewer rows on which EM for one Gaussian takes the same steps, or else the same rows.

    Without gaps, EM sees only the rows' mean and covariance. Two rows on each principal axis, one
    on either side of the mean, reproduce both.
    """
    if rows.n <= 4 * rows.d:  # 2d rows would save less than half
        return rows
    try:
        scatter = Scatter.over(replace(rows, allow_nan=False), FLOAT64)
    except GapError:
        return rows
    units = np.sqrt(np.maximum(scatter.matrix.diagonal(), 0))
    units[units == 0] = 1
    values, axes = eigenpairs(scatter.matrix / np.outer(units, units))
    offsets = axes * units * np.sqrt(values * rows.d / scatter.n)[:, None]
    return Rows(scatter.mean + np.vstack([offsets, -offsets]))


def converge(
    rows: Rows, mixture: Mixture, stopping: Stopping, noise_floor: float | Array = 0.0
) -> tuple[Mixture, Array]:
    """The mixture that EM reaches from this one, and the mean log-likelihood at each iteration."""
    steps = islice(em_steps(rows, mixture, noise_floor), stopping.max_iter)
    history: list[float] = []
    for latest, log_likelihood in track(steps, "EM", stopping.max_iter):
        gain = log_likelihood - history[-1] if history else np.inf
        if gain >= 0:  # on noiseless data, rounding can lower the likelihood
            mixture = latest
            history.append(log_likelihood)
        if gain < stopping.tol:
            break
    return mixture, np.array(history)


def converge_one(
    rows: Rows, start: Gaussian, stopping: Stopping, noise_floor: float | Array
) -> tuple[Gaussian, Array]:
    """`converge` for a single Gaussian."""
    mixture, log_likelihoods = converge(rows, Mixture.of(start), stopping, noise_floor)
    return mixture.gaussians[0], log_likelihoods


def em_steps(
    rows: Rows, mixture: Mixture, noise_floor: float | Array = 0.0
) -> Iterator[tuple[Mixture, float]]:
    """Yield ever more likely mixtures, each with its mean log-likelihood, from this one on."""
    steps = exact_steps if has_exact_steps(rows, mixture) else _regression_steps
    return steps(rows, mixture, noise_floor)


def _regression_steps(
    rows: Rows, mixture: Mixture, noise_floor: float | Array
) -> Iterator[tuple[Mixture, float]]:
    """`em_steps` for any rows. Each M step regresses the columns on the scores."""
    sum_bytes = 4 * len(mixture) * rows.d * (mixture.q + 2) ** 2  # a float64 triangle to a column
    require_memory(
        10 * sum_bytes,  # with the workers' sums, and the temporaries of both steps
        f"EM with {mixture.q} components and {rows.d:,} columns",
        "Lower `n_components`.",
    )
    while True:
        e_step = rows.weighted_sum(partial(_EStep.of, mixture), mixture.block_rows, None, sum_bytes)
        yield mixture, e_step.log_likelihood / rows.total_weight
        counts = np.array([sums.overall[0] for sums in e_step.expectations]) + _INERTIA
        maximise = partial(_maximise, noise_floor=noise_floor)
        gaussians = tuple(map(maximise, mixture.gaussians, e_step.expectations))
        mixture = Mixture(counts / counts.sum(), gaussians)


def _maximise(gaussian: Gaussian, sums: Expectations, noise_floor: float | Array) -> Gaussian:
    """The M step: regress each column on (1, z), then fold z's mean and covariance into μ and W.

    The second part is parameter expansion (Liu, Rubin and Wu). The likelihood still never falls,
    and the scale of W converges far sooner when the noise is small.
    """
    n_cells = gaussian.d * sums.by_column[:, 0].mean()
    if n_cells < 1:  # the other Gaussians have taken all its rows
        return gaussian
    present = np.column_stack([np.zeros(gaussian.d), gaussian.W])
    fitted, _, _ = solve(sums.by_column / _INERTIA, sums.cross / _INERTIA + present)
    squared_errors = sums.squares - np.vecdot(fitted, sums.cross + _INERTIA * (fitted - present))

    moments = full_matrices(sums.overall / sums.overall[0])
    centre = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(centre, centre)
    covariance += 1e-13 * np.diag(moments.diagonal()[1:])  # or rounding could make it indefinite
    W = fitted[:, 1:] @ np.linalg.cholesky(covariance)
    mean = gaussian.mean + fitted @ moments[0]
    if gaussian.is_diagonal:
        n_observed = sums.by_column[:, 0] + _INERTIA
        noises = (squared_errors + _INERTIA * gaussian.noise_variance) / n_observed
        return Gaussian(mean, W, np.maximum(noises, noise_floor))
    noise = max(squared_errors.sum() / n_cells, noise_floor, least_noise(float(np.vdot(W, W))))
    return Gaussian(mean, W, float(noise))
