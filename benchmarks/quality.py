"""Held-out error with default settings."""

from benchmarks import datasets
from benchmarks.measure import Table, errors
from quadpca import QuadraticPCA


def run(data):
    table = Table(
        "Held-out squared error ÷ PCA's",
        *("data", "q", "decoder", "model MB", "inverse_transform", "reconstruct"),
        "PCA components for the same error",
    )
    for dataset, counts in (
        (datasets.wordnet_minilm(), (32, 64, 128, 256)),
        (datasets.fashion_mnist(), (16, 32, 64)),
    ):
        X = dataset.base
        full = QuadraticPCA(X.shape[1]).fit(dataset.train)
        left = errors(X, full.mean_).sum() - (full.transform(X) ** 2).sum(0, dtype=float).cumsum()
        for q in counts:
            model = QuadraticPCA(q).fit(dataset.train)
            T, g = model.encode(X)
            pca, guarded = (errors(X, model.decode(T, gain)).sum() for gain in (0, g))
            faded = errors(X, model.inverse_transform(T)).sum()
            table.add(
                *(dataset.name, q, model.decoder_, model.model_bytes_ / 1e6),
                *(faded / pca, guarded / pca, int((left > guarded).sum()) + 1),
            )
