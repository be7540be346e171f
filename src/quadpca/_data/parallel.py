"""Run one function over many blocks on all cores.

NumPy's elementwise work is serial, so a pool of threads that each own a block and one BLAS
thread beats a threaded BLAS that waits between products.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKING_BYTES = 2**31
_cores = threading.Lock()


def thread_count() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS, threadpoolctl and joblib govern us too."""
    counts = (library.num_threads for library in _blas().lib_controllers)
    return min(counts, default=os.cpu_count() or 1)


def imap(
    function: Callable[[Item], Result], items: Sequence[Item], item_bytes: int = 1
) -> Iterator[Result]:
    """Yield `function(item)` in order, with only a few results alive at a time.

    `item_bytes` is the working memory of one call. Where that allows too few workers to fill the
    cores, the calls run one by one on a threaded BLAS.
    """
    threads = thread_count() if len(items) > 1 else 1
    workers = min(threads, len(items), _WORKING_BYTES // item_bytes)
    if 2 * workers <= threads or workers == 1:
        yield from map(function, items)
        return
    with serial_blas() as ours:
        if not ours:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(workers) as pool:
            pending: deque[Future[Result]] = deque()
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


@contextmanager
def serial_blas() -> Iterator[bool]:
    """Hold BLAS to one thread. The limit is global, so this yields False if another caller has."""
    if not _cores.acquire(blocking=False):
        yield False
        return
    try:
        with _blas().limit(limits=1):
            yield True
    finally:
        _cores.release()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
