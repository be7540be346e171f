"""Write a file or a folder so that it appears whole or not at all."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeVar

PathLike: TypeAlias = str | os.PathLike[str]
Result = TypeVar("Result")

PARTIAL_NAME = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
_PATIENCE = 10.0 if os.name == "nt" else 0.0  # how many seconds `patiently` keeps trying
# The errors of a file system that does not support a kind of flush, as some shared folders do not.
_UNSUPPORTED = {errno.EINVAL, errno.EBADF, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a new file, which durably replaces `path` if the block ends without an error."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {path}: it is not a regular file. Name a file.")
    partial = _partial(target)
    try:
        with open(partial, "x+b") as file:
            if target.exists():  # a private file stays private
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            sync_file(file.fileno())
        patiently(lambda: partial.replace(target))
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a path for a new folder, which moves to `path` if the block ends without an error."""
    refuse_to_replace(path)
    partial = _partial(path.resolve())
    try:
        yield partial
        move_folder(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def move_folder(folder: Path, path: Path) -> None:
    """Move a folder durably to `path`, where there must be nothing or an empty folder."""
    target = path.resolve()
    refuse_to_replace(target)
    if target.exists():  # Windows does not rename over even an empty folder
        target.rmdir()
    patiently(lambda: folder.replace(target))
    sync_folder(target.parent)


def refuse_to_replace(path: Path, remedy: str = "choose another path") -> None:
    """Raise FileExistsError if anything but an empty folder is at `path`."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists already. Remove it, or {remedy}.")


def patiently(action: Callable[[], Result]) -> Result:
    """Return `action()`, trying again for a while if Windows denies access.

    Windows refuses to replace a file while it is read, and to read it while it is replaced.
    """
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.001)


def sync_file(descriptor: int) -> None:
    """Wait until the file is on the disk. On macOS, fsync only reaches the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        if _if_supported(lambda: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)):
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the folder's entries durable, where there is a way to. Windows has none."""
    if os.name == "posix" and os.access(folder, os.R_OK):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _if_supported(lambda: sync_file(descriptor))
        finally:
            os.close(descriptor)


def _if_supported(flush: Callable[[], object]) -> bool:
    """Flush, and return whether the file system supports that. Any other failure is raised."""
    try:
        flush()
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def _partial(target: Path) -> Path:
    """A hidden path beside `target`. A long name is cut, to leave room for the suffix."""
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
