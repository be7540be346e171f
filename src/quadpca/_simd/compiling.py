"""Compile kernels, and cache them under a name that changes with any of their sources.

Only Numba's documented options and extension API are used, and nothing is registered that other
libraries' functions would meet.
"""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from numba import extending, njit

# The folders with code that is compiled, or with constants that are compiled in.
_SOURCES = ("_simd", "codec", "index/scan")


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile for a thread pool: serial, without the GIL, and cached where that is possible.

    Call a kernel with one set of element types only. Numba's cache can mix up two versions of a
    function that two processes compile at once.
    """
    # Numba names a cache after its function, and renews it only when that function's own file
    # changes. Without the digest, an upgrade that changed a helper would run the old code.
    function.__qualname__ += f"_{_digest_of_sources()}"
    compiled = partial(njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compiled(cache=True)
    except RuntimeError:  # no folder is writable
        return compiled()


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums of floats may be reordered, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "contract"})


def helper(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """A function that only kernels call, and that may therefore take vectors and pointers."""
    return extending.register_jitable(error_model="numpy", forceinline=forceinline)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is merged into each caller."""
    return helper(function, forceinline=True)


def intrinsic(typer: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`. Only a kernel that is not cached types one, so it explains the pause."""

    @wraps(typer)
    def announced(*arguments: Any) -> Any:
        _announce_compiling()
        return typer(*arguments)

    return extending.intrinsic(announced)


@cache
def _announce_compiling() -> None:
    logging.getLogger("quadpca").warning(
        "quadpca is compiling for this machine, which takes a few seconds the first time."
    )


@cache
def _digest_of_sources() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in _SOURCES:
        for path in sorted((package / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
