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
    """Which of the d columns a model uses. `Columns()` uses them all."""

    used: Annotated[Array | None, Key("used")] = None  # their sorted numbers
    # (d,): what each unused column is rebuilt as, and 0 in the others
    constants: Annotated[Array | None, Key("constants")] = None

    @classmethod
    def of(cls, rows: Rows, ignored: Array | None = None) -> Self:
        """Leave out the columns that are all NaN, and those that the mask `ignored` marks.

        An empty column is rebuilt as NaN, and an ignored one at its mean.
        """
        ignored = np.zeros(rows.d, bool) if ignored is None else ignored
        # Only a column that is NaN in the first row can be empty, so most data needs no pass.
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
        """Return a copy that rebuilds each ignored column at its value in `reference`."""
        if self.constants is None:
            return self
        constants = np.where(np.isnan(self.constants), np.nan, reference)
        constants[self.used] = 0
        return type(self)(self.used, constants)

    def rows(self, rows: Rows) -> Rows:
        """Return `rows` with only the used columns."""
        return rows if self.used is None else rows.of_columns(self.used)

    def narrow(self, values: Array) -> Array:
        """Return the used entries along the last axis."""
        return values if self.used is None else values[..., self.used]

    def widen(self, values: Array, fill: float = 0) -> Array:
        """Undo `narrow` for axes or derivatives: put `fill` in the unused columns."""
        if self.constants is None:
            return values
        shape = (*values.shape[:-1], self.constants.shape[0])
        wide = namespace(values).full(shape, fill, dtype=values.dtype, device=values.device)
        wide[..., self.used] = values
        return wide

    def widen_square(self, matrices: Array) -> Array:
        """Give symmetric matrices a row and a column of zeros for each unused column."""
        return self.widen(self.widen(matrices).mT)

    def restore(self, rows: Array) -> Array:
        """Undo `narrow` for rebuilt rows: put each unused column at its constant."""
        wide = self.widen(rows)
        if self.constants is not None:
            wide += self.constants
        return wide

    def merge(self, values: Array, given: Rows) -> Array:
        """Undo `narrow` for imputed rows: copy the unused columns from the rows `given`."""
        if self.used is None:
            return values
        wide = np.array(given.read(), values.dtype)
        wide[:, self.used] = values
        return wide


ALL_COLUMNS = Columns()


def column_means(rows: Rows) -> Array:
    """Return the mean of each column's observed cells, or NaN for a column that has none."""

    def sums(X: Array, weights: Array | None) -> Array:
        observed = ~np.isnan(X)
        weights = np.ones(len(X)) if weights is None else weights.astype(FLOAT64)
        return np.stack([weights @ np.where(observed, X, 0), weights @ observed])

    totals, counts = rows.weighted_sum(sums)
    return totals / np.where(counts > 0, counts, np.nan)
