"""An index on disk: files that never change, and a manifest that says which of them count.

A write adds files and then replaces the manifest in one atomic step, so a reader, or whoever comes
after a crash, sees the index wholly before the write or wholly after it.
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
from quadpca.index.data_files import PART_NAME, Entry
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
    parse_manifest,
    read_text,
    still_reads,
    write_manifest,
)
from quadpca.index.originals_file import OriginalsFile
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

_LOCK = "write.lock"
_SPILLED_ROWS = 2**15  # a smaller segment waits for the commit, as it may be merged before then


def local_folder(path: PathLike) -> Path:
    if re.match(r"[\w+.:-]{2,}:[/\\]", os.fspath(path)):  # one letter would be a drive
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
        self._open_files: dict[str, tuple[Entry, Any]] = {}  # by name, with what each holds
        self._latest: tuple[bytes, Snapshot] | None = None
        self._memo: dict[str, Any] = {}
        self._checked: WeakSet[PackedIds] = WeakSet()  # a segment's ids stand for its file

    def start(self, snapshot: Snapshot, timeout: float | None) -> None:
        """Begin an index, in a folder that holds at most the remains of a failed start."""

        def refuse_if_used() -> None:
            for name in os.listdir(self.path):
                is_codec = PART_NAME.fullmatch(name) and name.endswith(".codec")
                if not (name == _LOCK or is_codec or PARTIAL_NAME.fullmatch(name)):
                    raise FileExistsError(
                        f"{self.path} is not empty. Open it if it is an index, or name a new "
                        "folder."
                    )

        self.path.mkdir(parents=True, exist_ok=True)
        refuse_if_used()
        try:
            self.lock(timeout)
            refuse_if_used()
            if (kept := snapshot.originals) is not None:
                copy = self.new_kept(kept.row_type, kept.shape[1]).with_copies(kept)
                snapshot = replace(snapshot, originals=copy)
            self.commit(snapshot)
            self.sweep()
        finally:
            self.unlock()
        sync_folder(self.path.parent)

    def committed(self) -> Snapshot:
        latest = self._latest
        if latest is not None and still_reads(self._manifest_path, latest[0]):
            return latest[1]
        while True:
            text = read_text(self.path)
            if latest is not None and latest[0] == text:
                return latest[1]
            try:
                snapshot = self._open(parse_manifest(self.path, text))
            except (ValueError, OSError):
                if read_text(self.path) == text:  # else a writer has just retired a file
                    raise
            else:
                self._latest = text, snapshot
                self._forget_retired(text)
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
        entry = (
            data_files.kept_entry(part) if isinstance(part, OriginalsFile) else self._entry_of(part)
        )
        if entry and not data_files.is_intact(part, entry):
            raise DamagedIndexError(self.path, f"{entry['file']} does not match its checksum")

    def verify(self) -> list[str]:
        while True:
            text = read_text(self.path)
            try:
                manifest = parse_manifest(self.path, text)
                found = [data_files.damage(self.path, entry) for entry in entries(manifest)]
                if manifest["format_version"] == 1 and not any(found):
                    verify_format_1(self.path, manifest)
            except DamagedIndexError as error:
                found = [error.cause]
            if not any(found) or read_text(self.path) == text:  # else a file was just retired
                return list(filter(None, found))

    def unlock(self) -> None:
        self._lock.release()

    def _new_lock(self) -> Any:
        return FileLock(self.path / _LOCK)

    def _new_file(self) -> Path:
        path = data_files.new_path(self.path, "originals")
        path.touch(exist_ok=False)
        return path

    def commit(self, snapshot: Snapshot) -> None:
        manifest = {key: getattr(snapshot, name) for key, name in PLAIN_KEYS.items()}
        manifest["segments"] = [self._store_segment(segment) for segment in snapshot.segments]
        manifest["originals"] = snapshot.originals and self._store_kept(snapshot.originals)
        if snapshot.scheme is None:
            settings = to_record(vars(snapshot.codec_settings.storable()))
            manifest |= {"codec": None, "codec_settings": settings}
        else:
            codec = snapshot.fitted_codec
            manifest["codec"] = self._entry_of(codec) or self._store_codec(codec)
        sync_folder(self.path)  # the files must be there before a manifest that names them
        write_manifest(self.path, manifest)

    def _store_segment(self, segment: Segment) -> dict[str, Entry]:
        files = {"rows": self._entry_of(segment) or data_files.write_segment(self.path, segment)}
        if len(dead := segment.dead):
            files["deleted"] = self._entry_of(dead) or data_files.write_deleted(self.path, dead)
        return files

    def _store_kept(self, kept: OriginalsFile) -> Entry:
        if self._latest is None or kept is not self._latest[1].originals:
            with kept.file.open("r+b") as file:
                sync_file(file.fileno())
        return data_files.kept_entry(kept)

    def _store_codec(self, codec: FittedCodec) -> Entry:
        path = data_files.new_path(self.path, "codec")
        codec.save(path)
        return data_files.entry_of(path)

    def _entry_of(self, part: Any) -> Entry | None:
        """That of the file from which this very object was loaded, if any."""
        for entry, loaded in list(self._open_files.values()):
            if isinstance(part, Segment) and isinstance(loaded, Segment):
                if part.ids is loaded.ids and part.slots is loaded.slots:  # whatever is deleted
                    return entry
            elif part is loaded:
                return entry
        return None

    def _open(self, manifest: Manifest) -> Snapshot:
        for entry in entries(manifest):
            is_new = entry["file"] not in self._open_files
            is_small = entry["file"].endswith((".deleted", ".codec"))
            if is_new and (cause := data_files.damage(self.path, entry, read=is_small)):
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
            manifest["originals"] and data_files.read_kept(self.path, manifest["originals"]),
            memo=self._memo,
            **{name: manifest[key] for key, name in PLAIN_KEYS.items()},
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
        return replace(segment, dead=self._load(files["deleted"], data_files.read_deleted))

    def _load(self, entry: Entry, read: Callable[[Path, Entry], Any]) -> Any:
        known = self._open_files.get(entry["file"])
        known = known or self._open_files.setdefault(entry["file"], (entry, read(self.path, entry)))
        return known[1]

    def _forget_retired(self, text: bytes) -> None:
        """Unmap the files that another writer has removed, so that their space is freed."""
        for name in list(self._open_files):
            if name.encode() not in text and not (self.path / name).exists():
                self._open_files.pop(name, None)

    def sweep(self) -> None:
        """Remove what a retired segment, or a write that failed or was killed, left behind."""
        try:
            kept = self.committed().originals
        except (OSError, ValueError):  # a manifest that cannot be trusted condemns no file
            return
        text = read_text(self.path)
        for name in os.listdir(self.path):
            if name.encode() not in text and (
                PART_NAME.fullmatch(name) or PARTIAL_NAME.fullmatch(name)
            ):
                self._open_files.pop(name, None)
                with suppress(OSError):  # on Windows a reader pins it; a later write tries again
                    (self.path / name).unlink()
        if kept is not None:
            with suppress(OSError), kept.file.open("r+b") as file:
                if file.seek(0, os.SEEK_END) > kept.matrix.nbytes:
                    file.truncate(kept.matrix.nbytes)


def _read_codec(folder: Path, entry: Entry) -> FittedCodec:
    return FittedCodec.from_file(read_model(folder / entry["file"]))
