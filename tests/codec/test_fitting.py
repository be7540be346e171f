import numpy as np
import pytest
from numpy.testing import assert_array_equal

from quadpca import Codec, load
from tests.data import embeddings

X = embeddings(600)


@pytest.mark.parametrize(("count", "value"), [(1, 999_999), (1, -1e30), (1, 300), (60, -9999)])
def test_wild_training_cells_do_not_spoil_the_other_rows(count, value):
    train, test = np.split(np.random.default_rng(0).standard_normal((1800, 32)), [1500])
    clean = Codec(16, metric="l2").fit(train)
    train[:count, 5] = value
    assert Codec(16, metric="l2").fit(train).score(test) == pytest.approx(clean.score(test), 0.1)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_extreme_units_are_right_or_refused(metric):
    usual = Codec(12, metric=metric).fit(X).score(X)
    for unit in (1e-115, 1e115):
        rows = unit * X.astype(float)
        found = Codec(12, metric=metric).fit(rows).score(rows)
        assert found / (1 if metric == "cosine" else unit**2) == pytest.approx(usual, rel=0.1)
    for unit in (1e-170, 1e160):
        with pytest.raises(ValueError, match="Rescale X"):
            Codec(12, metric=metric).fit(unit * X.astype(float))


def test_the_seed_decides_the_fit(tmp_path):
    first, again, other = (Codec(8, random_state=seed).fit(X).encode(X) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    Codec(np.int64(8), random_state=np.random.default_rng(0)).fit(X).save(tmp_path / "codec")
    assert load(tmp_path / "codec").random_state is None


def test_a_corpus_size_in_the_place_of_y_is_refused():
    with pytest.raises(ValueError, match="corpus_size=5000"):
        Codec(8).fit(X, 5000)
