"""The time of each call that keeps an index, on 200,000 SIFT descriptors at 16 bytes."""

import numpy as np

from benchmarks.datasets import sift_million
from benchmarks.measure import Table, scratch_index, timed
from quadpca import Codec, Index

REPEATS = 100


def median_time(function, items):
    return float(np.median([timed(function, item)[1] for item in items]))


def add_in_one_batch(index, rows):
    with index.batch():
        for row in rows:
            index.add(row)


def run(_):
    X, new = sift_million()
    X = X[:200_000]
    new = new[:REPEATS]
    with scratch_index(Codec(16, metric="l2").fit(X[:20_000]), X) as index:
        seconds = {"open": median_time(Index.open, [index.path] * 5)}
        seconds["add one row"] = median_time(index.add, new)
        seconds["add one row, in a batch"] = timed(add_in_one_batch, index, new)[1] / REPEATS
        seconds["delete one row"] = median_time(index.delete, range(REPEATS))
        index.delete(range(len(X) // 2, len(X)))
        seconds["the same, after 100,000"] = median_time(index.delete, range(REPEATS, 2 * REPEATS))
        seconds["verify"] = timed(index.verify)[1]
        seconds["compact"] = timed(index.compact)[1]
    table = Table("Keeping an index", "call", "ms")
    for call, time in seconds.items():
        table.add(call, 1000 * time)
