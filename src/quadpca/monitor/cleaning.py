"""Find the rows of a history that are wrong beyond doubt, and say why each is.

A value is *gross* if it lies further out than the tail of its own column can explain. It may be
*wild* in itself, or *off the pattern*: far from what the other sensors predict. A heavy tail is not
gross, and stays in the history so that the limits leave room for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Self, TypeAlias

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca.monitor.column_statistics import SortedColumns
from quadpca.monitor.covariance import Allowance, Covariance
from quadpca.monitor.holds import LEAST_HOLDS, STUCK_FACTOR, Holds

LEAST_ROWS = 30  # fewer rows show neither the shape of a tail nor a valley between modes
MOST_GROSS = 0.07  # a larger share of far rows is taken for a tail or an operating mode
_TAIL_SHARE = 0.25  # the tail is fitted between this share of the rows and MOST_GROSS
_FALSE_DISCOVERY_RATE = 0.05  # the share of the gross values that the tail may explain
# However light the tail, a gross value is at least this multiple of the MOST_GROSS quantile. For
# Gaussian values that is 7σ.
_LEAST_MULTIPLE = 4
_MOST_HELD = 0.25  # if a larger share of the rows is in long holds, that is how the sensor behaves

# Takes rows, and says for each cell how far it is to blame. A good row gets all zeros.
Blame: TypeAlias = Callable[[Array], Array]


class Reason(IntEnum):
    """Why a row was set aside. The numbers are stored in model files."""

    UNKNOWN = 0
    UNREAD = 1
    WILD = 2
    OFF_PATTERN = 3
    STUCK = 4


_WORDS = {
    Reason.UNKNOWN: "not recorded",
    Reason.UNREAD: "too few readings",
    Reason.WILD: "{} has a wild value",
    Reason.OFF_PATTERN: "{} disagrees with the other columns",
    Reason.STUCK: "{} is stuck",
}


@dataclass(frozen=True)
class Finding:
    """Rows that were set aside for the same reason, because of the same column."""

    rows: Annotated[Array, Key("rows")]
    reason: Annotated[int, Key("reason")]
    column: Annotated[int, Key("column")] = 0

    def renumbered(self, rows: Array, columns: Array) -> Self:
        """From a part of the history to all of it. The part has these rows and columns."""
        return type(self)(rows[self.rows], self.reason, int(columns[self.column]))

    def in_words(self, names: list[str] | None) -> str:
        name = names[self.column] if names else f"column {self.column}"
        return _WORDS[Reason(self.reason)].format(name)


def rows_in(findings: list[Finding]) -> Array:
    """The numbers of the rows in the findings. A row may occur more than once."""
    return np.concatenate([np.empty(0, np.intp), *(finding.rows for finding in findings)])


def summarise(findings: list[Finding], names: list[str] | None) -> tuple[Array, list[str]]:
    """The sorted numbers of the rows in any finding, and the first reason against each."""
    words = np.array([finding.in_words(names) for finding in findings], object)
    numbers, first = np.unique(rows_in(findings), return_index=True)
    return numbers, words.repeat([len(finding.rows) for finding in findings])[first].tolist()


def draw_sample(rows: Rows, seed: int) -> Array:
    """Up to 4,000 rows, of which 280 are in a tail of MOST_GROSS. Wide rows take longer, so fewer
    of them are drawn."""
    return rows.sample(int(np.clip(2**20 // rows.d, 500, 4000)), seed)


def wild_rows(rows: Rows, seed: int) -> list[Finding]:
    """The rows with a value that is wild for the whole history, whatever its modes."""
    return _findings(rows, Reason.WILD, _wild_cells(draw_sample(rows, seed)))


def gross_rows_across_modes(rows: Rows, modes: Array, seed: int) -> list[Finding]:
    """The rows that are gross among the rows of all modes together. `modes` has each row's mode.

    If such rows gather in a small mode, they can be so many that they pass for its tail.
    """
    sample = draw_sample(rows, seed)
    findings = _gross_rows(rows, sample, _wild_cells(sample))
    # If most of a mode looks gross, it is only rare, and it is kept.
    is_gross = np.isin(np.arange(rows.n), rows_in(findings))
    is_rare_mode = np.bincount(modes, is_gross) >= np.bincount(modes) / 2
    return [replace(each, rows=each.rows[~is_rare_mode[modes[each.rows]]]) for each in findings]


def bad_rows(rows: Rows, detect_stuck: bool, seed: int) -> list[Finding]:
    """The gross and the stuck rows of one mode. A row may be in several findings."""
    if rows.n < LEAST_ROWS:
        return []
    sample = draw_sample(rows, seed)
    # An error code that is held for long could pass for the tail, so each hold counts only once.
    is_wild = _wild_cells(np.where(sample == np.roll(sample, 1, axis=0), np.nan, sample))
    is_rarely_wild = is_wild(sample).mean(axis=0) <= _MOST_HELD  # a pump may often be off
    gross = _gross_rows(rows, sample, lambda X: is_wild(X) & is_rarely_wild)
    return gross + _stuck_rows(rows) if detect_stuck else gross


def _stuck_rows(rows: Rows) -> list[Finding]:
    """The holds that are far longer than their sensor's other long holds."""
    # 1. List every cell that repeats the reading before it, with the length of its hold so far.
    holds, hold_counts = Holds(rows.d), np.zeros(rows.d, np.intp)
    repeats, start = [], 0
    for X in rows.map(np.asarray):
        lengths = holds.advance(X)
        places, columns = np.nonzero(lengths > 1)
        repeats.append([start + places, columns, lengths[places, columns]])
        hold_counts += np.sum(lengths == 1, axis=0)
        start += len(X)
    places, columns, lengths = np.hstack(repeats)

    # 2. In each column that has a long hold, compare the holds with one another.
    findings = []
    suspects = np.unique(columns[lengths > 2 * STUCK_FACTOR])
    for column in suspects[hold_counts[suspects] >= LEAST_HOLDS].tolist():
        place, length = places[columns == column], lengths[columns == column]
        ends_hold = np.append(length[1:] == 2, True)
        firsts, lasts, totals = place[length == 2] - 1, place[ends_hold], length[ends_hold]
        # The longest 1% of the holds, and at least five, may be stuck themselves.
        rank = max(int(hold_counts[column]) // 100, 5)
        usual = np.sort(totals)[-rank - 1] if rank < len(totals) else 1
        stuck = totals > STUCK_FACTOR * (usual + 1)
        if stuck.any() and totals[stuck].sum() <= _MOST_HELD * rows.n:
            # A valve at either end of its travel holds its value too, and is not stuck.
            values = rows.columns(slice(column, column + 1))[:, 0]
            stuck &= (np.nanmin(values) < values[lasts]) & (values[lasts] < np.nanmax(values))
            spans = map(np.arange, firsts[stuck], lasts[stuck] + 1)
            findings += [Finding(span, Reason.STUCK, column) for span in spans]
    return findings


def _gross_rows(rows: Rows, sample: Array, is_wild: Blame) -> list[Finding]:
    """The rows with a wild cell, and then those with a cell that is off the pattern."""
    ordinary = sample[~is_wild(sample).any(axis=1)]
    if len(ordinary) < max(len(sample) / 2, LEAST_ROWS):
        return []
    wild = _findings(rows, Reason.WILD, is_wild)
    return wild + _findings(rows, Reason.OFF_PATTERN, _off_pattern_cells(ordinary))


def _findings(rows: Rows, reason: Reason, blame: Blame) -> list[Finding]:
    """The rows in which some cell is to blame, grouped by the column that is most to blame."""

    def worst_columns(X: Array) -> Array:
        parts, columns = blame(X), np.full(len(X), -1)
        blamed = np.flatnonzero(parts.any(axis=1))
        columns[blamed] = parts[blamed].argmax(axis=1)
        return columns

    worst = np.concatenate(list(rows.map(worst_columns)))
    columns = np.unique(worst[worst >= 0]).tolist()
    return [Finding(np.flatnonzero(worst == column), reason, column) for column in columns]


def _wild_cells(sample: Array) -> Blame:
    """A function that marks the cells which lie beyond the tail of their column in `sample`."""
    columns = SortedColumns(sample)
    (median,) = columns.quantiles(0.5)
    # Rounding can hide half a step of the quantile that the cutoff is a multiple of.
    reach = _cutoffs(np.abs(sample - median)) + _LEAST_MULTIPLE * columns.resolutions() / 2
    return lambda X: np.less(X, median - reach) | np.greater(X, median + reach)


def _off_pattern_cells(sample: Array) -> Blame:
    """A function that gives the squared misses of each row in which some miss is gross."""
    # Gross rows would bend the covariance towards themselves, so it is refitted on the nearest
    # rows. These are the concentration steps of Rousseeuw and Van Driessen (1999).
    allowance, nearest, d = Allowance.of(sample), sample, sample.shape[1]
    for _ in range(3):
        covariance = Covariance.fit(nearest, allowance)
        statistics = covariance.statistics(sample)
        distances = statistics[:, 0]
        nearest = sample[distances <= np.quantile(distances, 1 - 1.5 * MOST_GROSS)]
    cutoffs = _cutoffs(np.where(np.isnan(sample), np.nan, np.sqrt(statistics[:, -d:])))
    # If a column often has one value, the nearest rows hardly have its others, and it is skipped.
    cutoffs[np.mean(sample == SortedColumns(sample).quantiles(0.5), axis=0) > _TAIL_SHARE] = np.inf

    def blame(X: Array) -> Array:
        misses = covariance.statistics(X)[:, -d:]
        misses[~np.any(misses > cutoffs**2, axis=1)] = 0
        return misses

    return blame


def _cutoffs(sizes: Array) -> Array:
    """For each column of `sizes`, the size beyond which a value is gross.

    A Pareto tail is drawn through two quantiles that gross values are too few to reach. It is at
    least as heavy as the true tail. The gross values are those that Benjamini and Hochberg's rule
    rejects under it. A column that has few readings, or is nearly all zeros, gets infinity.
    """
    columns = SortedColumns(sizes)
    counts = columns.counts
    inner, outer = columns.quantiles(1 - _TAIL_SHARE, 1 - MOST_GROSS)
    ranks = np.arange(1, max(MOST_GROSS * len(sizes), 1) + 1, dtype=int)[:, None]
    largest = columns.at(np.maximum(counts - ranks, 0))
    with np.errstate(all="ignore"):
        tail_index = np.log(outer / inner) / np.log(_TAIL_SHARE / MOST_GROSS)
        multiples = (MOST_GROSS * counts / (_FALSE_DISCOVERY_RATE * ranks)) ** tail_index
        bounds = outer * np.maximum(multiples, _LEAST_MULTIPLE)
    # The r-th largest value is rejected, with all above it, if it exceeds the r-th bound.
    cutoffs = np.where(largest > bounds, bounds, bounds[0]).min(axis=0)
    return np.where((counts >= LEAST_ROWS) & (outer > 0), cutoffs, np.inf)
