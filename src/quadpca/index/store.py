"""Where an index lives, and whose turn it is to write."""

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
    """A forked child's thread has the same number as the one that forked it."""
    return os.getpid(), get_ident()


@dataclass(eq=False)
class Draft:
    """The index as an open batch has left it so far."""

    snapshot: Snapshot
    block: weakref.ref[Any] | None  # dies with the batch's `with` block
    owner: tuple[int, int] = field(default_factory=_this_thread)


class Store(ABC):
    """One thread at a time stages snapshots, which it alone sees until the last is committed."""

    path: Path | None = None

    def __init__(self) -> None:
        self.draft: Draft | None = None
        self._locks: dict[int, Any] = {}  # by process: a child must not use one that it inherits

    def own_draft(self) -> Draft | None:
        """That of the batch which this thread is inside, if any."""
        draft = self.draft
        if draft is None or draft.owner != _this_thread():
            return None
        return draft if draft.block is None or draft.block() is not None else None

    def snapshot(self) -> Snapshot:
        draft = self.own_draft()
        return self.committed() if draft is None else draft.snapshot

    def checked_snapshot(self) -> Snapshot:
        """The same, for a caller who will read its segments and so must not meet damage."""
        return self.snapshot()

    def stage(self, snapshot: Snapshot) -> None:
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

    @property
    def _lock(self) -> Any:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, self._new_lock())

    def keep(self, kept: OriginalsFile | None, rows: Rows, setting: KeepOriginals) -> OriginalsFile:
        """The originals `kept`, if any, and then `rows`."""
        kept = kept or self.new_kept(first_type(rows, setting), rows.d)
        row_type = type_to_hold(kept.row_type, Rows(kept), rows, setting)
        if row_type != kept.row_type or not self._may_extend(kept):
            self.check(kept)
            kept = self.new_kept(row_type, rows.d).with_copies(kept)
        return kept.extended(rows)

    def new_kept(self, row_type: RowType, d: int) -> OriginalsFile:
        """An empty file for originals."""
        return OriginalsFile.map(self._new_file(), row_type, (0, d))

    def spill(self, segment: Segment) -> Segment:
        """The same segment, out of memory if it is large and there is somewhere to put it."""
        return segment

    def check(self, part: Segment | OriginalsFile) -> None:  # noqa: B027
        """Refuse a damaged part before it is copied, which would give it a good checksum."""

    def verify(self) -> list[str]:
        """A line for each damaged file."""
        return []

    def sweep(self) -> None:  # noqa: B027
        """Remove what no longer counts. The caller holds the lock."""

    @abstractmethod
    def committed(self) -> Snapshot:
        """The latest finished write."""

    @abstractmethod
    def commit(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def unlock(self) -> None:
        """End this thread's turn. It does nothing if the thread has no turn."""

    @abstractmethod
    def _new_lock(self) -> Any: ...

    @abstractmethod
    def _new_file(self) -> Path | ScratchFile: ...

    def _may_extend(self, kept: OriginalsFile) -> bool:
        return True


class MemoryStore(Store):
    """Codes and ids in memory, and any originals in a temporary file."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._latest = snapshot

    def committed(self) -> Snapshot:
        return self._latest

    def commit(self, snapshot: Snapshot) -> None:
        self._latest = snapshot

    def unlock(self) -> None:
        with suppress(RuntimeError):
            self._lock.release()

    def _new_lock(self) -> Any:
        return RLock()  # unlike a plain lock, it knows which thread holds it

    def _new_file(self) -> ScratchFile:
        return ScratchFile()

    def _may_extend(self, kept: OriginalsFile) -> bool:
        """After a fork, two indexes share the file."""
        return isinstance(kept.file, ScratchFile) and kept.file.owner == os.getpid()
