"""Columns that a model leaves out of its fit, and puts back into the rows that it rebuilds."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.devices import namespace
from quadpca._data.rows import Rows, unmasked
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key


@dataclass(frozen=True)
class Columns:
    """The columns that a model uses. With the defaults, that is all of them."""

    used: Annotated[Array | None, Key("used")] = None  # their sorted numbers
    # (d,): what each unused column is rebuilt as, and 0 in the others
    constants: Annotated[Array | None, Key("constants")] = None

    @classmethod
    def of(cls, rows: Rows, ignored: Array | None = None) -> Self:
        """All but the empty columns, which are rebuilt as NaN, and those marked as `ignored`,
        which are rebuilt at their means."""
        ignored = np.zeros(rows.d, bool) if ignored is None else ignored
        # An empty column is NaN in the first row, so most data needs no pass.
        suspects = np.flatnonzero(
            np.isnan(np.asarray(unmasked(rows.source[:1]), float)[0]) | ignored
        )
        if not len(suspects):
            return cls()
        constants = np.zeros(rows.d)
        constants[suspects] = column_means(rows.of_columns(suspects))
        unused = np.isnan(constants) | ignored
        if unused.all():
            raise ValueError(
                f"Every column of {rows.name} is all NaN or has a weight of 0, so there is nothing "
                "to fit. Give at least one column with values."
            )
        return cls(np.flatnonzero(~unused), constants * unused) if unused.any() else cls()

    def with_constants(self, reference: Array) -> Self:
        """With each ignored column rebuilt at its value in `reference`."""
        if self.constants is None:
            return self
        constants = np.where(np.isnan(self.constants), np.nan, reference)
        constants[self.used] = 0
        return type(self)(self.used, constants)

    def rows(self, rows: Rows) -> Rows:
        return rows if self.used is None else rows.of_columns(self.used)

    def narrow(self, values: Array) -> Array:
        """The used entries along the last axis."""
        return values if self.used is None else values[..., self.used]

    def widen(self, values: Array, fill: float = 0) -> Array:
        """Undo `narrow`, with `fill` in the unused columns. This suits loadings and slopes."""
        if self.constants is None:
            return values
        shape = (*values.shape[:-1], self.constants.shape[0])
        wide = namespace(values).full(shape, fill, dtype=values.dtype, device=values.device)
        wide[..., self.used] = values
        return wide

    def widen_square(self, matrices: Array) -> Array:
        return self.widen(self.widen(matrices).mT)

    def restore(self, rows: Array) -> Array:
        """Undo `narrow`, with each unused column at its constant. This suits rebuilt rows."""
        wide = self.widen(rows)
        if self.constants is not None:
            wide += self.constants
        return wide

    def merge(self, values: Array, given: Rows) -> Array:
        """Undo `narrow`, with the unused columns as they were `given`. This suits filled rows."""
        if self.used is None:
            return values
        wide = np.array(given.read(), values.dtype)
        wide[:, self.used] = values
        return wide


ALL_COLUMNS = Columns()


def column_means(rows: Rows) -> Array:
    """The mean of each column's observed cells; NaN for a column that has none."""

    def sums(X: Array, weights: Array | None) -> Array:
        observed = ~np.isnan(X)
        weights = np.ones(len(X)) if weights is None else weights.astype(FLOAT64)
        return np.stack([weights @ np.where(observed, X, 0), weights @ observed])

    totals, counts = rows.weighted_sum(sums)
    return totals / np.where(counts > 0, counts, np.nan)
