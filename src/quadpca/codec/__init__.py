"""Rows to a fixed number of bytes: a cluster, a trellis-coded residual and a prediction."""
