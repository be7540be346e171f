"""The greedy basis on a travelling pulse and elsewhere, and a reduced model's Galerkin solve."""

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


def reduced_models():
    wave = np.sin(2 * np.pi * np.arange(256) / 256)
    *runs, truth = (solve(burgers, 1 + amplitude * wave) for amplitude in (0.4, 0.6, 0.8, 0.7))

    def error(q, groups=None, **settings):
        model = QuadraticPCA(q, **settings).fit(np.vstack(runs), groups=groups)

        def rate(t):
            J, u = model.jacobian(t[None])[0], model.decode(t[None], 1)[0]
            return np.linalg.lstsq(J, burgers(u))[0]

        solved = solve(rate, model.transform(truth[:1])[0])
        if solved is None:
            return "fails"
        return f"{np.linalg.norm(model.decode(solved, 1) - truth) / np.linalg.norm(truth):.2g}"

    table = Table(
        "Burgers in one dimension: relative error of a Galerkin solve at a new amplitude",
        *("q", "linear basis", "quadratic", "with groups", "landmarks", "with groups"),
    )
    by_run = np.repeat(range(3), len(truth))
    for q in range(6, 13):
        curved = (error(q, g, n_landmarks=count) for count in (0, "auto") for g in (None, by_run))
        table.add(q, error(q, alpha=np.inf), *curved)


def run(data):
    reduced_models()
    train, test = pulse()[::2], pulse()[1::2]

    def relative(rebuilt):
        return f"{np.linalg.norm(test - rebuilt) / np.linalg.norm(test):.1e}"

    table = Table(
        "Travelling pulse: relative error on held-out snapshots",
        *("q", "basis", "linear", "quadratic", "inverse_transform", "refined", "fit s"),
    )
    for q in (15, 20):
        for basis in ("leading", "greedy"):
            model, seconds = timed(QuadraticPCA(q, basis=basis, hold_out="rows").fit, train)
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
