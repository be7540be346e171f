"""Folders that Hugging Face's `datasets` writes. Old files may lie beside the live ones."""

import json
from typing import Any

from quadpca.files.locations import entries_of, open_binary


def listed_files(folder: str, entries: dict[str, str]) -> list[str] | None:
    """The files that `save_to_disk` says are the data, in order; None for any other folder."""
    if {"state.json", "dataset_info.json"} <= entries.keys():
        state = _read(entries["state.json"])
        if state.get("_indices_data_files"):
            raise ValueError(
                f"{folder} holds a selection from its files' rows. Load it, call "
                "flatten_indices(), and save it again."
            )
        names = [file["filename"] for file in state.get("_data_files", ())]
        return [_listed(name, folder, entries) for name in names]
    if "dataset_dict.json" in entries:
        splits = _read(entries["dataset_dict.json"]).get("splits", [])
        if len(splits) != 1:
            raise ValueError(f"{folder} holds the splits {splits}. Give the folder of one.")
        split = _listed(splits[0], folder, entries)
        return listed_files(split, entries_of(split))
    if "dataset_info.json" in entries:  # the download cache, with all splits in one folder
        splits = list(_read(entries["dataset_info.json"]).get("splits") or ())
        mixed = [split for split in splits if any(f"-{split}" in name for name in entries)]
        if len(mixed) > 1:
            raise ValueError(
                f"{folder} holds the splits {mixed}. "
                f"Choose one with a pattern, such as '{folder}/*-{mixed[0]}*.arrow'."
            )
    return None


def _listed(name: str, folder: str, entries: dict[str, str]) -> str:
    if name not in entries:
        raise ValueError(f"{folder} lacks {name!r}, which it lists as its data. Copy it again.")
    return entries[name]


def _read(source: str) -> Any:
    with open_binary(source) as file:
        try:
            return json.loads(file.read())
        except ValueError as error:
            raise ValueError(f"{source} is damaged ({error}). Copy it again.") from None
