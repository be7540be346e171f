"""Paths and URLs, behind the same few calls."""

import glob
import hashlib
import re
import shutil
import tempfile
import weakref
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from quadpca._data.extras import require


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w:+]{2,}://", source))


def is_web(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def as_path(source: str) -> str:
    """A URL of this machine's own files as their path, and anything else as it is."""
    if url := re.fullmatch(r"(?:\w+::)*file:(?://localhost(?=/)|//|(?=/))(.*)", source):
        from urllib.request import url2pathname  # slow to import

        return url2pathname(url[1])
    return re.sub(r"^(\w+::)*local://", "", source)


def stamp(shard: str) -> object:
    """Something that changes when the file does."""
    if not is_url(shard):
        status = Path(shard).stat()
        return status.st_size, status.st_mtime_ns
    system, path = _system(shard)
    if not is_web(shard):
        return system.ukey(path)
    if tag := system.info(path).get("ETag"):
        return tag
    with open_binary(shard) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class LocalFile:
    """A shard on this machine. The copy of a remote one lasts as long as this does."""

    def __init__(self, shard: str) -> None:
        self.name = shard
        self.path = Path(shard)
        if is_url(shard):
            folder = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder, name_of(shard))
            with open_binary(shard) as remote, open(self.path, "wb") as copy:
                shutil.copyfileobj(remote, copy, 2**22)


def open_binary(source: str) -> Any:
    if not is_url(source):
        return open(source, "rb")
    system, path = _system(source)
    # With blocks, fsspec asks for ranges of bytes, which some servers do not give.
    return system.open(path, block_size=0) if is_web(source) else system.open(path)


def name_of(entry: str) -> str:
    if is_url(entry):
        return PurePosixPath(urlsplit(entry).path if is_web(entry) else entry).name
    return Path(entry).name


def is_folder(source: str) -> bool:
    if not is_url(source):
        return Path(source).is_dir()
    system, path = _system(source)
    return source.endswith("/") if is_web(source) else system.isdir(path)


def entries_of(folder: str) -> dict[str, str]:
    """The path or URL of each thing in a folder, by its name."""
    if is_url(folder):
        system, path = _system(folder)
        entries = list(map(system.unstrip_protocol, system.ls(path, detail=False)))
    else:
        entries = list(map(str, Path(folder).iterdir()))
    return {name_of(entry): entry for entry in entries}


def matching(pattern: str) -> list[str]:
    if not is_url(pattern):
        return [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)
    system, path = _system(pattern)
    return list(map(system.unstrip_protocol, system.glob(path)))


def natural(name: str) -> list[str | int]:
    """A key that sorts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _system(url: str) -> tuple[Any, str]:
    return require("fsspec", "dask").url_to_fs(url)
