"""A lock on a file, which the operating system releases if the holder dies.

The filelock package also holds locks inside Python, and Ctrl-C can leave one of those held forever.
Here the only state is an open file, so `release` is safe to call after an interruption anywhere.
"""

import os
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from threading import get_ident
from weakref import WeakSet

_POLL_SECONDS = 0.01  # the system's own call cannot wait with a timeout
_open_files: WeakSet[FileIO] = WeakSet()


class FileLock:
    """Threads exclude each other as processes do, since each opens the file for itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[int, FileIO] = {}  # by thread

    def acquire(self, timeout: float) -> bool:
        """Return whether the lock was taken within `timeout` seconds. Negative means no limit."""
        self.release()
        file = self._files[get_ident()] = FileIO(self._path, "a")
        _open_files.add(file)
        start = time.monotonic()
        while not _set_lock(file, locked=True):
            if 0 <= timeout <= time.monotonic() - start:
                self.release()
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def release(self) -> None:
        """Release the lock if this thread holds it, and otherwise do nothing."""
        file = self._files.get(get_ident())
        if file is not None and not file.closed:
            _set_lock(file, locked=False)
            file.close()
        self._files.pop(get_ident(), None)


def _set_lock(file: FileIO, locked: bool) -> bool:
    """Lock or unlock the file without waiting. Return False if someone else holds the lock."""
    with suppress(BlockingIOError, PermissionError):
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)
        return True
    return False


def _close_inherited_files() -> None:
    """A forked child's copy of a file would keep the lock held after its parent had died."""
    for file in list(_open_files):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_files)
