import numpy as np
import pytest
from numpy.testing import assert_allclose

from quadpca._data.types import FLOAT32
from quadpca._linalg.spectrum import eigenpairs


@pytest.mark.parametrize("unit", [1, 1e60])
def test_a_large_eigenproblem_in_float32_finds_planted_axes(unit):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((1200, 3)))[0]
    values, vectors = eigenpairs(unit * (axes * [9, 4, 1]) @ axes.T, FLOAT32)
    assert_allclose(values[:4] / unit, [9, 4, 1, 0], atol=1e-4)
    assert_allclose(np.abs(vectors[:3] @ axes), np.eye(3), atol=1e-4)
