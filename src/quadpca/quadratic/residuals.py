"""The pairs that a decoder is fitted to: whitened scores, and residuals in the cheapest form.

Each class describes a residual by `width` numbers, and turns the weights that were fitted to those
numbers into a decoder of the d columns.
"""

from typing import Any

import numpy as np
from scipy import sparse

from quadpca._data.devices import beside, placed, to_device
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.sources import dense
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.krylov import KrylovSpectrum
from quadpca._linalg.landmarks import WithLandmarks
from quadpca._linalg.lift import Lift, Squares
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.spectrum import Spectrum, WideSpectrum, orthonormal_completion
from quadpca._linalg.subspace import Subspace
from quadpca._linalg.sums import gram
from quadpca.quadratic.decoder import Decoder

_SKETCH_WIDTH = 1024  # keeps the squared length of any one residual to about 4%


class Residuals:
    """Residuals in the d columns, or as coordinates on `other_axes`.

    A residual is orthogonal to the q axes, so the other axes describe it in q fewer numbers.
    """

    def __init__(
        self, subspace: Subspace, other_axes: Array | None = None, device: str | None = None
    ) -> None:
        self.subspace = subspace
        self._other_axes = other_axes
        self.width = subspace.d if other_axes is None else len(other_axes)
        dtype = subspace.components.dtype
        self._placed = placed(subspace, device, dtype)
        if other_axes is not None:
            self._axes = to_device(np.vstack([subspace.components, other_axes]), device, dtype)

    @staticmethod
    def cheapest(
        spectrum: Spectrum, subspace: Subspace, features: int, device: str | None
    ) -> "Residuals":
        """Return the form that suits these rows, and a decoder with so many features."""
        q, d = subspace.q, subspace.d
        if isinstance(spectrum, KrylovSpectrum) and spectrum.rows.sparse_matrix is not None:
            return SparseResiduals(subspace)
        if spectrum.is_complete and isinstance(spectrum, WideSpectrum):
            return WideResiduals(spectrum, subspace)
        # The other axes save q weights for each feature, but each of them takes d values.
        are_smaller = spectrum.is_complete and features * q > (d - q) * d
        return Residuals(subspace, spectrum.axes(q, d) if are_smaller else None, device)

    def prepare(self, X: Array) -> tuple[Array, Array]:
        """Return a block's whitened scores Z and its residuals E."""
        subspace, q = self._placed, self.subspace.q
        X = beside(X, subspace.components, np.result_type(X, self.subspace.components))
        if self._other_axes is None:
            T, E = subspace.split(X)
        else:
            C = subspace.standardise(X) @ self._axes.T
            T, E = C[:, :q], C[:, q:]
        return T * subspace.whitening, E

    def pairs(self, rows: Rows) -> Pairs:
        return Pairs(rows, self.prepare, self.subspace.q, self.width)

    def decoder(self, lift: Lift, weights: Array, alpha: float) -> Decoder:
        """Return the decoder that has these weights, which were fitted to `pairs`."""
        dtype = self.subspace.components.dtype
        landmarks = None
        if isinstance(lift, WithLandmarks):
            weights, landmarks, lift = lift.unmixed(weights), lift.landmarks, lift.quadratic
        weights, axes = self._stored(weights)
        return Decoder(
            self.subspace.whitening,
            lift.directions if isinstance(lift, Squares) else None,
            np.ascontiguousarray(weights, dtype),
            None if axes is None else np.array(axes, dtype, order="C"),
            alpha,
            landmarks,
        )

    def _stored(self, weights: Array) -> tuple[Array, Array | None]:
        """Return the decoder's W and V."""
        return weights, self._other_axes


class WideResiduals(Residuals):
    """Residuals of n < d rows, in the n coordinates that their spectrum has already found.

    `pairs` always gives those of all the training rows, and never reads the d columns.
    """

    def __init__(self, spectrum: WideSpectrum, subspace: Subspace) -> None:
        super().__init__(subspace)
        self._spectrum = spectrum
        self.width = spectrum.rows.n - subspace.q
        self._coordinates = spectrum.coordinates()
        self._coordinates[:, : subspace.q] = subspace.all_scores(spectrum.rows)

    def pairs(self, rows: Rows) -> Pairs:
        q, whitening = self.subspace.q, self.subspace.whitening
        coordinates = Rows(self._coordinates, weights=self._spectrum.rows.weights_in())
        return Pairs(coordinates, lambda C: (C[:, :q] * whitening, C[:, q:]), q, self.width)

    def _stored(self, weights: Array) -> tuple[Array, Array | None]:
        q, P = self.subspace.q, self.subspace.components
        # Storing W V saves a product in each decoding, which is worth a fifth more bytes.
        as_product = len(weights) <= 1.2 * self.width
        vectors = self._spectrum.combine(weights if as_product else np.eye(self.width), q)
        # Rounding leaves the weak axes not quite orthogonal to the first q.
        for vector, overlap in zip(vectors, vectors @ P.T, strict=True):
            vector -= overlap @ P
        return (vectors, None) if as_product else (weights, vectors)


class SparseResiduals(Residuals):
    """A stand-in for the residuals of wide sparse rows, which would be dense.

    A residual is a linear function of (x, 1), and a ridge's weights are linear in its targets. So
    (x, 1) can be the target, and that function is then applied to the weights.
    """

    def pairs(self, rows: Rows) -> Pairs:
        return Pairs(rows.as_stored(), self.prepare, self.subspace.q, self.width + 1)

    def prepare(self, X: Any) -> tuple[Array, Array]:
        ones = sparse.csr_array(np.ones((X.shape[0], 1), X.dtype))
        return self.subspace.scores(X) * self.subspace.whitening, sparse.hstack([X, ones], "csr")

    def _stored(self, weights: Array) -> tuple[Array, Array | None]:
        subspace = self.subspace
        weights, of_ones = np.ascontiguousarray(weights[:, :-1]), weights[:, -1]
        for span in spans(len(weights), block_rows(subspace.d, least=16)):
            centred = (weights[span] - np.outer(of_ones[span], subspace.mean)) / subspace.units
            weights[span] = centred - centred @ subspace.components.T @ subspace.components
        return weights, None


class SketchedResiduals(Residuals):
    """A count sketch of the residuals: their columns, with random signs, added up into a few.

    It keeps lengths and angles on average, so it ranks decoders as the whole residuals would. It
    serves only for choices, and cannot give a decoder.
    """

    def __init__(self, subspace: Subspace, seed: int) -> None:
        super().__init__(subspace)
        rng, d, dtype = np.random.default_rng(seed), subspace.d, subspace.components.dtype
        self.width = min(_SKETCH_WIDTH, d)
        places = np.arange(d), rng.permutation(d) % self.width
        sketch = sparse.csr_array((rng.choice([-1.0, 1.0], d), places), (d, self.width))
        self._of_axes = (subspace.components @ sketch).astype(dtype)
        self._of_rows = (sparse.diags_array(1 / subspace.units) @ sketch).astype(dtype)
        self._of_mean = (subspace.mean @ self._of_rows).astype(dtype)

    def pairs(self, rows: Rows) -> Pairs:
        return super().pairs(rows.as_stored())

    def prepare(self, X: Array) -> tuple[Array, Array]:
        T = self.subspace.scores(X)
        E = dense(X @ self._of_rows) - self._of_mean - T @ self._of_axes
        return T * self.subspace.whitening, E

    def leading_axes(self, rows: Rows, tolerance: float) -> Array | None:
        """Return a few axes that hold the residuals to within a mean square of `tolerance`.

        The sketch shows how many are needed, and which mixtures of rows lie along them. The result
        is None if that is over half of the sketch's width.
        """
        subspace = self.subspace
        _, sketch = self.pairs(rows).sample(4 * self.width, seed=0)
        values, mixes = eigenpairs(gram(sketch.astype(FLOAT64)) / len(sketch))
        count = max(int(np.sum(np.cumsum(values[::-1]) > tolerance)), 1)
        if 2 * count > self.width:
            return None
        mixes = mixes[:count].astype(sketch.dtype)

        def along_mixes(X: Array) -> Array:
            return (mixes @ self.prepare(X)[1].T) @ subspace.split(X)[1]

        spanned = rows.random_subset(len(sketch)).sum(along_mixes, block_rows(rows.d, least=count))
        both = np.vstack([subspace.components, spanned])
        return orthonormal_completion(both, len(both))[subspace.q :]
