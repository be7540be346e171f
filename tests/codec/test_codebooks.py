import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Codec, Index, load
from quadpca.codec.encoder import encode
from quadpca.codec.nearest import nearest
from tests.data import errors


def phrases(n, seed=0):
    """Each row is the sum of three of 24 words, one from each third of them, and a little noise."""
    words, rng = np.random.default_rng(0).standard_normal((3, 24, 96)), np.random.default_rng(seed)
    rows = words[np.arange(3), rng.integers(24, size=(n, 3))].sum(axis=1)
    return (rows + 0.3 * rng.standard_normal((n, 96))).astype(np.float32)


@cache
def fitted(metric="l2", **settings):
    return Codec(9, metric=metric, quadratic=False, **settings).fit(phrases(3000))


def error(codec, X):
    return errors(X, codec.decode(codec.encode(X))).mean()


X = phrases(400, seed=1)


def test_codebooks_find_what_rows_share():
    assert fitted().n_codebooks_ >= 2
    assert error(fitted(), X) < 0.6 * error(fitted(max_codebooks=0), X)
    assert fitted().held_out_error_ == pytest.approx(error(fitted(), X), rel=0.1)


def test_the_limits_hold():
    assert fitted(max_codebooks=1).n_codebooks_ == 1
    assert fitted(max_model_bytes=60_000).model_bytes_ <= 60_000 < fitted().model_bytes_


def test_most_rows_stay_with_their_nearest_centroid():
    scheme = fitted()._fitted.scheme
    Y = scheme.frame.project(X)
    chosen, closest = scheme.paths(Y)[0, :, 0], nearest(Y, scheme.centroids[:-1], 1)[:, 0]
    ours, least = (errors(Y, scheme.centroids[clusters]).mean() for clusters in (chosen, closest))
    assert ours < 1.05 * least


@pytest.mark.parametrize("factor", [1, -1, 1e-4, 30])
def test_the_encoder_and_both_decoders_agree(factor):
    scheme = fitted()._fitted.scheme
    coded = encode(scheme, factor * X)
    for parts in (coded, scheme.parts(coded.codes)):
        rows = scheme.frame.restore(parts.total())
        assert_allclose(rows, scheme.decode(coded.codes), atol=1e-4 * max(factor, 1))


@pytest.mark.parametrize("factor", [3, 1e5])
def test_codebooks_help_rows_in_other_units_too(factor):
    assert error(fitted(), factor * X) < error(fitted(max_codebooks=0), factor * X)


def test_on_unfamiliar_rows_codebooks_do_better_than_waste_their_bits():
    scheme = fitted()._fitted.scheme
    # The words span 3 · 23 dimensions, and a bit on each would quarter the error.
    if_wasted = 4 ** (len(scheme.codebooks) * scheme.entry_bits / (3 * 23))
    assert error(fitted(), -X) < if_wasted * error(fitted(max_codebooks=0), -X)


def test_any_bytes_decode_to_finite_rows():
    noise = np.random.default_rng(0).integers(256, size=(3000, 9), dtype=np.uint8)
    assert np.isfinite(fitted().decode(noise)).all()


def test_copies_keep_the_codebooks_but_not_their_tables(tmp_path):
    codes = fitted().encode(X)
    fitted().save(tmp_path / "codec")
    pickled = pickle.dumps(fitted())
    assert b"Beam" not in pickled
    for copy in (load(tmp_path / "codec"), pickle.loads(pickled)):
        assert_array_equal(copy.encode(X), codes)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_similarities_are_the_scores_of_an_index(metric, tmp_path):
    codec, rows, Q = fitted(metric), np.vstack([X, 0 * X[:1]]), phrases(20, seed=2)
    index = Index.create(tmp_path, codec)
    index.add(rows)
    scores, ids = index.search(Q, k=len(rows), effort=1)
    found = codec.similarities(Q, codec.encode(rows))
    assert_allclose(np.take_along_axis(found, ids, 1), scores, atol=0.003 * np.ptp(scores))
    assert_allclose(
        codec.similarities(Q[3], codec.encode(rows)), found[3], atol=1e-5 * np.ptp(found)
    )
