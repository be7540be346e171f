"""Open shards as a Dask array. Workers read them, and the client gets only the rows it asks for."""

import os
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import spans
from quadpca._data.types import Array, DType
from quadpca.files.listing import signature
from quadpca.files.locations import is_url
from quadpca.files.options import Options
from quadpca.files.shards import Shard, ShardReader, check_shards, join_shards
from quadpca.files.vectors import Reopened, Vectors

CHUNK_VALUES = 2**24  # 64 MB of float32, near the size of chunk that Dask advises


@dataclass(frozen=True)
class _ShardTask:
    """One shard to read. This is also the key under which a worker caches the shard."""

    name: str
    version: int  # changes with the source's files, so that the cache cannot go stale
    options: Options
    candidates: Any = field(default=None, compare=False)


def open_on_workers(source: str, options: Options) -> Vectors:
    """Like `open_vectors`, but the workers of the current Dask client read the shards."""
    dask, arrays = require("dask", "dask"), require("dask.array", "dask")
    if options.transpose:
        raise ValueError("`transpose` does not work with `scheduler`. Save a sample to a row.")
    versions = signature(source if is_url(source) else os.path.abspath(source))
    version = hash(repr(versions))
    tasks = [_ShardTask(name, version, options) for name, _ in versions]
    describe, read = dask.delayed(_describe), dask.delayed(_read_rows)
    # The first shard with rows chooses the columns that the others are to read.
    first = next((s for task in tasks if (s := describe(task).compute()).pieces), None)
    candidates = first.summary.candidates if first and first.summary else None
    task_of = {task.name: replace(task, candidates=candidates) for task in tasks}
    shards = check_shards(source, dask.compute(*map(describe, task_of.values())))
    dtype = np.result_type(*(shard.pieces[0].dtype for shard in shards))

    def as_dask_array(shard: Shard) -> Any:
        n, d = shard.pieces[0].shape
        task = task_of[shard.name]
        chunks = [
            arrays.from_delayed(read(task, span, dtype), (span.stop - span.start, d), dtype)
            for span in spans(n, CHUNK_VALUES // d + 1)
        ]
        return arrays.concatenate(chunks)

    shards = [replace(shard, pieces=[as_dask_array(shard)]) for shard in shards]
    return join_shards(source, shards, options)


@lru_cache(8)  # so that a worker parses a shard once for all of its chunks
def _read_shard(task: _ShardTask) -> Shard:
    return ShardReader(task.options, task.candidates).read(task.name)


def _describe(task: _ShardTask) -> Shard:
    """Return the shard without its rows, for the client. One piece gives their shape and type."""
    shard = _read_shard(task)
    if not shard.pieces:
        return shard
    rows = Vectors(task.name, shard.pieces)
    return replace(shard, pieces=[Reopened(rows.shape, rows.dtype, np.ndarray)])  # type: ignore[arg-type]


def _read_rows(task: _ShardTask, span: slice, dtype: DType) -> Array:
    return np.array(Vectors(task.name, _read_shard(task).pieces)[span], dtype)
