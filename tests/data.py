"""Seeded data with planted structure."""

from functools import cache

import numpy as np
from scipy.signal import lfilter

from quadpca import Codec


def curved(n, d=12, q=3, noise=0.05, seed=0):
    """Rows near a quadratic surface over q dominant directions. The surface ignores `seed`."""
    shape, rng = np.random.default_rng(d * q), np.random.default_rng(seed)
    axes = np.linalg.qr(shape.standard_normal((d, d)))[0]
    z = rng.standard_normal((n, q))
    bend = np.einsum("ni,nj,ijk->nk", z, z, shape.standard_normal((q, q, d - q)))
    inside = np.hstack([z * np.linspace(6, 3, q), bend / np.sqrt(q * q * (d - q))])
    return inside @ axes + noise * rng.standard_normal((n, d)) + shape.standard_normal(d)


def rippled(n, d=12, noise=0.02, seed=0):
    """Rows near a surface over 2 dominant directions, with waves that no quadratic follows."""
    shape, rng = np.random.default_rng(d), np.random.default_rng(seed)
    z = rng.uniform(-1, 1, (n, 2))
    waves = 0.5 * np.sin(z @ shape.normal(0, 4, (2, d - 2)) + shape.uniform(0, 6, d - 2))
    inside = np.hstack([z * [12, 8], waves]) + noise * rng.standard_normal((n, d))
    return inside @ np.linalg.qr(shape.standard_normal((d, d)))[0]


def low_rank(n, d=12, q=3, noise=0.3, seed=0):
    """Rows from a probabilistic PCA model. The model ignores `seed`."""
    shape, rng = np.random.default_rng(d * q), np.random.default_rng(seed)
    W = shape.standard_normal((d, q)) * np.linspace(2, 1, q)
    return rng.standard_normal((n, q)) @ W.T + noise * rng.standard_normal((n, d)) + np.arange(d)


def with_gaps(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def errors(X, rebuilt):
    return np.sum((np.asarray(X, float) - rebuilt) ** 2, axis=1)


def embeddings(n, d=48, seed=0):
    """Unit vectors with a falling spectrum, topics and a bend, as float32."""
    shape, rng = np.random.default_rng(d), np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.6 * shape.standard_normal((20, d))[rng.integers(20, size=n)]
    bend = shape.standard_normal((8, 8, d - 8)) / 6
    X[:, 8:] += np.einsum("ni,nj,ijk->nk", X[:, :8], X[:, :8], bend, optimize=True)
    X *= np.append(np.full(8, 4), np.geomspace(0.9, 0.4, d - 8))
    X = X @ np.linalg.qr(shape.standard_normal((d, d)))[0] + shape.standard_normal(d)
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def process(n, d=10, memory=0.9, seed=0):
    """Sensors driven by three slow factors, with slow noise too."""
    white = low_rank(n + 200, d, seed=seed) - np.arange(d)
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], white, axis=0)[200:]


@cache
def codec(n_bytes=12, metric="cosine", quadratic=True, n=6000, seed=0):
    return Codec(n_bytes, metric=metric, quadratic=quadratic, random_state=seed).fit(embeddings(n))
