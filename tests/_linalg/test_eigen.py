import numpy as np
import pytest
from numpy.testing import assert_allclose

from quadpca._data.types import FLOAT32, FLOAT64
from quadpca._linalg.eigen import eigenpairs, square_root
from quadpca._linalg.lanczos import leading_eigenpairs


@pytest.mark.parametrize("unit", [1, 1e60])
def test_a_large_eigenproblem_in_float32_finds_planted_axes(unit):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((1200, 3)))[0]
    values, vectors = eigenpairs(unit * (axes * [9, 4, 1]) @ axes.T, FLOAT32)
    assert_allclose(values[:4] / unit, [9, 4, 1, 0], atol=1e-4)
    assert_allclose(np.abs(vectors[:3] @ axes), np.eye(3), atol=1e-4)


SPECTRA = {
    "falling": 1 / np.arange(1, 401) ** 2,
    "steep": 0.1 ** np.minimum(np.arange(400), 99),
    "in pairs": np.repeat(0.5 ** np.arange(200), 2),
    "one huge": np.append(1e7, 0.7 ** np.arange(399)),
    "short of rank": np.append([3, 2, 1], np.zeros(397)),
    "flat": np.linspace(1.1, 1, 400),
    "repeated": np.append(np.full(12, 2.0), 0.7 ** np.arange(388)),
    "zero": np.zeros(400),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_leading_pairs_are_the_planted_ones(name):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400)))[0]
    planted = 1e-70 * SPECTRA[name]
    matrix = (axes * planted) @ axes.T
    values, vectors = leading_eigenpairs(matrix, 6, FLOAT64)
    rounding = 1e-12 * planted[0]
    assert len(vectors) == (400 if name == "flat" else 6)
    assert_allclose(values[:6], planted[:6], rtol=0, atol=rounding)
    assert_allclose(values.sum(), planted.sum(), rtol=0, atol=rounding)
    assert_allclose(vectors[:6] @ matrix, values[:6, None] * vectors[:6], rtol=0, atol=rounding)
    root = square_root(matrix)
    assert_allclose(root @ root.T, matrix, rtol=0, atol=rounding)
