"""Seeded data with planted structure."""

import numpy as np


def curved(n, d=12, q=3, noise=0.05, seed=0):
    """Rows near a quadratic surface over q dominant directions. The surface ignores `seed`."""
    shape, rng = np.random.default_rng(d * q), np.random.default_rng(seed)
    axes = np.linalg.qr(shape.standard_normal((d, d)))[0]
    z = rng.standard_normal((n, q))
    bend = np.einsum("ni,nj,ijk->nk", z, z, shape.standard_normal((q, q, d - q)))
    inside = np.hstack([z * np.linspace(6, 3, q), bend / np.sqrt(q * q * (d - q))])
    return inside @ axes + noise * rng.standard_normal((n, d)) + shape.standard_normal(d)


def low_rank(n, d=12, q=3, noise=0.3, seed=0):
    """Rows from a probabilistic PCA model. The model ignores `seed`."""
    shape, rng = np.random.default_rng(d * q), np.random.default_rng(seed)
    W = shape.standard_normal((d, q)) * np.linspace(2, 1, q)
    return rng.standard_normal((n, q)) @ W.T + noise * rng.standard_normal((n, d)) + np.arange(d)


def with_gaps(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def errors(X, rebuilt):
    return np.sum((np.asarray(X, float) - rebuilt) ** 2, axis=1)
