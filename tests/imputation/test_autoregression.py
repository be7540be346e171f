import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov
from scipy.signal import lfilter

from quadpca.imputation.autoregression import Autoregression
from tests.data import with_gaps

A = np.array([[0.5, 0.3, 0.0], [-0.2, 0.4, 0.1], [0.0, 0.3, 0.2]])
ROOT = np.array([[1.0, 0, 0], [0.5, 0.6, 0], [-0.3, 0.2, 0.4]])  # of the noise's covariance


def series(n):
    Z = np.random.default_rng(0).standard_normal((n, 3)) @ ROOT.T
    for t in range(1, n):
        Z[t] += A @ Z[t - 1]
    return Z


def planted(order):
    whitening = np.linalg.inv(ROOT)
    return np.array([whitening, -whitening @ A, *np.zeros((order - 1, 3, 3))])


def test_the_fit_finds_the_planted_filters():
    fitted = Autoregression.fit(series(40_000).reshape(2, -1, 3), order=2)
    assert_allclose(fitted.filters, planted(2), atol=0.05)


def test_a_short_wide_series_is_predicted_about_as_well_as_by_the_truth():
    noise = np.random.default_rng(0).standard_normal((1080, 30))
    Z = lfilter([1], [1, -0.9], noise, axis=0)
    now, before = Autoregression.fit(Z[None, :80], order=1).filters
    errors = Z[81:] + Z[80:-1] @ np.linalg.solve(now, before).T
    assert errors.std() < 1.25 * noise.std()


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_gaps_agree_with_conditioning_the_whole_gaussian(share):
    n = 90
    Z = with_gaps(series(n), share)
    Z[:2] = Z[40:60] = np.nan
    stationary = solve_discrete_lyapunov(A, ROOT @ ROOT.T)
    lagged = [np.linalg.matrix_power(A, lag) @ stationary for lag in range(n)]
    C = np.block(
        [[lagged[s - t] if s >= t else lagged[t - s].T for t in range(n)] for s in range(n)]
    )
    gap = np.isnan(Z).ravel()
    gain = np.linalg.solve(C[~gap][:, ~gap], C[~gap][:, gap]).T
    variances = np.diag(C[gap][:, gap] - gain @ C[~gap][:, gap])

    gaps = Autoregression(planted(4)).gaps(Z, np.random.default_rng(0))
    assert_allclose(gaps.means.ravel()[gap], gain @ Z.ravel()[~gap], atol=0.01)
    assert_allclose(gaps.deviations.ravel()[gap] ** 2, variances, rtol=0.01)
    assert np.std((gaps.draw - gaps.means).ravel()[gap] / variances**0.5) == pytest.approx(1, 0.25)
