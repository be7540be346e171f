"""A fitted manifold as its user sees it: with all of their columns, and perhaps whitened scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.columns import ALL_COLUMNS, Columns
from quadpca.quadratic.density import ManifoldDensity
from quadpca.quadratic.manifold import Manifold


@dataclass(frozen=True)
class Autoencoder:
    """Converts between the user's rows and scores, and those of `manifold`.

    The manifold has only the used `columns`, and its scores are never whitened.
    """

    manifold: Annotated[Manifold, Key("surface")]
    n_rows: Annotated[float, Key("rows_of_axes")]  # that gave the axes, or the sum of their weights
    columns: Annotated[Columns, Key("columns")] = ALL_COLUMNS
    whiten: Annotated[bool, Key("whiten")] = False

    @cached_property
    def density(self) -> ManifoldDensity:
        return ManifoldDensity(self.manifold, self.n_rows)

    @cached_property
    def score_units(self) -> Array:
        """What each score is divided by. Tiny deviations are raised as scikit-learn raises them."""
        subspace = self.manifold.subspace
        dtype = subspace.components.dtype
        if not self.whiten:
            return np.ones(subspace.q, dtype)
        return np.maximum(np.sqrt(subspace.variances), np.finfo(dtype).eps).astype(dtype)

    def scores(self, rows: Rows, device: str | None = None) -> Array:
        return self._whitened(self.manifold.scores(self.columns.rows(rows), device))

    def encode(self, rows: Rows, device: str | None = None, refine: int = 0) -> tuple[Array, Array]:
        T, gains = self.manifold.encode(self.columns.rows(rows), device, refine)
        return self._whitened(T), gains

    def decode(self, scores: Rows, gains: Array | None, device: str | None = None) -> Array:
        """Return the rebuilt rows. If `gains` is None, the guard chooses them."""
        return self.columns.restore(self.manifold.decode(self._unwhitened(scores), gains, device))

    def reconstruct(self, rows: Rows, device: str | None = None) -> Array:
        return self.columns.restore(self.manifold.reconstruct(self.columns.rows(rows), device))

    def gains(self, scores: Rows) -> Array:
        """Return the gain that the guard gives each row."""
        gains = np.empty(scores.n, scores.dtype)
        self._unwhitened(scores).fill(
            (gains,), lambda T, _: (self.manifold.guard_gains(T),), self.manifold.block_rows
        )
        return gains

    def prepare(self, rows: Rows) -> Array:
        """Return the rows preprocessed, and with their gaps filled."""
        used = self.columns.rows(rows)
        out = np.empty((used.n, used.d), used.dtype)
        used.fill((out,), lambda block, _: (self.manifold.prepare(block),))
        return self.columns.merge(out, rows)

    def jacobian(self, scores: Rows) -> Array:
        """Return the derivative of the unguarded reconstruction at each row: (n, d, q)."""
        subspace, decoder = self.manifold.subspace, self.manifold.decoder
        slopes = np.tile(subspace.components.astype(scores.dtype), (scores.n, 1, 1))
        if decoder is not None:
            slopes += decoder.slopes(self._unwhitened(scores).read())
        if subspace.scale is not None:
            slopes *= subspace.scale
        return self.columns.widen(slopes).mT * self.score_units

    def _whitened(self, T: Array) -> Array:
        if self.whiten:
            T /= self.score_units
        return T

    def _unwhitened(self, scores: Rows) -> Rows:
        if not self.whiten:
            return scores
        return Rows(scores.read() * self.score_units.astype(scores.dtype))
