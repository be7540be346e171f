"""What the decoder is fitted to: whitened scores and residuals, in the cheapest coordinates."""

import numpy as np

from quadpca._data.devices import beside, placed, to_device
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.lift import Lift, Squares
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.spectrum import Spectrum, WideSpectrum
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder


class Residuals:
    """A residual is orthogonal to the q axes, so the `others` describe it in q fewer numbers."""

    def __init__(
        self, subspace: Subspace, others: Array | None = None, device: str | None = None
    ) -> None:
        self.subspace = subspace
        self._others = others
        self._device = device
        self.width = subspace.d if others is None else len(others)
        dtype = subspace.components.dtype
        self._placed = placed(subspace, device, dtype)
        if others is not None:
            self._axes = to_device(np.vstack([subspace.components, others]), device, dtype)

    @staticmethod
    def cheapest(
        spectrum: Spectrum, subspace: Subspace, features: int, device: str | None
    ) -> "Residuals":
        q, d = subspace.q, subspace.d
        if spectrum.is_complete and isinstance(spectrum, WideSpectrum):
            return WideResiduals(spectrum, subspace)
        # Other axes save q weights for each feature, and take d values each.
        others_pay = spectrum.is_complete and features * q > (d - q) * d
        return Residuals(subspace, spectrum.axes(q, d) if others_pay else None, device)

    def prepare(self, X: Array) -> tuple[Array, Array]:
        subspace, q = self._placed, self.subspace.q
        X = beside(X, subspace.components, np.result_type(X, self.subspace.components))
        if self._others is None:
            T, E = subspace.split(X)
        else:
            C = subspace.standardise(X) @ self._axes.T
            T, E = C[:, :q], C[:, q:]
        return T * subspace.whitening, E

    def pairs(self, rows: Rows) -> Pairs:
        return Pairs(rows, self.prepare, self.subspace.q, self.width, self._device)

    def decoder(self, lift: Lift, weights: Array, alpha: float) -> Decoder:
        """From weights fitted to `pairs`."""
        dtype = self.subspace.components.dtype
        weights, axes = self._place(weights)
        return Decoder(
            self.subspace.whitening,
            lift.directions if isinstance(lift, Squares) else None,
            np.ascontiguousarray(weights, dtype),
            None if axes is None else np.array(axes, dtype, order="C"),
            alpha,
        )

    def _place(self, weights: Array) -> tuple[Array, Array | None]:
        return weights, self._others


class WideResiduals(Residuals):
    """For n < d: the training rows' n coordinates are known already, and stand in for the rows."""

    def __init__(self, spectrum: WideSpectrum, subspace: Subspace) -> None:
        super().__init__(subspace)
        self._spectrum = spectrum
        self.width = spectrum.rows.n - subspace.q
        self._coordinates = spectrum.coordinates()
        self._coordinates[:, : subspace.q] = np.vstack(list(spectrum.rows.map(subspace.scores, 16)))

    def pairs(self, rows: Rows) -> Pairs:
        q, whitening = self.subspace.q, self.subspace.whitening
        coordinates = Rows(self._coordinates)
        return Pairs(coordinates, lambda C: (C[:, :q] * whitening, C[:, q:]), q, self.width)

    def _place(self, weights: Array) -> tuple[Array, Array | None]:
        q, P = self.subspace.q, self.subspace.components
        fold_in = len(weights) <= 1.2 * self.width  # one product is worth a fifth more bytes
        vectors = self._spectrum.combine(weights if fold_in else np.eye(self.width), q)
        for vector, overlap in zip(vectors, vectors @ P.T, strict=True):
            vector -= overlap @ P
        return (vectors, None) if fold_in else (weights, vectors)
