"""List the data files, or shards, that a path, folder, pattern or URL stands for."""

import re
from urllib.parse import urlsplit

from quadpca.files.delta import list_delta_files
from quadpca.files.formats import READERS
from quadpca.files.hugging_face import list_dataset_files
from quadpca.files.locations import (
    as_path,
    expand_pattern,
    is_folder,
    is_web,
    list_folder,
    natural_order,
    suffix_of,
    version_of,
)

_BOOKKEEPING = re.compile(r"[/\\](_temporary|_delta_log)[/\\]")


def list_shards(source: str) -> list[str]:
    """Return the shards in the order that their folder states, or else in natural order."""
    source = as_path(source)
    if is_web(source) and not re.search(r"\*|/$", urlsplit(source).path):
        return [source]  # a ? in it begins its query, and is not a wildcard
    if is_folder(source):
        shards = _data_files(source)
    else:
        shards = sorted(expand_pattern(source), key=natural_order)
        if not _BOOKKEEPING.search(source):
            shards = [shard for shard in shards if not _BOOKKEEPING.search(shard)]
    if not shards:
        raise FileNotFoundError(f"There is no data file at {source}. Check the path.")
    return shards


def signature(source: str) -> list[tuple[str, object]]:
    """Return each shard's name and version. This changes whenever any of the shards does."""
    return [(shard, version_of(shard)) for shard in list_shards(source)]


def _data_files(folder: str) -> list[str]:
    """Return a folder's files of one format, including those in partitions such as `lang=de/`."""
    entries = list_folder(folder)
    if "_delta_log" in entries:
        return list_delta_files(folder, entries["_delta_log"])
    if (listed := list_dataset_files(folder, entries)) is not None:
        return listed
    if ".hoodie" in entries:
        raise ValueError(f"{folder} is a Hudi table, which keeps old rows. Export it as Parquet.")
    # Hugging Face leaves the results of `map` and `filter` beside a data set's own files.
    hidden = (".", "_", "~", "cache-") if "dataset_info.json" in entries else (".", "_", "~")
    visible = {name: entry for name, entry in entries.items() if not name.startswith(hidden)}
    files = []
    for name in sorted(visible, key=natural_order):
        if "=" in name and is_folder(visible[name]):
            files += _data_files(visible[name])
        elif suffix_of(name) in READERS:
            files.append(visible[name])
    suffixes = set(map(suffix_of, files))
    suffixes = suffixes - {".txt"} or suffixes  # beside other data, a .txt file is a note
    if len(suffixes) > 1:
        raise ValueError(
            f"{folder} holds files of several formats, {sorted(suffixes)}. "
            f"Choose with a pattern, such as '{folder}/*{min(suffixes)}'."
        )
    if files:
        return [file for file in files if suffix_of(file) in suffixes]
    folders = sorted(name for name, entry in visible.items() if is_folder(entry))
    if {"data", "metadata"} <= set(folders):
        raise ValueError(
            f"{folder} is an Iceberg table, which keeps old rows. Export it as Parquet."
        )
    if folders:
        raise ValueError(
            f"{folder} holds no data file, but the folders {folders[:8]}. "
            f"Choose one, or give a pattern such as '{folder}/*/*.parquet'."
        )
    return []
