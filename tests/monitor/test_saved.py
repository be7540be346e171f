from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from quadpca import Monitor, QuadraticPCA, load
from quadpca.monitor.limits import ControlLimits
from tests.data import low_rank

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format1"


@pytest.mark.parametrize("settings", [{"lags": 1, "smoothing": 0.5}, {"limits": "box"}])
def test_loading_computes_no_limit(settings, tmp_path, monkeypatch):
    X = low_rank(300)
    X[5, 5] = 9999
    monitor = Monitor(3, **settings).fit(X)
    monitor.save(tmp_path / "monitor")
    monkeypatch.delattr(ControlLimits, "at_rate")
    for loaded in (load(tmp_path / "monitor"), Monitor.from_model(load(tmp_path / "monitor"))):
        assert (loaded.t2_limit_, loaded.spe_limit_) == (monitor.t2_limit_, monitor.spe_limit_)
        assert_array_equal(loaded.set_aside_, monitor.set_aside_)


def test_a_format_1_monitor_refits_as_it_was_fitted():
    X = low_rank(300) * np.geomspace(1, 1000, 12)
    X[5, 5] = 1e9
    refitted = load(FORMAT_1 / "monitor.model").fit(X)
    assert (refitted.scale_, len(refitted.set_aside_), refitted.n_modes) == (None, 0, 1)


def test_a_monitor_from_a_model_keeps_its_preprocessing_when_cloned():
    X = low_rank(400)
    model = QuadraticPCA(3, snv=True, savgol=(5, 2, 0)).fit(X)
    refitted = clone(Monitor.from_model(model)).fit(X)
    assert_allclose(refitted.components_, model.components_, atol=1e-9)
    assert_allclose(refitted.t2(3 * X + 1), refitted.t2(X))


def test_the_seed_decides_the_limits():
    X = low_rank(400)
    first, again, other = (Monitor(3, random_state=seed).fit(X).spe_limit_ for seed in (1, 1, 2))
    assert first == again != other


def test_a_monitor_from_a_monitor_keeps_its_settings():
    X = low_rank(400)
    monitor = Monitor(3, false_alarm_rate=0.001, lags=1, smoothing=0.5).fit(X)
    copied = Monitor.from_model(monitor)
    assert copied.get_params() == monitor.get_params()
    assert_array_equal(copied.score_samples(X), monitor.score_samples(X))
