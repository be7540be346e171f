"""Queries a second against recall, at 48 bytes a vector.

WordNet has too few rows, so the corpus is its 57,659 held-out embeddings and normalised blends of
random pairs of them. Every contestant trains on the same sample of that corpus.
"""

import numpy as np

from benchmarks import datasets, plots
from benchmarks.measure import Table, best_time, scratch_index, timed
from benchmarks.peers import Faiss, Rabitq, Turbovec
from quadpca import Codec
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.evaluation import recall

N_BYTES = 48
EFFORTS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.03, 0.06, 0.12, None, 1)
PROBES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


def corpus(base, n):
    rng = np.random.default_rng(0)
    X = base[rng.integers(len(base), size=n)]
    X += 0.6 * base[rng.integers(len(base), size=n)]
    X[: len(base)] = base
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X


def peers(lists):
    return {
        "OPQ, IVF, fast scan": (Faiss(384, f"OPQ96_384,IVF{lists},PQ96x4fsr"), PROBES),
        "OPQ, IVF, fast scan, no residual": (Faiss(384, f"OPQ96_384,IVF{lists},PQ96x4fs"), PROBES),
        "OPQ, IVF": (Faiss(384, f"OPQ48_384,IVF{lists},PQ48"), PROBES[2:-1]),
        "OPQ, fast scan": (Faiss(384, "OPQ96_384,PQ96x4fs"), [None]),
        "PCA, IVF, RaBitQ fast scan": (Faiss(384, f"PCAR320,IVF{lists},RaBitQfs"), PROBES),
        "PCA, rabitqlib": (Rabitq(256, 1, lists), PROBES),
        "PCA, turbovec": (Turbovec(176, 2), [None]),
    }


def curve(search, settings, Q, truth):
    """(setting, recall, queries a second, microseconds for one query) at each setting."""
    for setting in settings:
        search(Q[:1], setting)
        found, seconds = timed(search, Q, setting)
        if seconds < 0.3:
            seconds = min(seconds, best_time(search, Q, setting, budget=0.15))
        singles = [timed(search, Q[i : i + 1], setting)[1] for i in range(40)]
        yield setting, recall(found, truth), len(Q) / seconds, 1e6 * np.median(singles)
        if seconds > 1.5:  # further settings are far behind
            return


def measure(dataset, n, lists, rotation):
    X, Q = corpus(dataset.base, n), dataset.queries
    train, truth = X[:: max(n // 125_000, 1)], exact_neighbours(X, Q, "cosine", 10)
    for name, predict in (("quadpca, no predictor", False), ("quadpca", True)):
        codec = Codec(N_BYTES, predict=predict).fit(train)
        with scratch_index(codec, X) as index:
            points = curve(lambda Q, e: index.search(Q, effort=e)[1], EFFORTS, Q, truth)
            yield name, codec.model_bytes_, list(points)
    for name, (peer, settings) in peers(lists).items():
        if name.startswith("OPQ"):
            peer.share_rotation(rotation)
        peer.fit(train).add(X)
        yield name, peer.model_bytes, list(curve(peer.search, settings, Q, truth))


def run(data):
    results, dataset = {}, datasets.wordnet_minilm()
    rotation = Faiss(384, "OPQ96_384,PQ96x4fs").fit(corpus(dataset.base, 100_000))
    for n, lists in ((100_000, 1024), (1_000_000, 2048)):
        measured = list(measure(dataset, n, lists, rotation))
        report(n, measured)
        results[f"{n:,} vectors, {N_BYTES} bytes"] = [
            (name, point[1], point[2]) for name, _, points in measured for point in points
        ]
    plots.speed_against_recall(results)


def report(n, measured):
    header = "method", "model MB", "effort or probes", "recall@10", "queries/s", "µs for one query"
    table = Table(f"Search, {n:,} vectors", *header)
    for name, model_bytes, points in measured:
        for setting, *figures in points:
            table.add(name, model_bytes / 1e6, setting or "default", *figures)

    def speeds(points, wanted):
        """Both speeds at a recall, interpolated along a curve."""
        _, recalls, rates, waits = zip(*sorted(points, key=lambda point: point[1]), strict=True)
        if max(recalls) < wanted:
            return 0, np.inf
        return np.exp([np.interp(wanted, recalls, np.log(values)) for values in (rates, waits)])

    table = Table(
        f"At equal recall, {n:,} vectors",
        *("recall@10", "quadpca, no predictor: queries/s", "fastest peer", "its queries/s"),
        *("ratio", "one query: quadpca µs", "quickest peer µs"),
    )
    highest = max(point[1] for _, _, points in measured[2:] for point in points)
    for wanted in [*(r for r in (0.4, 0.5, 0.6, 0.65, 0.7) if r < highest), highest]:
        rate, wait = speeds(measured[0][2], wanted)
        theirs = {name: speeds(points, wanted) for name, _, points in measured[2:]}
        best = max(theirs, key=lambda name: theirs[name][0])
        quickest = min(wait for _, wait in theirs.values())
        table.add(wanted, rate, best, theirs[best][0], rate / theirs[best][0], wait, quickest)
