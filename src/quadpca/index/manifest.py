"""The one file of an index that is replaced: it says which of the others count."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from quadpca._format.atomic import atomic_write, patiently
from quadpca._format.migrations import codec_settings_from_format_2
from quadpca.index.data_files import PART_NAME, Entry

Manifest: TypeAlias = dict[str, Any]

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
# A stored key, and the field of `Snapshot` that it holds as it is.
PLAIN_KEYS = {
    "id_kind": "id_kind",
    "next_id": "next_id",
    "keep_originals": "keep_originals",
    "fit_at": "fit_at",
    "feature_names": "columns",
    "reading": "reading",
    "unsuited_share": "unsuited",
    "unsuited_at_fit": "unsuited_at_fit",
}


class DamagedIndexError(ValueError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(folder, cause)
        self.folder, self.cause = folder, cause

    def __str__(self) -> str:
        return f"The index {self.folder} is damaged: {self.cause}. Restore it, or build it again."


def read_text(folder: Path) -> bytes:
    try:
        return patiently((folder / MANIFEST).read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"{folder} is not an index: it has no {MANIFEST}. "
            "Make one with `quadpca compress` or Index.create."
        ) from None


def still_reads(path: str, text: bytes) -> bool:
    """Whether the file holds `text`, in three system calls: every search asks.

    Its inode, size and time would be quicker, but two commits in one clock tick can share all.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return os.read(descriptor, len(text) + 1) == text
    finally:
        os.close(descriptor)


def write_manifest(folder: Path, contents: Manifest) -> None:
    manifest = {"format_version": FORMAT_VERSION, **contents}
    with atomic_write(folder / MANIFEST) as file:
        file.write(json.dumps(manifest | {"crc32": _checksum(manifest)}).encode())


def parse_manifest(folder: Path, text: bytes) -> Manifest:
    try:
        manifest = json.loads(text)
        version = manifest["format_version"]
        checksum = manifest.pop("crc32", None)  # format 1 had none
        if (version != 1 or checksum is not None) and checksum != _checksum(manifest):
            raise DamagedIndexError(folder, f"{MANIFEST} does not match its checksum")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{folder} has format version {version}, and this quadpca reads up to "
                f"{FORMAT_VERSION}. Upgrade quadpca."
            )
        for entry in entries(manifest):
            if not PART_NAME.fullmatch(entry["file"]):
                raise DamagedIndexError(folder, f"{MANIFEST} names the file {entry['file']!r}")
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
        raise DamagedIndexError(folder, f"{MANIFEST} cannot be read") from None
    return manifest


def from_format_2(manifest: Manifest) -> Manifest:
    """It marked no row as unsuited. Only a `fit_at` shows that an index fitted its own codec."""
    refits = manifest["codec"] is not None and manifest["fit_at"] is not None
    manifest = manifest | {"unsuited_at_fit": 0.0 if refits else None}
    if manifest["codec"] is None:
        manifest["codec_settings"] = codec_settings_from_format_2(manifest["codec_settings"])
    return manifest


def entries(manifest: Manifest) -> Iterator[Entry]:
    """One for each file. Format 1 had only names, so its entries vouch for no bytes."""
    segments = [part for segment in manifest["segments"] for part in segment.values()]
    for part in filter(None, [manifest["codec"], manifest.get("originals"), *segments]):
        yield {"file": part, "bytes": 0, "crc32": 0} if manifest["format_version"] == 1 else part


def _checksum(manifest: Manifest) -> int:
    return zlib.crc32(json.dumps(manifest).encode())
