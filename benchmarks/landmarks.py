"""Landmarks beside the pure quadratic: error, the guard, time and bytes."""

import numpy as np

from benchmarks import burgers, datasets
from benchmarks.measure import Table, best_time, errors, timed
from quadpca import QuadraticPCA


def costs(model, seconds, T):
    rate = len(T) / best_time(model.inverse_transform, T, budget=0.5)
    return model.n_landmarks_, seconds, rate, model.model_bytes_ / 1e6


def ratio(model, X):
    T = model.transform(X)
    return (
        f"{errors(X, model.inverse_transform(T)).sum() / errors(X, model.decode(T, 0)).sum():.3f}"
    )


def real_data():
    table = Table(
        "Squared error ÷ PCA's, through inverse_transform",
        *("data", "q", "landmarks", "fit s", "rows decoded a second", "model MB"),
        *("held out", "mirrored", "negated", "PCA needs"),
    )
    cases = (datasets.fashion_mnist, 16), (datasets.wordnet_minilm, 32), (datasets.distilgpt2, 16)
    for load, q in cases:
        dataset = load()
        X = dataset.base[:8000]
        full = QuadraticPCA().fit(dataset.train)
        left = np.cumsum(np.sum(full.transform(X) ** 2, axis=0, dtype=float)[::-1])[::-1]
        for count in (0, 1024, "auto"):
            model, seconds = timed(QuadraticPCA(q, n_landmarks=count).fit, dataset.train)
            T, mirrored = model.transform(X), (2 * model.mean_ - X).astype(X.dtype)
            needed = int(np.sum(left > errors(X, model.inverse_transform(T)).sum()))
            ratios = (ratio(model, rows) for rows in (X, mirrored, -X))
            table.add(dataset.name, q, *costs(model, seconds, T), *ratios, needed)


def simulation():
    train, runs, test = burgers.snapshots()
    others = {mu: burgers.solve(*mu) for mu in [(4.75, 0.02), (5.19, 0.026)]}
    table = Table(
        "Burgers: relative error of a run at new parameters, through inverse_transform",
        *("decoder", "q", "landmarks", "fit s", "rows decoded a second", "model MB"),
        *map(str, [burgers.TEST, *others]),
    )
    models = {
        "linear": QuadraticPCA(10, alpha=np.inf),
        "quadratic": QuadraticPCA(10),
        "auto": QuadraticPCA(10, n_landmarks="auto"),
    }
    for name, model in models.items():
        _, seconds = timed(model.fit, train, groups=runs)
        misses = (
            np.linalg.norm(X - model.inverse_transform(model.transform(X))) / np.linalg.norm(X)
            for X in [test, *others.values()]
        )
        facts = costs(model, seconds, model.transform(test))
        table.add(name, 10, *facts, *(f"{100 * miss:.3g}%" for miss in misses))


def run(data):
    real_data()
    simulation()
