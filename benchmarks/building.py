"""How fast codecs are fitted and encode, beside FAISS, on WordNet/MiniLM."""

import faiss
import numpy as np

from benchmarks import datasets
from benchmarks.measure import Table, best_time, scratch_index, timed
from benchmarks.peers import Faiss
from quadpca import Codec
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.evaluation import recall


def run(data):
    dataset = datasets.wordnet_minilm()
    X, Q = dataset.base, dataset.queries
    truth = exact_neighbours(X, Q, "cosine", 10)
    table = Table(
        "Fit and encode",
        "method",
        "bytes",
        "model MB",
        "recall@10",
        "fit s",
        "rows encoded a second",
    )
    for size in (24, 48, 96):
        for name, predict in (("quadpca", True), ("quadpca, no predictor", False)):
            if predict or size == 48:
                codec, seconds = timed(Codec(size, predict=predict).fit, dataset.train)
                with scratch_index(codec, X) as index:
                    found = recall(index.search(Q, effort=1)[1], truth)
                rate = len(X) / best_time(codec.encode, X)
                table.add(name, size, codec.model_bytes_ / 1e6, found, seconds, rate)

        # Its speed does not depend on what its codebooks hold, and training them takes minutes.
        quantiser = faiss.ResidualQuantizer(384, size, 8)
        codebooks = np.random.default_rng(0).standard_normal(size * 256 * 384, np.float32) / 100
        faiss.copy_array_to_vector(codebooks, quantiser.codebooks)
        quantiser.is_trained, quantiser.max_beam_size = True, 1
        rate = 20_000 / best_time(quantiser.compute_codes, X[:20_000])
        table.add(
            "residual quantiser, beam 1, untrained", size, codebooks.nbytes / 1e6, None, None, rate
        )

    opq, seconds = timed(Faiss(384, "OPQ48,PQ48").fit, dataset.train)
    found = recall(exact_neighbours(opq.round_trip(X), Q, "cosine", 10), truth)
    table.add("OPQ", 48, opq.model_bytes / 1e6, found, seconds, len(X) / best_time(opq.encode, X))
