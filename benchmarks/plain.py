"""As plain PCA, beside scikit-learn's with its default solver: time, accuracy and memory."""

import tracemalloc

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from benchmarks import burgers, datasets
from benchmarks.measure import Table, best_time
from quadpca import ProbabilisticPCA, QuadraticPCA


def texts(vectorizer, together):
    return lambda: vectorizer.fit_transform(datasets.wordnet_definitions(together))


CASES = {
    "WordNet/MiniLM": (lambda: datasets.wordnet_minilm().train, (16, 64)),
    "Fashion-MNIST": (lambda: datasets.fashion_mnist().train, (16, 64)),
    "Burgers": (lambda: burgers.snapshots()[0], (10,)),
    "TF-IDF, short texts": (texts(TfidfVectorizer(max_features=30_000), 1), (16, 64)),
    "TF-IDF, long texts": (texts(TfidfVectorizer(), 20), (16, 64)),
    "word counts": (texts(CountVectorizer(max_features=3000), 4), (16, 64)),
    "sparse pixels": (lambda: sparse.csr_array(bright(datasets.fashion_mnist().train)), (16, 64)),
}


def bright(images):
    return images * (images > 0.8)


def residual(X, axes):
    """How far the axes are from spanning an invariant subspace: ‖CP − P(PᵀCP)‖ / ‖CP‖."""
    P = np.linalg.qr(axes.T.astype(float))[0]
    X = X.astype(float, copy=False)
    T = X @ P
    image = X.T @ (T - T.mean(axis=0))
    return np.linalg.norm(image - P @ (P.T @ image)) / np.linalg.norm(image)


def size(X):
    return X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes


def with_peak(model, X):
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return model, peak


def run(data, names=CASES):
    table = Table(
        "Fit",
        *("data", "shape", "q", "scikit-learn s", "alpha=inf", "ProbabilisticPCA"),
        *("its miss", "ours", "input MB", "its extra MB", "ours"),
    )
    for name in names:
        load, counts = CASES[name]
        X = load()
        for q in counts:
            models = PCA(q), QuadraticPCA(q, alpha=np.inf), ProbabilisticPCA(q)
            (peer, peer_peak), (ours, peak) = (with_peak(model, X) for model in models[:2])
            seconds = [best_time(model.fit, X, budget=0.8) for model in models]
            table.add(
                *(name, "{:,} × {:,}".format(*X.shape), q, seconds[0]),
                *(f"{seconds[0] / each:.2f}×" for each in seconds[1:]),
                *(f"{residual(X, model.components_):.0e}" for model in (peer, ours)),
                *(value / 1e6 for value in (size(X), peer_peak, peak)),
            )
        if name == "Burgers":
            whole = QuadraticPCA(q)
            ratio = seconds[0] / best_time(whole.fit, X, budget=4)
            peak = with_peak(whole, X)[1] / 1e6
            table.add(
                "the same, with the quadratic", None, q, None, f"{ratio:.2f}×", *[None] * 5, peak
            )
