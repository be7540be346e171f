"""Kills, full disks and damaged files."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from quadpca import Codec, Index
from quadpca.index import writes
from tests.data import codec, embeddings
from tests.index.faults import full_disk, kill, short_write

X = embeddings(300, seed=1)
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


def coded(path):
    index = Index.create(path, codec(25), keep_originals=True)
    index.add(X[:100])
    index.delete(0)
    return index


def uncoded(path):
    Index.create(path, Codec(25), keep_originals=False, fit_at=100).add(X[:90])


def released(path):
    shutil.copytree(FORMAT_1 / "index", path)


def several(index):
    with index.batch():
        index.upsert(X[100:200], range(50, 150))
        index.delete(range(10))
        index.add(X[0].astype(float) / 3)  # which widens the originals


def state(path):
    index = Index.open(path)
    vectors = index.get(index.ids)
    hits = index.search(vectors[:5], k=1)[1]
    files = json.loads((path / "manifest.json").read_text())
    shape = files["format_version"], [len(segment) for segment in files["segments"]]
    return index.ids.tolist(), vectors.tobytes(), hits.tolist(), index.codec.n_bytes, shape


@pytest.mark.parametrize("fault", [full_disk, short_write, kill])
@pytest.mark.parametrize(
    ("start", "write"),
    [
        (coded, several),
        (coded, Index.compact),
        (coded, lambda index: index.rebuild(codec=codec(12))),
        (uncoded, lambda index: index.add(X[90:95])),
        (uncoded, lambda index: index.add(X[90:120])),
        (released, lambda index: index.delete(index.ids[0])),
    ],
    ids=["batch", "compact", "rebuild", "first rows", "first fit", "migration"],
)
def test_a_fault_at_any_step_leaves_all_of_a_write_or_none(
    tmp_path, monkeypatch, fault, start, write
):
    monkeypatch.setattr(writes, "fit_for_corpus", lambda *_: codec(25)._fitted)  # for speed
    start(tmp_path / "before")
    write(Index.open(shutil.copytree(tmp_path / "before", tmp_path / "after")))
    before, after = state(tmp_path / "before"), state(tmp_path / "after")
    outcomes = []
    for step in itertools.count():
        path = shutil.copytree(tmp_path / "before", tmp_path / str(step))
        stopped = fault(lambda path=path: write(Index.open(path)), step)
        left = state(path)
        Index.open(path, timeout=0).delete([])  # the lock is free, and the remains are cleared up
        outcomes.append(state(path))
        assert left[:-1] == outcomes[-1][:-1]
        like = tmp_path / ("after" if outcomes[-1] == after else "before")
        assert sizes(path) == sizes(like)
        if not stopped or outcomes[-2:] == [after] * 2:
            break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [before, after]


def sizes(path):
    others = set(os.listdir(path)) - {"manifest.json", "write.lock"}
    return sorted((path / name).stat().st_size for name in others)


@pytest.mark.parametrize("fault", [full_disk, short_write, kill])
def test_a_copy_appears_whole_or_not_at_all(tmp_path, fault):
    index = coded(None)
    for step in itertools.count():
        path = tmp_path / str(step)
        stopped = fault(lambda path=path: index.save(path), step)
        if path.exists():
            assert Index.open(path).verify() == []
            assert np.array_equal(Index.open(path).get(index.ids), X[1:100])
        if not stopped:
            break
    assert path.exists()
    with pytest.raises(FileExistsError, match="exists already"):
        index.save(path)


def test_a_killed_start_can_be_started_again(tmp_path):
    fitted = codec(25)
    assert kill(lambda: Index.create(tmp_path, fitted), 4)
    assert len(Index.create(tmp_path, fitted).add(X)) == 300


@pytest.mark.parametrize("role", ["json", "segment", "deleted", "originals", "codec"])
@pytest.mark.parametrize("harm", ["overwritten", "cut", "lost"])
def test_verify_names_the_damaged_file(tmp_path, role, harm):
    index = coded(tmp_path / "whole")
    assert index.verify() == []
    index = Index.open(shutil.copytree(index.path, tmp_path / "damaged"))
    path = next(index.path.glob(f"*.{role}"))
    whole = path.read_bytes()
    path.unlink()
    if harm != "lost":
        half = len(whole) // 2
        path.write_bytes(b"?" * half + whole[half:] if harm == "overwritten" else whole[:half])
    elif role == "json":
        with pytest.raises(FileNotFoundError, match="not an index"):
            index.verify()
        return
    assert [line.split()[0] for line in index.verify()] == [path.name]
    names = sorted(os.listdir(index.path))
    with pytest.raises(ValueError, match=path.name):  # no copy may hide the damage
        Index.open(index.path).compact()
    assert sorted(os.listdir(index.path)) == names


@pytest.mark.parametrize("ids", [range(100), [f"é{i}" for i in range(100)]], ids=["int", "str"])
def test_a_flipped_bit_in_any_file_is_called_damage(tmp_path, ids):
    index, rng = Index.create(tmp_path, codec(25), keep_originals=True), np.random.default_rng(0)
    index.add(X[:100], ids)
    index.delete(ids[0])

    def answer():
        try:
            return str(Index.open(tmp_path).search(X[1], k=99, allowed=ids))
        except ValueError as error:
            return str(error)

    right = answer()
    for path in (path for path in tmp_path.iterdir() if path.name != "write.lock"):
        whole = path.read_bytes()
        first_bits = range(8 * 24 * (path.suffix == ".json"))  # with the format's version
        for bit in [*first_bits, *rng.integers(8 * len(whole), size=40)]:
            flipped = bytearray(whole)
            flipped[bit // 8] ^= 1 << bit % 8
            path.write_bytes(flipped)
            assert [line.split()[0] for line in index.verify()] == [path.name]
            if path.suffix != ".originals":  # which no search reads whole
                found = answer()
                assert found == right or f"is damaged: {path.name}" in found  # or it is padding
        path.write_bytes(whole)


def test_one_changed_digit_of_the_manifest_is_noticed(tmp_path):
    index, manifest = coded(tmp_path), tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"next_id": 100', '"next_id": 101'))
    with pytest.raises(ValueError, match="checksum"):
        index.add(X[0])


def test_format_1_is_read_in_place_and_rewritten_by_its_first_write(tmp_path):
    path = shutil.copytree(FORMAT_1 / "cosine.index", tmp_path / "index")
    names, index = sorted(os.listdir(path)), Index.open(path)
    before = state(path)
    with pytest.warns(UserWarning, match="without checksums"):
        assert index.verify() == []
    assert sorted(os.listdir(path)) == names
    Index.open(path).compact()
    assert state(path)[:-1] == before[:-1]
    assert (index.verify(), list(path.glob("*.npy"))) == ([], [])
    assert index.add(index.get(index.ids[0])) == [204]


@pytest.mark.parametrize("role", ["codes", "ids"])
def test_damage_to_format_1_is_found_where_it_breaks_an_order(tmp_path, role):
    path = shutil.copytree(FORMAT_1 / "cosine.index", tmp_path / "index")
    file = max(path.glob(f"*.{role}.npy"), key=os.path.getsize)
    np.save(file, np.load(file)[::-1])
    with pytest.raises(ValueError, match=file.name):
        Index.open(path)
