"""The greedy basis on a travelling pulse and elsewhere, and the ridge in a Galerkin solve."""

import numpy as np
from scipy.integrate import solve_ivp

from benchmarks import datasets
from benchmarks.measure import Table, errors, timed
from quadpca import QuadraticPCA


def pulse(points=4096, times=slice(None)):
    """From Schwerdtner and Peherstorfer, arXiv 2403.06732."""
    x, t, w = np.linspace(0, 1, points), np.linspace(0, 0.1, 2000)[times, None], 2e-4
    return np.exp(-((x - 0.1 - 10 * t) ** 2) / w) / np.sqrt(np.pi * w)


def greedy_afresh(X, q, pool):
    """A ridge solved from scratch for each candidate, in the data's principal coordinates."""
    U, singular, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    live = singular > 1e-14 * singular[0]
    C, Z, chosen = U[:, live] * singular[live], U * len(X) ** 0.5, []

    def error(columns):
        Y = np.insert(Z[:, columns], 0, 1, axis=1)
        i, j = np.triu_indices(Y.shape[1])
        Q = np.linalg.qr(np.vstack([Y[:, i] * Y[:, j], (1e-18 * len(X)) ** 0.5 * np.eye(len(i))]))[
            0
        ]
        return np.sum((np.pad(C, ((0, len(i)), (0, 0))) - Q @ (Q[: len(C)].T @ C)) ** 2)

    for _ in range(q):
        candidates = set(range(min(pool, live.sum()))) - set(chosen)
        chosen.append(min(candidates, key=lambda j: error([*chosen, j])))
    return chosen


def burgers(u):
    left, right = np.roll(u, 1), np.roll(u, -1)
    return 64 * (left**2 - right**2) + 0.005 * 256**2 * (left - 2 * u + right)


def solve(rate, start):
    """The states at 101 times; None if the solver gives up."""
    times = np.linspace(0, 0.5, 101)
    with np.errstate(all="ignore"):
        solution = solve_ivp(lambda _, y: rate(y), (0, 0.5), start, t_eval=times, rtol=1e-6)
    return solution.y.T if solution.success else None


def ridges():
    wave = np.sin(2 * np.pi * np.arange(256) / 256)
    *runs, truth = (solve(burgers, 1 + amplitude * wave) for amplitude in (0.4, 0.6, 0.8, 0.7))

    def relative(states):
        return f"{np.linalg.norm(states - truth) / np.linalg.norm(truth):.2g}"

    def errors_of(model):
        T = model.transform(truth)
        solved = solve(lambda t: model.components_ @ burgers(model.decode(t[None], 1)[0]), T[0])
        galerkin = "fails" if solved is None else relative(model.decode(solved, 1))
        return relative(model.inverse_transform(T)), relative(model.decode(T, 1)), galerkin

    table = Table(
        "Burgers, q = 10", "alpha", "groups", "alpha_", "inverse_transform", "unguarded", "Galerkin"
    )
    by_run = np.repeat(range(3), len(truth))
    given = [(alpha, None) for alpha in (1e-4, 0.01, 1, 100, np.inf)]
    for alpha, groups in [("auto", None), ("auto", by_run), *given]:
        model = QuadraticPCA(10, alpha=alpha).fit(np.vstack(runs), groups=groups)
        table.add(str(alpha), groups is not None, model.alpha_, *errors_of(model))


def run(data):
    ridges()
    train, test = pulse()[::2], pulse()[1::2]

    def relative(rebuilt):
        return f"{np.linalg.norm(test - rebuilt) / np.linalg.norm(test):.1e}"

    table = Table(
        "Travelling pulse: relative error on held-out snapshots",
        *("q", "basis", "linear", "quadratic", "inverse_transform", "refined", "fit s"),
    )
    for q in (15, 20):
        for basis in ("leading", "greedy"):
            model, seconds = timed(QuadraticPCA(q, basis=basis).fit, train)
            T = model.transform(test)
            rebuilt = (
                model.decode(T, 0),
                model.decode(T, 1),
                model.inverse_transform(T),
                model.decode(*model.encode(test, refine=3)),
            )
            table.add(q, basis, *map(relative, rebuilt), seconds)
    table.add(
        20,
        "greedy, each candidate afresh (the choice alone)",
        *[None] * 4,
        timed(greedy_afresh, train, 20, 200)[1],
    )

    table = Table(
        "The same ideas elsewhere: held-out error ÷ PCA's, q = 16",
        "data",
        "leading",
        "refined",
        "greedy",
    )
    for dataset in (datasets.wordnet_minilm(), datasets.fashion_mnist()):
        X = dataset.base[:2000]
        leading, greedy = (
            QuadraticPCA(16, basis=basis, pool=48).fit(dataset.train[:20_000])
            for basis in ("leading", "greedy")
        )
        pca = errors(X, leading.decode(leading.transform(X), 0)).sum()
        rebuilt = (
            leading.reconstruct(X),
            leading.decode(*leading.encode(X, refine=5)),
            greedy.reconstruct(X),
        )
        table.add(dataset.name, *(errors(X, rows).sum() / pca for rows in rebuilt))
