"""Probabilistic PCA and its mixtures."""
