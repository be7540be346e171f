"""Open, list and name files, whether they are given as paths or as fsspec URLs."""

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


class LocalFile:
    """A file on this machine. A URL is copied here, and the copy lasts as long as this object."""

    def __init__(self, source: str) -> None:
        self.name = source
        self.path = Path(source)
        if is_url(source):
            folder = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder, name_of(source))
            with open_binary(source) as remote, open(self.path, "wb") as copy:
                shutil.copyfileobj(remote, copy, 2**22)


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w:+]{2,}://", source))  # one letter would be a Windows drive


def is_web(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def as_path(source: str) -> str:
    """Turn a file: or local: URL into its path, and return anything else as it is."""
    if url := re.fullmatch(r"(?:\w+::)*file:(?://localhost(?=/)|//|(?=/))(.*)", source):
        from urllib.request import url2pathname  # slow to import

        return url2pathname(url[1])
    return re.sub(r"^(\w+::)*local://", "", source)


def version_of(source: str) -> object:
    """Return a value that changes whenever the file does."""
    if not is_url(source):
        status = Path(source).stat()
        return status.st_size, status.st_mtime_ns
    system, path = _file_system(source)
    if not is_web(source):
        return system.ukey(path)
    if tag := system.info(path).get("ETag"):  # fsspec's ukey for the web depends on the URL alone
        return tag
    with open_binary(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_binary(source: str) -> Any:
    if not is_url(source):
        return open(source, "rb")
    system, path = _file_system(source)
    # With a block size, fsspec asks for ranges of bytes, which some web servers do not give.
    return system.open(path, block_size=0) if is_web(source) else system.open(path)


def name_of(source: str) -> str:
    """Return the last part of a path or URL, without a web address's query."""
    if is_url(source):
        return PurePosixPath(urlsplit(source).path if is_web(source) else source).name
    return Path(source).name


def suffix_of(path: str | Path) -> str:
    """Return the ending that names a file's format: in lower case, and before any .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_folder(source: str) -> bool:
    if not is_url(source):
        return Path(source).is_dir()
    system, path = _file_system(source)
    return source.endswith("/") if is_web(source) else system.isdir(path)


def list_folder(folder: str) -> dict[str, str]:
    """Return the path or URL of each entry of a folder, by its name."""
    if is_url(folder):
        system, path = _file_system(folder)
        entries = list(map(system.unstrip_protocol, system.ls(path, detail=False)))
    else:
        entries = list(map(str, Path(folder).iterdir()))
    return {name_of(entry): entry for entry in entries}


def expand_pattern(pattern: str) -> list[str]:
    """Return the files that a pattern matches. A file with that very name comes alone."""
    if not is_url(pattern):
        return [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)
    system, path = _file_system(pattern)
    return list(map(system.unstrip_protocol, system.glob(path)))


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _file_system(url: str) -> tuple[Any, str]:
    return require("fsspec", "dask").url_to_fs(url)
