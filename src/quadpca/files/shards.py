"""From a path, folder, pattern or URL to the files that it means."""

import glob
import re
from pathlib import Path

from quadpca._data.extras import require
from quadpca.files.options import suffix_of


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w:+]{2,}://", source))


def list_shards(source: str, known: set[str]) -> list[str]:
    """In natural order: 2 before 10. Of a folder, the visible files in `known` formats."""
    if is_url(source):
        system, path = require("fsspec", "dask").url_to_fs(source)
        is_folder = system.isdir(path)
        found = system.ls(path, detail=False) if is_folder else system.glob(path)
        found = [system.unstrip_protocol(name) for name in found]
    else:
        is_folder = Path(source).is_dir()
        found = [str(path) for path in Path(source).iterdir()] if is_folder else [source]
        if not Path(source).exists():
            found = glob.glob(source, recursive=True)
    if is_folder:
        paths = [Path(name) for name in found]
        visible = [
            (n, suffix_of(p)) for n, p in zip(found, paths, strict=True) if p.name[0] not in "._~"
        ]
        suffixes = {suffix for _, suffix in visible} & known
        suffixes = suffixes - {".txt"} or suffixes  # beside other data, that is a note
        if len(suffixes) > 1:
            raise ValueError(
                f"{source} holds files of several formats, {sorted(suffixes)}. "
                f"Choose with a pattern, such as '{source}/*{min(suffixes)}'."
            )
        found = [name for name, suffix in visible if suffix in suffixes]
    if not found:
        raise FileNotFoundError(f"There is no data file at {source}. Check the path.")
    return sorted(found, key=_natural)


def stamp(shard: str) -> object:
    if is_url(shard):
        system, path = require("fsspec", "dask").url_to_fs(shard)
        return system.ukey(path)
    status = Path(shard).stat()
    return status.st_size, status.st_mtime_ns


def local_copy(shard: str) -> Path:
    """A remote file is fetched to the temporary folder, which fsspec clears at exit."""
    if not is_url(shard):
        return Path(shard)
    options = {"simplecache": {"same_names": True}}
    return Path(require("fsspec", "dask").open_local(f"simplecache::{shard}", **options))


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
