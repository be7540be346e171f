"""An index's folder: files that never change, and a manifest that says which of them count.

A write adds files and then replaces the manifest in one atomic step, so a reader, or whoever comes
after a crash, sees the index wholly before the write or wholly after it.
"""

import io
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._format.atomic import atomic_write
from quadpca._format.model_file import read_model
from quadpca.codec.codec import Codec
from quadpca.files.npy import map_npy, write_npy
from quadpca.index.segment import Segment

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_LOCK = "write.lock"
_OWN_FILE = re.compile(r"[0-9a-f]{12}\.\w+\.(npy|safetensors)|\..+\.[0-9a-f]{8}\.partial")


@dataclass(frozen=True)
class Snapshot:
    """The index at one moment."""

    codec: Codec
    segments: list[Segment] = field(default_factory=list)
    id_kind: str | None = None
    next_id: int = 0


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._manifest_path = str(folder / MANIFEST)
        self._loaded: dict[str, Any] = {}  # each open array or codec, by file name
        self._latest: tuple[bytes, Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        """The latest state that any process has committed."""
        while True:
            text, latest = self._read_manifest(), self._latest
            if latest is not None and latest[0] == text:
                return latest[1]
            try:
                self._latest = latest = text, self._open(text)
                return latest[1]
            except FileNotFoundError as error:
                if self._read_manifest() == text:  # else a writer has just retired the file
                    raise ValueError(self._damaged(f"{error.filename} is missing")) from None

    @contextmanager
    def writing(self, timeout: float) -> Iterator[None]:
        """Hold the writer's lock, which the system releases if the process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / _LOCK)
        try:
            lock.acquire(timeout)
        except Timeout:
            raise TimeoutError(
                f"Another writer has held {self.folder} for over {timeout} seconds. "
                "Try again when it is done, or open the index with a longer timeout."
            ) from None
        try:
            yield
        finally:
            try:
                self._sweep()
            finally:
                lock.release()

    def create(self, snapshot: Snapshot, timeout: float) -> None:
        """Start an index, in a folder that holds at most the remains of a failed start."""

        def refuse_if_used() -> None:
            names = [path.name for path in self.folder.iterdir()]
            if any(name != _LOCK and not _OWN_FILE.fullmatch(name) for name in names) or any(
                ".codes." in name for name in names
            ):
                raise FileExistsError(
                    f"{self.folder} is not empty. Open it if it is an index, or name a new folder."
                )

        refuse_if_used()
        with self.writing(timeout):
            refuse_if_used()
            self.commit(snapshot)

    def spill(self, segment: Segment) -> Segment:
        """The same segment, moved from memory to files that count once they are committed."""
        return Segment.from_arrays(
            **{role: self._loaded[name] for role, name in self._save(segment).items()}
        )

    def commit(self, snapshot: Snapshot) -> None:
        manifest = {
            "format_version": FORMAT_VERSION,
            "codec": self._file_of(snapshot.codec, "codec"),
            "id_kind": snapshot.id_kind,
            "next_id": snapshot.next_id,
            "segments": [self._save(segment) for segment in snapshot.segments],
        }
        with atomic_write(self._manifest_path) as file:
            file.write(json.dumps(manifest, indent=1).encode())

    def _save(self, segment: Segment) -> dict[str, str]:
        return {role: self._file_of(array, role) for role, array in segment.arrays().items()}

    def _file_of(self, part: Any, role: str) -> str:
        """The file that holds this very object, written now if there is none."""
        for name, loaded in list(self._loaded.items()):
            if loaded is part:
                return name
        name = f"{secrets.token_hex(6)}.{role}.{'safetensors' if role == 'codec' else 'npy'}"
        if role == "codec":
            part.save(self.folder / name)
        else:
            write_npy(self.folder / name, part.dtype, part.shape, [part])
        self._load(name)
        return name

    def _load(self, name: str) -> Any:
        part = self._loaded.get(name)
        if part is None:
            if not _OWN_FILE.fullmatch(name):
                raise ValueError(self._damaged(f"its manifest names the file {name!r}"))
            if name.endswith(".npy"):
                part = np.asarray(map_npy(self.folder / name))
            else:
                part = Codec._from_file(read_model(self.folder / name))
            part = self._loaded.setdefault(name, part)
        return part

    def _read_manifest(self) -> bytes:
        try:
            with io.FileIO(self._manifest_path) as file:  # the quickest way: every search asks
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(
                f"{self.folder} is not an index: it has no {MANIFEST}. "
                "Make one with `quadpca compress` or Index.create."
            ) from None

    def _open(self, text: bytes) -> Snapshot:
        try:
            manifest = json.loads(text)
            if manifest["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{self.folder} has format version {manifest['format_version']}, and this "
                    f"quadpca reads up to {FORMAT_VERSION}. Upgrade quadpca."
                )
            codec = self._load(manifest["codec"])
            segments = [
                Segment.from_arrays(**{role: self._load(name) for role, name in files.items()})
                for files in manifest["segments"]
            ]
            snapshot = Snapshot(codec, segments, manifest["id_kind"], manifest["next_id"])
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
            raise ValueError(self._damaged(f"its {MANIFEST} cannot be read")) from None
        if not all(segment.is_sound(codec.scheme) for segment in segments):
            raise ValueError(self._damaged("the sizes of its files disagree"))
        for name in [name for name in list(self._loaded) if name.encode() not in text]:
            if not (self.folder / name).exists():  # unmap it, so that its space is freed
                self._loaded.pop(name, None)
        return snapshot

    def _sweep(self) -> None:
        """Remove what a retired segment, or a write that failed or was killed, left behind."""
        # On Windows a reader can pin a file, and the next write tries again.
        with suppress(OSError, ValueError):
            text = self._read_manifest()
            self._open(text)  # a manifest that cannot be trusted must not condemn any file
            for path in self.folder.iterdir():
                if _OWN_FILE.fullmatch(path.name) and path.name.encode() not in text:
                    self._loaded.pop(path.name, None)
                    path.unlink()

    def _damaged(self, cause: str) -> str:
        return f"The index {self.folder} is damaged: {cause}. Restore it, or build it again."
