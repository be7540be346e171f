"""Error, recall and relevance at equal bytes. Peers train slowly, so their figures are cached."""

import json
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, replace
from importlib.metadata import version

import numpy as np

from benchmarks import datasets, plots
from benchmarks.measure import Table, errors, scratch_index
from benchmarks.peers import Faiss, Rabitq, Residual, Turbovec, opq_width
from quadpca import Codec
from quadpca._linalg.neighbours import exact_neighbours
from quadpca.report.ground_truth import ndcg, recall


@dataclass(frozen=True)
class Contest:
    """A data set, its sizes, and how far the peers that train slowest are run on it."""

    build: Callable[[], datasets.Dataset]
    sizes: tuple[int, ...]
    residual_up_to: int  # training takes 3 to 10 seconds a byte on one core
    lsq_up_to: int = 0  # 5 minutes at 8 bytes, and it grows as the square
    greedy_residual_at: int | None = None


def half_of_fashion_mnist():
    """The peers take very long to train on all of it."""
    dataset = datasets.fashion_mnist()
    train, rest = np.split(dataset.train, 2)
    return replace(dataset, train=train, base=np.vstack([dataset.base, rest]))


CONTESTS = (
    Contest(datasets.wordnet_minilm, (8, 16, 24, 48, 96, 192), 48, 24, greedy_residual_at=96),
    Contest(datasets.sift, (8, 16, 32), 32, 16),
    Contest(datasets.wordnet_e5, (16, 48, 192), 16),
    Contest(half_of_fashion_mnist, (8, 16, 48, 192), 16, greedy_residual_at=16),
)


def additive_peers(contest, d, size):
    """The residual quantiser and LSQ, where the contest runs them."""
    peers = {}
    if size <= contest.residual_up_to:
        for beam in (5, 32):
            peer = Residual(d, size, beam, contest.residual_up_to)
            peers[f"residual quantiser, beam {beam}"] = peer
    if size == contest.greedy_residual_at:
        peers["residual quantiser, beam 1"] = Residual(d, size, 1, size, training_beam=1)
    if size <= contest.lsq_up_to:
        peers["LSQ"] = Faiss(d, f"LSQ{size}x8")
    return peers


def other_peers(d, size, metric):
    """The peers that are not additive, each at its most accurate within `size` bytes a vector."""
    recipes = {
        "OPQ": f"OPQ{size}_{opq_width(d, size, 16 * max(size, 24))},PQ{size}",
        "PQ": f"Pad{-(-d // size) * size},PQ{size}" if d % size else f"PQ{size}",
        "PCA + scalar, 4 bits": f"PCAR{2 * size},SQ4",
    }
    if d == 384 and 16 <= size < 192:  # there for speed: less accurate than OPQ with 8 bits
        width = opq_width(d, 2 * size, 8 * size)
        recipes["OPQ, fast scan"] = f"OPQ{2 * size}_{width},PQ{2 * size}x4fs"
    if 0 < 8 * (size - 8) < d:
        recipes["PCA + RaBitQ"] = f"PCAR{8 * (size - 8)},RaBitQ"
    peers = {name: Faiss(d, recipe) for name, recipe in recipes.items()}
    for bits in (1, 2, 3, 4):
        width = min((size - (12 if bits == 1 else 20)) * 8 // bits // 64 * 64, d)
        if width >= 64 and width < d * (1 + 1 / bits) and (bits > 1) == (size > 60):
            peers[f"rabitqlib, {width} × {bits} bits"] = Rabitq(width, bits, 256)
        width = min((size - 4) * 8 // bits // 8 * 8, d)
        if bits in (2, 4) and metric == "cosine":
            peers[f"turbovec, {width} × {bits} bits"] = Turbovec(width, bits)
    return peers


def whole_vector_peers(d, metric):
    """The peers that are given every dimension, and whose size follows from that."""
    peers = {"RaBitQ": Faiss(d, "RR,RaBitQ"), "rabitqlib": Rabitq(d, 1, 256)}
    return peers | ({"turbovec": Turbovec(d, 2)} if metric == "cosine" else {})


@dataclass(frozen=True)
class Figures:
    n_bytes: int
    model_megabytes: float
    error: float | None  # None where a peer cannot decode
    recall: float
    ndcg: float | None  # None where the data have no judgements


def figures(n_bytes, model_bytes, error, answers, dataset):
    """`answers` has the hits of each way in which a method can search. The best way counts."""
    best = max(recall(hits, dataset.neighbours) for hits in answers)
    relevance = None
    if dataset.relevant is not None:
        grades = [{row: 1} for row in dataset.relevant.tolist()]
        relevance = max(ndcg(hits, grades) for hits in answers)
    return Figures(int(n_bytes), model_bytes / 1e6, error, best, relevance)


def measure_peer(peer, dataset):
    peer.fit(dataset.train)
    answers = []
    error = None
    if isinstance(peer, Faiss):  # its codes decoded, and for cosine renormalised, often do better
        decoded = peer.round_trip(dataset.base)
        error = errors(dataset.base, decoded).mean()
        answers.append(exact_neighbours(decoded, dataset.queries, dataset.metric, 10))
        if dataset.metric == "cosine" and peer.mean @ peer.mean > 0.5:
            # Where rows share a large mean, quadpca renormalises only in part. So may its peers.
            lengths = np.linalg.norm(decoded, axis=1, keepdims=True)
            for rows in (decoded / lengths**power for power in (0, 0.4, 0.6, 0.8)):
                answers.append(exact_neighbours(rows, dataset.queries, "dot", 10))
    if not peer.recipe.startswith(("RQ", "LSQ")):  # whose own search is that very decoding
        peer.add(dataset.base)
        answers.append(peer.search(dataset.queries))
    return figures(peer.n_bytes, peer.model_bytes, error, answers, dataset)


def cache_path(peer, dataset):
    name = f"{peer.library} {version(peer.library)} {peer.recipe}.json"
    return datasets.CACHE / "peers" / dataset.digest / name


def peer_figures(peer, dataset):
    path = cache_path(peer, dataset)
    if not path.exists():
        measured = measure_peer(peer, dataset)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(measured)))
    return Figures(**json.loads(path.read_text()))


def measure_codec(size, quadratic, dataset):
    """The codec's figures in an exhaustive search, and its recall at the default effort."""
    codec = Codec(size, metric=dataset.metric, quadratic=quadratic).fit(dataset.train)
    with scratch_index(codec, dataset.base) as index:
        error = errors(dataset.base, index.get(np.arange(len(index)))).mean()
        answers = [index.search(dataset.queries, effort=1)[1]]
        by_default = recall(index.search(dataset.queries)[1], dataset.neighbours)
    return figures(size, codec.model_bytes_, error, answers, dataset), by_default


def run(data):
    curves = {}
    for contest in CONTESTS:
        dataset = contest.build()
        header = "method", "bytes", "model MB", "squared error", "recall@10", "NDCG@10"
        table = Table(dataset.name, *header, "recall at the default effort")
        points = curves.setdefault(dataset.name, [])
        exact = figures(dataset.base[0].nbytes, 0, 0, [dataset.neighbours], dataset)
        table.add("float32", *astuple(exact))
        for name, measured, by_default in entries(contest, dataset):
            table.add(name, *astuple(measured), by_default)
            points.append((name, measured.n_bytes, measured.recall))
    plots.recall_against_bytes(curves)


def entries(contest, dataset):
    d = dataset.train.shape[1]
    for size in contest.sizes:
        yield "quadpca", *measure_codec(size, True, dataset)
        yield "quadpca, no quadratic", *measure_codec(size, False, dataset)
        peers = additive_peers(contest, d, size) | other_peers(d, size, dataset.metric)
        for name, peer in peers.items():
            yield name, peer_figures(peer, dataset), None
    for name, peer in whole_vector_peers(d, dataset.metric).items():
        yield name, peer_figures(peer, dataset), None
