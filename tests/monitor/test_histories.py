"""A default monitor, on a plant's history as it comes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from quadpca import MixturePCA, Monitor, QuadraticPCA, load
from tests.data import curved, low_rank, process, with_gaps
from tests.monitor.plants import SHIFT, alarms, campaigns, moved

FRESH = low_rank(2000, seed=1)
SPREAD = FRESH.std(axis=0)


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_broken_sensor_is_blamed_on_curved_data(borrowed):
    X, fresh = curved(1500), curved(50, seed=1)
    monitor = Monitor.from_model(QuadraticPCA(3).fit(X)) if borrowed else Monitor(3).fit(X)
    assert monitor.residual_ == "quadratic"
    for column in range(12):
        for size in (9999, -20, 1e200):
            faulty = moved(fresh, column, size)
            assert alarms(monitor, faulty) == 1
            assert np.mean(monitor.contributions(faulty).argmax(axis=1) == column) >= 0.95


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_error_code_may_be_the_largest_number_of_its_type(dtype):
    X = (np.vstack(campaigns(600)) * np.geomspace(1e-3, 1, 12)).astype(dtype)
    X[:9, 1] = -np.finfo(dtype).max
    monitor = Monitor().fit(X)
    assert_array_equal(monitor.set_aside_, np.arange(9))
    assert alarms(monitor, X[:9]) == 1
    assert (monitor.contributions(X[:9]).argmax(axis=1) == 1).all()


def test_a_contribution_is_the_fall_that_correcting_one_sensor_gives():
    monitor, row = Monitor(3, residual="linear").fit(low_rank(500)), FRESH[:1] + SHIFT
    for name in ("t2", "spe"):
        statistic, steps = getattr(monitor, name), np.array([-1.0, 0, 1])
        parabolas = [
            np.polyfit(steps, statistic(moved(row, j, steps[:, None])), 2) for j in range(12)
        ]
        falls = np.array([b**2 / (4 * a) for a, b, _ in parabolas])
        assert_allclose(monitor.contributions(row, name)[0], falls / falls.sum() * statistic(row))


@pytest.mark.parametrize(
    ("rows", "value"),
    [
        (np.arange(0, 1500, 190), 9999),
        (np.arange(0, 1500, 20), 4 + 4 * SPREAD[4]),  # plausible alone, but not beside the others
        (np.arange(600, 675), 9999),
        (np.arange(600, 900), -200),
        (np.arange(600, 750), 4.2),
    ],
    ids=["eight spikes", "off the pattern", "stuck", "stuck for long", "frozen in range"],
)
@pytest.mark.parametrize("lags", [0, 2])
def test_gross_rows_are_set_aside_and_cost_no_detection(rows, value, lags):
    X = low_rank(1500)
    X[rows, 4] = value
    monitor = Monitor(lags=lags).fit(X)
    assert monitor.n_modes_ == 1
    assert np.isin(monitor.set_aside_, rows).all()
    assert len(monitor.set_aside_) >= 0.95 * len(rows)
    assert alarms(monitor, moved(FRESH, 4, 4 * SPREAD[4])) > 0.95


def test_a_pump_that_is_off_for_a_third_of_the_history_is_familiar():
    X = moved(low_rank(1500), 3, 100)
    X[500:1000, 3] = 0
    assert len(Monitor(residual="linear").fit(X).set_aside_) == 0


def test_many_sensors_may_each_have_their_spikes():
    X = low_rank(1500)
    X[np.arange(180), np.arange(180) % 12] = 9999
    assert_array_equal(Monitor().fit(X).set_aside_, np.arange(180))


@pytest.mark.parametrize("settings", [{"robust": False}, {"limits": "box"}])
def test_every_row_can_be_kept(settings):
    X = low_rank(500)
    X[:5, 4] = 9999
    monitor = Monitor(**settings).fit(X)
    assert len(monitor.set_aside_) == 0
    assert_allclose(monitor.mean_, X.mean(axis=0))


@pytest.mark.parametrize("shape", [(1, 1), (1, 12)], ids=["rows", "cells"])
def test_heavy_tails_are_familiar(shape):
    def heavy(n, seed):
        stretch = np.random.default_rng(seed).chisquare(3, (n, shape[1])) / 3
        return (low_rank(n, seed=seed) - np.arange(12)) / np.sqrt(stretch)

    monitor = Monitor().fit(heavy(4000, 0))
    assert (len(monitor.set_aside_), monitor.n_modes_) == (0, 1)
    assert 0.005 < alarms(monitor, heavy(30_000, 1)) < 0.016


def test_a_column_in_small_units_is_watched():
    units = np.append(np.full(11, 100.0), 0.001)
    monitor = Monitor().fit(low_rank(1000) * units)
    assert alarms(monitor, moved(FRESH, 11, 10 * SPREAD[11]) * units) == 1
    assert alarms(monitor, FRESH * units) < 0.025


def test_spectra_keep_their_unit_unless_a_column_has_another():
    rng, places = np.random.default_rng(0), np.linspace(0, 1, 100)
    peaks = np.exp(-(((places - np.array([[0.2], [0.3], [0.5]])) / 0.05) ** 2))
    spectra = rng.random((300, 3)) @ peaks + 0.003 * rng.standard_normal((300, 100))
    assert Monitor().fit(spectra).scale_ is None
    with_pressure = np.column_stack([spectra, 1000 * rng.random(300)])
    assert Monitor().fit(with_pressure).scale_ is not None


@pytest.mark.parametrize(
    "model",
    [Monitor(), Monitor(n_modes=2), Monitor(lags=1), Monitor(smoothing=0.5), MixturePCA(3, 2)],
    ids=str,
)
def test_each_mode_is_watched_as_by_a_monitor_of_its_own(model, tmp_path):
    history = np.vstack(campaigns(1500))
    Monitor.from_model(model.fit(history)).save(tmp_path / "monitor")
    monitor, fresh = load(tmp_path / "monitor"), campaigns(2000, seed=1)
    assert_allclose(monitor.mode_shares_, [2 / 3, 1 / 3], atol=0.01)
    for mode, X in enumerate(fresh):
        faulty = moved(X, 4, 6 * X[:, 4].std())
        assert (monitor.modes(X) == mode).all()
        assert alarms(monitor, X) < 0.03
        assert alarms(monitor, faulty) > 0.95
        assert np.mean(monitor.contributions(faulty).argmax(axis=1) == 4) > 0.95
    assert alarms(monitor, (fresh[0][:1000] + fresh[1]) / 2) > 0.95


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_modes_are_found_among_gross_rows_and_gaps_in_any_order(gaps):
    loads = np.random.default_rng(0).integers(4, size=2000)
    X = with_gaps(low_rank(2000) + loads[:, None] * SHIFT, gaps)
    X[:60, 2] = 9999
    monitor = Monitor(residual="linear").fit(X)
    assert monitor.n_modes_ == 4
    assert_array_equal(monitor.set_aside_, np.arange(60))
    assert len(set(zip(loads[60:], monitor.modes(X[60:]), strict=True))) == 4


def test_wild_rows_are_set_aside_even_if_they_crowd_a_small_mode():
    loads = np.repeat(range(4), 500)
    X = low_rank(2000) + loads[:, None] * SHIFT
    X[100:200] += 1000 * np.random.default_rng(0).standard_normal((100, 12))
    monitor = Monitor(residual="linear").fit(X)
    assert_array_equal(monitor.set_aside_, np.arange(100, 200))
    assert alarms(monitor, moved(FRESH, 4, 6 * SPREAD[4])) > 0.95


@pytest.mark.parametrize("distance", [1, 30])
def test_a_small_mode_is_kept_and_hides_no_gross_rows(distance):
    X = low_rank(3000)
    X[:300] += distance * SHIFT
    X[1000:1120] += 10 * X.std(axis=0) * np.random.default_rng(0).standard_normal((120, 12))
    monitor = Monitor(residual="linear").fit(X)
    assert_array_equal(monitor.set_aside_, np.arange(1000, 1120))
    assert alarms(monitor, moved(FRESH, 4, 6 * SPREAD[4])) > 0.95


@pytest.mark.parametrize(("n_modes", "count"), [("auto", 145), (2, 80)])
@pytest.mark.parametrize("distance", [3, 30, 1000])
def test_a_rare_mode_is_not_taken_for_gross_rows(n_modes, count, distance):
    X = low_rank(2000)
    X[:count] += distance * SHIFT
    monitor = Monitor(n_modes=n_modes, residual="linear").fit(X)
    assert_allclose(monitor.mode_shares_[1], count / 2000, atol=0.002)


@pytest.mark.parametrize("noise", [0, 1000], ids=["an error code", "noise"])
def test_gross_rows_do_not_take_one_of_a_given_number_of_modes(noise):
    X = np.vstack(campaigns(1000))
    X[:60] = noise * np.random.default_rng(0).standard_normal((60, 12)) if noise else -9999
    monitor = Monitor(n_modes=2, residual="linear").fit(X)
    assert_array_equal(monitor.set_aside_, np.arange(60))
    assert_allclose(monitor.mode_shares_, [940 / 1440, 500 / 1440])


@pytest.mark.parametrize("limits", ["per-sensor", "held-out"])
@pytest.mark.parametrize(
    "values", [[1, 2], [1, 1], [0] * 99 + [1]], ids=["two", "equal", "one odd"]
)
def test_a_float32_history_that_hardly_varies_fits(values, limits):
    X = np.array(values, np.float32)[:, None]
    monitor = Monitor(limits=limits, robust=False).fit(X)
    assert monitor.predict(np.array([X[0], [1e6]], np.float32)).tolist() == [1, -1]


def test_a_saturated_valve_and_a_sensor_that_one_mode_lacks_are_familiar():
    def history(seed):
        slow = process(3000, 12, seed=seed)
        slow[:, 0] = np.minimum(slow[:, 0], 3)
        slow[2000:] += SHIFT
        slow[2000:, 5] = np.nan
        return slow

    monitor = Monitor(residual="linear").fit(history(0))
    assert monitor.n_modes_ == 2
    assert len(monitor.set_aside_) < 0.05 * np.sum(history(0)[:, 0] == 3)
    assert alarms(monitor, history(1)) < 0.04


def test_the_likelihood_of_several_modes_is_their_mixtures():
    parts = campaigns(600)
    X = np.vstack(parts)
    each = [len(Y) / 900 * multivariate_normal(Y.mean(axis=0), np.cov(Y.T)).pdf(X) for Y in parts]
    assert_allclose(Monitor("all").fit(X).log_likelihood(X), np.log(sum(each)))


@pytest.mark.parametrize(
    "X",
    [
        process(2000, 30, memory=0.995),
        np.cumsum(low_rank(2000) - np.arange(12), axis=0),
        curved(2000, noise=0),
        np.column_stack([low_rank(2000), np.random.default_rng(0).integers(2, size=(2000, 3))]),
    ],
    ids=["slow", "a random walk", "a curve", "flags"],
)
def test_what_is_not_a_mode(X):
    assert Monitor(residual="linear").fit(X).n_modes_ == 1


def test_textbook_limits_keep_one_mode_and_too_many_modes_are_refused():
    X = np.vstack(campaigns(200))
    assert Monitor(limits="box").fit(X).n_modes_ == 1
    with pytest.raises(ValueError, match="one mode"):
        Monitor(limits="box", n_modes=2).fit(X)
    with pytest.raises(ValueError, match="Lower `n_modes`"):
        Monitor(n_modes=3).fit(X[::4])


@pytest.mark.parametrize("settings", [{}, {"n_components": "all"}, {"lags": 1}, {"snv": True}])
def test_a_row_with_too_few_readings_is_an_alarm_and_leaves_no_trace(settings):
    monitor, X = Monitor(smoothing=0.5, **settings).fit(low_rank(1000)), FRESH[:6].copy()
    X[2] = np.nan
    X[3, 2:] = np.nan
    assert monitor.predict(X).tolist() == [1, 1, -1, -1, 1, 1]
    assert monitor.modes(X).tolist() == [0, 0, -1, -1, 0, 0]
    assert np.isnan(monitor.statistics(X)).sum(axis=0).tolist() == [0, 0, 2, 2, 0, 0]


def test_sparse_rows_are_familiar_if_the_history_has_them_and_empty_ones_are_set_aside():
    X = low_rank(1000)
    X[::2, 3:] = np.nan
    X[101:110:2] = np.nan
    monitor = Monitor(2).fit(X)
    assert_array_equal(monitor.set_aside_, np.arange(101, 110, 2))
    assert alarms(monitor, X[200::2]) < 0.05


@pytest.mark.parametrize("n_components", [None, "all"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_move_in_a_direction_that_never_varied_is_an_alarm(n_components, dtype):
    def plant(X):
        extra = {"copy": X[:, 0], "total": X[:, 1] + X[:, 2], "setpoint": 0.002, "trip": 0.0}
        return pd.DataFrame(X).add_prefix("c").assign(**extra).astype(dtype)

    history, fresh = plant(low_rank(1500)), plant(FRESH)
    history.iloc[::50, 1] = np.nan
    monitor = Monitor(n_components).fit(history)
    assert alarms(monitor, fresh) < 0.025
    assert alarms(monitor, fresh.mask(np.isnan(with_gaps(fresh.to_numpy(), 0.02)))) < 0.03
    for name, size in (("copy", 2000), ("total", 1.0), ("setpoint", 1e-4), ("trip", 1e-3)):
        assert alarms(monitor, fresh.assign(**{name: fresh[name] + size})) == 1
    assert set(monitor.contributions(fresh.assign(trip=1.0)).idxmax(axis=1)) == {"trip"}


def test_a_borrowed_model_watches_its_axes_without_variance():
    X = low_rank(500)[:, [0, 1, 2, 0]]
    monitor = Monitor.from_model(QuadraticPCA(4).fit(X))
    assert alarms(monitor, X) < 0.03
    assert alarms(monitor, moved(X, 3, 0.1)) == 1


@pytest.mark.parametrize("limits", ["per-sensor", "held-out"])
def test_a_constant_column_that_moves_is_an_alarm_even_among_rare_flags(limits):
    flags = np.random.default_rng(0).random((500, 40)) < 2e-3
    monitor = Monitor(limits=limits).fit(np.hstack([low_rank(500), flags]))
    quiet = np.hstack([FRESH[:50], np.zeros((50, 40))])
    assert alarms(monitor, quiet) < 0.05
    for column in 12 + np.flatnonzero(~flags.any(axis=0)):
        assert alarms(monitor, moved(quiet, column, 1e-6)) == 1


@pytest.mark.parametrize("gaps", [0, 0.03])
@pytest.mark.parametrize("kind", ["weather", "switches", "a rare flag"])
def test_columns_that_move_by_themselves_do_not_hide_the_faults_of_others(kind, gaps):
    def history(seed):
        rng = np.random.default_rng(seed + 10)
        lone = {
            "weather": rng.standard_normal((1500, 1)),
            "switches": rng.random((1500, 4)) < 0.3,
            "a rare flag": rng.random((1500, 1)) < 0.03,
        }
        X = np.hstack([low_rank(1500, noise=0.1, seed=seed) * 100, lone[kind]])
        return with_gaps(X, gaps, seed)

    monitor, fresh = Monitor().fit(history(0)), history(1)
    faulty = moved(fresh[~np.isnan(fresh[:, 4])], 4, 150)  # 15 times that sensor's noise
    assert alarms(monitor, fresh) < 0.025
    assert alarms(monitor, faulty) > 0.95
    assert alarms(Monitor(limits="held-out").fit(history(0)), faulty) < 0.5


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("d", [1, 2, 3, 5])
def test_a_table_of_switches_is_familiar_to_itself(d, gaps):
    for seed in range(4):
        X = with_gaps(np.random.default_rng(seed).integers(2, size=(600, d)), gaps, seed)
        X = X[np.sum(~np.isnan(X), axis=1) >= d / 3]
        monitor = Monitor().fit(X[:200])
        assert alarms(monitor, X[200:]) < 0.04
        assert alarms(Monitor.from_model(monitor, 0.02), X[200:].astype(np.float32)) < 0.06
        assert alarms(monitor, np.full((1, d), 5.0)) == 1


@pytest.mark.parametrize("gaps", [0.1, 0.25])
@pytest.mark.parametrize("n_components", [None, 4, "all"])
def test_noiseless_rows_with_gaps_are_familiar(n_components, gaps):
    monitor = Monitor(n_components).fit(with_gaps(low_rank(120, noise=0), gaps))
    fresh = low_rank(300, noise=0, seed=1)
    assert alarms(monitor, with_gaps(fresh, gaps, seed=1)) < 0.03
    assert alarms(monitor, moved(fresh, 4, fresh[:, 4].std())) == 1


def test_an_error_code_is_not_blamed_on_the_setpoint_of_another_mode():
    def history(seed):
        return np.column_stack([np.vstack(campaigns(600, seed)), np.repeat([150, 165], [600, 300])])

    monitor, fresh = Monitor().fit(history(0)), history(1)[::30]
    assert (monitor.contributions(moved(fresh, 4, 1e9)).argmax(axis=1) == 4).all()
    assert (monitor.contributions(moved(fresh, 12, 0.01)).argmax(axis=1) == 12).all()


@pytest.mark.parametrize("smoothing", [0, 0.7])
def test_a_pump_that_is_off_in_one_mode_takes_no_rows_or_blame_from_another(smoothing):
    def history(seed):
        flow = np.append(5 + np.random.default_rng(seed).random(600), np.zeros(300))
        return np.column_stack([np.vstack(campaigns(600, seed)), flow])

    monitor, running = Monitor(smoothing=smoothing).fit(history(0)), history(1)[:600]
    faulty = moved(running, 4, 6 * SPREAD[4])
    assert (monitor.modes(running) == 0).all()
    assert (monitor.modes(faulty) == 0).all()
    assert (monitor.contributions(faulty).argmax(axis=1) == 4).all()
