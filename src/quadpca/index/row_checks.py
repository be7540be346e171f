"""Which rows a codec can take, so that no row which an index accepts can stop it working."""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import unit_rows
from quadpca.codec.frame import FARTHEST
from quadpca.codec.scheme import Scheme
from quadpca.codec.settings import LEAST_ROWS
from quadpca.index.fitting import SAMPLE_ROWS
from quadpca.index.snapshot import Snapshot

_LARGEST = 1e120  # as in a codec's fit: squares then stay within float64
_FEWEST_TO_COMPARE = 10  # among fewer rows, the odd one out cannot be told
_DISTINCT_STEPS = 2**24  # in a row's length: rows that differ by less are copies, but for rounding


def refuse_before_a_fit(snapshot: Snapshot, rows: Rows, ids: Array) -> None:
    """Refuse a new row that a codec, once fitted to the rows in the index, could not code."""
    sizes = np.concatenate(list(rows.map(_sizes)))
    least, most = 0.0, _LARGEST
    if snapshot.metric == "cosine":  # lengths do not matter, so long as they can be computed
        least = 1 / _LARGEST
    else:
        others = np.append(sizes, _sizes(snapshot.originals_of(snapshot.sample_ids(SAMPLE_ROWS))))
        if np.count_nonzero(others) >= _FEWEST_TO_COMPARE:
            most = min(most, FARTHEST * float(np.median(others[others > 0])))
    for row in np.flatnonzero((sizes > most) | ((sizes > 0) & (sizes < least)))[:1]:
        bound = f"at most {most:.1e}" if sizes[row] > most else f"at least {least:.0e}"
        raise ValueError(
            f"The row with id {ids.item(row)!r} could never be coded: its largest value is "
            f"{sizes[row]:.1e} in size, and this index needs {bound}. If that value stands for "
            "a missing one, drop the row. Otherwise give all rows in the same units."
        )


def refuse_out_of_reach(scheme: Scheme, rows: Rows, ids: Array) -> None:
    """Name the first row that this codec cannot code, if there is one."""

    def fault(X: Array) -> ValueError | None:
        try:
            scheme.frame.centre(X)
        except ValueError as error:
            return error
        return None

    start = 0
    for block in rows.map(np.asarray):
        for row in range(len(block) if fault(block) else 0):
            if error := fault(block[row : row + 1]):
                name = ids.item(start + row)
                raise ValueError(f"The row with id {name!r} cannot be coded. {error}") from None
        start += len(block)


def can_support_a_codec(rows: Rows, metric: str) -> bool:
    """Whether enough rows differ. A codec of copies has no spread by which to measure others."""
    distinct: set[bytes] = set()
    for block in rows.map(np.asarray, LEAST_ROWS):
        directions, lengths = unit_rows(block.astype(FLOAT64))
        if metric != "cosine":
            directions = np.column_stack([directions, np.log(np.maximum(lengths, 1 / _LARGEST))])
        distinct.update(map(bytes, np.rint(directions * _DISTINCT_STEPS).astype(np.int64)))
        if len(distinct) >= LEAST_ROWS:
            return True
    return False


def _sizes(X: Array) -> Array:
    return np.abs(X).max(axis=1, initial=0).astype(FLOAT64)
