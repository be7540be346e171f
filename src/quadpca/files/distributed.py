"""Shards as a Dask array. Workers open them, and the client gets only the rows it asks for."""

import os
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import spans
from quadpca._data.types import Array, DType
from quadpca.files.locations import is_url
from quadpca.files.options import Options
from quadpca.files.reading import checked, joined, signature
from quadpca.files.shards import Scanner, Shard
from quadpca.files.vectors import Piece, Vectors

CHUNK_VALUES = 2**24


@dataclass(frozen=True)
class _Job:
    """One shard to read. Stamps change with their files, so a worker's cache cannot go stale."""

    name: str
    stamps: int
    options: Options
    shortlist: Any = field(default=None, compare=False)


def open_on_cluster(source: str, options: Options) -> Vectors:
    dask, arrays = require("dask", "dask"), require("dask.array", "dask")
    if options.transpose:
        raise ValueError("`transpose` does not work with `scheduler`. Save a sample to a row.")
    stamped = signature(source if is_url(source) else os.path.abspath(source))
    stamps = hash(repr(stamped))
    jobs = [_Job(name, stamps, options) for name, _ in stamped]
    describe = dask.delayed(_describe)
    # The first shard with rows says which columns the others are to read.
    first = next((s for job in jobs if (s := describe(job).compute()).pieces), Shard(source, []))
    shortlist = first.survey.shortlist if first.survey else None
    job_of = {job.name: replace(job, shortlist=shortlist) for job in jobs}
    shards = checked(source, dask.compute(*map(describe, job_of.values())))
    dtype = np.result_type(*(shard.pieces[0].dtype for shard in shards))

    def on_workers(shard: Shard) -> Any:
        n, d = shard.pieces[0].shape
        read = dask.delayed(_read)
        return arrays.concatenate(
            [
                arrays.from_delayed(
                    read(job_of[shard.name], span, dtype), (span.stop - span.start, d), dtype
                )
                for span in spans(n, CHUNK_VALUES // d + 1)
            ]
        )

    parts = list(map(on_workers, shards))
    shards = [
        replace(shard, pieces=[Piece(part.shape, dtype, part.copy)])
        for shard, part in zip(shards, parts, strict=True)
    ]
    return joined(source, shards, options, arrays.concatenate(parts))


@lru_cache(8)
def _scan(job: _Job) -> Shard:
    return Scanner(job.options, job.shortlist).scan(job.name)


def _describe(job: _Job) -> Shard:
    """The shard with one piece that has the shape of all its rows, and none of them."""
    shard = _scan(job)
    if not shard.pieces:
        return shard
    rows = Vectors(job.name, shard.pieces)
    return replace(shard, pieces=[Piece(rows.shape, rows.dtype, np.ndarray)])  # type: ignore[arg-type]


def _read(job: _Job, span: slice, dtype: DType) -> Array:
    return np.array(Vectors(job.name, _scan(job).pieces)[span], dtype)
