"""The default alarm: a widened covariance, a limit for each sensor, and holds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Monitor, check
from quadpca.monitor.covariance import Allowance, Covariance
from quadpca.monitor.holds import Holds
from tests.data import low_rank, process, with_gaps
from tests.monitor.plants import alarms, moved

FRESH = low_rank(2000, seed=1)


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_the_statistics_are_those_of_the_dense_covariance(gaps):
    X = process(600) + np.linspace(0, 3, 600)[:, None]
    allowance = Allowance.of(X, drift=1)
    dense = np.cov(X.T) + np.diag(allowance.variances) + np.outer(allowance.trend, allowance.trend)
    rows = with_gaps(process(20, seed=1), gaps)
    for row, found in zip(rows, Covariance.fit(X, allowance).statistics(rows), strict=True):
        seen = ~np.isnan(row)
        x, inverse = (row - X.mean(axis=0))[seen], np.linalg.inv(dense[seen][:, seen])
        deviations, misses = found[1:].reshape(2, -1)
        assert_allclose(found[0], x @ inverse @ x)
        assert_allclose(deviations[seen], x**2 / np.diag(dense)[seen])
        assert_allclose(misses[seen], (inverse @ x) ** 2 / np.diag(inverse), atol=1e-9)


def test_a_wandering_sensor_gets_room_and_the_others_stay_sharp():
    def warming(X):
        return np.column_stack([X, 0.05 * X[:, 0] + np.linspace(0, 10, len(X))])

    history, later = np.split(warming(low_rank(4000)), [2400])
    monitor = Monitor().fit(history)
    assert (monitor.n_modes_, len(monitor.set_aside_)) == (1, 0)
    assert alarms(monitor, later) < 0.03 < 0.06 < alarms(Monitor(drift=0).fit(history), later)
    assert alarms(monitor, moved(later, 4, 10 * 0.3)) > 0.95


@pytest.mark.parametrize("share", [0.005, 0.015, 0.03])
def test_one_sensors_heavy_tail_does_not_blind_the_others(share):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 8))
    X[:, :2] += (rng.random((4000, 2)) < share) * rng.lognormal(2, 0.7, (4000, 2))
    monitor = Monitor(robust=False).fit(X)
    assert alarms(monitor, moved(rng.standard_normal((500, 8)), 5, 6)) > 0.95


def test_a_few_far_rows_in_a_slow_history_do_not_blind_the_other_sensors():
    X = process(1000, 8, memory=0.98)
    clean = Monitor(robust=False).fit(X)
    X[500:502, 7] += 1000
    spiked = Monitor(robust=False).fit(X)
    assert np.all(spiked.smallest_faults_[:7] < 2 * clean.smallest_faults_[:7])


def heavy_tailed_columns(n, seed):
    return np.random.default_rng(seed).laplace(size=(n, 150))


def spectra_with_a_noisy_end(n, seed):
    """About as many noisy columns as a covariance of 120 rows has axes."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, 3)) @ np.random.default_rng(0).standard_normal((3, 150))
    return signal + np.repeat([0.01, 3], [120, 30]) * rng.standard_normal((n, 150))


@pytest.mark.parametrize("draw", [heavy_tailed_columns, spectra_with_a_noisy_end])
def test_a_short_wide_history_keeps_to_the_false_alarm_rate(draw):
    monitors = [Monitor(residual="linear").fit(draw(120, seed)) for seed in range(1, 4)]
    fresh = draw(1000, seed=4)
    assert np.mean([alarms(monitor, fresh) for monitor in monitors]) < 0.01
    assert all(
        alarms(monitor, moved(fresh, 4, 20 * fresh[:, 4].std())) == 1 for monitor in monitors
    )


def test_a_sorted_table_has_no_stuck_rows_if_holds_are_not_watched():
    X = low_rank(1000)
    X[400:500, 4] = np.median(X[:, 4])
    assert len(Monitor().fit(X).set_aside_) == 100
    assert len(Monitor(detect_stuck=False).fit(X).set_aside_) == 0


def test_rounding_does_not_trip_an_exact_relation_but_the_floor_can_be_lowered():
    def blended(X):
        return np.column_stack([X, 0.31 * X[:, 0] + 0.77 * X[:, 1]])

    history, later = blended(low_rank(2000)), blended(FRESH)
    monitor = Monitor().fit(history)
    assert_array_equal(monitor.predict(later.round(4)), monitor.predict(later))
    sharp = Monitor(noise_floor=0, drift=0).fit(history)
    assert alarms(monitor, moved(later, 12, 0.01)) < 0.03
    assert alarms(sharp, later) < 0.03
    assert alarms(sharp, moved(later, 12, 0.01)) == 1
    assert 12 in check(sharp, later.round(2)).rounded


def test_a_coarse_sensors_steps_are_neither_modes_nor_faults():
    X = process(400, 8)
    X[:, 7] = np.round(X[:, 7] / X[:, 7].std() / 3) + 1e-3 * (X[:, 0] > 0) * X[:, 1]
    monitor = Monitor().fit(X)
    assert (monitor.n_modes_, len(monitor.set_aside_)) == (1, 0)


def test_a_coarse_sensors_far_steps_are_not_wild():
    X = low_rank(2000)
    X[:, 0] = np.random.default_rng(0).choice([-1, 0, 1], 2000, p=[0.2, 0.6, 0.2])
    X[[10, 20], 0] = 5, 50
    assert Monitor().fit(X).set_aside_.tolist() == [20]


@pytest.mark.parametrize("limits", ["per-sensor", "held-out"])
def test_the_smallest_fault_just_reaches_the_limit(limits):
    X = np.column_stack([low_rank(1000) * np.geomspace(1, 100, 12), np.full(1000, 7.0)])
    monitor = Monitor(limits=limits, residual="linear").fit(X)
    jumps = monitor.mean_ + np.diag(monitor.smallest_faults_)
    assert_allclose([monitor.excess(row[None])[0] for row in jumps], 1, rtol=1e-6)


def test_every_answer_agrees_with_the_excess():
    monitor, X = Monitor(smoothing=0.8).fit(low_rank(1000)), FRESH[:100].copy()
    X[40, 4] += 30
    excess, parts = monitor.excess(X), monitor.contributions(X)
    assert_array_equal(monitor.predict(X) == -1, excess > 1)
    assert_allclose(parts.sum(axis=1), excess)
    assert (excess[40:50] > 1).all()
    assert (parts[40:50].argmax(axis=1) == 4).all()  # for as long as the average remembers it
    stricter = Monitor.from_model(monitor, 0.1)
    refitted = Monitor(smoothing=0.8, false_alarm_rate=0.1).fit(low_rank(1000))
    assert_allclose(stricter.excess(X), refitted.excess(X))


def test_an_alarm_can_wait_for_several_rows_in_a_row():
    X = np.tile(FRESH.mean(axis=0), (9, 1))
    X[[0, 1, 3, 4, 5, 6], 4] += 30
    found = Monitor(consecutive=3).fit(low_rank(1000)).predict(X)
    assert np.flatnonzero(found == -1).tolist() == [5, 6]


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_sensor_that_holds_far_longer_than_ever_is_an_alarm(gaps):
    history, X = low_rank(1000), FRESH[:200].copy()
    history[:, 0], X[:, 0] = (rows[::5, 0].repeat(5) for rows in (history, X))  # an analyser
    X[100:, 0] = X[100, 0]
    X[:, 0] = with_gaps(X[:, 0], gaps)
    monitor, read = Monitor().fit(history), np.flatnonzero(~np.isnan(X[:, 0]))
    assert alarms(monitor, X[:100]) < 0.05
    assert (monitor.predict(X)[read[read > 150]] == -1).all()
    assert (monitor.contributions(X)[read[read > 150]].argmax(axis=1) == 0).all()
    assert alarms(Monitor(detect_stuck=False).fit(history), X) < 0.05


def test_holds_are_counted_as_a_plain_loop_counts_them():
    X = with_gaps(np.random.default_rng(0).integers(2, size=(200, 3)), 0.2)
    expected = np.zeros(X.shape, int)
    for j, column in enumerate(X.T):
        last, length = None, 0
        for i in np.flatnonzero(~np.isnan(column)):
            last, length = column[i], length + 1 if column[i] == last else 1
            expected[i, j] = length
    holds = Holds(3)
    assert_array_equal(
        np.vstack([holds.advance(part) for part in np.split(X, [1, 2, 90])]), expected
    )


def test_each_row_that_is_set_aside_has_its_reason():
    frame = pd.DataFrame(low_rank(1000)).add_prefix("c")
    frame.iloc[3, 1] = 9999
    frame.iloc[5, 2:] = np.nan
    frame.iloc[7, 4] = 4 + 5 * frame["c4"].std()
    frame.iloc[100:130, 6] = 6.1
    monitor = Monitor().fit(frame)
    assert dict(zip(monitor.set_aside_, monitor.set_aside_reasons_, strict=True)) == {
        3: "c1 has a wild value",
        5: "too few readings",
        7: "c4 disagrees with the other columns",
    } | dict.fromkeys(range(100, 130), "c6 is stuck")


def test_an_error_code_may_fill_many_long_runs():
    X, coded = low_rank(2000), np.arange(2000) % 100 < 18
    X[coded, 4] = -200
    assert_array_equal(Monitor().fit(X).set_aside_, np.flatnonzero(coded))


def test_a_few_sparse_rows_in_the_history_do_not_make_such_rows_familiar():
    X = low_rank(1000)
    X[500:540, 3:] = np.nan
    assert (Monitor().fit(X).modes(X[500:540]) == -1).all()


def test_preprocessing_sets_a_row_with_a_gap_aside():
    X = low_rank(200)
    X[9, 3] = np.nan
    assert Monitor(snv=True).fit(X).set_aside_.tolist() == [9]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_modes": 10**7}, "Lower `n_modes`"),
        ({"drift": -1}, "`drift=-1` is not valid"),
        ({"noise_floor": np.nan}, "`noise_floor=nan` is not valid"),
        ({"consecutive": 0}, "`consecutive=0` is not valid"),
        ({"consecutive": 10**12}, "Lower `consecutive`"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Monitor(**settings).fit(low_rank(300))
