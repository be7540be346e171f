"""Hide some of a table's cells, so that a way of filling gaps can be tested on known values."""

import numpy as np

from quadpca._data.types import Array


def hidden_cells(shape: tuple[int, ...], n_folds: int, fold: int = 0, run: int = 1) -> Array:
    """A mask of about 1 / `n_folds` of the cells. Between them, the folds hide each cell once.

    Each row's cells are dealt evenly among the folds, so that no row of several cells is hidden
    whole. They are dealt at random, because a fixed pattern would always hide the same columns
    together. Each `run` of consecutive rows hides the same columns, as a failing sensor does.
    """
    n, d = shape
    rng = np.random.default_rng(0)
    first_folds = rng.integers(n_folds, size=(-(-n // run), 1))
    folds = rng.permuted((first_folds + np.arange(d)) % n_folds, axis=1)
    return np.repeat(folds == fold, run, axis=0)[:n]
