"""List the data in a folder that Hugging Face's `datasets` wrote, which may hold stale files."""

import json
from typing import Any

from quadpca.files.locations import list_folder, open_binary


def list_dataset_files(folder: str, entries: dict[str, str]) -> list[str] | None:
    """Return the files that `save_to_disk` listed, in order, or None for any other folder."""
    if {"state.json", "dataset_info.json"} <= entries.keys():
        state = _read_json(entries["state.json"])
        if state.get("_indices_data_files"):
            raise ValueError(
                f"{folder} holds a selection from its files' rows. Load it, call "
                "flatten_indices(), and save it again."
            )
        names = [file["filename"] for file in state.get("_data_files", ())]
        return [_listed_entry(name, folder, entries) for name in names]
    if "dataset_dict.json" in entries:
        splits = _read_json(entries["dataset_dict.json"]).get("splits", [])
        if len(splits) != 1:
            raise ValueError(f"{folder} holds the splits {splits}. Give the folder of one.")
        split = _listed_entry(splits[0], folder, entries)
        return list_dataset_files(split, list_folder(split))
    if "dataset_info.json" in entries:  # the download cache, with all splits in one folder
        splits = list(_read_json(entries["dataset_info.json"]).get("splits") or ())
        mixed = [split for split in splits if any(f"-{split}" in name for name in entries)]
        if len(mixed) > 1:
            raise ValueError(
                f"{folder} holds the splits {mixed}. "
                f"Choose one with a pattern, such as '{folder}/*-{mixed[0]}*.arrow'."
            )
    return None


def _listed_entry(name: str, folder: str, entries: dict[str, str]) -> str:
    if name not in entries:
        raise ValueError(f"{folder} lacks {name!r}, which it lists as its data. Copy it again.")
    return entries[name]


def _read_json(source: str) -> Any:
    with open_binary(source) as file:
        try:
            return json.loads(file.read())
        except ValueError as error:
            raise ValueError(f"{source} is damaged ({error}). Copy it again.") from None
