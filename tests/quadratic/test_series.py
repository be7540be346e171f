"""Rows in time order, and rows that are only sorted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d
from sklearn.datasets import load_digits, make_blobs

from quadpca import QuadraticPCA
from quadpca._data.rows import Rows
from quadpca._linalg.folds import outermost_runs
from quadpca._linalg.runs import with_duplicates_together
from tests.data import curved, errors
from tests.quadratic.test_snapshots import burgers_rate, burgers_run


def wandering(noise):
    """Independent smooth signals: there is no manifold to find."""
    rng = np.random.default_rng(0)
    signals = gaussian_filter1d(rng.standard_normal((4000, 40)), 60, axis=0, mode="wrap")
    return signals / signals.std() + noise * rng.standard_normal(signals.shape)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_series_reports_what_later_rows_get(noise):
    past, later = np.split(wandering(noise), 2)

    def reported_and_real(model):
        T = model.transform(later)
        real = errors(later, model.decode(T, 1)).sum() / errors(later, model.decode(T, 0)).sum()
        return model.held_out_error_ / model.held_out_pca_error_, real

    assert_allclose(reported_and_real(QuadraticPCA(8).fit(past)), 1, atol=0.2)
    reported, real = reported_and_real(QuadraticPCA(8, hold_out="rows").fit(past))
    assert reported < 0.3 < 1 < real


def test_drift_under_noise_is_a_series_too():
    noise = np.random.default_rng(1).standard_normal((4000, 6))
    drift = gaussian_filter1d(noise[:, :3].cumsum(axis=0), 30, axis=0)
    X = np.hstack([3 * drift / drift.std(axis=0), noise])
    assert QuadraticPCA(4).fit(X).held_out_runs_
    assert not QuadraticPCA(4).fit(np.random.default_rng(0).permutation(X)).held_out_runs_


def test_the_end_of_a_series_is_held_out_first():
    last, first = outermost_runs(np.arange(3000) // 150, least=1000)
    assert (last.min(), last.max(), first.min(), first.max()) == (2400, 2999, 0, 599)


def sorted_rows():
    digits, labels = load_digits(return_X_y=True)
    yield digits[np.argsort(labels)]
    for centres in (12, 60):
        yield make_blobs(1200, 30, centers=centres, cluster_std=0.3, shuffle=False, random_state=0)[
            0
        ]
    X = curved(1000)
    yield X[np.argsort(X[:, 0])]
    yield X[:200].repeat(5, axis=0)
    yield from (curved(n, d=5, seed=n) for n in range(20, 400, 40))


@pytest.mark.parametrize("X", list(sorted_rows()))
def test_sorted_rows_are_held_out_singly(X):
    default, single = (QuadraticPCA(4, hold_out=way).fit(X) for way in ("auto", "rows"))
    assert default.held_out_error_ == single.held_out_error_


def test_duplicates_join_the_run_of_the_first():
    X = np.array([[0.0], [1], [2], [0], [3], [2]])
    assert with_duplicates_together(np.arange(6) // 2, Rows(X), 0).tolist() == [0, 0, 1, 0, 2, 1]


@pytest.mark.parametrize("n_landmarks", [0, "auto"])
@pytest.mark.parametrize("groups", [None, np.repeat([0, 1, 2], 101)], ids=["runs", "groups"])
@pytest.mark.parametrize("q", range(6, 13))
def test_a_reduced_model_runs_and_beats_a_linear_basis(q, groups, n_landmarks):
    snapshots, truth = np.vstack([burgers_run(a) for a in (0.4, 0.6, 0.8)]), burgers_run(0.7)

    def error(model):
        def rate(_, t):
            J, u = model.jacobian(t[None])[0], model.decode(t[None], 1)[0]
            return np.linalg.lstsq(J, burgers_rate(u))[0]

        start = model.transform(truth[:1])[0]
        solved = solve_ivp(rate, (0, 0.5), start, t_eval=np.linspace(0, 0.5, 101), rtol=1e-4)
        return errors(truth, model.decode(solved.y.T, 1)).sum()

    model = QuadraticPCA(q, n_landmarks=n_landmarks).fit(snapshots, groups=groups)
    assert error(model) < error(QuadraticPCA(q, alpha=np.inf).fit(snapshots))
