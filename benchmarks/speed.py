"""QuadraticPCA beside the same model assembled from scikit-learn or plain NumPy."""

from functools import partial

import numpy as np
from scipy.linalg import solve
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from benchmarks import datasets
from benchmarks.measure import Table, best_time, errors, in_fresh_process, timed
from quadpca import QuadraticPCA

N = 57_000


def fit_quadpca(X, q):
    model = QuadraticPCA(q).fit(X)
    return model.transform, model.inverse_transform


def fit_pipeline(X, q, copy=False):
    """At one fixed strength, the one known to suit these data."""
    pca = PCA(q, whiten=True)
    ridge = Ridge(alpha=(q + 1) * (q + 2) / 2, copy_X=copy)
    decoder = make_pipeline(PolynomialFeatures(2, include_bias=False), ridge)
    # The ridge shrinks the linear part too, so the residual is the better target.
    T = pca.fit_transform(X)
    decoder.fit(T, X - pca.inverse_transform(T))
    return pca.transform, lambda T: pca.inverse_transform(T) + decoder.predict(T), decoder.predict


def fit_normal_equations(X, q):
    pca, poly = PCA(q, whiten=True), PolynomialFeatures(2)
    T = pca.fit_transform(X)
    F = poly.fit_transform(T)
    gram = F.T @ F
    gram[np.diag_indices_from(gram)] += len(gram)
    W = solve(gram, F.T @ (X - pca.inverse_transform(T)), assume_a="pos")
    return pca.transform, lambda T: pca.inverse_transform(T) + poly.transform(T) @ W


CONTESTANTS = {
    "quadpca": (fit_quadpca, np.float32, (64, 128, 256)),
    "scikit-learn, float32": (partial(fit_pipeline, copy=True), np.float32, (64, 128)),
    "scikit-learn, float32, copy_X=False": (fit_pipeline, np.float32, (64, 128)),
    "scikit-learn, float64, copy_X=False": (fit_pipeline, np.float64, (64,)),
    "normal equations, float64": (fit_normal_equations, np.float64, (64,)),
}


def _fit(name, q, path):
    fit, dtype, _ = CONTESTANTS[name]
    X, test = np.split(np.load(path).astype(dtype, copy=False), [N])
    (encode, decode, *_), seconds = timed(fit, X, q)
    if seconds < 6:
        seconds = min(seconds, timed(fit, X, q)[1])
    return seconds, errors(test, decode(encode(test))).mean()


def run(data):
    dataset = datasets.wordnet_minilm()
    path = datasets.CACHE / "wordnet-all-MiniLM-L6-v2-train.npy"
    table = Table(f"Fit, {N:,} × 384", "q", "method", "seconds", "peak MB", "held-out error")
    for q in (64, 128, 256):
        for name, (_, _, counts) in CONTESTANTS.items():
            if q in counts:
                (seconds, error), peak = in_fresh_process(_fit, name, q, path)
                table.add(q, name, seconds, peak / 1e6, error)

    table = Table("Use, float32", "q", "call", "rows", "quadpca ms", "scikit-learn ms", "ratio")
    X = np.vstack([dataset.train, dataset.base])[:100_000]
    for q, n_fit in ((64, N), (128, 12_000)):  # the time of a call does not depend on n_fit
        ours, peer = fit_quadpca(X[:n_fit], q), fit_pipeline(X[:n_fit], q)
        for n in (1, 100_000):
            times = [best_time(side[0], X[:n]) * 1e3 for side in (ours, peer)]
            table.add(q, "transform", f"{n:,}", *times, times[1] / times[0])
        for n in (1, 50_000):
            times = [best_time(side[-1], side[0](X[:n])) * 1e3 for side in (ours, peer)]
            table.add(q, "inverse_transform", f"{n:,}", *times, times[1] / times[0])
