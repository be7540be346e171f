"""Maximum likelihood for probabilistic PCA on rows with gaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca.gaussian.distribution import Gaussian, least_noise, unpack


@dataclass(frozen=True)
class Expectations:
    """Sums over rows under the posterior, with y = (1, z) and c = x − μ."""

    moments: Array  # (d + 1, ·) packed E[yyᵀ] over rows that have column j; last, over all rows
    cross: Array  # (d, 1 + q) cⱼ E[y]
    squares: float  # c² of every observed cell
    log_likelihood: float

    @classmethod
    def of(cls, model: Gaussian, X: Array) -> Self:
        posterior = model.posterior(X)
        observed = np.ones((len(X), X.shape[1] + 1))
        observed[:, :-1] = ~np.isnan(X)
        centred = np.subtract(X, model.mean, dtype=FLOAT64)
        np.putmask(centred, np.isnan(X), 0)
        Y = np.insert(posterior.means, 0, 1, axis=1)
        first, second = np.triu_indices(model.q)
        means = posterior.means
        products = posterior.covariances[:, first, second] + means[:, first] * means[:, second]
        return cls(
            observed.T @ np.hstack([Y, products]),
            centred.T @ Y,
            float(np.vdot(centred, centred)),
            float(posterior.log_likelihoods.sum()),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


def em_steps(rows: Rows, model: Gaussian) -> Iterator[tuple[Gaussian, float]]:
    """Yield ever more likely models, each with its mean log-likelihood, from `model` on."""
    require_memory(
        40 * rows.d * model.q**2,
        f"EM with {model.q} components and {rows.d:,} columns",
        "Lower n_components.",
    )
    while True:
        sums = rows.sum(partial(Expectations.of, model), model.block_rows, None, 8 * model.W.size)
        yield model, sums.log_likelihood / rows.n
        model = _maximise(model, sums)


def _maximise(model: Gaussian, sums: Expectations) -> Gaussian:
    """Regress each column on (1, z), then fold z's own fitted mean and covariance into μ and W.

    The second part is parameter expansion (Liu, Rubin and Wu). It keeps EM's guarantee, and
    removes its crawl in the scale of W when the noise is small.
    """
    moments = unpack(sums.moments, model.q + 1)
    by_column, overall = moments[:-1], moments[-1] / moments[-1, 0, 0]
    fitted = np.linalg.solve(by_column, sums.cross[..., None])[..., 0]
    noise = (sums.squares - np.vdot(fitted, sums.cross)) / by_column[:, 0, 0].sum()
    centre = overall[0, 1:]
    W = fitted[:, 1:] @ np.linalg.cholesky(overall[1:, 1:] - np.outer(centre, centre))
    mean = model.mean + fitted[:, 0] + fitted[:, 1:] @ centre
    return Gaussian(mean, W, max(float(noise), least_noise(float(np.vdot(W, W)))))
