"""Clocks, memory gauges and tables."""

import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from quadpca import Index
from quadpca._simd.emitting import has


def instructions():
    """Those that quadpca's kernels are compiled for."""
    names = {"avx512bw": "AVX-512", "avx2": "AVX2", "neon": "NEON"}
    return next((name for feature, name in names.items() if has(feature)), "no SIMD")


def timed(function, *arguments, **options):
    """The result and the seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def best_time(function, *arguments, budget=1.0, **options):
    """The shortest of as many runs as fit in `budget` seconds."""
    time.sleep(0.15)  # let the last contestant's threads stop spinning
    times = []
    while sum(times) < budget:
        times.append(timed(function, *arguments, **options)[1])
    return min(times)


def in_fresh_process(function, *arguments):
    """The result, and the process's peak resident bytes, interpreter and input included."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    result = function(*arguments)
    status = Path("/proc/self/status").read_text()
    return result, 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def errors(X, rebuilt):
    return np.sum(np.square(X - rebuilt, dtype=float), axis=1)


@contextmanager
def scratch_index(codec, X):
    with tempfile.TemporaryDirectory() as folder:
        index = Index.create(folder, codec)
        index.add(X)
        yield index


class Table:
    """Prints each row as it is measured."""

    def __init__(self, title, *header):
        print(f"\n### {title}\n")
        self._width = len(header)
        self.add(*header)
        print("|---" * len(header) + "|")

    def add(self, *cells):
        cells += (None,) * (self._width - len(cells))
        print("| " + " | ".join(map(cell, cells)) + " |", flush=True)


def cell(value):
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
    return "" if value is None else str(value)
