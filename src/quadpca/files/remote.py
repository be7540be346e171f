"""Shards as a Dask array. Workers open them, and the client gets only the rows it asks for."""

import os
from dataclasses import replace
from functools import lru_cache

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca.files.options import Options
from quadpca.files.reading import agreed, open_vectors, signature
from quadpca.files.shards import is_url
from quadpca.files.vectors import Piece, Vectors

CHUNK_VALUES = 2**24


def open_on_cluster(source: str, options: Options) -> Vectors:
    dask, arrays = require("dask", "dask"), require("dask.array", "dask")
    if options.transpose:
        raise ValueError("--transpose does not work with --scheduler. Save a sample to a row.")
    shards = signature(source if is_url(source) else os.path.abspath(source))
    describe = dask.delayed(_describe)
    if len(shards) > 1 and options.expected is None:  # so that all agree on the columns' order
        names = describe(shards[0], options).compute()[1].columns
        options = replace(options, expected=names and tuple(names))
    found = dask.compute(*(describe(shard, options) for shard in shards))
    like = agreed([(shard, piece) for (shard, _), (_, piece) in zip(shards, found, strict=True)])
    d, dtype = like.values.shape[1], like.values.dtype
    chunks = [
        arrays.from_delayed(
            dask.delayed(_read)(shard, options, span, dtype), (span.stop - span.start, d), dtype
        )
        for shard, (n, _) in zip(shards, found, strict=True)
        for span in spans(n, CHUNK_VALUES // d + 1)
    ]
    whole = arrays.concatenate(chunks)
    vectors = Vectors(source, [(len(whole), lambda: whole)], like)
    vectors.distributed = whole
    return vectors


@lru_cache(8)
def _open(shard: tuple[str, object], options: Options) -> Vectors:
    """A shard is its path and a stamp that changes with it, so the cache cannot go stale."""
    return open_vectors(shard[0], options)


def _describe(shard: tuple[str, object], options: Options) -> tuple[int, Piece]:
    v = _open(shard, options)
    return len(v), Piece(np.empty((0, v.shape[1]), v.dtype), v.columns, v.ids, v.id_name, v.ignored)


def _read(
    shard: tuple[str, object], options: Options, span: slice, dtype: np.dtype[np.generic]
) -> Array:
    return np.array(_open(shard, options)[span], dtype)
