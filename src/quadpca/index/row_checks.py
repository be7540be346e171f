"""Check rows against what a codec can take, so that no accepted row can break the index later."""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import unit_rows
from quadpca.codec.frame import FARTHEST
from quadpca.codec.scheme import Scheme
from quadpca.codec.settings import LARGEST_VALUE, LEAST_ROWS
from quadpca.index.fitting import SAMPLE_ROWS
from quadpca.index.snapshot import Snapshot

_FEWEST_TO_COMPARE = 10  # among fewer rows, the median size is no guide to which row is odd


def refuse_extreme_rows(snapshot: Snapshot, rows: Rows, ids: Array) -> None:
    """While the index has no codec, refuse a row that its future codec would be unable to code."""
    sizes = np.concatenate(list(rows.map(_largest_magnitudes)))
    least, most = 0.0, LARGEST_VALUE
    if snapshot.metric == "cosine":  # lengths do not matter, so long as they can be computed
        least = 1 / LARGEST_VALUE
    else:
        stored = snapshot.originals_of(snapshot.sample_ids(SAMPLE_ROWS))
        all_sizes = np.append(sizes, _largest_magnitudes(stored))
        if np.count_nonzero(all_sizes) >= _FEWEST_TO_COMPARE:
            most = min(most, FARTHEST * float(np.median(all_sizes[all_sizes > 0])))
    for row in np.flatnonzero((sizes > most) | ((sizes > 0) & (sizes < least)))[:1]:
        bound = f"at most {most:.1e}" if sizes[row] > most else f"at least {least:.0e}"
        raise ValueError(
            f"The row with id {ids.item(row)!r} could never be coded: its largest value is "
            f"{sizes[row]:.1e} in size, and this index needs {bound}. If that value stands for "
            "a missing one, drop the row. Otherwise give all rows in the same units."
        )


def name_uncodable_row(scheme: Scheme, rows: Rows, ids: Array) -> None:
    """After coding has failed, raise ValueError with the id of the row at fault, if one is."""

    def error_for(X: Array) -> ValueError | None:
        try:
            scheme.frame.centre(X)
        except ValueError as error:
            return error
        return None

    start = 0
    for block in rows.map(np.asarray):
        for row in range(len(block) if error_for(block) else 0):
            if error := error_for(block[row : row + 1]):
                name = ids.item(start + row)
                raise ValueError(f"The row with id {name!r} cannot be coded. {error}") from None
        start += len(block)


def has_enough_distinct_rows(rows: Rows, metric: str) -> bool:
    """Whether a codec can be fitted. One fitted to copies would have no scale for other rows."""
    # Rows count as copies if their directions and lengths agree to float32's precision.
    resolution = np.finfo(np.float32).epsneg
    distinct: set[bytes] = set()
    for block in rows.map(np.asarray, LEAST_ROWS):
        keys, lengths = unit_rows(block.astype(FLOAT64))
        if metric != "cosine":
            keys = np.column_stack([keys, np.log(np.maximum(lengths, 1 / LARGEST_VALUE))])
        distinct.update(map(bytes, np.rint(keys / resolution).astype(np.int64)))
        if len(distinct) >= LEAST_ROWS:
            return True
    return False


def _largest_magnitudes(X: Array) -> Array:
    return np.abs(X).max(axis=1, initial=0).astype(FLOAT64)
