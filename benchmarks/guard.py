"""Both guards on rows unlike the training rows."""

import numpy as np

from benchmarks import datasets
from benchmarks.measure import Table, errors
from quadpca import QuadraticPCA


def run(data):
    dataset, rng = datasets.wordnet_minilm(), np.random.default_rng(0)
    model, X = QuadraticPCA(48).fit(dataset.train), dataset.base[:10_000]
    batches = {
        "familiar": X,
        **({"Banking77": datasets.banking77_minilm(data)} if data else {}),
        **{f"× {factor}": factor * X for factor in (0.01, 0.3, 1.5, 3, 100)},
        **{f"shifted by {by}": X + by * _unit(rng.standard_normal((1, 384))) for by in (1, 10)},
        "noise": _unit(rng.standard_normal(X.shape)),
        "negated": -X,
    }

    def t2(T):
        return np.sum(T**2 / model.explained_variance_, axis=1)

    seen = t2(model.transform(dataset.train))
    table = Table(
        "Squared error ÷ PCA's on other rows, WordNet/MiniLM, q = 48",
        *("rows", "unguarded", "inverse_transform", "share outside the training T²"),
        *("inverse_transform on those", "reconstruct", "its worst row"),
    )
    for name, rows in batches.items():
        T, g = model.encode(rows)
        pca, plain, guarded = (errors(rows, model.decode(T, gain)) for gain in (0, 1, g))
        faded = errors(rows, model.inverse_transform(T))
        outside = (t2(T) < seen.min()) | (t2(T) > seen.max())
        table.add(
            *(name, plain.sum() / pca.sum(), faded.sum() / pca.sum(), f"{outside.mean():.1%}"),
            faded[outside].sum() / pca[outside].sum() if outside.any() else None,
            *(guarded.sum() / pca.sum(), f"{np.max(guarded / pca):.6f}"),
        )


def _unit(X):
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
