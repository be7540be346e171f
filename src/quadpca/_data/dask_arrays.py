"""Passes over a Dask array, in which workers run the single-machine code on each chunk."""

from collections.abc import Callable, Iterator
from operator import add
from typing import Any, TypeAlias

import numpy as np

from quadpca._data.progress import track
from quadpca._data.types import Array

# A job takes a chunk, the number of its first row, and the excluded rows' numbers within the chunk.
Job: TypeAlias = Callable[[Array, int, Array], Any]

_WAVE_CHUNKS = 256  # chunks that are computed together, which bounds the results the client holds


def is_dask(source: object) -> bool:
    return type(source).__module__.startswith("dask.array")


def over_chunks(array: Any, excluded: Array, job: Job, label: str | None) -> Iterator[Any]:
    """Yield the result of `job` for each chunk, in order."""
    import dask

    tasks = _tasks(array, excluded, job)
    starts = range(0, len(tasks), _WAVE_CHUNKS)
    for start in track(starts, label, len(starts)):
        yield from dask.compute(*tasks[start : start + _WAVE_CHUNKS])


def sum_chunks(array: Any, excluded: Array, job: Job) -> Any:
    """The sum of the chunks' results. Workers add them in pairs, so only the total comes back."""
    import dask

    tasks = _tasks(array, excluded, job)
    while len(tasks) > 1:
        pairs = map(dask.delayed(add), tasks[::2], tasks[1::2])
        odd_one = tasks[-1:] if len(tasks) % 2 else []
        tasks = [*pairs, *odd_one]
    return tasks[0].compute()


def _tasks(array: Any, excluded: Array, job: Job) -> list[Any]:
    """A delayed call of `job` for each chunk of whole rows, unless all its rows are excluded."""
    import dask

    array = array.rechunk({1: -1})
    starts = np.cumsum([0, *array.chunks[0]]).tolist()
    shared = dask.delayed([job], traverse=False)  # as data, it is sent once and not with each task
    tasks = []
    for chunk, start, stop in zip(array.to_delayed().ravel(), starts, starts[1:], strict=False):
        first, last = np.searchsorted(excluded, (start, stop))
        if last - first < stop - start:
            tasks.append(dask.delayed(_call)(shared, chunk, start, excluded[first:last] - start))
    return tasks


def _call(shared: list[Job], *arguments: Any) -> Any:
    return shared[0](*arguments)
