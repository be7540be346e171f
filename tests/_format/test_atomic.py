"""Other systems' rules for renaming and flushing, imposed on this one."""

import errno
import os
import stat
import sys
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


def write_a_file(folder):
    with atomic.atomic_write(folder / "file") as file:
        file.write(b"text")


@pytest.mark.skipif(os.name != "posix", reason="Windows flushes no folder")
@pytest.mark.parametrize("code", [errno.EINVAL, errno.EBADF, errno.ENOTSUP, errno.EIO])
@pytest.mark.parametrize("failing", [stat.S_ISDIR, stat.S_ISREG], ids=["folder", "file"])
def test_only_a_folder_that_has_no_flush_is_passed_over(tmp_path, monkeypatch, code, failing):
    def fsync(descriptor):
        if failing(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "fsync", fsync)
    if failing is stat.S_ISDIR and code != errno.EIO:
        write_a_file(tmp_path)
        assert (tmp_path / "file").read_bytes() == b"text"
    else:
        with pytest.raises(OSError, match=os.strerror(code)):
            write_a_file(tmp_path)


@pytest.mark.parametrize("supported", [True, False])
def test_macos_flushes_the_drive_where_it_can(tmp_path, monkeypatch, supported):
    fcntl, calls = pytest.importorskip("fcntl"), []

    def control(_, command):
        calls.append(command)
        if not supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    write_a_file(tmp_path)
    assert calls == 2 * (["full"] if supported else ["full", "plain"])  # the file and its folder


def test_a_folder_takes_the_place_of_an_empty_one(tmp_path, readers):
    (tmp_path / "empty").mkdir()
    with atomic.atomic_folder(tmp_path / "empty") as draft:
        (draft / "inside").mkdir(parents=True)
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "empty")) == (["empty"], ["inside"])
