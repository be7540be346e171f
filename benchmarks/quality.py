"""Held-out error with default settings, on each kind of data that PCA's users have."""

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.decomposition import PCA

from benchmarks import burgers, datasets, plants
from benchmarks.measure import Table, errors
from benchmarks.spectra import folds, tecator
from quadpca import QuadraticPCA

MOST_PCA_COMPONENTS = 320


def standardised(splits):
    """For columns in different units."""
    return [[(X - train.mean(0)) / train.std(0) for X in (train, test)] for train, test in splits]


def cases(data):
    """Each data set's name, its pairs of training and test rows, and the counts of components."""
    for load, counts in (
        (datasets.wordnet_minilm, (32, 64, 128, 256)),
        (datasets.wordnet_e5, (64,)),
        (datasets.distilgpt2, (16, 64)),
        (datasets.fashion_mnist, (16, 32, 64)),
    ):
        dataset = load()
        yield dataset.name, [(dataset.train, dataset.base)], counts
    train, _, test = burgers.snapshots()
    yield "Burgers", [(train, test)], (10,)
    yield "digits", folds(load_digits().data), (12,)
    for name, load in (
        ("wine", load_wine),
        ("diabetes", load_diabetes),
        ("breast cancer", load_breast_cancer),
    ):
        yield name, standardised(folds(load().data)), (4,)
    if data:
        yield "Tecator", folds(tecator(data)), (3, 5)
        series = plants.series(data)[0]
        for name, q in (
            ("Tennessee Eastman", 11),
            ("turbine, 2011 then 2012", 4),
            ("air, cut at 4,000", 4),
            ("pump, cut at 5,500", 4),
        ):
            yield name, standardised([series[name]]), (q,)


def pca_errors(train, test):
    """The squared error of scikit-learn's PCA with 1, 2, 3… components."""
    pca = PCA(min(MOST_PCA_COMPONENTS, train.shape[1]), random_state=0).fit(train)
    explained = np.sum(pca.transform(test) ** 2, axis=0, dtype=float).cumsum()
    return errors(test, pca.mean_).sum() - explained


def our_errors(model, X):
    """The squared errors as PCA, from the scores alone, and with each row's gain."""
    T, g = model.encode(X)
    rebuilt = model.decode(T, 0), model.inverse_transform(T), model.decode(T, g)
    return [errors(X, rows).sum() for rows in rebuilt]


def run(data):
    table = Table(
        "Held-out squared error ÷ PCA's",
        *("data", "training rows × columns", "q", "decoder", "model MB"),
        *("inverse_transform", "PCA needs", "reconstruct", "PCA needs"),
    )
    for name, splits, counts in cases(data):
        by_count = sum(pca_errors(*split) for split in splits)
        shape = "{:,} × {:,}".format(*splits[0][0].shape)
        for q in counts:
            fits = [(QuadraticPCA(q).fit(train), test) for train, test in splits]
            pca, *ours = np.sum([our_errors(*fit) for fit in fits], axis=0)
            figures = []
            for error in ours:  # the margin is for rounding, where the model is plain PCA
                figures += error / pca, int(np.sum(by_count > error * (1 + 1e-6))) + 1
            model = fits[0][0]
            table.add(name, shape, q, model.decoder_, model.model_bytes_ / 1e6, *figures)
