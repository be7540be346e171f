import errno
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Index
from quadpca.index import writes
from tests.data import codec, embeddings

X = embeddings(3000, seed=1)


@pytest.fixture
def index(tmp_path):
    index = Index.create(tmp_path / "index", codec(25))
    index.add(X[:100])
    return index


def contents(index):
    return {path.name: path.read_bytes() for path in index.path.iterdir()}


@pytest.mark.parametrize("name", [int, "é={}".format])
def test_any_sequence_of_writes_acts_like_a_dict(tmp_path, monkeypatch, name):
    monkeypatch.setattr(writes, "_SEGMENT_BYTES", 64 * 90)
    index, rng, expected = Index.create(tmp_path, codec(25)), np.random.default_rng(0), {}
    rows = iter(rng.permutation(3000))
    for action in rng.choice(["upsert", "upsert", "delete", "compact"], 40):
        ids = [name(int(i)) for i in rng.choice(300, rng.integers(1, 120), replace=False)]
        if action == "upsert":
            expected |= (new := {i: next(rows) for i in ids})
            index.upsert(X[list(new.values())], ids)
        elif action == "delete":
            assert index.delete(ids) == sum(expected.pop(i, None) is not None for i in ids)
        else:
            index.compact()
        reopened, vectors = Index.open(tmp_path), X[list(expected.values())]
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


def test_a_full_disk_at_any_step_loses_nothing(index, monkeypatch):
    real, failures = os.fsync, 0

    def fsync(descriptor):
        if next(countdown) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    while len(index) == 100:
        countdown = iter(range(failures, -99, -1))
        with pytest.raises(OSError, match="No space"):
            index.upsert(X[90:200], range(90, 200))
        assert_array_equal(Index.open(index.path).search(X[:100], k=1)[1][:, 0], range(100))
        failures += 1
    assert failures >= 4


KILLED_WRITER = """
import os, signal, sys, numpy as np, quadpca
index, rows, real = quadpca.Index.open(sys.argv[1]), np.load(sys.argv[2]), os.fsync
print(*index.add(rows[:50]), flush=True)
countdown = iter(range(int(sys.argv[3]), -1, -1))
os.fsync = lambda fd: real(fd) if next(countdown) else os.kill(os.getpid(), signal.SIGKILL)
index.add(rows)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("step", [0, 2])
def test_a_killed_writer_loses_nothing_acknowledged(index, tmp_path, step):
    np.save(tmp_path / "rows.npy", X[100:400])
    command = [sys.executable, "-c", KILLED_WRITER, index.path, tmp_path / "rows.npy", str(step)]
    writer = subprocess.run(command, capture_output=True)
    assert writer.returncode == -signal.SIGKILL
    assert list(map(int, writer.stdout.split())) == list(range(100, 150))
    assert_array_equal(index.search(X[:150], k=1)[1][:, 0], index.ids)
    index.compact()  # the lock is free, and the remains are swept up
    assert len(contents(index).keys() - {"write.lock"}) == 3


def test_readers_work_while_writers_take_turns(index):
    def write(start):
        writer = Index.open(index.path)
        for first in range(start, start + 200, 20):
            writer.add(X[first : first + 20], range(first, first + 20))
            writer.compact()

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, start) for start in (100, 300)]
        while not all(writer.done() for writer in writers):
            assert len(index) % 20 == 0
            assert Index.open(index.path).search(X[3], k=1)[1] == [3]
    assert [writer.result() for writer in writers] == [None, None]
    assert_array_equal(index.ids, range(500))


def test_a_writer_that_cannot_wait_is_refused(index):
    with index.batch(), pytest.raises(TimeoutError, match="Another writer"):
        Index.open(index.path, timeout=0).add(X[:1])


@pytest.mark.parametrize("pattern", ["manifest.json", "*.segment", "*.codec"])
def test_damage_is_reported(index, pattern):
    path = next(index.path.glob(pattern))
    whole = path.read_bytes()
    path.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=r"is missing|not an index"):
        Index.open(index.path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="damaged"):
        Index.open(index.path)


def test_a_write_to_a_damaged_index_removes_nothing(index):
    (index.path / "manifest.json").write_text("{")
    before = contents(index)
    with pytest.raises(ValueError, match="damaged"):
        index.add(X[:1])
    assert contents(index) == before
