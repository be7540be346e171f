import numpy as np
import pytest
from numpy.testing import assert_allclose

from quadpca._linalg.lift import Products, Squares


@pytest.mark.parametrize("q", [1, 2, 3, 7, 20, 33])
def test_fourth_moments_and_kernel_agree_with_the_features(q):
    Z = np.random.default_rng(q).standard_normal((50, q)) + 0.3
    lift = Products(q)
    features, moments = lift.with_moments(Z)
    assert_allclose(features, lift(Z))
    expected = features @ features.T
    assert_allclose(np.triu(lift.gram(moments)), np.triu(expected), atol=1e-9)
    assert_allclose(lift.kernel(Z[:9], Z), features[:, :9].T @ features, atol=1e-9)
    assert 0.5 < lift.trace(moments) / np.trace(expected) < 3


def test_products_are_in_the_documented_order():
    assert_allclose(
        Products(2)(np.array([[2.0, 3.0]])).ravel(), [1, 2, 3, 3 / 2**0.5, 6, 8 / 2**0.5]
    )


def test_products_are_orthonormal_for_gaussian_scores():
    features = Products(3)(np.random.default_rng(0).standard_normal((200_000, 3)))
    assert_allclose(features @ features.T / 200_000, np.eye(10), atol=0.03)


def test_squares():
    features = Squares(np.array([[0.6, 0.0, 0.8]]))(np.array([[2.0, 3.0]]))
    assert_allclose(features.ravel(), [1, 2, 3, 8])
