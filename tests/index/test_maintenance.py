"""What an index does for itself: reclaiming space, and fitting again as its rows change."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from quadpca import Codec, Index
from quadpca.index.originals_file import OriginalsFile
from tests.data import codec, embeddings

X = embeddings(3000, seed=5)
NEW_TOPIC = X[:, ::-1]


def size(index):
    return sum(path.stat().st_size for path in index.path.iterdir() if path.suffix != ".codec")


def self_fitted(path=None, **settings):
    index = Index.create(path, Codec(12, quadratic=False), fit_at=1000, **settings)
    index.add(X[:1000])
    return index


@pytest.mark.parametrize("keep_originals", [False, True, "int8"])
def test_replaced_and_deleted_rows_are_reclaimed(tmp_path, keep_originals):
    index = Index.create(tmp_path, codec(25), keep_originals=keep_originals)
    index.add(X[:1000])
    fresh, rows = size(index), index.get(range(1000))
    for start in range(0, 4000, 125):
        ids = np.arange(start, start + 125) % 1000
        index.upsert(X[ids], ids)
        assert index.stats().dead_rows <= 1000 / 4
        assert size(index) < 1.25 * fresh + 2000 * len(list(tmp_path.glob("*.segment")))
    np.testing.assert_allclose(index.get(range(1000)), rows, atol=1e-6)
    index.delete(range(100, 1000))
    assert (index.stats().dead_rows, index.verify()) == (0, [])
    index.delete(index.ids)
    assert index.stats().originals_bytes == 0
    assert index.search(X[0], allowed=index.add(X[:2]))[1].tolist() == [1000, 1001]


def test_a_delete_succeeds_when_there_is_no_room_to_reclaim(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    index = Index.create(tmp_path, Codec(8))
    index.add(X[:100])
    with monkeypatch.context() as patch:
        patch.setattr(OriginalsFile, "with_copies", full)
        assert index.delete(range(50)) == 50
    assert (index.stats().dead_rows, len(list(tmp_path.glob("*.originals")))) == (50, 1)
    index.add(X[100])
    assert index.stats().dead_rows == 0
    assert_array_equal(index.get(index.ids), X[50:101])


@pytest.mark.filterwarnings("ignore:Most of the latest rows")
def test_unsuited_rows_are_counted_through_merges_and_deletes(tmp_path, cli):
    index, rows = Index.create(tmp_path / "index", codec(12)), np.vstack([X[:500], NEW_TOPIC[:90]])
    for part in np.array_split(rows, 7):
        index.add(part)
    errors = np.sum((index.get(range(590)) - rows) ** 2, axis=1)
    unsuited = errors > 1.5 * index.codec.held_out_error_
    assert unsuited[500:].all()
    assert index.stats().unsuited_rows == pytest.approx(unsuited.sum(), abs=1)
    before = index.stats().unsuited_rows
    index.delete(range(500, 540))
    facts = cli(f"info {index.path}")
    assert (facts["rows"], facts["deleted_rows"], facts["unsuited_rows"]) == (550, 40, before - 40)
    index.compact()
    assert index.stats().unsuited_rows == before - 40


@pytest.mark.filterwarnings("error:Most of the latest rows")
def test_an_index_fits_again_for_a_new_topic_but_not_for_more_of_the_same(tmp_path):
    self_fitted(tmp_path).add(X[1000:2000])
    index, fits = Index.open(tmp_path), []
    for start in range(0, 400, 20):
        index.add(NEW_TOPIC[start : start + 20])
        fits.append(index.codec.n_samples_)
    assert fits[0] == 1000 < fits[-1]
    assert len(set(fits)) <= 4
    assert index.codec.score(NEW_TOPIC[2000:]) > self_fitted().codec.score(NEW_TOPIC[2000:]) / 2


def test_an_index_fits_again_when_its_rows_are_replaced():
    index = self_fitted()
    index.upsert(NEW_TOPIC[:1000], range(1000))
    assert index.codec.score(NEW_TOPIC[2000:]) > 1.2 * self_fitted().codec.score(X[2000:])


@pytest.mark.parametrize("given", [True, False], ids=["a codec was given", "no originals"])
def test_an_index_that_may_not_fit_again_warns(given):
    index = self_fitted(keep_originals=given)
    if given:
        index.rebuild(codec=codec(12))
    scheme = index.codec._fitted.scheme
    with pytest.warns(UserWarning, match="do not suit"):
        index.add(NEW_TOPIC[:500])
    assert index.codec._fitted.scheme is scheme


def test_an_index_of_format_2_that_fitted_itself_fits_again(tmp_path):
    released = Path(__file__).parents[1] / "fixtures/format2/langchain/index"
    index = Index.open(shutil.copytree(released, tmp_path / "index"))
    index.add(np.random.default_rng(0).normal(size=(200, 16)))
    assert index.codec.n_samples_ == len(index)
