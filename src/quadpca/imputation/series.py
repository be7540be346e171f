"""Fill gaps from the rows before and after them, where a table is a time series."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.rows import BLOCK_VALUES, Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.hiding import hidden_cells
from quadpca.imputation.autoregression import Autoregression, GapPosterior, interpolated
from quadpca.imputation.imputer import deviation_corrections
from quadpca.imputation.readings import column_spreads, varies

STRETCH_ROWS = 2048  # consecutive rows whose gaps are solved together

_LEAST_ROWS = 100  # a shorter table has too few hidden cells to test a model on
_CLEAR_CORRELATION = 5  # standard errors, which a shuffled column does not reach
_ORDERS = (2, 8, 24)  # how many earlier rows predict a row; 24 spans a day of hourly rows
_ROWS_PER_INPUT = 10  # a short table gets a lower order, which least squares can still estimate
_FIRST_STEPS = 4  # of EM, taken at the lowest order, where they are cheap
_HIDDEN_FOLDS = 20  # a twentieth of the cells are hidden singly, and as many again in runs
_RUN_ROWS = max(_ORDERS)
# These bound the time of a fit. An autoregression's cost grows with the cube of its inputs.
_MOST_STRETCHES = 8
_MOST_COLUMNS = 512
_GROUP_COLUMNS = 32  # in one autoregression
_MOST_INPUTS = 400  # its columns times its order


@dataclass(frozen=True)
class _ColumnGroup:
    """Some columns, and their autoregression."""

    columns: Array
    model: Autoregression
    corrections: Array  # see `deviation_corrections`


@dataclass(frozen=True)
class SeriesImputer:
    """Autoregressions of groups of a table's columns, each standardised."""

    centres: Array
    spreads: Array
    groups: list[_ColumnGroup]

    @classmethod
    def fit(cls, rows: Rows) -> Self | None:
        """The imputer for these rows, or None if no column clearly follows on from row to row."""
        if rows.n < _LEAST_ROWS or rows.d > _MOST_COLUMNS:
            return None
        stretches = _stretches(rows)
        sample = stretches.reshape(-1, rows.d)
        centres = np.ma.masked_invalid(sample).mean(axis=0).filled(0)
        spreads = column_spreads(sample)
        Z = (stretches - centres) / spreads
        modelled = np.flatnonzero(
            varies(sample) & (np.isfinite(sample).sum(axis=0) >= _LEAST_ROWS // 2)
        )
        parts = np.array_split(modelled, max(-(-len(modelled) // _GROUP_COLUMNS), 1))
        groups = [_fitted(Z[..., part], part) for part in parts if _is_serial(Z[..., part])]
        return cls(centres, spreads, groups) if groups else None

    def predict(self, X: Array) -> tuple[Array, Array]:
        """Fills for consecutive rows, and their deviations: infinite in a column with no model."""
        Z = (X - self.centres) / self.spreads
        means, deviations = np.zeros(Z.shape), np.full(Z.shape, np.inf)
        for group in self.groups:
            gaps = group.model.gaps(Z[:, group.columns], np.random.default_rng(0))
            means[:, group.columns] = gaps.means
            deviations[:, group.columns] = gaps.deviations * group.corrections
        return means * self.spreads + self.centres, deviations * self.spreads


def _stretches(rows: Rows) -> Array:
    """Stretches of consecutive rows, spread evenly over the table: (stretches, rows, d)."""
    needed = -(-rows.n // STRETCH_ROWS)
    length = rows.n // needed
    count = min(needed, _MOST_STRETCHES, max(BLOCK_VALUES // (length * rows.d), 2))
    starts = np.linspace(0, rows.n - length, count).astype(int)
    return np.array([rows.read(slice(start, start + length)) for start in starts], FLOAT64)


def _is_serial(Z: Array) -> bool:
    """Whether any column is clearly correlated with itself one row later.

    Only each cell's side of its column's median counts, so two adjacent wild cells cannot decide.
    """
    signs = np.sign(Z - np.nanmedian(Z, axis=(0, 1)))
    signs = np.nan_to_num(signs - np.nanmean(signs, axis=(0, 1)))
    products = signs[:, 1:] * signs[:, :-1]
    standard_errors = np.sqrt(np.sum(products**2, axis=(0, 1)))
    return bool(np.any(np.abs(products.sum(axis=(0, 1))) > _CLEAR_CORRELATION * standard_errors))


def _fitted(Z: Array, columns: Array) -> _ColumnGroup:
    """The autoregression of the stretches Z. Hidden cells choose its order and test its deviations.

    The fit is stochastic EM: each step fills the gaps with a draw from the last step's model. The
    gaps' means would be too smooth, and would make the next model too sure of itself.
    """
    rng = np.random.default_rng(0)
    shape = Z[..., 0].size, len(columns)  # of all the stretches, end to end
    hidden = hidden_cells(shape, _HIDDEN_FOLDS) | hidden_cells(shape, _HIDDEN_FOLDS, 1, _RUN_ROWS)
    gappy = np.where(hidden.reshape(Z.shape), np.nan, Z)

    def step(completed: Array, order: int) -> tuple[Autoregression, GapPosterior]:
        model = Autoregression.fit(completed, order)
        return model, GapPosterior(
            *np.stack([model.gaps(stretch, rng) for stretch in gappy], axis=1)
        )

    most = min(_MOST_INPUTS, shape[0] // _ROWS_PER_INPUT) // len(columns)
    orders = sorted({max(min(order, most), 1) for order in _ORDERS})
    completed = np.array(list(map(interpolated, gappy)))
    for _ in range(_FIRST_STEPS):
        completed = step(completed, orders[0])[1].draw
    by_order = [step(completed, order)[1] for order in orders]
    # The errors within a hidden run are alike, so each run's rows count as one observation.
    row_errors = [np.nansum(np.abs(gaps.means - Z), axis=2).ravel() for gaps in by_order]
    best = first_near_best(np.add.reduceat(row_errors, np.arange(0, shape[0], _RUN_ROWS), axis=1))
    model, gaps = step(by_order[best].draw, orders[best])
    errors, expected = (gaps.means - Z).reshape(shape), gaps.deviations.reshape(shape)
    return _ColumnGroup(columns, model, deviation_corrections(errors, expected))
