"""A fitted model as an explicit polynomial, for reduced-order models."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.memory import require_memory
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.lift import Products
from quadpca.quadratic.autoencoder import Autoencoder


@dataclass(frozen=True)
class Polynomial:
    """x̂(t) = reference + basis·t + constant + linear·t + quadratic·(tᵢtⱼ for i ≤ j).

    Everything is in the data's own units, with t as `transform` gives it. The products run as
    `numpy.triu_indices(q)` gives them: t₀t₀, t₀t₁, …, t₁t₁, …. The last three terms are r(t).

    Attributes
    ----------
    reference, constant : (d,)
    basis : (d, q)
        Orthonormal under the column weights, unless the scores are whitened.
    linear : (d, q)
    quadratic : (d, q(q + 1)/2)
    """

    reference: Array
    basis: Array
    constant: Array
    linear: Array
    quadratic: Array

    @classmethod
    def of(cls, model: Autoencoder) -> Self:
        subspace, decoder = model.manifold.subspace, model.manifold.decoder
        units = model.score_units
        q, d, m = subspace.q, subspace.d, Products(subspace.q).size
        require_memory(24 * m * d, f"An operator of {d:,} × {m:,}", "Use decode and jacobian.")
        if decoder is not None and decoder.landmarks is not None:
            raise ValueError(
                "A decoder with landmarks is not a polynomial. Use decode(T, 1) and jacobian(T), "
                "or fit with `n_landmarks=0`."
            )
        terms = np.zeros((m, d))
        if decoder is not None:
            # The decoder takes y = (1, z), which is (1, t) times these factors.
            stretch = np.append(1, subspace.whitening * units)
            terms = decoder.quadratic.on_monomials(decoder.weights.astype(FLOAT64))
            terms = terms * np.outer(stretch, stretch)[np.triu_indices(q + 1)][:, None]
            terms = terms if decoder.axes is None else terms @ decoder.axes
        terms = model.columns.widen(terms * subspace.units)
        basis = model.columns.widen(subspace.components * subspace.units).T * units
        reference = model.columns.restore(subspace.mean)
        return cls(reference, basis, terms[0], terms[1 : q + 1].T, terms[q + 1 :].T)
