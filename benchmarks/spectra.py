"""Reconstruction and imputation of Tecator's near-infrared spectra of meat."""

import warnings
from collections import defaultdict

import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import GroupKFold

from benchmarks.measure import Table, errors
from quadpca import MixturePCA, ProbabilisticPCA, QuadraticPCA, read_vectors


def tecator(data):
    return np.asarray(read_vectors(data / "tecator.csv", columns=":100"))


def folds(X):
    """Five pairs of training and test rows. Copies of a row are held out together."""
    copies = np.unique(X, axis=0, return_inverse=True)[1]
    splits = GroupKFold(5, shuffle=True, random_state=0).split(X, groups=copies)
    return [(X[train], X[test]) for train, test in splits]


def run(data):
    if not data:
        return
    splits = folds(tecator(data))
    table = Table(
        "Tecator: held-out squared error ÷ PCA's, five folds",
        "preprocessing",
        "q",
        "inverse_transform",
        "reconstruct",
    )
    for snv in (False, True):
        for q in (1, 2, 3, 5, 8):
            sums = np.zeros(3)
            for train, test in splits:
                model = QuadraticPCA(q, snv=snv).fit(train)
                T, g = model.encode(test)
                rebuilt = model.decode(T, 0), model.inverse_transform(T), model.decode(T, g)
                sums += [errors(model.preprocess(test), rows).sum() for rows in rebuilt]
            table.add("SNV" if snv else "none", q, *sums[1:] / sums[0])

    imputers = {
        "SimpleImputer": SimpleImputer,
        "KNNImputer": KNNImputer,
        "IterativeImputer": lambda: IterativeImputer(random_state=0),
        "ProbabilisticPCA(3)": lambda: ProbabilisticPCA(3),
        "QuadraticPCA(3)": lambda: QuadraticPCA(3),
        "ProbabilisticPCA(8)": lambda: ProbabilisticPCA(8),
        "QuadraticPCA(8)": lambda: QuadraticPCA(8),
        "ProbabilisticPCA()": ProbabilisticPCA,
        "MixturePCA()": MixturePCA,
    }
    rng, found = np.random.default_rng(0), defaultdict(list)
    for train, test in splits[:2]:
        starts = rng.integers(80, size=(len(test), 1))
        masks = (
            rng.random(test.shape) < 0.2,
            (np.arange(100) >= starts) & (np.arange(100) < starts + 20),
        )
        for name, make in imputers.items():
            with warnings.catch_warnings(action="ignore"):
                model = make().fit(train)
            fill = getattr(model, "impute", model.transform)
            misses = [np.mean((fill(np.where(m, np.nan, test)) - test)[m] ** 2) for m in masks]
            found[name].append(misses)
    table = Table(
        "Tecator: root mean square error of imputed cells in held-out spectra",
        "method",
        "20% of cells",
        "a band of 20 wavelengths",
    )
    for name, rows in found.items():
        table.add(name, *(f"{miss**0.5:.1e}" for miss in np.mean(rows, axis=0)))
