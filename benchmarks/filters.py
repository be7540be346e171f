"""How true the scores from codes are, and what filters cost."""

import numpy as np

from benchmarks.indexes import Quadpca
from benchmarks.measure import Table, best_time
from benchmarks.search import wait, wordnet
from quadpca._linalg.neighbours import best_columns, exact_neighbours
from quadpca.report.ground_truth import recall

QUERIES = 500


def scores(index, X, Q):
    """Rows are chosen by their true cosine, so that the choice adds no bias."""
    table = Table("Scores against true cosines", "true cosine", "pairs", "mean error", "deviation")
    codec, rows = index.codec, X[:20_000]
    codes, Q = codec.encode(rows), np.vstack([Q, X[-3000:], rows[:QUERIES]])
    true = Q @ rows.T
    nearest = best_columns(true, 3)
    true, found = (np.take_along_axis(S, nearest, 1) for S in (true, codec.similarities(Q, codes)))
    for low, high in ((0.3, 0.5), (0.5, 0.7), (0.7, 0.8), (0.8, 0.9), (0.9, 0.999), (0.999, 1.001)):
        misses = (found - true)[(low <= true) & (true < high)]
        name = f"{low} to {high:.1f}" if high < 1 else "the row itself"
        table.add(name, len(misses), f"{misses.mean():+.3f}", f"{misses.std():.3f}")


def filters(index, X, Q):
    header = "share allowed", "recall@10", "at effort 1", "prepared", "afresh"
    table = Table(
        "Filters: time ÷ an unfiltered search's, in a batch / alone", *header, "prepare ms"
    )

    def times(allowed):
        def search(Q):
            return index.search(Q, allowed=allowed)

        return np.array([best_time(search, Q, budget=0.4), wait(search, Q)])

    index.search(Q)  # the first search lays the codec out
    plain, rng = times(None), np.random.default_rng(0)
    for share in (0.0001, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5, 0.7, 1):
        ids = rng.choice(len(X), round(share * len(X)), replace=False)
        prepared, truth = index.filter(ids), ids[exact_neighbours(X[ids], Q, "cosine", 10)]
        recalls = (recall(index.search(Q, allowed=prepared, effort=e)[1], truth) for e in (None, 1))
        ratios = ("{:.2f} / {:.2f}".format(*times(given) / plain) for given in (prepared, ids))
        table.add(
            f"{share:.2%}", *recalls, *ratios, 1e3 * best_time(index.filter, ids, budget=0.01)
        )


def run(data):
    corpus = wordnet()[0]
    index = Quadpca(48, reranked=False).open(corpus).index
    X, Q = corpus.rows, corpus.queries[:QUERIES]
    scores(index, X, Q)
    filters(index, X, Q)
