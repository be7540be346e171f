import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from quadpca import Codec, Monitor, ProbabilisticPCA, QuadraticPCA, load
from tests.data import curved, embeddings, low_rank, process, with_gaps
from tests.monitor.plants import alarms


@pytest.mark.parametrize(
    ("make", "n", "settings"),
    [
        (low_rank, 2000, {}),
        (curved, 3000, {}),
        (embeddings, 3000, {"n_components": 8}),
        (curved, 3000, {"limits": "held-out"}),
        (process, 8000, {"scale": True}),
        (process, 8000, {"n_components": "all", "lags": 1, "smoothing": 0.5}),
    ],
)
def test_the_false_alarm_rate_is_the_stated_one(make, n, settings):
    monitor = Monitor(**{"n_components": 3} | settings).fit(make(n))
    assert 0.005 < alarms(monitor, make(40_000, seed=1)) < 0.02


@pytest.mark.parametrize(("n", "rate"), [(200, 0.01), (1000, 0.001), (500, 0.1)])
def test_the_rate_holds_on_average_with_few_rows(n, rate):
    fresh = low_rank(30_000, seed=99)
    found = [
        alarms(Monitor(3, false_alarm_rate=rate, residual="linear").fit(low_rank(n, seed=s)), fresh)
        for s in range(12)
    ]
    assert 0.4 * rate < np.mean(found) < 1.6 * rate


@pytest.mark.parametrize(("limits", "most"), [("held-out", 0.04), ("per-sensor", 0.08)])
def test_neighbours_in_time_do_not_flatter_the_limits(limits, most):
    """The history has 40 sensors, and only about 18 independent rows."""
    found = []
    for seed in range(6):
        train, fresh = process(600, 40, 0.97, seed), process(10_000, 40, 0.97, 99)
        shuffled = np.random.default_rng(0).permutation(train)
        monitor = Monitor(12, residual="linear", limits=limits)
        found.append([alarms(monitor.fit(X), fresh) for X in (train, shuffled)])
    in_order, leaky = np.mean(found, axis=0)
    assert in_order < most < 0.2 < leaky


def test_statistics_and_textbook_limits_match_their_formulas():
    X, fresh = low_rank(400), low_rank(50, seed=1)
    values, vectors = np.linalg.eigh(np.corrcoef(X.T))

    def reference(rows):
        T = (rows - X.mean(axis=0)) / X.std(axis=0, ddof=1) @ vectors
        return np.sum(T[:, -3:] ** 2 / values[-3:], axis=1), np.sum(T[:, :-3] ** 2, axis=1)

    box, jackson = (
        Monitor(3, scale=True, false_alarm_rate=0.1, limits=name).fit(X)
        for name in ("box", "jackson-mudholkar")
    )
    assert_allclose([box.t2(fresh), box.spe(fresh)], reference(fresh))
    assert box.t2_limit_ == pytest.approx(3 * (400**2 - 1) / 400 / 397 * stats.f.ppf(0.95, 3, 397))
    mean, variance = reference(X)[1].mean(), reference(X)[1].var(ddof=1)
    assert box.spe_limit_ == pytest.approx(
        stats.gamma.ppf(0.95, mean**2 / variance, scale=variance / mean)
    )
    simulated = np.random.default_rng(0).chisquare(1, (100_000, 9)) @ values[:-3]
    assert jackson.spe_limit_ == pytest.approx(np.quantile(simulated, 0.95), rel=0.05)


def test_the_quadratic_sees_a_fault_that_hides_in_pcas_residual():
    X, faulty = curved(3000), curved(500, seed=1)
    faulty[:, 4] += 0.6
    monitors = [Monitor(3, residual=kind).fit(X) for kind in ("linear", "auto")]
    assert alarms(monitors[0], faulty) < 0.2 < 0.9 < alarms(monitors[1], faulty)


def test_lags_and_smoothing_see_what_single_rows_hide():
    X, fresh = process(4000), process(2000, seed=1)
    jumbled = np.random.default_rng(0).permutation(fresh)
    assert (
        alarms(Monitor(3).fit(X), jumbled) < 0.03 < 0.7 < alarms(Monitor(3, lags=1).fit(X), jumbled)
    )
    X, noisier = low_rank(4000), low_rank(2000, noise=0.4, seed=1)
    assert 2 * alarms(Monitor(3).fit(X), noisier) < alarms(
        Monitor(3, smoothing=0.9).fit(X), noisier
    )


@pytest.mark.parametrize("lags", [0, 2])
def test_contributions_add_up_and_point_at_the_fault(lags):
    frame = pd.DataFrame(low_rank(1000)).add_prefix("sensor ")
    monitor, faulty = Monitor(3 * (lags + 1), lags=lags).fit(frame), frame[100:120].copy()
    faulty["sensor 4"] += 5
    for name in ("t2", "spe"):
        assert_allclose(
            monitor.contributions(faulty, name).sum(axis=1), getattr(monitor, name)(faulty)
        )
    assert monitor.contributions(faulty).idxmax(axis=1).to_dict() == dict.fromkeys(
        range(100, 120), "sensor 4"
    )


def test_rows_with_gaps_are_scored():
    monitor, fresh = Monitor(3).fit(with_gaps(low_rank(3000), 0.1)), low_rank(5000, seed=1)
    assert 0.004 < alarms(monitor, fresh) < 0.025
    assert 0.004 < alarms(monitor, with_gaps(fresh, 0.1)) < 0.04
    assert alarms(monitor, with_gaps(fresh + 2 * (-1) ** np.arange(12), 0.1)) > 0.99


def test_rows_without_a_history_are_no_likelier_to_alarm():
    monitor = Monitor(lags=2).fit(low_rank(2000))
    assert np.mean([alarms(monitor, X) for X in np.split(low_rank(400, seed=1), 200)]) < 0.04


def test_the_log_likelihood_is_in_the_users_units():
    X = low_rank(500) * np.arange(1, 13)
    expected = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T)).logpdf(X)
    assert_allclose(Monitor("all", scale=True).fit(X).log_likelihood(X), expected)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_change_the_alarms(unit):
    X, fresh = curved(1000), curved(2000, seed=1)
    assert_array_equal(
        Monitor(3).fit(X * unit).predict(fresh * unit), Monitor(3).fit(X).predict(fresh)
    )


def test_rounding_is_no_alarm_but_leaving_the_plane_is():
    monitor = Monitor(3, limits="held-out").fit(low_rank(2000, noise=0))
    fresh = low_rank(5000, noise=0, seed=1)
    assert 0.005 < alarms(monitor, fresh) < 0.02
    assert alarms(monitor, fresh + 1e-6) == 1
    assert alarms(monitor, with_gaps(fresh, 0.1)) < 0.02


@pytest.mark.parametrize(
    "model",
    [
        QuadraticPCA(8),
        ProbabilisticPCA(8),
        Codec(12),
        Monitor(8, lags=1, smoothing=0.3),
        Monitor(8, limits="box"),
    ],
)
def test_any_saved_model_can_be_watched(model, tmp_path):
    model.fit(embeddings(4000)).save(tmp_path / "model")
    monitor, fresh = Monitor.from_model(load(tmp_path / "model"), 0.02), embeddings(5000, seed=1)
    assert 0.01 < alarms(monitor, fresh) < 0.04
    assert alarms(monitor, fresh[:, ::-1]) > 0.9
    monitor.save(tmp_path / "monitor")
    assert_array_equal(
        load(tmp_path / "monitor").score_samples(fresh), monitor.score_samples(fresh)
    )
