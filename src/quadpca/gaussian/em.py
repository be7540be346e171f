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
from quadpca.gaussian.distribution import Cells, Gaussian, Posterior, least_noise
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.symmetric import full_matrices, outer_products, solve, upper

_NEGLIGIBLE = 1e-12  # a row with less responsibility than this is left out of a Gaussian's sums
# In rows. A column that a Gaussian's rows never observe keeps its values, and others don't notice.
_INERTIA = 1e-8
_LEAST_OWN_NOISE = 1e-10  # of a column's variance


@dataclass(frozen=True)
class Stopping:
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


@dataclass(frozen=True)
class Expectations:
    """One Gaussian's sums over rows, weighted by responsibility. y = (1, z) and c = x − μ."""

    overall: Array  # the triangle of E[yyᵀ]
    by_column: Array  # the same over the rows that observe each column; one row if all are alike
    cross: Array  # (d, 1 + q): cⱼ E[y]
    squares: Array  # (d,): c² of each column's observed cells

    @classmethod
    def of(cls, gaussian: Gaussian, cells: Cells, posterior: Posterior, weights: Array) -> Self:
        counted = weights > _NEGLIGIBLE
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
class Totals:
    """What one pass over some rows gives."""

    expectations: list[Expectations]
    log_likelihood: float

    @classmethod
    def of(cls, mixture: Mixture, X: Array, counts: Array | None) -> Self:
        """`counts` are the rows' weights."""
        cells = Cells.of(X)
        inference = mixture.infer(cells)
        counts = np.ones(len(X)) if counts is None else counts
        each = zip(
            mixture.gaussians, inference.posteriors, inference.responsibilities.T, strict=True
        )
        expectations = [Expectations.of(g, cells, z, shares * counts) for g, z, shares in each]
        return cls(expectations, float(inference.log_likelihoods @ counts))

    def __add__(self, other: Self) -> Self:
        expectations = list(map(add, self.expectations, other.expectations))
        return type(self)(expectations, self.log_likelihood + other.log_likelihood)


def starting_point(spectrum: Spectrum, q: int) -> Gaussian:
    """The closed form, kept off σ² = 0, where EM cannot move. Scaled columns get diagonal noise."""
    subspace = spectrum.subspace(q)
    gaussian = Gaussian.most_likely(replace(subspace, scale=None), spectrum.rows.total_weight)
    noise = max(gaussian.noise_variance, 1e-3 * gaussian.total_variance / gaussian.d)
    return replace(gaussian, noise_variance=noise).scaled(subspace.scale)


def noise_floor(spectrum: Spectrum) -> float | Array:
    """For EM from `starting_point`. One column's own noise can fall to 0, and the likelihood with
    it grow without bound, as when a column is repeated."""
    return 0.0 if spectrum.scale is None else _LEAST_OWN_NOISE * spectrum.scale**2


def condensed(rows: Rows) -> Rows:
    """Rows on which EM for one Gaussian takes the same steps, and fewer of them if possible.

    Without gaps only the mean and the covariance count, and 2d rows can have both.
    """
    if rows.n <= 4 * rows.d:
        return rows
    try:
        scatter = Scatter.over(replace(rows, allow_nan=False), FLOAT64)
    except GapError:
        return rows
    units = np.sqrt(np.maximum(scatter.matrix.diagonal(), 0))
    units[units == 0] = 1
    values, axes = eigenpairs(scatter.matrix / np.outer(units, units))
    spokes = axes * units * np.sqrt(values * rows.d / scatter.n)[:, None]
    return Rows(scatter.mean + np.vstack([spokes, -spokes]))


def converge(
    rows: Rows, mixture: Mixture, stopping: Stopping, noise_floor: float | Array = 0.0
) -> tuple[Mixture, Array]:
    """The mixture that EM reaches from this one, and the mean log-likelihood at each iteration."""
    steps = islice(em_steps(rows, mixture, noise_floor), stopping.max_iter)
    history: list[float] = []
    for latest, log_likelihood in track(steps, "EM", stopping.max_iter):
        gain = log_likelihood - history[-1] if history else np.inf
        if gain >= 0:  # only rounding, on noiseless data, can make it otherwise
            mixture = latest
            history.append(log_likelihood)
        if gain < stopping.tol:
            break
    return mixture, np.array(history)


def em_steps(
    rows: Rows, mixture: Mixture, noise_floor: float | Array = 0.0
) -> Iterator[tuple[Mixture, float]]:
    """Yield ever more likely mixtures, each with its mean log-likelihood, from this one on."""
    sum_bytes = 4 * len(mixture) * rows.d * (mixture.q + 2) ** 2
    require_memory(
        10 * sum_bytes,
        f"EM with {mixture.q} components and {rows.d:,} columns",
        "Lower `n_components`.",
    )
    while True:
        totals = rows.weighted_sum(partial(Totals.of, mixture), mixture.block_rows, None, sum_bytes)
        yield mixture, totals.log_likelihood / rows.total_weight
        counts = np.array([sums.overall[0] for sums in totals.expectations]) + _INERTIA
        maximise = partial(_maximise, noise_floor=noise_floor)
        gaussians = tuple(map(maximise, mixture.gaussians, totals.expectations))
        mixture = Mixture(counts / counts.sum(), gaussians)


def _maximise(gaussian: Gaussian, sums: Expectations, noise_floor: float | Array) -> Gaussian:
    """Regress each column on (1, z), then fold z's own fitted mean and covariance into μ and W.

    The second part is parameter expansion (Liu, Rubin and Wu). It keeps EM's guarantee, and
    removes its crawl in the scale of W when the noise is small.
    """
    n_cells = gaussian.d * sums.by_column[:, 0].mean()
    if n_cells < 1:
        return gaussian
    present = np.column_stack([np.zeros(gaussian.d), gaussian.W])
    fitted, _, _ = solve(sums.by_column / _INERTIA, sums.cross / _INERTIA + present)
    left = sums.squares - np.vecdot(fitted, sums.cross + _INERTIA * (fitted - present))

    moments = full_matrices(sums.overall / sums.overall[0])
    centre = moments[0, 1:]
    # The last term outweighs rounding, which could make a spread of nothing negative.
    spread = moments[1:, 1:] - np.outer(centre, centre) + 1e-13 * np.diag(moments.diagonal()[1:])
    W = fitted[:, 1:] @ np.linalg.cholesky(spread)
    mean = gaussian.mean + fitted @ moments[0]
    if gaussian.is_diagonal:
        noises = (left + _INERTIA * gaussian.noise_variance) / (sums.by_column[:, 0] + _INERTIA)
        return Gaussian(mean, W, np.maximum(noises, noise_floor))
    noise = max(left.sum() / n_cells, noise_floor, least_noise(float(np.vdot(W, W))))
    return Gaussian(mean, W, float(noise))
