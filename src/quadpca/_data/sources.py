"""Sources that stand for a change to another source, and do the work only when sliced."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from quadpca._data.types import Array, Matrix

if TYPE_CHECKING:
    from quadpca._data.rows import Rows


class Mapped:
    """A source whose rows pass through `function` as they are read."""

    def __init__(self, rows: "Rows", function: Callable[[Array], Array]) -> None:
        self._rows, self._function = rows, function
        self.shape, self.dtype = (rows.n, rows.d), rows.dtype

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):  # all rows, some columns
            return np.vstack(list(self._rows.map(lambda X: self._function(X)[key].copy())))
        return self._function(
            self._rows.read(key) if isinstance(key, slice) else self._rows.take(key)
        )


class Picked:
    """Some rows of a source, which would be read from disk if they were picked now."""

    def __init__(self, source: Matrix, rows: range | Array) -> None:
        self._source, self._rows = source, rows
        self.shape, self.dtype = (len(rows), source.shape[1]), source.dtype

    def __getitem__(self, key: Any) -> Array:
        rows = self._rows[key]
        return self._source[slice(rows.start, rows.stop) if isinstance(rows, range) else rows]
