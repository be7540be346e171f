"""Whether a default search stays right as queries and rows change, and what filters cost."""

import numpy as np

from benchmarks import datasets
from benchmarks.indexes import Quadpca
from benchmarks.measure import Table, best_time
from benchmarks.search import wait, wordnet
from quadpca import Codec, Index
from quadpca._linalg.neighbours import best_columns, exact_neighbours
from quadpca.report.ground_truth import recall

QUERIES = 500


def corpora(codec, X, Q, other):
    """Yield a name, a codec, the rows, the queries, and the number of first rows to delete."""
    rng = np.random.default_rng(0)
    yield "WordNet", codec, X, Q, 0
    copies = rng.permutation(X[:3000].repeat(20, axis=0))
    yield "3,000 of its rows, 20 times each", codec, copies, Q, 0
    copies = rng.permutation(X[:500].repeat(20, axis=0))
    yield "500 rows, 20 times each, under their own codec", own_codec(copies), copies, Q, 0
    if other is None:
        return
    asked, rows = np.split(rng.permutation(other), [QUERIES])
    yield "WordNet, asked Banking77's questions", codec, X, asked, 0
    mixed = np.vstack([X[:20_000], rows])
    yield "20,000 of WordNet and Banking77, asked the latter's", codec, mixed, asked, 0
    yield "the same with WordNet deleted, asked WordNet's", codec, mixed, Q, 20_000
    later = np.vstack([other, other[:3400], X[:1700]])
    yield "Banking77 under its own codec, and 1,700 of WordNet", own_codec(other), later, Q, 0
    later = np.vstack([other, X[:6000]])
    yield "the same at 96 bytes, and 6,000 of WordNet", Codec(96).fit(other), later, Q, 0


def own_codec(X):
    """What an index that keeps its originals would fit for itself."""
    index = Index.create(None, Codec(48), keep_originals=True, fit_at=len(X))
    index.add(X)
    return index.codec


def defaults(codec, X, Q, other):
    header = "reranked, k = 1", "4", "10", "100", "codes alone, k = 10", "every decoded row"
    table = Table("Default recall", "rows", *header)
    for name, fitted, rows, asked, deleted in corpora(codec, X, Q, other):
        index = Index.create(None, fitted)
        index.add(rows)
        index.delete(range(deleted))
        ids = index.ids
        hits = [index.search(asked, k, originals=rows)[1] for k in (1, 4, 10, 100)]
        hits += index.search(asked)[1], ids[exact_neighbours(index.get(ids), asked, "cosine", 10)]
        nearest = ids[exact_neighbours(rows[ids], asked, "cosine", 100)]
        table.add(name, *(tied_recall(found, nearest, rows, asked) for found in hits))


def tied_recall(found, nearest, X, Q):
    """A hit counts if it ties with the true k-th."""
    least = np.vecdot(X[nearest[:, found.shape[1] - 1]], Q) - 1e-6
    return np.mean(np.vecdot(X[found], Q[:, None]) >= least[:, None])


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
    defaults(index.codec, X, corpus.queries, datasets.banking77_minilm(data) if data else None)
    scores(index, X, Q)
    filters(index, X, Q)
