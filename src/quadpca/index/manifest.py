"""The manifest lists the data files that make up an index. Replacing it commits a write."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from quadpca._format.atomic import atomic_write, patiently
from quadpca._format.migrations import codec_settings_from_format_2
from quadpca.index.data_files import DATA_FILE_NAME, Entry

Manifest: TypeAlias = dict[str, Any]

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
# The fields of `Snapshot` that the manifest stores as they are. Renaming one changes the format.
PLAIN_KEYS = (
    "id_kind",
    "next_id",
    "keep_originals",
    "fit_at",
    "feature_names",
    "reading",
    "unsuited_share",
    "unsuited_at_fit",
)


class DamagedIndexError(ValueError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(folder, cause)
        self.folder, self.cause = folder, cause

    def __str__(self) -> str:
        return f"The index {self.folder} is damaged: {self.cause}. Restore it, or build it again."


def read_manifest(folder: Path) -> bytes:
    try:
        return patiently((folder / MANIFEST).read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"{folder} is not an index: it has no {MANIFEST}. "
            "Make one with `quadpca compress` or Index.create."
        ) from None


def is_unchanged(path: str, text: bytes) -> bool:
    """Whether the file still holds `text`. Every search asks, so this makes only 3 system calls.

    Comparing the inode, size and time would be quicker, but two commits in one tick of the clock
    can agree in all three.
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
    """Parse a manifest of any format, and check its checksum and the names of its files."""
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
            if not DATA_FILE_NAME.fullmatch(entry["file"]):
                raise DamagedIndexError(folder, f"{MANIFEST} names the file {entry['file']!r}")
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
        raise DamagedIndexError(folder, f"{MANIFEST} cannot be read") from None
    return manifest


def from_format_2(manifest: Manifest) -> Manifest:
    """Migrate a manifest. Format 2 marked no rows as unsuited, so their share at the fit was 0."""
    # It had both a codec and a `fit_at` only if the index had fitted that codec itself.
    refits = manifest["codec"] is not None and manifest["fit_at"] is not None
    manifest = manifest | {"unsuited_at_fit": 0.0 if refits else None}
    if manifest["codec"] is None:
        manifest["codec_settings"] = codec_settings_from_format_2(manifest["codec_settings"])
    return manifest


def entries(manifest: Manifest) -> Iterator[Entry]:
    """Yield each data file's entry. Format 1 had only names, so its entries cover no bytes."""
    segments = [entry for segment in manifest["segments"] for entry in segment.values()]
    for entry in filter(None, [manifest["codec"], manifest.get("originals"), *segments]):
        yield {"file": entry, "bytes": 0, "crc32": 0} if manifest["format_version"] == 1 else entry


def _checksum(manifest: Manifest) -> int:
    return zlib.crc32(json.dumps(manifest).encode())
