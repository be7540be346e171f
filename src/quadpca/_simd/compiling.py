"""Compile kernels, and cache them under a key that changes with any of their sources."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

# The folders with code that is compiled, or with constants that are compiled in.
_SOURCES = ("_simd", "codec", "index/scan")


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile for a thread pool: serial, without the GIL, and cached where that is possible.

    Call a kernel with one set of element types only. Numba's cache can mix up two versions of a
    function that two processes compile at once.
    """
    dispatcher = njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(function)
    return dispatcher


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums of floats may be reordered, so that they vectorise."""
    return kernel(function, fastmath={"reassoc"})


def inline(function: Callable[..., Any]) -> Any:
    """A helper of kernels, merged into each caller. It counts no references, so cannot allocate."""
    return njit(
        function, error_model="numpy", forceinline=True, no_cpython_wrapper=True, _nrt=False
    )


class _Cache(FunctionCache):
    """Numba stamps a cache by the kernel's own file alone, and pip leaves caches behind. After an
    upgrade that changed only a helper, it would run the old release's code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest_of_sources()


@cache
def _digest_of_sources() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in _SOURCES:
        for path in sorted((package / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
