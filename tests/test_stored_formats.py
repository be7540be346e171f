"""Files written by each released format version must keep their meaning."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import load


@pytest.fixture(params=sorted((Path(__file__).parent / "fixtures").iterdir()), ids=lambda p: p.name)
def expected(request, cli, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return dict(np.load("expected.npz"))


def test_models(expected):
    X = expected["rows"]
    for name in ("dense", "factored"):
        model = load(f"{name}.model")
        assert_allclose(model.inverse_transform(model.transform(X)), expected[name], atol=1e-5)
    assert_allclose(load("probabilistic.model").score_samples(X), expected["probabilistic"])
    assert_allclose(load("monitor.model").score_samples(X), expected["monitor"], rtol=1e-4)


@pytest.mark.parametrize("name", ["dense", "codec"])
def test_codes(expected, cli, name):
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
