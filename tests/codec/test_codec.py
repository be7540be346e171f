import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from quadpca import Codec, Index, load
from tests.data import codec, embeddings, errors, low_rank

X = embeddings(1000, seed=1)


def error(codec, X):
    return errors(X, codec.decode(codec.encode(X))).mean()


def usual_error(X, **settings):
    """The error of several fits. Another processor's rounding gives, in effect, another fit."""
    return np.mean([error(codec(seed=seed, **settings), X) for seed in range(5)])


def test_gaussian_data_comes_close_to_shannons_bound():
    rng, deviations = np.random.default_rng(0), np.geomspace(1, 0.3, 128)
    train, test = (rng.standard_normal((n, 128)) * deviations for n in (4000, 500))
    fitted = Codec(48, metric="l2").fit(train)
    bound = 128 * np.exp(np.mean(np.log(deviations**2))) / 4**3
    assert bound < error(fitted, test) < 1.9 * bound
    assert fitted.n_predictor_inputs_ == fitted.n_codebooks_ == 0


def test_more_bytes_and_the_predictor_lower_the_error():
    found = [error(codec(size), X) for size in (8, 12, 25, 48)]
    assert found == sorted(found, reverse=True)
    assert usual_error(X) < 0.95 * usual_error(X, quadratic=False)
    assert codec().held_out_error_ == pytest.approx(found[1], rel=0.1)
    assert codec(25).encode(X).shape == (1000, 25)


def test_codes_do_not_depend_on_the_batch_or_the_threads():
    together = codec().encode(np.tile(X, (5, 1)))
    with threadpool_limits(1):
        alone = np.vstack([codec().encode(row) for row in X[:100]])
    assert np.mean((alone == together[4000:4100]).all(axis=1)) >= 0.98


@pytest.mark.parametrize("factor", [-1, 0.3, 2, 5, 50, 1e6])
def test_unfamiliar_rows_do_about_as_well_as_without_prediction(factor):
    ours, plain = (usual_error(factor * X, metric="l2", quadratic=on) for on in (True, False))
    assert ours < 1.3 * plain
    assert ours < 0.25 * max(factor**2, 0.3)


def test_tiny_rows_and_others_as_far_from_the_mean_are_coded_well():
    assert usual_error(1e-3 * X, metric="l2") < 0.25 * 0.3
    # Tiny rows all get one code, whose error is luck. It takes many places to compare two codecs.
    mean, offsets = X.mean(axis=0), np.random.default_rng(0).standard_normal(X.shape)
    rows = mean + offsets * np.linalg.norm(mean) / np.linalg.norm(offsets, axis=1, keepdims=True)
    ours, plain = (usual_error(rows, metric="l2", quadratic=on) for on in (True, False))
    assert ours < 1.3 * plain


def test_a_spike_is_not_clipped():
    fitted = codec(48, "l2")
    rows = X[:48] + 3 * fitted._fitted.scheme.frame.axes
    assert errors(rows, fitted.decode(fitted.encode(rows))).max() < 0.01 * 3**2


def test_a_row_beyond_every_scale_is_refused():
    with pytest.raises(ValueError, match="times as far from the mean"):
        codec(metric="l2").encode(1e15 * X)


def test_cosine_ignores_length_and_keeps_zero():
    assert error(codec(), X) == pytest.approx(
        errors(X, codec().decode(codec().encode(X * 1e30))).mean(), 0.01
    )
    assert_array_equal(codec().decode(codec().encode(np.zeros(48))), np.zeros((1, 48)))


@pytest.mark.parametrize(("offset", "unit"), [(1e7, 1), (0, 1e-30), (0, 1e30)])
def test_offsets_and_units_do_not_matter(offset, unit):
    train, test = (rows.astype(float) * unit + offset for rows in (embeddings(6000), X))
    found = error(Codec(12, metric="l2").fit(train), test) / unit**2
    assert found == pytest.approx(error(codec(metric="l2"), X), rel=0.1)


@pytest.mark.parametrize(
    ("n", "d", "size"), [(100, 48, 12), (100, 385, 385), (300, 3, 8), (150, 1100, 99)]
)
def test_few_rows_and_odd_widths(n, d, size):
    rows = low_rank(n + 200, d, q=2)
    fitted = Codec(size, metric="l2").fit(rows[:n])
    assert error(fitted, rows[n:]) < 0.3**2 * d * 4 ** -min(8 * size / d - 1, 4)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("rows", [np.ones((120, 9)), np.zeros((120, 9)), np.eye(9).repeat(20, 0)])
def test_degenerate_rows_come_back(rows, metric):
    fitted = Codec(9, metric=metric).fit(rows)
    expected = rows / 3 if metric == "cosine" and rows.all() else rows
    assert_allclose(fitted.decode(fitted.encode(rows)), expected, atol=0.1)


@pytest.mark.parametrize("bound", [26_000, 33_000, 45_000])
def test_the_model_keeps_within_its_bound(bound):
    fitted = Codec(12, max_model_bytes=bound).fit(embeddings(6000))
    assert 0.8 * bound < fitted.model_bytes_ <= bound < codec().model_bytes_


def test_a_small_corpus_gets_a_small_model():
    small, large = (Codec(12).fit(embeddings(6000), corpus_size=n) for n in (6000, 10**8))
    assert small.model_bytes_ < large.model_bytes_ == codec().model_bytes_


def test_any_bytes_decode_to_finite_rows():
    noise = np.random.default_rng(0).integers(256, size=(3000, 12), dtype=np.uint8)
    assert np.isfinite(codec().decode(noise)).all()


def test_saving_and_pickling_keep_the_codec(tmp_path):
    codec().save(tmp_path / "codec")
    for copy in (load(tmp_path / "codec"), pickle.loads(pickle.dumps(codec()))):
        assert_array_equal(copy.encode(X), codec().encode(X))
        assert repr(copy) == repr(codec())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Codec(7).fit(X), "n_bytes=7.*from 8 to 48"),
        (lambda: Codec(49).fit(X), "n_bytes=49.*from 8 to 48"),
        (lambda: Codec(8).fit(X[:1]), "1 sample.*at least 2"),
        (lambda: Codec(8).fit(np.zeros((100, 4097))), "4,097 columns"),
        (lambda: Codec(8, metric="ip").fit(X), "metric='ip'"),
        (lambda: Codec(8, max_model_bytes=10).fit(X), "needs at least"),
        (lambda: Codec(8, max_codebooks=9).fit(X), "max_codebooks=9.*from 0 to 8"),
        (lambda: Codec(8).encode(X), "not fitted"),
        (lambda: codec().encode(X[:, :9]), "9 columns.*fitted on 48"),
        (lambda: codec().decode(np.zeros((2, 11), np.uint8)), "rows of 12 uint8"),
    ],
)
def test_bad_input_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_index_holds_the_codes_that_encode_gives(tmp_path):
    rows = embeddings(3000, d=160)
    fitted = Codec(8).fit(rows)
    assert fitted.n_predictor_inputs_
    index, rows = Index.create(tmp_path, fitted), np.vstack([rows[:300], -rows[:100]])
    same = np.isclose(index.get(index.add(rows)), fitted.decode(fitted.encode(rows)), atol=1e-6)
    assert same.all(axis=1).mean() > 0.98
