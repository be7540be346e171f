"""How fast codecs are fitted, encode and decode, beside FAISS, on WordNet/MiniLM."""

import faiss
import numpy as np

from benchmarks import datasets
from benchmarks.measure import Table, best_time, scratch_index, timed
from benchmarks.peers import Faiss
from quadpca import Codec
from quadpca._linalg.neighbours import exact_neighbours
from quadpca.report.ground_truth import recall

CODECS = (
    ("quadpca", Codec(24)),
    ("quadpca", Codec(48)),
    ("quadpca, max_codebooks=0, quadratic=False", Codec(48, max_codebooks=0, quadratic=False)),
)
TIMED_ROWS = 20_000


def rate(function, rows):
    function(rows[:1000])  # loads any kernel
    return TIMED_ROWS / best_time(function, rows[:TIMED_ROWS])


def measure_codec(codec, dataset):
    _, seconds = timed(codec.fit, dataset.train)
    with scratch_index(codec, dataset.base) as index:
        exhaustive_recall = recall(index.search(dataset.queries, effort=1)[1], dataset.neighbours)
    codes = codec.encode(dataset.base[:TIMED_ROWS])
    rates = rate(codec.encode, dataset.base), rate(codec.decode, codes)
    return codec.n_bytes, codec.model_bytes_ / 1e6, exhaustive_recall, seconds, *rates


def measure_peer(peer, dataset):
    _, seconds = timed(peer.fit, dataset.train)
    hits = exact_neighbours(peer.round_trip(dataset.base), dataset.queries, "cosine", 10)
    centred = dataset.base - peer.mean
    codes = peer.index.sa_encode(centred)
    rates = rate(peer.index.sa_encode, centred), rate(peer.index.sa_decode, codes)
    return peer.n_bytes, peer.model_bytes / 1e6, recall(hits, dataset.neighbours), seconds, *rates


def measure_greedy_residual(size, X):
    """Time the residual quantiser at beam 1. Its codebooks are random, which costs it no speed."""
    quantiser = faiss.ResidualQuantizer(X.shape[1], size, 8)
    codebooks = np.random.default_rng(0).standard_normal(size * 256 * X.shape[1], np.float32) / 100
    faiss.copy_array_to_vector(codebooks, quantiser.codebooks)
    quantiser.is_trained = True
    quantiser.max_beam_size = 1
    directly = rate(quantiser.compute_codes, X)
    quantiser.use_beam_LUT = 1
    quantiser.compute_codebook_tables()
    encoding = max(directly, rate(quantiser.compute_codes, X))
    decoding = rate(quantiser.decode, quantiser.compute_codes(X[:TIMED_ROWS]))
    return size, codebooks.nbytes / 1e6, None, None, encoding, decoding


def run(data):
    dataset = datasets.wordnet_minilm()
    Codec(24).fit(dataset.train[:5000])  # loads the compiled kernels
    header = "method", "bytes", "model MB", "recall@10", "fit s"
    table = Table("Fit, encode and decode", *header, "rows encoded a second", "decoded a second")
    for name, codec in CODECS:
        table.add(name, *measure_codec(codec, dataset))
    for size in (24, 48):
        table.add("residual quantiser, beam 1", *measure_greedy_residual(size, dataset.base))
    table.add("PQ", *measure_peer(Faiss(384, "PQ48"), dataset))
    table.add("OPQ", *measure_peer(Faiss(384, "OPQ48,PQ48"), dataset))
