"""A fitted quadratic model in its user's terms: all of their columns, and their unit of scores."""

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
    """`manifold` sees only the used `columns`, and scores that are never whitened."""

    manifold: Annotated[Manifold, Key("surface")]
    n_rows: Annotated[float, Key("rows_of_axes")]  # with weights, their sum
    columns: Annotated[Columns, Key("columns")] = ALL_COLUMNS
    whiten: Annotated[bool, Key("whiten")] = False

    @cached_property
    def density(self) -> ManifoldDensity:
        return ManifoldDensity(self.manifold, self.n_rows)

    @cached_property
    def score_units(self) -> Array:
        """What each score is divided by. The floor is scikit-learn's."""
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
        """With `gains` None, each row's gain comes from its scores."""
        return self.columns.restore(self.manifold.decode(self._plain(scores), gains, device))

    def reconstruct(self, rows: Rows, device: str | None = None) -> Array:
        return self.columns.restore(self.manifold.reconstruct(self.columns.rows(rows), device))

    def gains(self, scores: Rows) -> Array:
        gains = np.empty(scores.n, scores.dtype)
        self._plain(scores).fill(
            (gains,), lambda T, _: (self.manifold.guard_gains(T),), self.manifold.block_rows
        )
        return gains

    def prepare(self, rows: Rows) -> Array:
        """The rows preprocessed, and with their gaps filled."""
        used = self.columns.rows(rows)
        out = np.empty((used.n, used.d), used.dtype)
        used.fill((out,), lambda block, _: (self.manifold.prepare(block),))
        return self.columns.merge(out, rows)

    def jacobian(self, scores: Rows) -> Array:
        subspace, decoder = self.manifold.subspace, self.manifold.decoder
        slopes = np.tile(subspace.components.astype(scores.dtype), (scores.n, 1, 1))
        if decoder is not None:
            slopes += decoder.slopes(self._plain(scores).read())
        if subspace.scale is not None:
            slopes *= subspace.scale
        return self.columns.widen(slopes).mT * self.score_units

    def _whitened(self, T: Array) -> Array:
        if self.whiten:
            T /= self.score_units
        return T

    def _plain(self, scores: Rows) -> Rows:
        if not self.whiten:
            return scores
        return Rows(scores.read() * self.score_units.astype(scores.dtype))
