import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Monitor
from tests.data import curved, process, with_gaps
from tests.monitor.plants import campaigns


@pytest.mark.parametrize(
    ("history", "settings"),
    [
        (process(600), {"smoothing": 0.8}),
        (process(600), {"lags": 2, "consecutive": 3}),
        (process(600), {"limits": "held-out", "smoothing": 0.5, "consecutive": 2}),
        (process(600), {"lags": 1, "snv": True}),
        (curved(800), {"n_components": 3}),
        (np.vstack(campaigns(400)), {"lags": 1, "smoothing": 0.5}),
    ],
)
def test_any_cutting_gives_what_one_batch_does(history, settings):
    monitor = Monitor(**settings).fit(history)
    X = with_gaps(history[380:440], 0.02)
    X[10] = np.nan
    X[14:30, 1] = 0.5
    X[30:, 3] += 5
    for cuts in (np.arange(1, 60), [1, 2, 10, 11, 37]):
        stream = monitor.stream()
        found = [stream.update(part[0] if len(part) == 1 else part) for part in np.split(X, cuts)]
        t2, spe, mode, excess, alarm = (
            np.hstack([getattr(status, name) for status in found])
            for name in ("t2", "spe", "mode", "excess", "alarm")
        )
        assert_allclose([t2, spe], monitor.statistics(X), rtol=1e-9)
        assert_allclose(excess, monitor.excess(X), rtol=1e-9)
        assert_array_equal(mode, monitor.modes(X))
        assert_array_equal(alarm, monitor.predict(X) == -1)
        parts = np.vstack([status.contributions() for status in found])
        assert_allclose(parts, monitor.contributions(X), rtol=1e-6, atol=1e-9)


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(process(400, 4), columns=list("abcd"))


def test_a_row_may_be_an_array_a_series_or_a_dict(frame):
    monitor, row = Monitor(2).fit(frame), frame.iloc[7].mask(frame.columns == "b")
    stamped = {"time": "noon", **row[::-1].to_dict(), "b": None}
    kinds = (row.to_numpy(), row.tolist(), row[::-1], stamped, pd.Series(stamped))
    found = [monitor.stream().update(kind).t2 for kind in kinds]
    assert_allclose(found, monitor.t2(row.to_frame().T)[0])


def test_a_reused_buffer_and_a_refit_change_nothing_behind_the_streams_back(frame):
    monitor, X = Monitor(2, lags=1).fit(frame), frame[:5]
    expected, stream, buffer = monitor.contributions(X), monitor.stream(), np.empty(4)
    monitor.fit(2 * frame)
    found = []
    for row in X.to_numpy():
        buffer[:] = row
        found.append(stream.update(buffer))
    assert_allclose([status.contributions() for status in found], expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"a": 1, "b": 2, "c": 3}, "no entry 'd'"),
        ([1, 2, 3], "fitted on 4"),
        ([1, 2, "Bad Input", 4], "not a number"),
        ([1, 2, np.inf, 4], "infinity"),
        (pd.DataFrame([[1, 2, 3, 4]], columns=list("dcba")), "not those of the fit"),
    ],
)
def test_a_refused_row_leaves_the_stream_as_it_was(frame, row, message):
    monitor = Monitor(2, lags=1, smoothing=0.5).fit(frame)
    stream = monitor.stream()
    stream.update(frame[:5])
    with pytest.raises(ValueError, match=message):
        stream.update(row)
    assert_allclose(stream.update(frame[5:9]).spe, monitor.spe(frame[:9])[5:])


def test_a_null_of_a_nullable_frame_is_a_missing_reading():
    frame = pd.DataFrame(with_gaps(process(300), 0.1)).add_prefix("c")
    monitor = Monitor(3).fit(frame)
    gappy = frame[frame.isna().any(axis=1)][:1]
    row = gappy.astype("Float64").iloc[0]
    for given in (row, dict(row.items())):
        assert_allclose(monitor.stream().update(given).spe, monitor.spe(gappy)[0])
