"""Refuse a job that cannot fit in memory before it starts."""

import psutil


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise MemoryError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available. {remedy}"
        )
