"""Queries a second at equal recall, on real text embeddings and on a million SIFT descriptors.

Every contestant is tuned on the queries that it is then timed on: for each depth of reranking, the
lowest dial that reaches the recall is found by bisection, and the quickest of those counts.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from benchmarks import datasets, peers, plots
from benchmarks.indexes import (
    FaissLists,
    Lorann,
    Quadpca,
    Scann,
    SymphonyQG,
    Turbovec,
    bytes_in,
    sample,
)
from benchmarks.measure import Table, best_time, instructions, timed
from quadpca._linalg.neighbours import exact_neighbours
from quadpca.report.ground_truth import recall

RERANKED_RECALLS = {10: (0.9, 0.95, 0.98), 100: (0.95,)}  # by k
CODED_RECALLS = {10: (0.6, 0.65, 0.7, 0.75, 0.8)}
_MOST_PROBES = 4  # times those of the deepest reranking, which cost more than any depth saves
_MOST_RERANKED = 800  # rows for one query
_OUT_OF_REACH = 5  # times what the dial's last doubling gained, where each gains less than the last


@dataclass(eq=False)
class Corpus:
    name: str
    rows: np.ndarray
    queries: np.ndarray
    metric: str

    @cached_property
    def truth(self):
        def nearest():
            return exact_neighbours(self.rows, self.queries, self.metric, 100)

        return datasets.cached(f"nearest-100-{datasets.digest(self.rows[::100])}", nearest)

    @cached_property
    def mapped(self):
        """The rows as a file on disk, which is how quadpca reranks from them."""
        key = f"rows-{datasets.digest(self.rows[::100])}"
        datasets.cached(key, lambda: self.rows)
        return np.load(datasets.CACHE / f"{key}.npy", mmap_mode="r")

    @cache  # noqa: B019
    def rotation(self, opq):
        """One for all of FAISS's OPQ recipes, trained for parts of four bits."""
        parts = int(opq.removeprefix("OPQ").split("_")[0])
        return peers.Faiss(self.rows.shape[1], f"{opq},PQ{parts}x4fs").fit(sample(self.rows))


def wordnet():
    dataset = datasets.wordnet_minilm()
    rows = np.vstack([dataset.base, dataset.train])
    corpus = Corpus("WordNet/MiniLM", rows, dataset.queries, "cosine")
    reranked = [
        Quadpca(48, reranked=True),
        Quadpca(48, reranked=True, for_corpus=True),
        FaissLists("PCAR256,IVF1024,PQ128x4fs", reranked=True),
        FaissLists("PCAR256,IVF2048,PQ128x4fs", reranked=True),
        FaissLists("OPQ96_384,IVF2048,PQ96x4fs", reranked=True),
        Scann(2048, 2),
        Scann(2048, 4, soar=True),
        Lorann(512, 192),
        Lorann(1024, 256),
        SymphonyQG(),
    ]
    coded = [
        Quadpca(48, reranked=False),
        FaissLists("OPQ96_384,IVF2048,PQ96x4fs"),
        FaissLists("OPQ96_384,IVF2048,PQ96x4fsr"),
        FaissLists("OPQ96_384,IVF2048,PQ48"),
        FaissLists("PCAR320,IVF2048,RaBitQfs"),
        Turbovec(208),
    ]
    return corpus, reranked, coded


def sift():
    corpus = Corpus("SIFT", *datasets.sift_million(), "l2")
    reranked = [
        Quadpca(32, reranked=True),
        Quadpca(32, reranked=True, for_corpus=True),
        FaissLists("IVF2048,PQ64x4fs", reranked=True),
        FaissLists("IVF4096,PQ64x4fs", reranked=True),
        Scann(4096, 2),
        Lorann(2048),
        SymphonyQG(),
    ]
    coded = [
        Quadpca(32, reranked=False),
        FaissLists("IVF4096,PQ64x4fs"),
        FaissLists("IVF4096,PQ64x4fsr"),
        FaissLists("IVF4096,PQ32"),
    ]
    return corpus, reranked, coded


def queries_for(contestant, corpus):
    return getattr(contestant, "prepare", np.asarray)(corpus.queries)


def tune(contestant, corpus, k, targets):
    """For each target, the (dial, depth) that just reach it. Recalls are cached."""
    Q = queries_for(contestant, corpus)
    path = contestant.folder.with_suffix(f".{k}-{contestant.search_version()}.json")
    known = json.loads(path.read_text()) if path.exists() else {}

    def recall_at(dial, depth):
        if (key := f"{dial} {depth}") not in known:
            found = np.asarray(contestant.search(Q, k, dial, depth))
            known[key] = recall(found, corpus.truth[:, :k])
        return known[key]

    def lowest_dial(target, depth, most):
        low, high = contestant.least - 1, contestant.least
        while recall_at(high, depth) < target:
            gain = recall_at(high, depth) - recall_at(low, depth) if low >= 16 else 1
            if high >= most or target - recall_at(high, depth) > _OUT_OF_REACH * gain:
                return None
            low, high = high, min(2 * high, most)
        while high - low > max(low // 50, 1):
            middle = (low + high) // 2
            low, high = (middle, high) if recall_at(middle, depth) < target else (low, middle)
        return high

    def settings(target):
        most = contestant.most
        for depth in reversed(contestant.depths):
            if (depth or 0) * k <= _MOST_RERANKED:
                if not (dial := lowest_dial(target, depth, most)):
                    return
                yield dial, depth
                most = min(most, _MOST_PROBES * dial)

    found = {target: list(settings(target)) for target in targets}
    path.write_text(json.dumps(known))
    return found


def rate(search, Q, *setting):
    return len(Q) / best_time(search, Q, *setting, budget=0.5)


def wait(search, Q, *setting):
    """The mean microseconds for one query."""
    singles = np.split(Q[:200], 200)
    return 1e6 * best_time(lambda: [search(q, *setting) for q in singles], budget=0.3) / 200


def quickest(search, Q, k, settings):
    """Those that look best in two runs are then timed properly. Gives the rate and the setting."""
    by_time = sorted(settings, key=lambda one: min(timed(search, Q, k, *one)[1] for _ in range(2)))
    return max((rate(search, Q, k, *one), one) for one in by_time[:2])


def race(title, corpus, contestants, targets):
    """`targets` maps each k to its recalls. Gives (name, recall@10, queries a second)."""
    header = "method", "MB in memory", "MB on disk", "k", "recall", "dial", "depth"
    table, points = Table(title, *header, "queries/s", "µs for one query"), []
    for contestant in contestants:
        contestant.open(corpus)
        search, Q = contestant.search, queries_for(contestant, corpus)
        on_disk = max(bytes_in(contestant.folder), contestant.memory) + contestant.mapped
        sizes = contestant.name, contestant.memory / 1e6, on_disk / 1e6
        for k, recalls in targets.items():
            if isinstance(contestant, Quadpca):
                found = recall(search(Q, k, None, None), corpus.truth[:, :k])
                figures = rate(search, Q, k, None, None), wait(search, Q, k, None, None)
                table.add(*sizes, k, found, "default", None, *figures)
            for target, settings in tune(contestant, corpus, k, recalls).items():
                if settings:
                    best, setting = quickest(search, Q, k, settings)
                    table.add(*sizes, k, target, *setting, best, wait(search, Q, k, *setting))
                    points += [(contestant.name, target, best)] * (k == 10)
        vars(contestant).clear()  # let go of its memory
    return points


def run(data):
    results = {}
    for build in (wordnet, sift):
        corpus, reranked, coded = build()
        for how, contestants, targets in (
            ("reranked", reranked, RERANKED_RECALLS),
            ("from codes alone", coded, CODED_RECALLS),
        ):
            title = f"{corpus.name}, {how}"
            results[title] = race(f"{title}, on {instructions()}", corpus, contestants, targets)
    plots.speed_against_recall(results)
