"""The probability density of a quadratic model.

r(t) is orthogonal to the axes, so subtracting g(t)·r(t) from a row changes neither its scores nor
any volume. Giving that straightened row probabilistic PCA's Gaussian makes an exact density:

    p(x) = N(t; 0, Λ) · N(e − g(t)·r(t); 0, σ²I)
"""

from functools import cached_property

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca.gaussian.distribution import Gaussian, most_likely_noise
from quadpca.quadratic.manifold import Manifold


class ManifoldDensity:
    """The density around `manifold`, whose axes were fitted to `n_rows` rows. `noise` is σ²."""

    def __init__(self, manifold: Manifold, n_rows: float) -> None:
        self._manifold = manifold
        subspace, (_, held_out_error) = manifold.subspace, manifold.calibration.mean_errors()
        # A decoder fits its training rows too well, so σ² is measured on held-out ones.
        self.noise = most_likely_noise(
            subspace, n_rows, None if manifold.decoder is None else held_out_error
        )
        self._n_rows = n_rows

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian.along(self._manifold.subspace, self._n_rows, self.noise)

    def log_likelihoods(self, rows: Rows) -> Array:
        """Return each row's log-likelihood.

        A row with gaps gets that of its observed cells, with r held at the imputed row's value.
        """

        def of_block(X: Array) -> Array:
            straightened = self._manifold.preprocessing(X)
            if self._manifold.decoder is not None:
                straightened = straightened - self._bend(self._manifold.prepare(X))
            return self._gaussian.posterior(straightened).log_likelihoods

        return np.concatenate(list(rows.map(of_block, self._manifold.block_rows)))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        X = self._gaussian.sample(n, rng)
        if self._manifold.decoder is not None:
            X += np.vstack(list(Rows(X).map(self._bend, self._manifold.block_rows)))
        return X.astype(self._manifold.subspace.components.dtype)

    def _bend(self, X: Array) -> Array:
        """Return g(t)·r(t), in the columns' own units."""
        subspace = self._manifold.subspace
        gains, R = self._manifold.guarded_residuals(subspace.scores(X))
        assert R is not None
        return np.multiply(gains[:, None], R, dtype=FLOAT64) * subspace.units
