"""Both guards on rows unlike the training rows."""

import numpy as np

from benchmarks import datasets
from benchmarks.measure import Table, errors
from quadpca import QuadraticPCA


def run(data):
    text, images = datasets.wordnet_minilm(), datasets.fashion_mnist()
    by_components([text, images])
    by_kind_of_row(text, data)


def decoders(model, X):
    """Each row's error from PCA, unguarded, from `inverse_transform` and from `reconstruct`."""
    T, g = model.encode(X)
    rebuilt = model.decode(T, 0), model.decode(T, 1), model.inverse_transform(T), model.decode(T, g)
    return [errors(X, rows) for rows in rebuilt]


def by_components(sets):
    table = Table(
        "Squared error ÷ PCA's: unguarded → inverse_transform",
        *("data", "q", "familiar", "mirrored", "shuffled columns", "negated"),
    )
    for dataset in sets:
        X = dataset.base[:8000]
        shuffled = np.random.default_rng(0).permuted(X, axis=0)
        for q in (16, 32, 48, 96, 160):
            model = QuadraticPCA(q).fit(dataset.train)
            cells = []
            for rows in (X, (2 * model.mean_ - X).astype(X.dtype), shuffled, -X):
                pca, unguarded, from_scores, _ = map(np.sum, decoders(model, rows))
                cells.append(f"{unguarded / pca:.3f} → {from_scores / pca:.3f}")
            table.add(dataset.name, q, *cells)


def by_kind_of_row(dataset, data):
    rng = np.random.default_rng(0)
    model = QuadraticPCA(48).fit(dataset.train)
    X = dataset.base[:10_000]
    batches = {
        "familiar": X,
        **({"Banking77": datasets.banking77_minilm(data)} if data else {}),
        **{f"× {factor}": factor * X for factor in (0.01, 0.3, 1.5, 3, 100)},
        **{f"shifted by {by}": X + by * _unit(rng.standard_normal((1, 384))) for by in (1, 10)},
        "noise": _unit(rng.standard_normal(X.shape)),
        "negated": -X,
    }
    table = Table(
        "Squared error ÷ PCA's on other rows, WordNet/MiniLM, q = 48",
        *("rows", "unguarded", "inverse_transform", "its worst row"),
        *("reconstruct", "its worst row"),
    )
    for name, rows in batches.items():
        pca, unguarded, *guarded = decoders(model, rows)
        cells = [f"{x:.3f}" for e in guarded for x in (e.sum() / pca.sum(), np.max(e / pca))]
        table.add(name, unguarded.sum() / pca.sum(), *cells)


def _unit(X):
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
