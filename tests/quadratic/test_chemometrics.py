import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter
from scipy.stats import zscore
from sklearn.decomposition import PCA

from quadpca import ProbabilisticPCA, QuadraticPCA, cross_validate, load
from quadpca._data import rows
from tests.data import curved, errors, low_rank, with_gaps


@pytest.mark.parametrize("decoder", ["dense", "factored"])
@pytest.mark.parametrize("in_training", [0, 0.15])
def test_the_curve_imputes_better_than_the_plane(decoder, in_training):
    model = QuadraticPCA(3, scale=False, decoder=decoder, n_squares=8).fit(
        with_gaps(curved(800), in_training)
    )
    fresh = curved(400, seed=1)
    gappy = with_gaps(fresh, 0.15)
    filled, plane = model.impute(gappy), ProbabilisticPCA(3).fit(curved(800)).impute(gappy)
    assert model.curve_fills_gaps_
    assert errors(fresh, filled).sum() < 0.5 * errors(fresh, plane).sum()
    assert_array_equal(filled[~np.isnan(gappy)], fresh[~np.isnan(gappy)])
    assert_allclose(model.transform(gappy), model.transform(filled))


def test_without_a_curve_the_fill_is_probabilistic_pcas():
    X = low_rank(2000)
    model, gappy = QuadraticPCA(3).fit(X), with_gaps(X[:50])
    gappy[0] = np.nan
    assert not model.curve_fills_gaps_
    assert_allclose(model.impute(gappy), ProbabilisticPCA(3).fit(X).impute(gappy), atol=1e-3)


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("n", [20, 200])
def test_preprocessing_matches_scipy_and_is_saved(n, lazily, tmp_path, monkeypatch):
    if lazily:
        monkeypatch.setattr(rows, "_SMALL_VALUES", 0)
    X = curved(n, d=30)
    QuadraticPCA(3, snv=True, savgol=(7, 2, 1)).fit(X).save(tmp_path / "model")
    model, expected = load(tmp_path / "model"), savgol_filter(zscore(X, axis=1, ddof=1), 7, 2, 1)
    assert_allclose(model.preprocess(5 * X + 1), expected, atol=1e-12)
    assert_allclose(model.transform(X), PCA(3).fit_transform(expected), atol=1e-10)
    assert_array_equal(model.preprocess(np.full((1, 30), 0.1)), 0)
    with pytest.raises(ValueError, match="preprocessing needs whole rows"):
        model.transform(with_gaps(X))


def test_names_and_labels_reach_the_output():
    frame = pd.DataFrame(curved(100), [f"s{i}" for i in range(100)]).add_suffix(" nm")
    model = QuadraticPCA(2).fit(frame)
    T, g = model.encode(frame)
    assert list(T.columns) == ["quadraticpca0", "quadraticpca1"]
    for out in (
        model.decode(T, g),
        model.inverse_transform(T),
        model.reconstruct(frame),
        ProbabilisticPCA(2).fit(frame).impute(frame),
    ):
        assert out.index.equals(frame.index)
        assert out.columns.equals(frame.columns)


def test_cross_validation_finds_the_planted_count():
    X = low_rank(200)
    flat = cross_validate(X, 6)
    assert (flat.best_linear, flat.best_quadratic) == (3, 3)
    assert_allclose(flat.r2_linear, PCA(6).fit(X).explained_variance_ratio_.cumsum())
    bent = cross_validate(curved(300, d=30, q=2), 6)
    assert bent.best_quadratic <= 3 < bent.best_linear == 5
    assert bent.q2_linear[1] < 0.99 < bent.q2_quadratic[1] < bent.r2_quadratic[1]


def test_q2_is_the_planes_where_the_model_fills_from_the_plane(monkeypatch):
    monkeypatch.setattr("quadpca.quadratic.fitting.curve_fills_better", lambda *_: False)
    result = cross_validate(curved(300, d=30, q=2), [2])
    assert result.r2_quadratic > result.r2_linear
    assert result.q2_quadratic == result.q2_linear


def test_groups_and_time_blocks_keep_replicates_from_leaking():
    rng, groups = np.random.default_rng(0), np.arange(100) // 5
    X = rng.standard_normal((20, 60))[groups] + 0.1 * rng.standard_normal((100, 60))
    assert cross_validate(X, [12]).q2_linear > 0.4
    assert cross_validate(X, [12], groups=groups).q2_linear < 0.05
    assert cross_validate(X, [12], time_blocks=10).q2_linear < 0.05


def test_the_default_search_goes_on_while_components_help():
    found = cross_validate(low_rank(150, d=40, q=14))
    assert (found.best_linear, found.best_quadratic, found.components[-1]) == (14, 14, 24)
