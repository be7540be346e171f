import numpy as np
import pandas as pd
import pytest

from quadpca import Monitor, ProbabilisticPCA, QuadraticPCA
from quadpca.report.monitored import MonitoredModel
from tests.data import low_rank


@pytest.mark.parametrize(
    ("model", "width"),
    [(QuadraticPCA(3, snv=True), 12), (ProbabilisticPCA(3), 12), (Monitor(3, lags=1), 24)],
)
def test_the_manifold_takes_the_rows_and_gives_the_monitors_t2(model, width):
    frame = pd.DataFrame(low_rank(300)).add_prefix("c")
    monitored = MonitoredModel(model.fit(frame))
    assert monitored.windows(frame).d == len(monitored.column_names) == width
    t2 = monitored.manifold.subspace.t2(monitored.manifold.scores(monitored.windows(frame)))
    assert np.allclose(t2, monitored.monitor.t2(frame))


def test_a_column_with_most_of_the_variance_is_named():
    frame = pd.DataFrame(low_rank(300)).add_prefix("c")
    assert MonitoredModel(QuadraticPCA(3).fit(frame)).dominant_column() is None
    frame["c4"] *= 1000
    assert "'c4' holds 100%" in MonitoredModel(QuadraticPCA(3).fit(frame)).dominant_column()
    assert MonitoredModel(QuadraticPCA(3, scale=True).fit(frame)).dominant_column() is None
