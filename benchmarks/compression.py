"""Error, recall and relevance at equal bytes. Peers take long to train, so theirs are cached."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import datasets, plots
from benchmarks.measure import Table, errors, scratch_index
from benchmarks.peers import Faiss, Rabitq, Turbovec, opq_width
from quadpca import Codec
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.evaluation import ndcg, recall


def half_of_fashion_mnist():
    """The peers take very long to train on all of it."""
    dataset = datasets.fashion_mnist()
    train, rest = np.split(dataset.train, 2)
    return replace(dataset, train=train, base=np.vstack([dataset.base, rest]))


SIZES = {
    datasets.wordnet_minilm: (48, 24, 96, 16, 192),
    datasets.wordnet_e5: (16, 48, 192),
    half_of_fashion_mnist: (16, 48, 192),
}


def peers(d, size, metric):
    """Each peer at its most accurate within `size` bytes a vector."""
    found = {
        "OPQ": f"OPQ{size}_{opq_width(d, size, 16 * max(size, 24))},PQ{size}",
        "PQ": f"Pad{-(-d // size) * size},PQ{size}" if d % size else f"PQ{size}",
        "PCA + scalar, 4 bits": f"PCAR{2 * size},SQ4",
    }
    if d == 384 and size < 192:  # it is there for speed, and less accurate than OPQ with 8 bits
        width = opq_width(d, 2 * size, 8 * size)
        found["OPQ, fast scan"] = f"OPQ{2 * size}_{width},PQ{2 * size}x4fs"
    if size <= (96 if d == 384 else 16):  # it trains for 5 seconds a byte
        found["residual quantiser"] = f"RQ{size}x8"
    if 8 * (size - 8) < d:
        found["PCA + RaBitQ"] = f"PCAR{8 * (size - 8)},RaBitQ"
    found = {name: partial(Faiss, d, recipe) for name, recipe in found.items()}
    for bits in (1, 2, 3, 4):
        width = min((size - (12 if bits == 1 else 20)) * 8 // bits // 64 * 64, d)
        if width >= 64 and width < d * (1 + 1 / bits) and (bits > 1) == (size > 60):
            found[f"rabitqlib, {width} × {bits} bits"] = partial(Rabitq, width, bits, 256)
        width = min((size - 4) * 8 // bits // 8 * 8, d)
        if bits in (2, 4) and metric == "cosine":
            found[f"turbovec, {width} × {bits} bits"] = partial(Turbovec, width, bits)
    return found


def whole_vector_peers(d, metric):
    """Those that choose their own size when they are given every dimension."""
    found = {"RaBitQ": partial(Faiss, d, "RR,RaBitQ"), "rabitqlib": partial(Rabitq, d, 1, 256)}
    return found | ({"turbovec": partial(Turbovec, d, 2)} if metric == "cosine" else {})


def measure_peer(make, dataset, truth):
    peer, answers, error = make().fit(dataset.train), [], None
    if isinstance(peer, Faiss):  # its codes decoded, and for cosine renormalised, often do better
        decoded = peer.round_trip(dataset.base)
        error = errors(dataset.base, decoded).mean()
        answers.append(exact_neighbours(decoded, dataset.queries, dataset.metric, 10))
        if dataset.metric == "cosine" and peer.mean @ peer.mean > 0.5:
            # Where rows share a large mean, quadpca renormalises only in part. So may its peers.
            lengths = np.linalg.norm(decoded, axis=1, keepdims=True)
            for rows in (decoded / lengths**power for power in (0, 0.4, 0.6, 0.8)):
                answers.append(exact_neighbours(rows, dataset.queries, "dot", 10))
    if not getattr(peer, "recipe", "").startswith("RQ"):  # whose own search is that very decoding
        peer.add(dataset.base)
        answers.append(peer.search(dataset.queries))
    return _figures(peer.n_bytes, peer.model_bytes, error, answers, dataset, truth)


def measure_codec(size, predict, dataset, truth):
    codec = Codec(size, metric=dataset.metric, predict=predict).fit(dataset.train)
    with scratch_index(codec, dataset.base) as index:
        error = errors(dataset.base, index.get(np.arange(len(index)))).mean()
        answers = [index.search(dataset.queries, effort=1)[1]]
        by_default = recall(index.search(dataset.queries)[1], truth)
    return [*_figures(size, codec.model_bytes_, error, answers, dataset, truth), by_default]


def _figures(n_bytes, model_bytes, error, answers, dataset, truth):
    relevance = None
    if dataset.relevant is not None:
        relevance = max(
            ndcg(found, [{row: 1} for row in dataset.relevant.tolist()]) for found in answers
        )
    best = max(recall(found, truth) for found in answers)
    return [int(n_bytes), model_bytes / 1e6, error, best, relevance]


def peer_figures(dataset, size, truth):
    d = dataset.train.shape[1]
    makers = peers(d, size, dataset.metric) if size else whole_vector_peers(d, dataset.metric)
    for name, make in makers.items():
        path = datasets.CACHE / f"{dataset.name} {size} {name}.json".replace("/", "-")
        if not path.exists():
            path.write_text(json.dumps(measure_peer(make, dataset, truth)))
        yield name, json.loads(path.read_text())


def run(data):
    results = {}
    for build, sizes in SIZES.items():
        dataset = build()
        truth = exact_neighbours(dataset.base, dataset.queries, dataset.metric, 10)
        header = "method", "bytes", "model MB", "squared error", "recall@10", "NDCG@10"
        table = Table(dataset.name, *header, "recall at the default effort")
        rows = results.setdefault(dataset.name, [])
        table.add("float32", *_figures(4 * dataset.base.shape[1], 0, 0, [truth], dataset, truth))
        for size in (*sorted(sizes), None):
            ours = {"quadpca": True, "quadpca, no predictor": False} if size else {}
            for name, figures in (
                *((name, measure_codec(size, on, dataset, truth)) for name, on in ours.items()),
                *peer_figures(dataset, size, truth),
            ):
                table.add(name, *figures)
                rows.append((name, figures[0], figures[3]))
    plots.recall_against_bytes(results)
