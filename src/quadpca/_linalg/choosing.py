"""Choose among options by their losses on held-out rows."""

import numpy as np
from numpy.typing import ArrayLike


def first_near_best(losses: ArrayLike, standard_errors: float = 1.0, slack: float = 0.0) -> int:
    """Return the first option that the best one does not clearly beat: the one-standard-error rule.

    `losses` is (options, rows), with the preferred option first. Options are compared row by row.
    The best one's lead is clear if it exceeds both `standard_errors` times its own standard error
    and `slack`, which is in the units of the mean loss.
    """
    table = np.asarray(losses, float)
    excess = table - table[table.mean(axis=1).argmin()]
    chance = standard_errors * excess.std(axis=1) / np.sqrt(max(table.shape[1] - 1, 1))
    return int(np.argmax(excess.mean(axis=1) <= np.maximum(chance, slack)))
