import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Codec, Index
from quadpca.index import folder, ids, writes
from tests.data import codec, embeddings

X = embeddings(3000, seed=1)


@pytest.fixture
def index(tmp_path):
    index = Index.create(tmp_path / "index", codec(25))
    index.add(X[:100])
    return index


def contents(index):
    return {path.name: path.read_bytes() for path in index.path.iterdir()}


@pytest.mark.parametrize(
    ("name", "on_disk", "settings"),
    [
        (int, True, {}),
        ("é={}".format, True, {"keep_originals": True}),
        (lambda i: (i - 150) * 2**55, False, {}),
        (lambda i: i * 1000, False, {"fit_at": 200}),
    ],
)
def test_any_sequence_of_writes_acts_like_a_dict(tmp_path, monkeypatch, name, on_disk, settings):
    monkeypatch.setattr(writes, "_SEGMENT_BYTES", 64 * 90)
    monkeypatch.setattr(folder, "_SPILLED_ROWS", 60)
    coding = Codec(40, quadratic=False) if "fit_at" in settings else codec(25)
    index = Index.create(tmp_path if on_disk else None, coding, **settings)
    rng, expected = np.random.default_rng(0), {}
    rows = iter(rng.permutation(3000))
    for action in rng.choice(["upsert", "upsert", "delete", "compact"], 20):
        chosen = [name(int(i)) for i in rng.choice(300, rng.integers(1, 120), replace=False)]
        if action == "upsert":
            expected |= (new := {i: next(rows) for i in chosen})
            index.upsert(X[list(new.values())], chosen)
        elif action == "delete":
            assert index.delete(chosen) == sum(expected.pop(i, None) is not None for i in chosen)
        else:
            index.compact()
        reopened = Index.open(tmp_path) if on_disk else index
        vectors = X[list(expected.values())]
        assert reopened.ids.tolist() == sorted(expected)
        if expected:
            assert_allclose(reopened.get(list(expected)), vectors, atol=0.05)
            assert reopened.search(vectors, k=1)[1][:, 0].tolist() == list(expected)
            assert sorted(reopened.search(X[0], k=999)[1].tolist()) == sorted(expected)


def test_default_ids_count_on_and_segments_stay_few(index):
    index.delete([99])
    assert [index.add(row)[0] for row in X[:40]] == list(range(100, 140))
    assert len(list(index.path.glob("*.segment"))) <= 5
    index.compact()
    assert len(list(index.path.glob("*.segment"))) == 1
    assert len(pickle.loads(pickle.dumps(index))) == 139


def test_rebuilding_keeps_the_ids_and_changes_the_codec(index):
    reader = Index.open(index.path)
    reader.search(X[0])
    index.delete([5])
    index.rebuild(X, codec(48, "l2"))
    assert (len(reader), reader.codec.n_bytes) == (99, 48)
    assert_allclose(reader.search(X[7], k=1), [[0], [7]], atol=1e-3)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda index: index.add(np.insert(X, 2999, np.nan, axis=0)), "NaN at row 2999"),
        (lambda index: index.add(X[:2], [7, 200]), "id 7 is in the index already"),
        (lambda index: index.upsert(X[:2], [7, 7]), "7 is given more than once"),
        (lambda index: index.add(X[:2], [200]), "1 ids for 2 rows"),
        (lambda index: index.add(X[:2], ["a", "b"]), "has integer ids"),
        (lambda index: index.add(X[:2], [200, "b"]), "all integers or all strings"),
        (lambda index: index.add(X[:1], [0.5]), "all integers or all strings"),
        (lambda index: index.add(X[:1], [2**63]), "64-bit"),
        (lambda index: index.add(X[:1], [np.uint64(2**63)]), "64-bit"),
        (lambda index: index.add(X[:1], np.array([2**63], np.uint64)), "64-bit"),
        (lambda index: index.delete(index.ids < 5), "ids is a mask"),
        (lambda index: index.search(X[0], allowed=[True, False]), "allowed is a mask"),
        (lambda index: index.rebuild(ids=range(100)), "both or neither"),
        (lambda index: index.upsert(X[:1], None), "replaces rows by id"),
        (lambda index: index.rebuild(), "keeps no originals"),
        (lambda index: index.rebuild(X[::-1], codec()), "do not match the codes"),
        (lambda index: index.rebuild(X[:90], codec()), "10 rows of the index have no original"),
    ],
)
def test_a_refused_write_changes_nothing(index, monkeypatch, write, message):
    monkeypatch.setattr(writes, "_SEGMENT_BYTES", 64 * 1000)
    before = contents(index)
    with pytest.raises(ValueError, match=message):
        write(index)
    assert contents(index) == before


def test_creating_never_overwrites(index):
    with pytest.raises(FileExistsError, match="not empty"):
        Index.create(index.path, codec())
    assert len(index) == 100


@pytest.mark.parametrize("keep_originals", [False, True])
def test_readers_work_while_writers_take_turns(tmp_path, keep_originals):
    index = Index.create(tmp_path, codec(25), keep_originals=keep_originals)
    index.add(X[:100])

    def write(start):
        writer = Index.open(index.path)
        for first in range(start, start + 100, 20):
            with writer.batch():
                writer.delete(3)
                writer.add(X[first : first + 20], range(first, first + 20))
                writer.add(X[3], 3)
            writer.compact()

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, start) for start in (100, 200)]
        while not all(writer.done() for writer in writers):
            assert len(index) % 20 == 0
            assert Index.open(index.path).search(X[3], k=1)[1] == [3]
            assert index.verify() == []
    assert [writer.result() for writer in writers] == [None, None]
    assert_array_equal(index.ids, range(300))


def test_a_writer_that_cannot_wait_is_refused(index):
    with index.batch(), pytest.raises(TimeoutError, match="Another writer"):
        Index.open(index.path, timeout=0).add(X[:1])


@pytest.mark.parametrize("path", ["memory://x", "s3://bucket/x", "memory:/x"])
def test_a_url_is_no_place_for_an_index(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        Index.create(path, codec())
    assert not os.listdir()


def test_in_close_and_with(index):
    with Index.open(index.path) as opened:
        opened.delete(iter([5]))
        asked = [4, np.uint8(4), 5, 100, "4", None, 2**70, [4]]
        assert [one in opened for one in asked] == [True, True] + [False] * 6
    with pytest.raises(ValueError, match="closed"):
        opened.search(X[0])
    opened.close()


def test_the_codec_cannot_be_changed_behind_the_index():
    mine = Codec(25, quadratic=False).fit(X[:300])
    index = Index.create(None, mine)
    stored = index.get(index.add(X[:100]))
    mine.fit(-X[:300])
    refitted = index.codec.fit(X[300:600])
    assert_array_equal(index.get(range(100)), stored)
    index.rebuild(X, refitted)
    assert_allclose(index.get(range(100)), refitted.decode(refitted.encode(X[:100])), atol=1e-6)


def test_a_batch_is_one_commit_that_only_its_thread_sees_early(index):
    before = contents(index)
    with index.batch(), ThreadPoolExecutor(1) as pool:
        for row in X[100:110]:
            index.add(row)
        index.delete(range(5))
        with pytest.raises(KeyError), index.batch():  # noqa: PT012
            index.delete(50)
            index.get(50)
        assert index.search(X[105], k=1)[1] == [105]
        assert (len(index), pool.submit(len, index).result()) == (105, 100)
        assert contents(index) == before
    assert_array_equal(Index.open(index.path).ids, range(5, 110))


def test_a_failed_batch_leaves_no_trace(tmp_path):
    index = Index.create(tmp_path, codec(25), keep_originals=True)
    index.add(X[:10])
    before = contents(index)
    with pytest.raises(ValueError, match="already"), index.batch():  # noqa: PT012
        index.upsert(X[20:40], range(20))
        index.compact()
        index.add(X[0], 0)
    assert contents(index) == before


def test_a_delete_writes_no_more_for_those_before_it(index):
    sizes = []
    for removed in ([0], range(1, 19), [90]):
        index.delete(removed)
        sizes += [path.stat().st_size for path in index.path.glob("*.deleted")]
    assert sizes == [13, 13, 13]


def test_a_row_costs_its_code_its_id_and_little_more(tmp_path):
    def size(name, n, names=None):
        index = Index.create(tmp_path / name, codec(12))
        index.add(X[:n], names)
        return index, next(index.path.glob("*.segment")).stat().st_size

    small_table = 24 * (codec(12).n_clusters_ + 64)
    assert size("many", 3000)[1] <= 3000 * (12 + 8) + small_table
    short = [f"{i:04}" for i in range(1000)]
    index, with_long = size("long", 1000, ["x" * 1000, *short[1:]])
    assert with_long - size("short", 1000, short)[1] == pytest.approx(1000, abs=64)
    assert index.search(X[0], k=1)[1] == ["x" * 1000]
    with pytest.raises(ValueError, match="1,025 bytes"):
        index.add(X[0], "x" * 1025)


@pytest.mark.parametrize("least", [-(2**63), -2, 0, 2**63 - 4])
def test_ids_beyond_either_end_of_a_run_are_absent(least):
    held = [least + 3, least, least + 1]
    index = Index.create(None, codec(25))
    assert index.id_kind is None
    index.add(X[:3], held)
    near = [(least + step + 2**63) % 2**64 - 2**63 for step in range(-3, 7)]  # wrapped, as int64
    asked = np.array([*near, -(2**63), 2**63 - 1, 0])
    assert index.id_kind == "integer"
    assert_array_equal(index.contains(asked), np.isin(asked, held))
    assert sorted(index.search(X[0], allowed=asked)[1]) == sorted(held)


def test_strings_that_share_a_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr(ids, "_hashes", lambda texts: np.array([len(text) for text in texts]))
    packed = ids.pack_ids(ids.as_ids(["", "a", "b", "cc", "é"]))
    assert packed.rows_of(ids.as_ids(["é", "x", "b", "", "cc", "ddd"])).tolist() == [
        4,
        -1,
        2,
        0,
        3,
        -1,
    ]


@pytest.mark.parametrize("changed", [X[:60, ::-1], X[:60] * 30], ids=["unlike", "rescaled"])
def test_add_says_when_rows_no_longer_suit_the_codec(changed):
    index = Index.create(None, codec(12, "l2"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        index.add(X[:1000])
        index.add(changed[0])  # one odd row is no trend
    with pytest.warns(UserWarning, match="do not suit") as caught:  # noqa: PT031
        for row in changed:
            index.add(row)
    assert caught[0].filename == __file__
    assert len(index) == 1061


@pytest.mark.filterwarnings("error")
def test_rows_that_are_coded_to_within_rounding_suit_the_codec():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(scale=1e4, size=(4, 16)), (300, 1)) + rng.normal(size=(1200, 16))
    fits = [Codec(16, metric="l2", random_state=seed).fit(rows) for seed in range(4)]
    index = Index.create(None, min(fits, key=lambda fit: fit.held_out_error_))
    index.add(rows)
    error = np.sum((index.get(index.ids) - rows) ** 2) / len(rows)
    assert error > 2 * index.codec.held_out_error_
    assert index.stats().unsuited_rows == 0


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_closing_unmaps_every_file(tmp_path):
    with Index.create(tmp_path, codec(25), keep_originals=True) as index:
        index.add(X[:100])
        index.search(X[0], originals=X, allowed=range(50))
        assert str(tmp_path) in Path("/proc/self/maps").read_text()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
