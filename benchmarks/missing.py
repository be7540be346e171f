"""Missing values: EM beside ppca-rs, and fills beside scikit-learn's imputers."""

import warnings
from functools import partial

import numpy as np
import ppca_rs
from sklearn.datasets import load_digits, load_wine
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from benchmarks import datasets
from benchmarks.measure import Table, timed
from benchmarks.spectra import tecator
from quadpca import MixturePCA, ProbabilisticPCA
from quadpca.quadratic.imputers import choose_imputer

MISSING = 0.2
PATIENCE = 10  # the peer stops at this many times our time
SAME = 0.01  # mean log-likelihoods this close count as the same


def with_gaps(X, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < MISSING, np.nan, X.astype(float))


def race(X, n_mixtures, q):
    """Our whole fit, then the peer's iterations up to the same likelihood."""
    dataset = ppca_rs.Dataset(X)
    if n_mixtures == 1:
        model, start = ProbabilisticPCA(q), ppca_rs.PPCAModel.init
    else:
        model, start = MixturePCA(q, n_mixtures), partial(ppca_rs.PPCAMix.init, n_mixtures)
    _, seconds = timed(model.fit, X)
    goal = model.score(X)
    peer, spent = timed(start, q, dataset)
    while (reached := peer.llk(dataset) / len(X)) < goal - SAME and spent < PATIENCE * seconds:
        peer, step = timed(peer.iterate, dataset)
        spent += step
    ratio = f"{'over ' * (reached < goal - SAME)}{spent / seconds:.1f}"
    return seconds, f"{goal:.3f}", spent, f"{reached:.3f}", ratio


def speed():
    text, images = datasets.wordnet_minilm().train, datasets.fashion_mnist().train
    table = Table(
        "EM with 20% of cells missing",
        *("data", "K", "q", "quadpca s", "its log-likelihood", "ppca-rs s", "its log-likelihood"),
        "ratio",
    )
    for name, X, n_mixtures, q in (
        ("WordNet/MiniLM", text[:5000], 1, 16),
        ("Fashion-MNIST", images[:2000], 1, 8),
        ("WordNet/MiniLM", text[:3000], 3, 8),
        ("Fashion-MNIST", images[:2000], 4, 8),
        ("digits", load_digits().data, 10, 8),
    ):
        size = f"{name}, {len(X):,} × {X.shape[1]}"
        table.add(size, n_mixtures, q, *race(with_gaps(X), n_mixtures, q))


def by_model(model):
    return lambda X: model.fit(X).impute(X)


def by_command(X):
    return choose_imputer(X, None, None).fill(X)


# Of several settings, a method is given the one that turns out best.
METHODS = {
    "column means": [SimpleImputer().fit_transform],
    "KNNImputer": [KNNImputer(n_neighbors=k, weights="distance").fit_transform for k in (3, 5, 10)],
    "IterativeImputer": [IterativeImputer(random_state=0).fit_transform],
    "ProbabilisticPCA()": [by_model(ProbabilisticPCA())],
    "MixturePCA()": [by_model(MixturePCA())],
    "quadpca impute": [by_command],
}


def error_and_time(fill, X, units, n_masks):
    """The command gets the table as it comes, and every other method gets it in `units`."""
    seen_in = 1 if fill is by_command else units
    squares, seconds = [], []
    for seed in range(1, n_masks + 1):
        gappy = with_gaps(X, seed)
        with warnings.catch_warnings(action="ignore"):  # IterativeImputer does not converge
            filled, spent = timed(fill, gappy / seen_in)
        squares.append(np.mean(((filled * seen_in - X) / units)[np.isnan(gappy)] ** 2))
        seconds.append(spent)
    return float(np.sqrt(np.mean(squares))), float(np.mean(seconds))


def fills(data):
    wine = load_wine().data
    tables = {"digits": (load_digits().data, 1, 1), "wine": (wine, wine.std(axis=0), 5)}
    if data:
        tables["Tecator"] = (np.unique(tecator(data), axis=0), 1, 1)
    header = [f"{name}{unit}" for name in tables for unit in ("", ", s")]
    table = Table("Root mean square error of fills, with 20% of cells missing", "method", *header)
    for method, settings in METHODS.items():
        best = [min(error_and_time(fill, *case) for fill in settings) for case in tables.values()]
        table.add(method, *np.ravel(best))


def run(data):
    MixturePCA(2, 2).fit(with_gaps(load_wine().data))  # compile, or load the kernel
    speed()
    fills(data)
