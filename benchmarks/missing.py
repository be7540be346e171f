"""Missing values: EM beside ppca-rs, and fills beside scikit-learn's imputers."""

import time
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
from quadpca import MixturePCA, ProbabilisticPCA, read_vectors
from quadpca.imputation.autoregression import interpolated
from quadpca.imputation.fills import Fills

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


def by_command(X, **options):
    return Fills.fit(X, **options).values()


# Of several settings, a method is given the one that turns out best.
METHODS = {
    "column means": [SimpleImputer().fit_transform],
    "KNNImputer": [KNNImputer(n_neighbors=k, weights="distance").fit_transform for k in (3, 5, 10)],
    "IterativeImputer": [IterativeImputer(random_state=0).fit_transform],
    "ProbabilisticPCA()": [by_model(ProbabilisticPCA())],
    "MixturePCA()": [by_model(MixturePCA())],
}
COMMANDS = {
    "quadpca impute": {},
    "--no-neighbours": {"neighbours": False},
    "--no-clip": {"clip": False},
}
METHODS |= {name: [partial(by_command, **options)] for name, options in COMMANDS.items()}


def processor_timed(function, X):
    start = time.process_time()
    return function(X), time.process_time() - start


def error_and_time(fill, X, units, n_masks):
    """The command gets the table as it comes, and every other method gets it in `units`."""
    seen_in = 1 if getattr(fill, "func", None) is by_command else units
    squares, seconds = [], []
    for seed in range(1, n_masks + 1):
        gappy = with_gaps(X, seed)
        with warnings.catch_warnings(action="ignore"):  # IterativeImputer does not converge
            filled, spent = processor_timed(fill, gappy / seen_in)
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


def read_series(data):
    """Each in its own order, and with the gaps that it came with."""
    files = {
        "pump": ("skab/anomaly-free/anomaly-free.csv", {}),
        "turbine": ("gas-turbine.csv", {}),
        "air": ("air-quality.csv", {"na": -200}),
    }
    with warnings.catch_warnings(action="ignore"):  # of dates and padding, which are left out
        return {name: read_vectors(data / file, **how)[:] for name, (file, how) in files.items()}


def hidden_runs(shape, length):
    """A tenth of the cells, in runs of this length that start at other rows in each column."""
    rng = np.random.default_rng(length)
    starts = rng.random((shape[0] // length + 1, shape[1])) < 0.1
    columns = starts.repeat(length, axis=0)[: shape[0]].T
    return np.column_stack([np.roll(column, rng.integers(length)) for column in columns])


def series(data):
    table = Table(
        "Root mean square error on time series, in each column's standard deviation",
        *("series", "hidden", "interpolation", "--no-neighbours", "quadpca impute"),
        *("its best column", "its worst column", "within 1.96 deviations", "s"),
    )
    for name, X in read_series(data).items():
        runs = hidden_runs(X.shape, 24)
        kinds = {"cells": hidden_runs(X.shape, 1), "runs": runs, "outages": runs[:, :1]}
        for kind, mask in kinds.items():
            hidden = mask & ~np.isnan(X)
            gappy = np.where(hidden, np.nan, X)
            fills, fitting = processor_timed(Fills.fit, gappy)
            filled, filling = processor_timed(fills.values, slice(None))
            guesses = interpolated(gappy), by_command(gappy, neighbours=False), filled
            squares = ((np.array(guesses) - X) / np.nanstd(X, axis=0)) ** 2
            by_line, by_row, ours = np.sqrt(squares.mean(axis=1, where=hidden))
            ratios = ours / np.minimum(by_line, by_row)
            covered = np.mean((np.abs(filled - X) < 1.96 * fills.deviations())[hidden])
            errors = np.sqrt(squares.mean(axis=(1, 2), where=hidden))
            table.add(name, kind, *errors, ratios.min(), ratios.max(), covered, fitting + filling)


def run(data):
    MixturePCA(2, 2).fit(with_gaps(load_wine().data))  # compile, or load the kernel
    speed()
    fills(data)
    if data:
        series(data)
