"""Every public call and command, on shapes that nothing was tuned to, beside its nearest peer."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from sklearn.decomposition import PCA

from benchmarks.measure import Table, best_time, cell, scratch_index, timed
from benchmarks.speed import fit_pipeline
from quadpca import Codec, Monitor, ProbabilisticPCA, QuadraticPCA
from quadpca._data.rows import Rows
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.lift import Products
from quadpca._linalg.ridge import build_system
from quadpca._linalg.spectrum import CENTRED
from quadpca.quadratic.residuals import Residuals

# Columns, components, bytes, training rows, and the row counts of the calls.
SHAPES = (
    (16, 4, 8, 100_000, (1, 1000, 1_000_000)),
    (1536, 24, 96, 10_000, (1, 1000)),
    (4096, 24, 256, 1000, (1, 1000)),
)


def curved(n, d, q):
    shape, rng = np.random.default_rng(0), np.random.default_rng(n)
    z = rng.standard_normal((n, q), np.float32)
    factors = np.hstack([3 * z, z * np.roll(z, 1, axis=1), z * z])
    noise = 0.3 * rng.standard_normal((n, d), np.float32)
    return factors @ shape.standard_normal((3 * q, d), np.float32) / (3 * q) ** 0.5 + noise


def quick(function, *arguments):
    first = timed(function, *arguments)[1]
    return first if first > 1 else best_time(function, *arguments, budget=0.1)


def beside(*seconds):
    return " / ".join(cell(1e3 * one) for one in seconds)


def library(d, q, size, n_train, counts):
    train, X = curved(n_train, d, q), curved(max(counts) + 1, d, q)
    pq = faiss.IndexPQ(d, size, 8)
    fits = {
        "QuadraticPCA": (QuadraticPCA(q).fit, "pipeline", lambda X: fit_pipeline(X, q)),
        "ProbabilisticPCA": (ProbabilisticPCA(q).fit, "PCA", PCA(q).fit),
        "Monitor": (Monitor(q).fit, "pipeline", lambda X: fit_pipeline(X, q)),
        "Codec": (Codec(size, metric="l2").fit, "PQ", pq.train),
    }
    header = "call", "peer", *(f"n = {n:,}" for n in counts), f"fit on {n_train:,}"
    table = Table(f"d = {d:,}, q = {q}, {size} bytes: quadpca ms / peer ms", *header)
    ours, theirs = {}, {}
    for name, (fit, peer, peer_fit) in fits.items():
        ours[name], seconds = timed(fit, train)
        theirs[name], peer_seconds = timed(peer_fit, train)
        if not name.endswith("PCA"):  # those are in `cost_of_holding_out`
            table.add(f"{name}.fit", peer, *[None] * len(counts), beside(seconds, peer_seconds))

    model, ppca, monitor, codec = ours.values()
    (encode, decode, _), pca = theirs["QuadraticPCA"], theirs["ProbabilisticPCA"]
    T, peer_T, codes, peer_codes = model.transform(X), encode(X), codec.encode(X), pq.sa_encode(X)
    with scratch_index(codec, X[:20_000]) as index:
        pq.add(X[:20_000])
        for name, call, rows, peer, peer_call, peer_rows in (
            ("transform", model.transform, X, "PCA", encode, X),
            ("inverse_transform", model.inverse_transform, T, "pipeline", decode, peer_T),
            ("reconstruct", model.reconstruct, X, "pipeline", lambda X: decode(encode(X)), X),
            ("ProbabilisticPCA.transform", ppca.transform, X, "PCA", pca.transform, X),
            ("score_samples", ppca.score_samples, X, "PCA", pca.score_samples, X),
            ("Monitor.predict", monitor.predict, X, "pipeline", lambda X: X - decode(encode(X)), X),
            ("Codec.encode", codec.encode, X, "PQ", pq.sa_encode, X),
            ("Codec.decode", codec.decode, codes, "PQ", pq.sa_decode, peer_codes),
            ("Index.search", index.search, X[:1000], "PQ", lambda Q: pq.search(Q, 10), X),
        ):
            cells = [
                beside(quick(call, rows[:n]), quick(peer_call, peer_rows[:n]))
                if n <= len(rows)
                else None
                for n in counts
            ]
            table.add(name, peer, *cells)


def fit_without_holding_out(X, q, with_decoder):
    """What the peers do: the axes, and perhaps a decoder at one strength. No checks or limits."""
    spectrum = decompose(Rows(X), CENTRED, q)
    subspace = spectrum.subspace(q)
    if with_decoder:
        lift = Products(q)
        pairs = Residuals(subspace).pairs(spectrum.rows)
        build_system(lift, pairs, spectrum.precision).weights_at(lift.size)


def cost_of_holding_out():
    table = Table(
        "What holding rows out costs, in ms",
        *("rows × columns", "q", "ProbabilisticPCA", "without holding out", "PCA"),
        *("QuadraticPCA", "without holding out", "pipeline"),
    )
    for d, q, _, n, _ in SHAPES:
        fits = (
            ProbabilisticPCA(q).fit,
            partial(fit_without_holding_out, q=q, with_decoder=False),
            PCA(q).fit,
            QuadraticPCA(q).fit,
            partial(fit_without_holding_out, q=q, with_decoder=True),
            partial(fit_pipeline, q=q),
        )
        X = curved(n, d, q)
        table.add(f"{n:,} × {d:,}", q, *(1e3 * best_time(fit, X, budget=0.8) for fit in fits))


def commands(folder):
    np.save(folder / "x.npy", curved(1000, 64, 6))
    table = Table("Commands on 1,000 × 64, start-up included", "command", "seconds")
    for line in (
        "-c import_sklearn",
        "--help",
        "demo",
        "fit x.npy -o model -q 6",
        "info model",
        "encode model x.npy -o codes.npy",
        "decode model codes.npy -o back.npy",
        "check model x.npy",
        "impute x.npy -o filled.npy -q 6",
        "compress x.npy -o index --bytes 16",
        "search index x.npy",
        "evaluate x.npy",
        "report x.npy -o report.html",
    ):
        arguments = ["-m", "quadpca", *line.split()]
        if line.startswith("-c"):
            line, arguments = (
                "(importing scikit-learn's PCA)",
                ["-c", "import sklearn.decomposition"],
            )
        run = timed(
            subprocess.run,
            [sys.executable, *arguments],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        table.add(line, run[1])


def run(data):
    Codec(8).fit(curved(200, 16, 2))  # compile, or load the kernels
    cost_of_holding_out()
    for shape in SHAPES:
        library(*shape)
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder))
