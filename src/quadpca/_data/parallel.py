"""Run one function over many blocks on all cores.

NumPy's elementwise work uses one core, so a threaded BLAS leaves the others idle between products.
It is quicker to give each of several threads a block of its own, and to hold BLAS to one thread.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKING_BYTES = 2**31  # the most working memory that all the workers together may use
_WORKER_NAME = "quadpca-worker"


class _Process:
    """The state that all callers in a process share: the thread pools, and BLAS's thread count."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pools: dict[int, ThreadPoolExecutor] = {}  # by their size
        self.callers = 0  # calls that are using a pool now
        self.lowered: dict[Any, int] = {}  # the usual count of each BLAS that is held to one

    @contextmanager
    def pool(self, size: int) -> Iterator[ThreadPoolExecutor]:
        with self.lock:
            if size not in self.pools:
                self.pools[size] = ThreadPoolExecutor(size, _WORKER_NAME)
            self.callers += 1
        try:
            yield self.pools[size]
        finally:
            with self.lock:
                self.callers -= 1

    def restore_blas(self) -> None:
        for library, count in self.lowered.items():
            library.set_num_threads(count)
        self.lowered = {}


_process = _Process()


def thread_count() -> int:
    """How many threads to use: as many as BLAS may, and just one inside a worker.

    Following BLAS lets OMP_NUM_THREADS, threadpoolctl and joblib govern this package too.
    """
    if _is_worker(threading.current_thread()):
        return 1
    lowered = _process.lowered
    counts = [lowered.get(library) or library.num_threads for library in _blas_libraries()]
    if counts:
        return min(counts)
    asked = os.environ.get("OMP_NUM_THREADS", "")  # threadpoolctl cannot see Apple's Accelerate
    return max(int(asked), 1) if asked.isdigit() else os.cpu_count() or 1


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
    pending: deque[tuple[Future[Result], Item]] = deque()

    def run(item: Item) -> Result:
        for library in lowered:  # MKL and OpenMP keep a count for each thread
            library.set_num_threads(1)
        return function(item)

    def oldest() -> Result:
        future, item = pending.popleft()
        # The pool may be full of another caller's work, which may be waiting for this result. So
        # an item that has not started is run here, to avoid a deadlock.
        return function(item) if _process.callers > 1 and future.cancel() else future.result()

    with serial_blas() as lowered, _process.pool(threads) as pool:
        try:
            for item in items:
                pending.append((pool.submit(run, item), item))
                # One item waits in the queue, unless memory is what limits the workers.
                if len(pending) >= workers + (workers == threads):
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            wait([future for future, _ in pending if not future.cancel()])


@contextmanager
def serial_blas() -> Iterator[list[Any]]:
    """Hold BLAS to one thread, and yield the libraries that this call lowered.

    The count belongs to the whole process. If another thread used threadpoolctl meanwhile, as
    scikit-learn does, it would save our 1 and later restore it, for good. So BLAS is left alone in
    a program that runs threads of its own.
    """
    with ExitStack() as stack:
        libraries = []
        if not _process.lowered and _runs_alone():
            counts = {library: library.num_threads for library in _blas_libraries()}
            _process.lowered = {library: count for library, count in counts.items() if count > 1}
            libraries = list(_process.lowered)
        if libraries:
            stack.callback(_process.restore_blas)
        for library in libraries:
            library.set_num_threads(1)
        yield libraries


def _runs_alone() -> bool:
    """Whether this is the main thread, and all others are workers or daemons (as in a notebook)."""
    main = threading.main_thread()
    others = (thread for thread in threading.enumerate() if thread is not main)
    return threading.current_thread() is main and all(t.daemon or _is_worker(t) for t in others)


def _is_worker(thread: threading.Thread) -> bool:
    return thread.name.startswith(_WORKER_NAME)


def _blas_libraries() -> list[Any]:
    # SciPy loads a second BLAS, so the search is repeated once it has been imported.
    return _find_blas("scipy.linalg" in sys.modules)


@cache
def _find_blas(_with_scipy: bool) -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _before_fork() -> None:
    """End idle workers, since Python warns of a fork beside other threads."""
    with _process.lock:
        while _process.pools and not _process.callers:
            _process.pools.popitem()[1].shutdown()


def _after_fork_in_child() -> None:
    """Start afresh, because the child has none of the parent's threads."""
    global _process
    _process.restore_blas()
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
