"""What the decoder is fitted to: whitened scores and residuals."""

import numpy as np

from quadpca._core.ridge import Pairs
from quadpca._core.rows import Rows
from quadpca._core.spectrum import Spectrum, WideSpectrum
from quadpca._core.subspace import Subspace
from quadpca._core.types import Array


class Residuals:
    """The whitened scores and residuals of a spectrum's rows, in the cheapest coordinates.

    A residual is orthogonal to the q leading axes, so the others describe it in q fewer numbers.
    That pays when the lift is large, and always when n < d.
    """

    def __init__(self, spectrum: Spectrum, subspace: Subspace, rotate: bool = False) -> None:
        self.spectrum, self.subspace = spectrum, subspace
        q, d = subspace.q, subspace.d
        self.width = d - q if rotate else d
        self._axes = None
        if rotate:
            dtype = subspace.components.dtype
            self._axes = np.vstack([subspace.components, spectrum.axes(q, d)], dtype=dtype)

    def prepare(self, X: Array) -> tuple[Array, Array]:
        if self._axes is None:
            T, E = self.subspace.split(X)
        else:
            T, E = np.hsplit(self.subspace.standardise(X) @ self._axes.T, [self.subspace.q])
        return T * self.subspace.whitening, E

    def pairs(self, rows: Rows) -> Pairs:
        return Pairs(rows, self.prepare, self.subspace.q, self.width)

    def place(self, weights: Array) -> tuple[Array, Array | None]:
        """A decoder's weights and axes, from weights fitted to `prepare`'s residuals."""
        return weights, None if self._axes is None else self._axes[self.subspace.q :].copy()


class WideResiduals(Residuals):
    """For n < d: the training rows' coordinates are known already, and stand in for the rows."""

    def __init__(self, spectrum: WideSpectrum, subspace: Subspace) -> None:
        super().__init__(spectrum, subspace)
        q = subspace.q
        self.width = spectrum.rows.n - q
        self._coordinates = spectrum.coordinates()
        self._coordinates[:, :q] = np.vstack(list(spectrum.rows.map(subspace.scores)))

    def pairs(self, rows: Rows) -> Pairs:
        q, whitening = self.subspace.q, self.subspace.whitening
        coordinates = Rows(self._coordinates)
        return Pairs(coordinates, lambda C: (C[:, :q] * whitening, C[:, q:]), q, self.width)

    def place(self, weights: Array) -> tuple[Array, Array | None]:
        q, P = self.subspace.q, self.subspace.components
        fold_in = len(weights) <= 1.2 * self.width
        vectors = self.spectrum.combine(weights if fold_in else np.eye(self.width), q)
        vectors -= (vectors @ P.T) @ P
        return (vectors, None) if fold_in else (weights, vectors)
