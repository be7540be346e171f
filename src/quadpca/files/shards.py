"""From a path, folder, pattern or URL to the files that it means."""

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
from quadpca.files.options import suffix_of

_PLAIN_DELTA = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}  # these change no row
_BOOKKEEPING = re.compile(r"[/\\](_temporary|_delta_log)[/\\]")


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w:+]{2,}://", source))


def as_path(source: str) -> str:
    """A URL of this machine's own files as their path, and anything else as it is."""
    return re.sub(r"^(\w+::)*(file|local)://", "", source)


def list_shards(source: str, known: set[str]) -> list[str]:
    """In natural order: 2 before 10. Of a folder, the live files in `known` formats."""
    source = as_path(source)
    if _is_web(source) and not re.search(r"\*|/$", urlsplit(source).path):
        return [source]  # a ? begins its query, and is no pattern
    if _is_folder(source):
        found = _data_files(source, known)
    else:
        found = _matching(source)
        if not _BOOKKEEPING.search(source):
            found = [name for name in found if not _BOOKKEEPING.search(name)]
    if not found:
        raise FileNotFoundError(f"There is no data file at {source}. Check the path.")
    return sorted(found, key=_natural)


def stamp(shard: str) -> object:
    """Something that changes when the file does."""
    if not is_url(shard):
        status = Path(shard).stat()
        return status.st_size, status.st_mtime_ns
    system, path = _system(shard)
    if not _is_web(shard):
        return system.ukey(path)
    if tag := system.info(path).get("ETag"):
        return tag
    with _open(shard) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class LocalFile:
    """A shard on this machine. The copy of a remote one lasts as long as this does."""

    def __init__(self, shard: str) -> None:
        self.name = shard
        self.path = Path(shard)
        if is_url(shard):
            folder = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder, _name_of(shard))
            with _open(shard) as remote, open(self.path, "wb") as copy:
                shutil.copyfileobj(remote, copy, 2**22)


def _data_files(folder: str, known: set[str]) -> list[str]:
    """Also those in partitions such as `lang=de/`, as Hive and Spark make them."""
    entries = {_name_of(entry): entry for entry in _entries(folder)}
    if "_delta_log" in entries:
        return _delta_files(folder)
    if ".hoodie" in entries:
        raise ValueError(f"{folder} is a Hudi table, which keeps old rows. Export it as Parquet.")
    # Hugging Face leaves the results of `map` and `filter` beside a data set's own files.
    hidden = (".", "_", "~", "cache-") if "dataset_info.json" in entries else (".", "_", "~")
    visible = {name: entry for name, entry in entries.items() if not name.startswith(hidden)}
    found = [entry for name, entry in visible.items() if suffix_of(Path(name)) in known]
    for name, entry in visible.items():
        if "=" in name and _is_folder(entry):
            found = [file for file in found if file != entry] + _data_files(entry, known)
    suffixes = {suffix_of(Path(file)) for file in found}
    suffixes = suffixes - {".txt"} or suffixes  # beside other data, that is a note
    if len(suffixes) > 1:
        raise ValueError(
            f"{folder} holds files of several formats, {sorted(suffixes)}. "
            f"Choose with a pattern, such as '{folder}/*{min(suffixes)}'."
        )
    folders = [] if found else sorted(name for name, entry in visible.items() if _is_folder(entry))
    if {"data", "metadata"} <= set(folders):
        raise ValueError(
            f"{folder} is an Iceberg table, which keeps old rows. Export it as Parquet."
        )
    if folders:
        raise ValueError(
            f"{folder} holds no data file, but the folders {folders[:8]}. "
            f"Choose one, or give a pattern such as '{folder}/*/*.parquet'."
        )
    return [file for file in found if suffix_of(Path(file)) in suffixes]


def _delta_files(folder: str) -> list[str]:
    """Only the log knows which of a Delta table's files are live."""
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(folder)
    except deltalake.exceptions.DeltaError as error:
        raise ValueError(f"{folder} is a Delta table, but its log is unreadable: {error}") from None
    features = set(table.protocol().reader_features or ()) - _PLAIN_DELTA
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise ValueError(
            f"{folder} is a Delta table that uses {sorted(features)}, so its files are not its "
            "rows. Export it as Parquet."
        )
    return list(map(as_path, table.file_uris()))


def _is_web(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def _system(url: str) -> tuple[Any, str]:
    return require("fsspec", "dask").url_to_fs(url)


def _open(url: str) -> Any:
    system, path = _system(url)
    # With blocks, fsspec asks for ranges of bytes, which some servers do not give.
    return system.open(path, block_size=0) if _is_web(url) else system.open(path)


def _name_of(entry: str) -> str:
    if is_url(entry):
        return PurePosixPath(urlsplit(entry).path if _is_web(entry) else entry).name
    return Path(entry).name


def _is_folder(source: str) -> bool:
    if not is_url(source):
        return Path(source).is_dir()
    system, path = _system(source)
    return source.endswith("/") if _is_web(source) else system.isdir(path)


def _entries(folder: str) -> list[str]:
    if not is_url(folder):
        return list(map(str, Path(folder).iterdir()))
    system, path = _system(folder)
    return list(map(system.unstrip_protocol, system.ls(path, detail=False)))


def _matching(pattern: str) -> list[str]:
    if not is_url(pattern):
        return [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)
    system, path = _system(pattern)
    return list(map(system.unstrip_protocol, system.glob(path)))


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
