import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA, cross_validate, plots
from tests.data import curved, low_rank

X = curved(300)
MODEL = QuadraticPCA(3).fit(X)
FAULTY = X.copy()
FAULTY[17, 4] += 90


def legend(figure):
    return [text.get_text().strip() for text in figure.legends[0].get_texts()]


def test_plots_draw_the_models_own_numbers():
    dots = plots.scores(MODEL, X).axes[0].collections[0]
    assert_allclose(dots.get_offsets(), MODEL.transform(X)[:, :2])
    assert_allclose(plots.loadings(MODEL).axes[0].lines[1].get_ydata(), MODEL.components_[1])
    assert plots.worst_rows(MODEL, FAULTY).axes[0].get_title("left") == "row 17"
    guarded = plots.guard_comparison(MODEL, 9 * X).axes[0].collections[1]
    assert guarded.get_offsets()[:, 1].max() <= 1 + 1e-9


def test_the_ellipse_holds_95_percent_and_the_axes_give_their_share():
    rows = low_rank(3000)
    model = QuadraticPCA(2).fit(rows)
    (axes,) = plots.scores(model, rows).axes
    inside = axes.lines[0].get_path().contains_points(model.transform(rows))
    assert inside.mean() == pytest.approx(0.95, abs=0.015)
    assert f"{model.explained_variance_ratio_[1]:.1%}" in axes.get_ylabel()


def test_classes_get_a_legend_and_measurements_a_scale():
    assert legend(plots.scores(MODEL, X, ["b", "_a", None] * 100)) == ["None", "_a", "b"]
    assert len(legend(plots.scores(MODEL, X, [f"lot {i}" for i in range(300)]))) == 11
    dots = plots.scores(MODEL, X, X[:, 0].astype(str)).axes[0].collections[-1]
    assert_allclose(dots.get_array(), X[:, 0])
    with pytest.raises(ValueError, match="X has 300 rows"):
        plots.scores(MODEL, X, [1, 2])


def test_a_long_series_keeps_its_peak_its_limits_and_its_dates():
    times = pd.date_range("2026-01-01", periods=30_000, freq="min", tz="UTC")
    rows = pd.DataFrame(np.tile(X, (100, 1)), times)
    rows.iloc[12_345, 4] += 90
    rows.iloc[100:200] = np.nan
    monitor = Monitor.from_model(MODEL)
    figure = plots.statistics_over_time(monitor, rows)
    series, limit, *_ = figure.axes[1].lines
    peak = np.nanargmax(series.get_ydata())
    assert series.get_xdata()[peak] == times[12_345].to_datetime64()
    assert series.get_ydata()[peak] == pytest.approx(monitor.spe(rows)[12_345])
    assert limit.get_ydata()[0] == monitor.spe_limit_
    assert "100 with too few readings" in legend(figure)


@pytest.mark.parametrize("settings", [{}, {"limits": "held-out"}, {"consecutive": 2}])
def test_the_charts_count_the_monitors_alarms(settings):
    monitor, rows = Monitor(3, **settings).fit(X), np.tile(FAULTY, (20, 1))
    rows[::7, 2] += 9
    rows[1::21, 5] += 9
    count = f"{np.sum(monitor.predict(rows) == -1):,} alarms"
    assert count in legend(plots.statistics_over_time(monitor, rows))
    assert count in legend(plots.control_chart(monitor, rows))


def test_contributions_are_the_monitors_with_the_rows_history():
    frame = pd.DataFrame(FAULTY).add_prefix("tag ")
    monitor = Monitor(3, lags=1).fit(frame.drop(17))
    figure = plots.contributions(monitor, frame, 18)
    parts = monitor.contributions(frame).to_numpy()[18]
    assert_allclose([bar.get_height() for bar in figure.axes[0].patches], 100 * parts / parts.sum())
    assert legend(figure)[0].startswith("tag 4")
    assert plots.contributions(MODEL, FAULTY).axes[0].get_title("left") == "row 17"
    with pytest.raises(ValueError, match="row=300"):
        plots.contributions(MODEL, X, 300)


def test_q2_is_drawn_with_its_choice():
    validation = cross_validate(low_rank(100), 4)
    q2, _, ring, *_ = plots.q2_against_components(validation).axes[0].lines
    assert_array_equal(q2.get_ydata(), validation.q2_linear)
    assert ring.get_xdata() == [3]


@pytest.mark.parametrize(
    "model", [Monitor(1, lags=1, snv=True), Monitor("all"), ProbabilisticPCA(2), MixturePCA(2, 2)]
)
def test_every_plot_takes_every_model(model):
    model.fit(X)
    rows = FAULTY[:40].copy()
    rows[3, 2] = rows[5] = np.nan
    figures = [plots.loadings(model)] + [
        plot(model, rows)
        for plot in (
            plots.scores,
            plots.statistics_over_time,
            plots.control_chart,
            plots.contributions,
            plots.worst_rows,
            plots.guard_comparison,
        )
    ]
    for figure in figures:
        assert np.isfinite(figure.axes[0].dataLim.get_points()).all()
    figures[2].savefig(io.BytesIO(), dpi=20)


def test_an_exact_fit_does_not_flatten_the_error_curve():
    rows = low_rank(100, noise=0)
    curve = plots.error_curve(rows[:80], rows[80:], [1, 2, 3])
    bottom, _ = plots.error_against_components(curve).axes[0].get_ylim()
    assert 1e-4 < bottom < curve.pca_held_out[1]


def test_a_table_of_twenty_columns_has_every_one_named():
    frame = pd.DataFrame(low_rank(100, d=20)).add_prefix("c")
    labels = plots.loadings(QuadraticPCA(2).fit(frame)).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == list(frame)


def test_the_counts_of_an_error_curve_may_be_an_array():
    curve = plots.error_curve(X[:200], X[200:], np.array([3, 1]))
    assert [model.n_components_ for model in curve.models] == [1, 3]
    with pytest.raises(ValueError, match="`components` is empty"):
        plots.error_curve(X[:200], X[200:], [])
