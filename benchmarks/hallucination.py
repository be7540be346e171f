"""Error against the distance from the training data, and against the amount of it."""

import numpy as np

from benchmarks import datasets
from benchmarks.guard import decoders
from benchmarks.measure import Table
from quadpca import QuadraticPCA

Q = 32
COLUMNS = "PCA's error", "unguarded", "inverse_transform", "reconstruct", "rows worse unguarded"


def figures(model, X):
    pca, *others = decoders(model, X)
    return pca.mean(), *(e.sum() / pca.sum() for e in others), f"{np.mean(others[0] > pca):.0%}"


def run(data):
    dataset, rng = datasets.wordnet_minilm(), np.random.default_rng(0)
    model, X = QuadraticPCA(Q).fit(dataset.train), dataset.base[:5000]
    table = Table(f"Rows moved away from the training data, q = {Q}", "distance moved", *COLUMNS)
    directions = rng.standard_normal(X.shape, np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for distance in (0, 0.5, 1, 2, 4, 8, 16):
        table.add(str(distance), *figures(model, X + distance * directions))

    table = Table(f"Fewer training rows, q = {Q}", "training rows", "alpha", "decoder", *COLUMNS)
    for n in (100, 300, 1000, 3000, 10_000, 60_000):
        for alpha in ("auto", 1.0) if n <= 3000 else ("auto",):
            model = QuadraticPCA(Q, alpha=alpha).fit(dataset.train[:n])
            table.add(f"{n:,}", str(alpha), model.decoder_, *figures(model, X))
