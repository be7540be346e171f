import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from quadpca._data.rows import Rows
from quadpca._linalg import ridge, sums
from quadpca._linalg.lift import Products
from quadpca._linalg.regression import best_strength, try_strength
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import SolverPrecision


def problem(n, q, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    Z, lift = rng.standard_normal((n, q)), Products(q)
    W = np.random.default_rng(99).standard_normal((lift.size, 4)) / lift.size**0.5
    E = lift(Z).T @ W + noise * rng.standard_normal((n, 4))
    return Z, E, Pairs(Rows(np.hstack([Z, E])), lambda X: (X[:, :q], X[:, q:]), q, 4)


@pytest.mark.parametrize("precision", SolverPrecision)
@pytest.mark.parametrize("n", [15, 5000])
def test_every_route_gives_the_ridge_solution_and_its_slope(n, precision):
    Z, E, pairs = problem(n, 6)
    system = build_system(Products(6), pairs, precision)

    def reference(alpha):
        return Ridge(alpha, fit_intercept=False).fit(Products(6)(Z).T, E).coef_.T

    coefficients, slope = system.solve(30.0)
    tolerance = 1e-5 if precision is SolverPrecision.SINGLE else 1e-8
    assert_allclose(system.weights(coefficients), reference(30), atol=tolerance)
    expected = (reference(30 * np.exp(1e-4)) - reference(30 * np.exp(-1e-4))) / 2e-4
    assert_allclose(system.weights(slope()), expected, atol=tolerance)


def test_tiled_products_and_factors(monkeypatch):
    monkeypatch.setattr(ridge, "TILE", 12)
    monkeypatch.setattr(sums, "TILE", 12)
    A = np.random.default_rng(0).standard_normal((60, 31))
    assert_allclose(sums.gram(A), A.T @ A)
    solution, _ = ridge._solve_shifted(np.triu(A.T @ A), A[:31], 2.0)
    assert_allclose((A.T @ A + 2 * np.eye(31)) @ solution, A[:31], atol=1e-10)


@pytest.mark.parametrize("noise", [1e-3, 0.1, 1, 4])
@pytest.mark.parametrize(("n", "q"), [(40, 5), (300, 24), (600, 24)])
def test_the_search_is_as_good_as_a_fine_grid(n, q, noise):
    system = build_system(Products(q), problem(n, q, noise)[2], SolverPrecision.DOUBLE)
    tests = [problem(300, q, noise, seed=1)[:2]]
    on_grid = min(try_strength([system], tests, a).error for a in np.geomspace(1e-5, 1e6, 34))
    assert best_strength([system], tests, system.weakest_alpha).error <= 1.01 * on_grid
