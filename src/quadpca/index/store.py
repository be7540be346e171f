"""Where an index lives, and whose turn it is to write. `folder.py` has the store on disk."""

import os
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import TIMEOUT_MAX, RLock, get_ident
from typing import Any

from quadpca._data.rows import Rows
from quadpca.index.originals_file import OriginalsFile, ScratchFile
from quadpca.index.row_types import KeepOriginals, RowType, first_type, type_to_hold
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot


def _this_thread() -> tuple[int, int]:
    """The process is included because a forked child's thread keeps its parent's number."""
    return os.getpid(), get_ident()


@dataclass(eq=False)
class Draft:
    """The writes of an open batch, which are not yet committed."""

    snapshot: Snapshot
    block: weakref.ref[Any] | None  # dies when the batch's `with` block ends: see batch.py
    owner: tuple[int, int] = field(default_factory=_this_thread)


class Store(ABC):
    """Holds the committed snapshot, and the draft of the one thread that has the write lock."""

    path: Path | None = None

    def __init__(self) -> None:
        self.draft: Draft | None = None
        self._locks: dict[int, Any] = {}  # by process: a child must not use one that it inherits

    def own_draft(self) -> Draft | None:
        """Return the draft if this thread is inside a batch, and otherwise None."""
        draft = self.draft
        if draft is None or draft.owner != _this_thread():
            return None
        return draft if draft.block is None or draft.block() is not None else None

    def snapshot(self) -> Snapshot:
        """Return the index as this thread sees it, with the writes of its own open batch."""
        draft = self.own_draft()
        return self.committed() if draft is None else draft.snapshot

    def checked_snapshot(self) -> Snapshot:
        """Like `snapshot`, but raises if a segment is damaged. Use this before reading rows."""
        return self.snapshot()

    def stage(self, snapshot: Snapshot) -> None:
        """Make this the snapshot that the open batch will commit."""
        draft = self.own_draft()
        assert draft is not None
        draft.snapshot = snapshot

    def lock(self, timeout: float | None) -> None:
        """Wait for this thread's turn to write."""
        seconds = -1 if timeout is None or timeout > TIMEOUT_MAX else timeout
        if self._lock.acquire(timeout=seconds):
            return
        raise TimeoutError(
            f"Another writer has held {self.path or 'the index'} for over {timeout} seconds. "
            "Try again when it is done, or open the index with a longer timeout."
        )

    def unlock(self) -> None:
        """Release the lock if this thread holds it, and otherwise do nothing."""
        with suppress(RuntimeError):  # an RLock raises this if the thread does not hold it
            self._lock.release()

    @property
    def _lock(self) -> Any:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, self._new_lock())

    def append_originals(
        self, originals: OriginalsFile | None, rows: Rows, setting: KeepOriginals
    ) -> OriginalsFile:
        """Append rows to the originals, first moving those to a new file if its type must widen."""
        originals = originals or self.new_originals(first_type(rows, setting), rows.d)
        row_type = type_to_hold(originals.row_type, Rows(originals), rows, setting)
        if row_type != originals.row_type or not self._may_append_to(originals):
            self.check(originals)
            originals = self.new_originals(row_type, rows.d).with_copies(originals)
        return originals.extended(rows)

    def new_originals(self, row_type: RowType, d: int) -> OriginalsFile:
        return OriginalsFile.map(self._new_file(), row_type, (0, d))

    def spill(self, segment: Segment) -> Segment:
        """Move a large segment from memory to disk, if the store has a disk, and return it."""
        return segment

    def check(self, part: Segment | OriginalsFile) -> None:  # noqa: B027
        """Raise if it is damaged. Call this before copying it, as a copy gets a valid checksum."""

    def verify(self) -> list[str]:
        """Return a message for each damaged file."""
        return []

    def remove_unused_files(self) -> None:  # noqa: B027
        """Remove the files that the committed snapshot does not use. The caller holds the lock."""

    @abstractmethod
    def committed(self) -> Snapshot:
        """Return the snapshot of the latest commit, by any thread or process."""

    @abstractmethod
    def commit(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def _new_lock(self) -> Any: ...

    @abstractmethod
    def _new_file(self) -> Path | ScratchFile: ...

    def _may_append_to(self, originals: OriginalsFile) -> bool:
        return True


class MemoryStore(Store):
    """Keeps codes and ids in memory, and any originals in a temporary file."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._latest = snapshot

    def committed(self) -> Snapshot:
        return self._latest

    def commit(self, snapshot: Snapshot) -> None:
        self._latest = snapshot

    def _new_lock(self) -> Any:
        return RLock()  # unlike a plain lock, it refuses to be released by another thread

    def _new_file(self) -> ScratchFile:
        return ScratchFile()

    def _may_append_to(self, originals: OriginalsFile) -> bool:
        """A forked child shares the file with its parent, so it must append to a copy."""
        return isinstance(originals.file, ScratchFile) and originals.file.owner == os.getpid()
