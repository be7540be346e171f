"""Fill gaps from the rows before and after them, where a table is a time series."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.rows import BLOCK_VALUES, Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca.imputation.autoregression import Autoregression, Gaps, interpolated
from quadpca.imputation.imputers import deviation_corrections

STRETCH_ROWS = 2048  # consecutive rows that are solved together

_MOST_STRETCHES = 8  # that the models are fitted on
_LEAST_ROWS = 100
_MOST_COLUMNS = 512
_GROUP_COLUMNS = 32  # of one autoregression, whose cost grows with the cube of its width
_ORDERS = (2, 8, 24)  # the last spans a day of hourly rows
_FIRST_STEPS = 4  # of EM, at the lowest order, where they are cheap
_MOST_INPUTS = 400  # cells that a row is predicted from
_ROWS_PER_INPUT = 10
_HIDDEN_SHARE = 0.05  # as single cells, and as much again in runs
_RUN_ROWS = 24
_CLEAR_CORRELATION = 5  # standard errors: shuffled columns do not reach it


@dataclass(frozen=True)
class _Group:
    """Some columns, and their autoregression."""

    columns: Array
    model: Autoregression
    corrections: Array  # for each column, true errors over those the model expects


@dataclass(frozen=True)
class SeriesImputer:
    centres: Array
    spreads: Array
    groups: list[_Group]

    @classmethod
    def fit(cls, rows: Rows) -> Self | None:
        """None unless some column clearly resembles itself in the next row."""
        if rows.n < _LEAST_ROWS or rows.d > _MOST_COLUMNS:
            return None
        stretches = _stretches(rows)
        sample = np.ma.masked_invalid(stretches.reshape(-1, rows.d))
        centres, spreads = sample.mean(axis=0).filled(0), sample.std(axis=0).filled(0)
        varies = (sample.max(axis=0) > sample.min(axis=0)).filled(False)
        spreads = np.where(varies, spreads, 1)
        Z = (stretches - centres) / spreads
        modelled = np.flatnonzero(varies & (sample.count(axis=0) >= _LEAST_ROWS // 2))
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
    """Equal runs of consecutive rows, spread evenly over the table: (runs, rows, d)."""
    needed = -(-rows.n // STRETCH_ROWS)
    length = rows.n // needed
    count = min(needed, _MOST_STRETCHES, max(BLOCK_VALUES // (length * rows.d), 2))
    starts = np.linspace(0, rows.n - length, count).astype(int)
    return np.array([rows.read(slice(start, start + length)) for start in starts], FLOAT64)


def _is_serial(Z: Array) -> bool:
    """By the signs about each column's median, so that two wild cells in a row do not decide."""
    signs = np.sign(Z - np.nanmedian(Z, axis=(0, 1)))
    signs = np.nan_to_num(signs - np.nanmean(signs, axis=(0, 1)))
    products = signs[:, 1:] * signs[:, :-1]
    doubt = np.sqrt(np.sum(products**2, axis=(0, 1)))
    return bool(np.any(np.abs(products.sum(axis=(0, 1))) > _CLEAR_CORRELATION * doubt))


def _fitted(Z: Array, columns: Array) -> _Group:
    """Choose the order and correct the deviations on cells and runs that the fit does not see.

    The fit is stochastic EM: each step draws the gaps from the last step's model. Their means
    would be too smooth, and so make the next model too sure of itself.
    """
    rng = np.random.default_rng(0)
    gappy = np.where(_hidden(Z.shape, rng), np.nan, Z)

    def step(completed: Array, order: int) -> tuple[Autoregression, Gaps]:
        model = Autoregression.fit(completed, order)
        return model, Gaps(*np.stack([model.gaps(stretch, rng) for stretch in gappy], axis=1))

    most = min(_MOST_INPUTS, Z[..., 0].size // _ROWS_PER_INPUT) // len(columns)
    orders = sorted({max(min(order, most), 1) for order in _ORDERS})
    completed = np.array(list(map(interpolated, gappy)))
    for _ in range(_FIRST_STEPS):
        completed = step(completed, orders[0])[1].draw
    trials = [step(completed, order)[1] for order in orders]
    best = first_near_best([np.nansum(np.abs(gaps.means - Z), axis=2).ravel() for gaps in trials])
    model, gaps = step(trials[best].draw, orders[best])
    errors, expected = (
        each.reshape(-1, len(columns)) for each in (gaps.means - Z, gaps.deviations)
    )
    return _Group(columns, model, deviation_corrections(errors, expected))


def _hidden(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Single cells, and runs down a column."""
    count, length, d = shape
    runs = rng.random((count, length // _RUN_ROWS + 1, d)) < _HIDDEN_SHARE
    return runs.repeat(_RUN_ROWS, axis=1)[:, :length] | (rng.random(shape) < _HIDDEN_SHARE)
