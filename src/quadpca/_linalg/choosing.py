"""Choose among options by their losses on held-out rows."""

import numpy as np
from numpy.typing import ArrayLike


def first_near_best(losses: ArrayLike, standard_errors: float = 1.0, slack: float = 0.0) -> int:
    """The one-standard-error rule: the first option that the best does not clearly beat.

    `losses` is (options, rows), with the simplest or the usual option first. Options are compared
    row by row. A lead is clear if it is more than `standard_errors` of its own standard error,
    and more than `slack`, in the units of the mean loss.
    """
    table = np.asarray(losses, float)
    behind = table - table[table.mean(axis=1).argmin()]
    doubt = standard_errors * behind.std(axis=1) / np.sqrt(max(table.shape[1] - 1, 1))
    return int(np.argmax(behind.mean(axis=1) <= np.maximum(doubt, slack)))
