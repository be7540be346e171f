"""Where an index lives, and how a run of writes becomes one commit."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import Lock, get_ident

from quadpca._data.rows import Rows
from quadpca.index.kept import Kept, ScratchFile
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot


class Store(ABC):
    """One thread at a time stages snapshots, which it alone sees until the last is committed."""

    path: Path | None = None
    _staged: tuple[int, Snapshot] | None = None  # the writing thread, and what it sees

    def snapshot(self) -> Snapshot:
        staged = self._staged
        return staged[1] if staged and staged[0] == get_ident() else self.committed()

    def stage(self, snapshot: Snapshot) -> None:
        self._staged = get_ident(), snapshot

    @contextmanager
    def transaction(self, timeout: float) -> Iterator[bool]:
        """Commit what is staged, or after an error drop it. Says whether it is the outermost."""
        staged = self._staged
        if staged and staged[0] == get_ident():
            try:
                yield False
            except BaseException:
                self._staged = staged
                raise
            return
        with self._alone(timeout):
            self.stage(before := self.committed())
            try:
                yield True
                if (after := self.snapshot()) is not before:
                    self._commit(after)
            finally:
                self._staged = None

    def keep(self, kept: Kept | None, rows: Rows) -> Kept:
        """The originals `kept`, if any, and then `rows`."""
        if kept is None:
            return Kept.map(self._new_file(), (0, rows.d), rows.dtype, 0).extended(rows)
        fits = kept.can_hold(rows)
        if not (fits and self._may_extend(kept)):
            self.check(kept)
            dtype = kept.matrix.dtype if fits else rows.dtype
            kept = Kept.map(self._new_file(), (0, rows.d), dtype, 0).extended(Rows(kept.matrix))
        return kept.extended(rows)

    def spill(self, segment: Segment) -> Segment:
        """The same segment, out of memory if it is large and there is somewhere to put it."""
        return segment

    def check(self, part: Segment | Kept) -> None:  # noqa: B027
        """Refuse a damaged part before it is copied, which would give it a good checksum."""

    def verify(self) -> list[str]:
        """A line for each damaged file."""
        return []

    @abstractmethod
    def committed(self) -> Snapshot:
        """The latest finished write."""

    @abstractmethod
    def _alone(self, timeout: float) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _commit(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def _new_file(self) -> Path | ScratchFile: ...

    def _may_extend(self, kept: Kept) -> bool:
        return True

    def _busy(self, timeout: float) -> TimeoutError:
        return TimeoutError(
            f"Another writer has held {self.path or 'the index'} for over {timeout} seconds. "
            "Try again when it is done, or open the index with a longer timeout."
        )


class Memory(Store):
    """Codes and ids in memory, and any originals in a temporary file."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._latest = snapshot
        self._lock = Lock()

    def committed(self) -> Snapshot:
        return self._latest

    @contextmanager
    def _alone(self, timeout: float) -> Iterator[None]:
        if not self._lock.acquire(timeout=timeout):
            raise self._busy(timeout)
        try:
            yield
        finally:
            self._lock.release()

    def _commit(self, snapshot: Snapshot) -> None:
        self._latest = snapshot

    def _new_file(self) -> ScratchFile:
        return ScratchFile()

    def _may_extend(self, kept: Kept) -> bool:
        """After a fork, two indexes share the file."""
        return isinstance(kept.file, ScratchFile) and kept.file.owner == os.getpid()
