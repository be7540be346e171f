"""An index on disk: data files that never change, and a manifest that lists those in use.

A write adds files and then replaces the manifest in one atomic step. So a reader, or whoever comes
after a crash, sees the index wholly before the write or wholly after it. The one file that does
change, that of the originals, only grows beyond the length that the manifest gives it.

Readers take no lock. If a writer removes a file before a reader has opened it, the reader finds
that the manifest has changed, and starts again.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

from quadpca._format.atomic import PARTIAL_NAME, PathLike, sync_file, sync_folder
from quadpca._format.model_file import read_model
from quadpca._format.schema import to_record
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import CodecSettings
from quadpca.index import data_files
from quadpca.index.data_files import DATA_FILE_NAME, Entry
from quadpca.index.format_1 import open_format_1, verify_format_1
from quadpca.index.ids import PackedIds
from quadpca.index.locking import FileLock
from quadpca.index.manifest import (
    MANIFEST,
    PLAIN_KEYS,
    DamagedIndexError,
    Manifest,
    entries,
    from_format_2,
    is_unchanged,
    parse_manifest,
    read_manifest,
    write_manifest,
)
from quadpca.index.originals_file import OriginalsFile
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

_LOCK = "write.lock"
_SPILLED_ROWS = 2**15  # a smaller segment stays in memory until the commit, as it may yet be merged


def local_folder(path: PathLike) -> Path:
    """Return the absolute path. Raises ValueError for a URL."""
    if re.match(r"[\w+.:-]{2,}:[/\\]", os.fspath(path)):  # one letter would be a Windows drive
        raise ValueError(
            f"{path} is a URL, and an index needs a local file system. Name a folder, or give "
            "Index.create the path None for an index in memory."
        )
    return Path(path).absolute()


class FolderStore(Store):
    path: Path

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        self.path = local_folder(path)
        self._manifest_path = str(self.path / MANIFEST)
        # By name: each open file's entry, and the object that was loaded from it.
        self._open_files: dict[str, tuple[Entry, Any]] = {}
        self._latest: tuple[bytes, Snapshot] | None = None  # the last manifest read, and its index
        self._cache: dict[str, Any] = {}
        # The segments that have passed their checksum. They go by their ids, which stay the same
        # object when tombstones are added.
        self._checked: WeakSet[PackedIds] = WeakSet()

    def start(self, snapshot: Snapshot, timeout: float | None) -> None:
        """Write a first snapshot. The folder may hold only what a failed start has left."""

        def refuse_if_used() -> None:
            for name in os.listdir(self.path):
                is_codec = DATA_FILE_NAME.fullmatch(name) and name.endswith(".codec")
                if not (name == _LOCK or is_codec or PARTIAL_NAME.fullmatch(name)):
                    raise FileExistsError(
                        f"{self.path} is not empty. Open it if it is an index, or name a new "
                        "folder."
                    )

        self.path.mkdir(parents=True, exist_ok=True)
        refuse_if_used()  # before the lock's file is made in someone else's folder
        try:
            self.lock(timeout)
            refuse_if_used()  # another process may have started an index meanwhile
            if (originals := snapshot.originals) is not None:
                empty = self.new_originals(originals.row_type, originals.shape[1])
                snapshot = replace(snapshot, originals=empty.with_copies(originals))
            self.commit(snapshot)
            self.remove_unused_files()
        finally:
            self.unlock()
        sync_folder(self.path.parent)

    def committed(self) -> Snapshot:
        latest = self._latest
        if latest is not None and is_unchanged(self._manifest_path, latest[0]):
            return latest[1]
        while True:
            text = read_manifest(self.path)
            if latest is not None and latest[0] == text:
                return latest[1]
            try:
                snapshot = self._open(parse_manifest(self.path, text))
            except (ValueError, OSError):
                if read_manifest(self.path) == text:  # otherwise a writer has just removed a file
                    raise
            else:
                self._latest = text, snapshot
                self._close_removed_files(text)
                return snapshot

    def checked_snapshot(self) -> Snapshot:
        snapshot = self.snapshot()
        for segment in snapshot.segments:
            if segment.ids not in self._checked:
                self.check(segment)
                self._checked.add(segment.ids)
        return snapshot

    def spill(self, segment: Segment) -> Segment:
        if segment.size < _SPILLED_ROWS:
            return segment
        return self._load(data_files.write_segment(self.path, segment), data_files.read_segment)

    def check(self, part: Segment | OriginalsFile) -> None:
        if isinstance(part, Segment):
            entry = self._entry_of(part)
        else:
            entry = data_files.originals_entry(part)
        if entry and not data_files.is_intact(part, entry):
            raise DamagedIndexError(self.path, f"{entry['file']} does not match its checksum")

    def verify(self) -> list[str]:
        while True:
            text = read_manifest(self.path)
            try:
                manifest = parse_manifest(self.path, text)
                causes = [data_files.find_damage(self.path, entry) for entry in entries(manifest)]
                if manifest["format_version"] == 1 and not any(causes):
                    verify_format_1(self.path, manifest)
            except DamagedIndexError as error:
                causes = [error.cause]
            if not any(causes) or read_manifest(self.path) == text:  # as in `committed`
                return list(filter(None, causes))

    def commit(self, snapshot: Snapshot) -> None:
        """Write the files that are not yet on disk, and then the manifest."""
        manifest = {key: getattr(snapshot, key) for key in PLAIN_KEYS}
        manifest["segments"] = [self._store_segment(segment) for segment in snapshot.segments]
        manifest["originals"] = snapshot.originals and self._store_originals(snapshot.originals)
        if isinstance(snapshot.codec, FittedCodec):
            manifest["codec"] = self._entry_of(snapshot.codec) or self._store_codec(snapshot.codec)
        else:
            settings = to_record(vars(snapshot.codec.storable()))
            manifest |= {"codec": None, "codec_settings": settings}
        sync_folder(self.path)  # the files must be there before a manifest that names them
        write_manifest(self.path, manifest)

    def remove_unused_files(self) -> None:
        """These are old segments, and whatever a write that failed or was killed has left."""
        try:
            originals = self.committed().originals
        except (OSError, ValueError):  # with a damaged manifest, any file may still be needed
            return
        text = read_manifest(self.path)
        for name in os.listdir(self.path):
            is_ours = DATA_FILE_NAME.fullmatch(name) or PARTIAL_NAME.fullmatch(name)
            if is_ours and name.encode() not in text:
                self._open_files.pop(name, None)
                # Windows refuses while a reader has the file open. A later write tries again.
                with suppress(OSError):
                    (self.path / name).unlink()
        if originals is not None:  # cut off the rows that a failed write appended
            with suppress(OSError), originals.file.open("r+b") as file:
                if file.seek(0, os.SEEK_END) > originals.matrix.nbytes:
                    file.truncate(originals.matrix.nbytes)

    def _new_lock(self) -> Any:
        return FileLock(self.path / _LOCK)

    def _new_file(self) -> Path:
        path = data_files.new_path(self.path, "originals")
        path.touch(exist_ok=False)
        return path

    def _store_segment(self, segment: Segment) -> dict[str, Entry]:
        files = {"rows": self._entry_of(segment) or data_files.write_segment(self.path, segment)}
        if (mask := segment.tombstones) is not None:
            files["deleted"] = self._entry_of(mask) or data_files.write_tombstones(self.path, mask)
        return files

    def _store_originals(self, originals: OriginalsFile) -> Entry:
        """The rows are already written, but any new ones have yet to be flushed to disk."""
        if self._latest is None or originals is not self._latest[1].originals:
            with originals.file.open("r+b") as file:
                sync_file(file.fileno())
        return data_files.originals_entry(originals)

    def _store_codec(self, codec: FittedCodec) -> Entry:
        path = data_files.new_path(self.path, "codec")
        codec.save(path)
        return data_files.file_entry(path)

    def _entry_of(self, part: Any) -> Entry | None:
        """Return the entry of the file that this object was loaded from, or None if it is new."""
        for entry, loaded in list(self._open_files.values()):
            if isinstance(part, Segment) and isinstance(loaded, Segment):
                if part.ids is loaded.ids and part.slots is loaded.slots:  # tombstones may differ
                    return entry
            elif part is loaded:
                return entry
        return None

    def _open(self, manifest: Manifest) -> Snapshot:
        """Map the manifest's files. Check the checksums of small ones, and the sizes of all."""
        for entry in entries(manifest):
            is_new = entry["file"] not in self._open_files
            is_small = entry["file"].endswith((".deleted", ".codec"))
            if is_new and (cause := data_files.find_damage(self.path, entry, read=is_small)):
                raise DamagedIndexError(self.path, cause)
        if manifest["format_version"] == 1:
            return open_format_1(self.path, manifest)
        if manifest["format_version"] == 2:
            manifest = from_format_2(manifest)
        if manifest["codec"] is None:
            codec: Any = CodecSettings(**manifest["codec_settings"])
        else:
            codec = self._load(manifest["codec"], _read_codec)
        return Snapshot(
            codec,
            [self._open_segment(files, codec) for files in manifest["segments"]],
            manifest["originals"] and data_files.read_originals(self.path, manifest["originals"]),
            cache=self._cache,
            **{key: manifest[key] for key in PLAIN_KEYS},
        )

    def _open_segment(self, files: dict[str, Entry], codec: FittedCodec) -> Segment:
        def read(folder: Path, entry: Entry) -> Segment:
            segment = data_files.read_segment(folder, entry)
            if segment.coded is not None and not segment.coded.is_sound(codec.scheme, segment.size):
                raise DamagedIndexError(folder, f"{entry['file']} has impossible lists")
            return segment

        segment = self._load(files["rows"], read)
        if "deleted" not in files:
            return segment
        return replace(segment, tombstones=self._load(files["deleted"], data_files.read_tombstones))

    def _load(self, entry: Entry, read: Callable[[Path, Entry], Any]) -> Any:
        """Return what a file holds. Every snapshot, in every thread, gets the same object."""
        name = entry["file"]
        _, loaded = self._open_files.get(name) or self._open_files.setdefault(
            name, (entry, read(self.path, entry))
        )
        return loaded

    def _close_removed_files(self, manifest_text: bytes) -> None:
        """Unmap the files that another writer has removed, so that their space is freed."""
        for name in list(self._open_files):
            if name.encode() not in manifest_text and not (self.path / name).exists():
                self._open_files.pop(name, None)


def _read_codec(folder: Path, entry: Entry) -> FittedCodec:
    return FittedCodec.from_file(read_model(folder / entry["file"]))
