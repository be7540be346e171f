"""EM with missing values, beside ppca-rs."""

import numpy as np
import ppca_rs

from benchmarks import datasets
from benchmarks.measure import Table, timed
from quadpca import ProbabilisticPCA

PATIENCE = 10  # the peer stops at this many times our time


def run(data):
    table = Table(
        "Probabilistic PCA with 20% of cells missing",
        *("data", "q", "quadpca s", "its log-likelihood", "ppca-rs s", "its log-likelihood"),
        "ratio",
    )
    for name, X, q in (
        ("WordNet/MiniLM, 5,000 × 384", datasets.wordnet_minilm().train[:5000], 16),
        ("Fashion-MNIST, 2,000 × 784", datasets.fashion_mnist().train[:2000], 8),
    ):
        X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X.astype(float))
        model, seconds = timed(ProbabilisticPCA(q).fit, X)
        goal = model.score(X)
        dataset = ppca_rs.Dataset(X)
        peer, spent = timed(ppca_rs.PPCAModel.init, q, dataset)
        # Only its iterations are timed, and within 0.01 a row counts as the same likelihood.
        while (reached := peer.llk(dataset) / len(X)) < goal - 0.01 and spent < PATIENCE * seconds:
            peer, step = timed(peer.iterate, dataset)
            spent += step
        ratio = f"{'over ' * (reached < goal - 0.01)}{spent / seconds:.1f}"
        table.add(name, q, seconds, f"{goal:.3f}", spent, f"{reached:.3f}", ratio)
