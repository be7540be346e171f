"""Files written by quadpca 0.1.0 must keep their meaning."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import load, read_vectors


@pytest.fixture
def expected(cli, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format1", tmp_path, dirs_exist_ok=True)
    return {**np.load("expected.npz"), **np.load("more_expected.npz")}


def test_models(expected):
    X = expected["rows"]
    for name in ("dense", "factored"):
        model = load(f"{name}.model")
        assert_allclose(model.inverse_transform(model.transform(X)), expected[name], atol=1e-5)
    assert_allclose(load("probabilistic.model").score_samples(X), expected["probabilistic"])
    assert_allclose(load("monitor.model").score_samples(X), expected["monitor"], rtol=1e-4)


@pytest.mark.parametrize("name", ["dense", "snv", "codec", "cosine", "dot"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_codes(expected, cli, name, saved_again):
    if saved_again:
        load(f"{name}.model").save(f"{name}.model")
    cli(f"decode {name}.model {name}.codes.npy -o back.npy")
    assert_allclose(np.load("back.npy"), expected[f"{name}_decoded"], rtol=1e-5, atol=1e-5)


def test_the_index_opens_searches_and_takes_writes(expected):
    index = load("index")
    scores, ids = index.search(expected["rows"], k=3)
    assert_array_equal(ids, expected["ids"])
    assert_allclose(scores, expected["scores"], rtol=1e-3, atol=1e-3)
    index.upsert(expected["rows"][:1], ["new"])
    index.compact()
    assert (len(index), index.search(expected["rows"][0], k=1)[1]) == (140, ["new"])


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_indexes_of_each_metric_hold_and_rank_the_same_rows(expected, metric):
    index = load(f"{metric}.index")
    assert_allclose(index.get(index.ids), expected[f"{metric}_stored"], rtol=1e-4, atol=1e-5)
    scores, ids = index.search(expected["queries"], k=3)
    assert_array_equal(ids, expected[f"{metric}_ids"])
    assert_allclose(scores, expected[f"{metric}_scores"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_codes_in_tables(expected, cli, suffix):
    cli(f"decode cosine.model cosine.codes.{suffix} -o back.parquet")
    back = read_vectors("back.parquet")
    assert_allclose(back, expected["cosine_decoded"], atol=1e-5)
    assert back.ids.tolist() == [f"q{i}" for i in range(20)]


@pytest.mark.parametrize("name", ["lagged", "textbook"])
def test_monitors_keep_their_statistics_and_limits(expected, name):
    load(f"{name}.model").save("again.model")
    for monitor in map(load, (f"{name}.model", "again.model")):
        assert_allclose(monitor.statistics(expected["series"]), expected[f"{name}_statistics"])
        assert_allclose([monitor.t2_limit_, monitor.spe_limit_], expected[f"{name}_limits"])


def test_a_scaled_model_with_snv_and_a_subclass(expected):
    model, X = load("snv.model"), expected["spectra"]
    assert_allclose(model.inverse_transform(model.transform(X)), expected["snv_faded"])
    assert_allclose(load("subclass.model").reconstruct(X), expected["subclass"])
