"""Keeping an index: the time of each call, and what rounded originals cost in recall."""

import numpy as np

from benchmarks.datasets import sift_million, wordnet_minilm
from benchmarks.measure import Table, scratch_index, timed
from quadpca import Codec, Index
from quadpca.report.ground_truth import recall

REPEATS = 100


def median_time(function, items):
    return float(np.median([timed(function, item)[1] for item in items]))


def add_in_one_batch(index, rows):
    with index.batch():
        for row in rows:
            index.add(row)


def rounded_originals():
    """At `effort=1` and k=100 the short list misses next to nothing, which leaves the rounding."""
    data = wordnet_minilm()
    codec = Codec(48).fit(data.train)
    title = f"Kept originals of {data.name}"
    table = Table(title, "keep_originals", "bytes a row", "recall@10", "with a full short list")
    for setting in (True, "float16", "int8", False):
        with Index.create(None, codec, keep_originals=setting) as index:
            index.add(data.base)
            usual = index.search(data.queries)[1]
            thorough = index.search(data.queries, k=100, effort=1)[1][:, :10]
            recalls = (f"{recall(found, data.neighbours):.4f}" for found in (usual, thorough))
            table.add(setting, index.stats().originals_bytes // len(index), *recalls)


def calls():
    """On 200,000 SIFT descriptors at 16 bytes."""
    X, new = sift_million()
    X = X[:200_000]
    new = new[:REPEATS]
    with scratch_index(Codec(16, metric="l2").fit(X[:20_000]), X) as index:
        seconds = {"open": median_time(Index.open, [index.path] * 5)}
        seconds["add one row"] = median_time(index.add, new)
        seconds["add one row, in a batch"] = timed(add_in_one_batch, index, new)[1] / REPEATS
        seconds["delete one row"] = median_time(index.delete, range(REPEATS))
        index.delete(range(len(X) - 30_000, len(X)))  # too few to be reclaimed
        seconds["the same, after 30,000"] = median_time(index.delete, range(REPEATS, 2 * REPEATS))
        seconds["verify"] = timed(index.verify)[1]
        seconds["compact"] = timed(index.compact)[1]
    table = Table("Keeping an index", "call", "ms")
    for call, time in seconds.items():
        table.add(call, 1000 * time)


def run(_):
    calls()
    rounded_originals()
