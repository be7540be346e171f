"""Whether a default search stays right as the rows, the queries, the metric and the size change."""

from itertools import product

import numpy as np

from benchmarks import datasets
from benchmarks.indexes import Quadpca
from benchmarks.measure import Table
from benchmarks.search import wordnet
from quadpca import Codec, Index
from quadpca._linalg.neighbours import ExactScorer, exact_neighbours

QUERIES = 500


def changed_corpora(codec, X, Q, other):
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


def own_codec(X, n_bytes=48, metric="cosine"):
    """What an index that keeps its originals would fit for itself."""
    index = Index.create(None, Codec(n_bytes, metric=metric), keep_originals=True, fit_at=len(X))
    index.add(X)
    return index.codec


class Truth:
    """Exact scores, by which a hit counts if it ties with the true k-th."""

    def __init__(self, X, Q, metric, deleted=0):
        self.scores = ExactScorer(X, metric).scores(Q) * (-1 if metric == "l2" else 1)
        self.best = np.sort(np.partition(self.scores[:, deleted:], -100)[:, -100:])[:, ::-1]

    def recall(self, found):
        least = self.best[:, [found.shape[1] - 1]]
        return np.mean(np.take_along_axis(self.scores, found, 1) >= least - 1e-12 * abs(least))


def recalls(codec, X, Q, reranked, coded, deleted=0):
    """At each k of `reranked`; then at each k of `coded`, from codes and from decoded rows."""
    index, truth = Index.create(None, codec), Truth(X, Q, codec.metric, deleted)
    index.add(X)
    index.delete(range(deleted))
    ids, hits = index.ids, [index.search(Q, k, originals=X)[1] for k in reranked]
    by_decoding = ids[exact_neighbours(index.get(ids), Q, codec.metric, max(coded))]
    for k in coded:
        hits += index.search(Q, k)[1], by_decoding[:, :k]
    return map(truth.recall, hits)


def as_rows_change(data):
    corpus, other = wordnet()[0], datasets.banking77_minilm(data) if data else None
    codec = Quadpca(48, reranked=False).open(corpus).index.codec
    header = "reranked, k = 1", "4", "10", "100", "codes alone, k = 10", "every decoded row"
    table = Table("Default recall as rows change", "rows", *header)
    for name, fitted, X, Q, deleted in changed_corpora(codec, corpus.rows, corpus.queries, other):
        table.add(name, *recalls(fitted, X, Q, (1, 4, 10, 100), (10,), deleted))


def other_data(data):
    """Yield a name, the rows, the queries and the sizes of code."""
    for dataset, sizes in (
        (datasets.wordnet_minilm(), (8, 48)),
        (datasets.sift(), (8, 32)),
        (datasets.fashion_mnist(), (8, 48)),
        (datasets.distilgpt2(), (8, 96)),
    ):
        yield dataset.name, dataset.train[:40_000], dataset.queries, sizes
    tables = [("BERT's tokens", datasets.bert_tokens(), (24, 96))]
    if data:
        runs = sorted((data / "tennessee-eastman").glob("d*_te.dat"))
        tables.append(("Tennessee Eastman", np.vstack([np.loadtxt(run) for run in runs]), (16,)))
    for name, rows, sizes in tables:
        Q, X = np.split(np.random.default_rng(0).permutation(rows), [datasets.N_QUERIES])
        yield name, X, Q, sizes


def by_metric_and_size(data):
    header = "reranked, k = 1", "10", "100", "codes alone, k = 1", "decoded", "k = 10", "decoded"
    table = Table("Default recall by metric and size", "rows", "bytes", "metric", *header)
    for name, X, Q, sizes in other_data(data):
        for size, metric in product(sizes, ("cosine", "l2", "dot")):
            codec = own_codec(X, size, metric)
            table.add(name, size, metric, *recalls(codec, X, Q, (1, 10, 100), (1, 10)))


def run(data):
    as_rows_change(data)
    by_metric_and_size(data)
