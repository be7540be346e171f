"""Windows' rules for renaming, imposed on any system."""

import os
from pathlib import Path

import pytest

from quadpca._format import atomic


@pytest.fixture
def readers(monkeypatch):
    """A list with an item for each attempt at which the target is still open."""
    readers, real = [], Path.replace

    def replace(source, target):
        if target.is_dir() or (readers and readers.pop()):
            raise PermissionError(13, "Access is denied")
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(atomic, "_PATIENCE", 10.0)
    return readers


def test_a_file_is_replaced_once_its_readers_let_go(tmp_path, readers, monkeypatch):
    def write(text):
        with atomic.atomic_write(tmp_path / "file") as file:
            file.write(text)

    readers += [True] * 6
    write(b"first")
    readers += [True]
    monkeypatch.setattr(atomic, "_PATIENCE", 0.0)
    with pytest.raises(PermissionError):
        write(b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_a_folder_takes_the_place_of_an_empty_one(tmp_path, readers):
    (tmp_path / "empty").mkdir()
    with atomic.atomic_folder(tmp_path / "empty") as draft:
        (draft / "inside").mkdir(parents=True)
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "empty")) == (["empty"], ["inside"])
