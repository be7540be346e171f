"""Parameters that are set after a fit change nothing until the next fit."""

import copy

import pytest
from numpy.testing import assert_array_equal

from quadpca import Codec, Index, MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA, check, load
from tests.data import embeddings

X = 3 * embeddings(400, d=12)
CALLS = "transform", "score", "score_samples", "predict", "reconstruct", "spe", "impute"


def answers(model):
    monitor = Monitor.from_model(model)
    found = [getattr(model, name)(X) for name in CALLS if hasattr(model, name)]
    return [*found, monitor.score_samples(X), repr(monitor), repr(check(model, X))]


@pytest.mark.parametrize(
    "model",
    [Codec(8), QuadraticPCA(2), ProbabilisticPCA(2), MixturePCA(2, 2), Monitor(2)],
    ids=lambda model: type(model).__name__,
)
def test_the_fitted_settings_hold_also_in_a_file(model, tmp_path):
    model.fit(X).save(tmp_path / "before")
    names = model.get_params().keys() - {"device"}  # which says where calls run, from now on
    changed = copy.copy(model).set_params(**dict.fromkeys(names, "unusable"))
    for found, right in zip(answers(changed), answers(model), strict=True):
        assert_array_equal(found, right)
    changed.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
    assert load(tmp_path / "after").get_params() == model.get_params()


def test_an_index_takes_a_codec_as_it_was_fitted():
    codec = Codec(8).fit(X).set_params(metric="l2", n_bytes=12)
    index = Index.create(None, codec)
    index.add(X)
    index.rebuild(X)
    assert (index.codec.metric, index.codec.n_bytes) == ("cosine", 8)
    assert codec.fit(X).encode(X).shape == (400, 12)
