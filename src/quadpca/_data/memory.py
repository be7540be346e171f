"""Refuse a job that cannot fit in memory before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

# Inside a container, psutil reports the host's memory. These hold the container's limit.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SMALL_BYTES = 2**25  # importing NumPy and SciPy takes more, so a smaller job is not checked


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError unless `n_bytes` are available. `job` and `remedy` go in its message."""
    if n_bytes > _SMALL_BYTES and n_bytes > (available := available_memory()):
        raise MemoryError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available. {remedy}"
        )


def available_memory() -> int:
    """The bytes that the machine has free, or that are left of a container's limit if fewer."""
    usage = psutil.Process().memory_info()
    held = usage.rss - getattr(usage, "shared", 0)  # mapped files give way when memory is needed
    available = psutil.virtual_memory().available
    for path in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            available = min(available, int(Path(path).read_text()) - held)
    return max(available, 0)
