import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans

from quadpca import Codec, Index, load
from quadpca.codec import training
from quadpca.codec.clusters import cluster, group_by_direction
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


def test_k_means_finds_planted_clusters_as_well_as_scikit_learn():
    rng = np.random.default_rng(0)
    Y = (rng.standard_normal((40, 120)).repeat(50, 0) + rng.standard_normal((2000, 120))).astype(
        "f4"
    )
    labels = cluster(Y, 80, rng)[:, 0]
    error = sum(Y[labels == k].var(axis=0).sum() * np.sum(labels == k) for k in set(labels))
    assert error < KMeans(80, init="random", n_init=1, random_state=0).fit(Y).inertia_


def test_a_seed_without_a_direction_does_not_take_every_row():
    rng = np.random.default_rng(0)
    Y = 0.05 * rng.standard_normal((600, 30), np.float32)
    Y[:200] = 0
    labels = group_by_direction(Y, np.ones(30, np.float32), 16, rng)
    assert np.bincount(labels[200:]).max() < 100


def test_an_index_with_originals_fits_for_speed_unless_told_otherwise():
    def fitted(keep_originals, **settings):
        index = Index.create(None, Codec(32, **settings), keep_originals=keep_originals, fit_at=100)
        index.add(embeddings(3000))
        return index.codec

    quick, small, told = fitted(True), fitted(False), fitted(True, max_codebooks=1)
    assert quick.n_codebooks_ == quick.n_predictor_inputs_ == 0 < told.n_predictor_inputs_
    assert quick.n_clusters_ == told.n_clusters_ > small.n_clusters_
    assert quick.get_params() == Codec(32).get_params()


def test_a_size_that_was_tried_on_some_rows_is_fitted_to_all(monkeypatch):
    monkeypatch.setattr(training, "LEAST_SAMPLE_ROWS", 100)
    counts, fit_sizes = [], training._fit_sizes

    def counting(rows, *arguments):
        counts.append(len(rows.train))
        return fit_sizes(rows, *arguments)

    monkeypatch.setattr(training, "_fit_sizes", counting)
    Codec(12).fit(embeddings(6000), corpus_size=1000)
    assert counts[0] < counts[-1] == max(counts) > 4000
