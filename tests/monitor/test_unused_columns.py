"""A column that a fit leaves out changes no verdict, and takes no blame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from quadpca import (
    MixturePCA,
    Monitor,
    ProbabilisticPCA,
    QuadraticPCA,
    check,
    cross_validate,
    load,
    plots,
)
from tests.data import low_rank

HISTORY, LATER = (pd.DataFrame(low_rank(300, seed=seed)).add_prefix("c") for seed in (0, 1))
LATER.loc[7, "c4"] += 50


def with_spare(frame, value):
    return frame.assign(spare=value)[["c0", "spare", *frame.columns[1:]]]


@pytest.mark.parametrize(
    ("model", "settings", "spare"),
    [
        (Monitor(), {}, np.nan),
        (Monitor(3, lags=1, snv=True, limits="held-out"), {}, np.nan),
        (QuadraticPCA(3), {}, np.nan),
        (QuadraticPCA(3), {"column_weights": 1.0 * (np.arange(13) != 1)}, np.arange(300.0)),
        (ProbabilisticPCA(3), {}, np.nan),
        (MixturePCA(3, 2), {}, np.nan),
    ],
)
def test_the_verdicts_are_those_without_the_column(model, settings, spare, tmp_path):
    narrow = Monitor.from_model(clone(model).fit(HISTORY))
    model = clone(model).set_params(**settings).fit(with_spare(HISTORY, spare))
    Monitor.from_model(model).save(tmp_path / "monitor")
    wide, X = load(tmp_path / "monitor"), with_spare(LATER, 1e6)

    assert_allclose(wide.excess(X), narrow.excess(LATER))
    assert_allclose(wide.contributions(X), with_spare(narrow.contributions(LATER), 0))
    assert_allclose(wide.smallest_faults_, np.insert(narrow.smallest_faults_, 1, np.inf))
    assert_allclose(wide.stream().update(X.loc[7]).excess, narrow.excess(LATER[7:8]))
    assert wide.components_.shape[1] == len(wide.mean_) == 13 * (wide.lags + 1)
    drift = check(model, X)
    assert (drift.strangest[0].column, list(drift.smallest_faults)) == ("c4", list(LATER))


def test_a_reason_names_the_right_column():
    X = with_spare(HISTORY, np.nan)
    X.loc[5, "c4"] = 9999
    assert Monitor().fit(X).set_aside_reasons_ == ["c4 has a wild value"]


def test_a_column_whose_only_reading_is_set_aside_does_not_stop_the_fit():
    X = with_spare(HISTORY, np.nan)
    X.loc[5, ["spare", "c4"]] = 1, 9999
    assert Monitor().fit(X).set_aside_.tolist() == [5]


def test_cross_validation_passes_over_an_empty_column():
    wide, narrow = (cross_validate(X, [2]) for X in (with_spare(HISTORY, np.nan), HISTORY))
    assert_allclose(wide.q2_linear, narrow.q2_linear)


def test_the_plots_keep_each_column_in_its_place():
    model, X = QuadraticPCA(3).fit(with_spare(HISTORY, np.nan)), with_spare(LATER, np.nan)
    assert_array_equal(plots.loadings(model).axes[0].lines[0].get_ydata(), model.components_[0])
    assert_array_equal(plots.worst_rows(model, X, 1).axes[0].lines[0].get_ydata(), X.loc[7])
    assert plots.contributions(model, X).legends[0].get_texts()[0].get_text().startswith("c4")
