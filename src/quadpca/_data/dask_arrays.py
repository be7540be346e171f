"""Passes over a Dask array. Each chunk goes through the local code, on a worker."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from quadpca._data.progress import track
from quadpca._data.types import Array

if TYPE_CHECKING:
    from quadpca._data.rows import Rows

_WAVE_CHUNKS = 256  # whose results the client holds at once


def is_dask(source: object) -> bool:
    return type(source).__module__.startswith("dask.array")


def over_chunks(
    rows: "Rows", job: Callable[["Rows", int], Any], label: str | None
) -> Iterator[Any]:
    """Yield `job(chunk's rows, its first row)` for each chunk, in order."""
    import dask

    tasks = _tasks(rows, job)
    for start in track(range(0, len(tasks), _WAVE_CHUNKS), label, -(-len(tasks) // _WAVE_CHUNKS)):
        yield from dask.compute(*tasks[start : start + _WAVE_CHUNKS])


def sum_chunks(rows: "Rows", job: Callable[["Rows", int], Any]) -> Any:
    """The same results, added in pairs among the workers. Only the total comes back."""
    import dask

    tasks = _tasks(rows, job)
    while len(tasks) > 1:
        pairs = map(dask.delayed(add), tasks[::2], tasks[1::2])
        tasks = [*pairs, *tasks[len(tasks) - len(tasks) % 2 :]]
    return tasks[0].compute()


def _tasks(rows: "Rows", job: Callable[["Rows", int], Any]) -> list[Any]:
    import dask

    source: Any = rows.source
    source = source.rechunk({1: -1})
    starts = np.cumsum([0, *source.chunks[0]]).tolist()
    blank = replace(rows, source=np.empty((0, 0)), excluded=rows.excluded[:0])

    def run(chunk: Array, start: int, excluded: Array) -> Any:
        return job(
            replace(blank, source=chunk, first=blank.first + start, excluded=excluded), start
        )

    shared = dask.delayed([run], traverse=False)  # as data, it travels once and not in every task
    tasks = []
    for chunk, start, stop in zip(source.to_delayed().ravel(), starts, starts[1:], strict=False):
        excluded = rows.excluded[slice(*np.searchsorted(rows.excluded, (start, stop)))] - start
        if len(excluded) < stop - start:
            tasks.append(dask.delayed(_call)(shared, chunk, start, excluded))
    return tasks


def _call(shared: list[Callable[..., Any]], *arguments: Any) -> Any:
    return shared[0](*arguments)
