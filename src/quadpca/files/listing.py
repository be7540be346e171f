"""From a path, folder, pattern or URL to the files that it means."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from quadpca.files.delta import live_files
from quadpca.files.hugging_face import listed_files
from quadpca.files.locations import as_path, entries_of, is_folder, is_web, matching, natural
from quadpca.files.options import suffix_of

_BOOKKEEPING = re.compile(r"[/\\](_temporary|_delta_log)[/\\]")


def list_shards(source: str, known: set[str]) -> list[str]:
    """In the order that a folder states, or else in natural order: 2 before 10.

    Of a folder, the live files in `known` formats.
    """
    source = as_path(source)
    if is_web(source) and not re.search(r"\*|/$", urlsplit(source).path):
        return [source]  # a ? begins its query, and is no pattern
    if is_folder(source):
        found = _data_files(source, known)
    else:
        found = sorted(matching(source), key=natural)
        if not _BOOKKEEPING.search(source):
            found = [name for name in found if not _BOOKKEEPING.search(name)]
    if not found:
        raise FileNotFoundError(f"There is no data file at {source}. Check the path.")
    return found


def _data_files(folder: str, known: set[str]) -> list[str]:
    """Also those in partitions such as `lang=de/`, as Hive and Spark make them."""
    entries = entries_of(folder)
    if "_delta_log" in entries:
        return live_files(folder, entries["_delta_log"])
    if (listed := listed_files(folder, entries)) is not None:
        return listed
    if ".hoodie" in entries:
        raise ValueError(f"{folder} is a Hudi table, which keeps old rows. Export it as Parquet.")
    # Hugging Face leaves the results of `map` and `filter` beside a data set's own files.
    hidden = (".", "_", "~", "cache-") if "dataset_info.json" in entries else (".", "_", "~")
    visible = {name: entry for name, entry in entries.items() if not name.startswith(hidden)}
    found = []
    for name in sorted(visible, key=natural):
        if "=" in name and is_folder(visible[name]):
            found += _data_files(visible[name], known)
        elif suffix_of(Path(name)) in known:
            found.append(visible[name])
    suffixes = {suffix_of(Path(file)) for file in found}
    suffixes = suffixes - {".txt"} or suffixes  # beside other data, that is a note
    if len(suffixes) > 1:
        raise ValueError(
            f"{folder} holds files of several formats, {sorted(suffixes)}. "
            f"Choose with a pattern, such as '{folder}/*{min(suffixes)}'."
        )
    folders = [] if found else sorted(name for name, entry in visible.items() if is_folder(entry))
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
