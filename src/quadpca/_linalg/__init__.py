"""Mergeable sums, eigenpairs, the lift, the ridge, and choosing on held-out rows."""
