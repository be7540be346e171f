"""Keep the few rows that lie far beyond all the others out of a fit."""

import numpy as np

from quadpca._data.types import Array


def is_inlier(squared_distances: Array, multiple: float = 2, quantile: float = 0.99) -> Array:
    """A mask of the rows whose distance is at most `multiple` times the `quantile` of all rows'.

    One far row can outweigh all the others in a least-squares fit. With the defaults, a light tail
    loses no row, and a heavy one at most 1%. If the quantile is 0, nothing says what is far, and
    every row is kept.
    """
    reference = np.quantile(squared_distances, quantile, method="lower")
    return squared_distances <= (multiple**2 * float(reference) or np.inf)
