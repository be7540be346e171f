"""Compile kernels, and cache them under a key that changes with any of their sources."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler

# The folders with code that is compiled, or with constants that are compiled in.
_SOURCES = ("_simd", "codec", "index/scan")


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile for a thread pool: serial, without the GIL, and cached where that is possible.

    Call a kernel with one set of element types only. Numba's cache can mix up two versions of a
    function that two processes compile at once.
    """
    options |= {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": _SelfContained}
    dispatcher = njit(function, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(function)
    return dispatcher


def plain_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel that allocates nothing, and so compiles sooner."""
    return kernel(function, _nrt=False, **options)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A plain kernel whose sums of floats may be reordered, so that they vectorise."""
    return plain_kernel(function, fastmath={"reassoc", "contract"})


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only kernels call. It counts no references, so cannot allocate."""
    options |= {
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "no_rewrites": True,
        "_nrt": False,
    }
    return njit(function, error_model="numpy", pipeline_class=_Unoptimised, **options)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is merged into each caller."""
    return helper(function, forceinline=True)


class _Unoptimised(Compiler):
    """LLVM optimises a helper within each kernel that calls it. Numba would have that done to the
    helper alone as well, and again at each level of calls, which takes a quarter of the time."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        library = self.state.library = self.state.targetctx.codegen().create_library("helper")
        library._optimize_functions = library._optimize_final_module = lambda *_: None


class _SelfContained(Compiler):
    """Makes a kernel's copies of its helpers private. Otherwise the process that compiles it would
    call the unoptimised ones, which have the same names."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        library = self.state.library = self.state.targetctx.codegen().create_library("kernel")
        library.enable_object_caching()
        optimise = library._optimize_final_module

        def hide_and_optimise() -> None:
            for function in library._final_module.functions:
                if function.linkage.name == "linkonce_odr":
                    function.linkage = "internal"
            optimise()

        library._optimize_final_module = hide_and_optimise


class _Cache(FunctionCache):
    """Numba stamps a cache by the kernel's own file alone, and pip leaves caches behind. After an
    upgrade that changed only a helper, it would run the old release's code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest_of_sources()


class _Notice(event.Listener):
    """Explains the pause, once. Numba sends this event only where its cache has nothing."""

    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].__module__.startswith("quadpca."):
            self.given = True
            logging.getLogger("quadpca").warning(
                "quadpca is compiling for this machine, which takes a few seconds the first time."
            )

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())


@cache
def _digest_of_sources() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in _SOURCES:
        for path in sorted((package / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
