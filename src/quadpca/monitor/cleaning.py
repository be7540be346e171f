"""Find the rows of a history that are wrong beyond doubt, and say why each is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca.monitor.covariance import Allowance, Covariance
from quadpca.monitor.holds import FAR_LONGER, LEAST_HOLDS, Holds
from quadpca.monitor.summaries import quantiles, resolutions, sorted_columns

LEAST_ROWS = 30  # fewer say nothing of a tail or a valley
MOST_GROSS = 0.07  # a larger share of far rows is a tail or a mode
_SHOULDER = 0.25  # the tail's weight is read between this share of the rows and MOST_GROSS
_FALSE_DISCOVERIES = 0.05
# However light the tail, a gross value is this many times as far out as the MOST_GROSS quantile,
# which for Gaussian values is 7σ.
_LEAST_RATIO = 4
_MOST_RATIO = 300  # and however heavy, this many is enough: a Cauchy tail has 2 in 10,000 there
_MOST_SPOILED = 0.25  # of the rows: a fault that is commoner is what these data are like

Blame = Callable[[Array], Array]  # from rows to how far each cell is to blame, or 0


class Reason(IntEnum):
    """Why a row was set aside. The numbers are stored."""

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
    """Rows that were set aside for one reason, in one column."""

    rows: Annotated[Array, Key("rows")]
    reason: Annotated[int, Key("reason")]
    column: Annotated[int, Key("column")] = 0

    def among(self, rows: Array, columns: Array) -> Self:
        """For a finding in the rows and columns with these numbers, the same in the history."""
        return type(self)(rows[self.rows], self.reason, int(columns[self.column]))

    def in_words(self, names: list[str] | None) -> str:
        name = names[self.column] if names else f"column {self.column}"
        return _WORDS[Reason(self.reason)].format(name)


def rows_in(findings: list[Finding]) -> Array:
    return np.concatenate([np.empty(0, np.intp), *(finding.rows for finding in findings)])


def summarise(findings: list[Finding], names: list[str] | None) -> tuple[Array, list[str]]:
    """The sorted numbers of the rows in any finding, and the first reason against each."""
    words = np.array([finding.in_words(names) for finding in findings], object)
    numbers, first = np.unique(rows_in(findings), return_index=True)
    return numbers, words.repeat([len(finding.rows) for finding in findings])[first].tolist()


def sample_size(d: int) -> int:
    """Enough rows to see a 3% share clearly, and fewer of wide ones, to bound the time."""
    return int(np.clip(2**20 // d, 500, 4000))


def wild_rows(rows: Rows, seed: int) -> list[Finding]:
    """The rows that are wild even for a whole history, with all its modes."""
    return _findings(rows, Reason.WILD, _wildness(rows.sample(sample_size(rows.d), seed)))


def gross_rows_across(rows: Rows, labels: Array, seed: int) -> list[Finding]:
    """The rows that are gross for all modes together. `labels` has each row's mode.

    They may be so many in a small mode that they pass for its tail there.
    """
    sample = rows.sample(sample_size(rows.d), seed)
    findings = _gross_rows(rows, sample, _wildness(sample))
    # A rare mode may look gross as a whole, and is kept.
    is_gross = np.isin(np.arange(rows.n), rows_in(findings))
    shares = np.bincount(labels, is_gross) / np.bincount(labels)
    return [replace(f, rows=f.rows[shares[labels[f.rows]] < 0.5]) for f in findings]


def bad_rows(rows: Rows, seed: int) -> list[Finding]:
    """What is wrong in the rows of one mode. A row may be in several findings."""
    if rows.n < LEAST_ROWS:
        return []
    sample = rows.sample(sample_size(rows.d), seed)
    # An error code that is held for long could pass for the tail, so each hold counts once.
    is_far = _wildness(np.where(sample == np.roll(sample, 1, axis=0), np.nan, sample))
    is_rare = is_far(sample).mean(axis=0) <= _MOST_SPOILED
    return _gross_rows(rows, sample, lambda X: is_far(X) & is_rare) + _stuck_rows(rows)


def _stuck_rows(rows: Rows) -> list[Finding]:
    """Holds far longer than a sensor's other long ones. Each value may be plausible by itself."""
    holds = Holds.start(rows.d)
    repeats, start, counts = [], 0, np.zeros(rows.d, np.intp)
    for X in rows.map(np.asarray):
        lengths = holds.advance(X)
        places, columns = np.nonzero(lengths > 1)
        repeats.append([start + places, columns, lengths[places, columns]])
        counts += np.sum(lengths == 1, axis=0)
        start += len(X)
    places, columns, lengths = np.hstack(repeats)

    findings = []
    suspects = np.unique(columns[lengths > 2 * FAR_LONGER])
    for column in suspects[counts[suspects] >= LEAST_HOLDS].tolist():
        place, length = places[columns == column], lengths[columns == column]
        is_last = np.append(length[1:] == 2, True)
        firsts, lasts, totals = place[length == 2] - 1, place[is_last], length[is_last]
        # Among the longest 1% of the holds, and five at least, some may be stuck themselves.
        rank = max(int(counts[column]) // 100, 5)
        usual = np.sort(totals)[-rank - 1] if rank < len(totals) else 1
        stuck = totals > FAR_LONGER * (usual + 1)
        if stuck.any() and totals[stuck].sum() <= _MOST_SPOILED * rows.n:
            # A valve at the end of its travel holds too, and is familiar.
            values = rows.columns(slice(column, column + 1))[:, 0]
            stuck &= (np.nanmin(values) < values[lasts]) & (values[lasts] < np.nanmax(values))
            spans = map(np.arange, firsts[stuck], lasts[stuck] + 1)
            findings += [Finding(span, Reason.STUCK, column) for span in spans]
    return findings


def _gross_rows(rows: Rows, sample: Array, wild: Blame) -> list[Finding]:
    """Rows with a wild cell, and rows in which a sensor is far from what the others predict."""
    tame = sample[~wild(sample).any(axis=1)]
    if len(tame) < max(len(sample) / 2, LEAST_ROWS):
        return []
    off_pattern = _disagreement(tame)
    return _findings(rows, Reason.WILD, wild) + _findings(rows, Reason.OFF_PATTERN, off_pattern)


def _findings(rows: Rows, reason: Reason, blame: Blame) -> list[Finding]:
    """The rows in which any cell is to blame, by the column that is most so."""

    def culprits(X: Array) -> Array:
        parts = blame(X)
        return np.where(parts.any(axis=1), parts.argmax(axis=1), -1)

    found = np.concatenate(list(rows.map(culprits)))
    return [Finding(np.flatnonzero(found == j), reason, int(j)) for j in np.unique(found) if j >= 0]


def _wildness(values: Array) -> Blame:
    """Blames the cells that lie beyond the tail of their column in `values`."""
    (centre,) = quantiles(values, 0.5)
    reach = _cutoffs(np.abs(values - centre))
    reach += _LEAST_RATIO * resolutions(values) / 2  # which rounding may have hidden
    return lambda X: np.less(X, centre - reach) | np.greater(X, centre + reach)


def _disagreement(sample: Array) -> Blame:
    """Blames the cells by their misses, in the rows where a miss is beyond its column's tail."""
    # The concentration steps of Rousseeuw and Van Driessen (1999).
    allowance, nearest, d = Allowance.of(sample), sample, sample.shape[1]
    for _ in range(3):
        covariance = Covariance.fit(nearest, allowance)
        statistics = covariance.statistics(sample)
        nearest = sample[statistics[:, 0] <= np.quantile(statistics[:, 0], 1 - 1.5 * MOST_GROSS)]
    farthest = _cutoffs(np.where(np.isnan(sample), np.nan, np.sqrt(statistics[:, -d:])))
    # In a column that often holds one value, the trimmed fit has hardly seen the others.
    farthest[np.mean(sample == quantiles(sample, 0.5), axis=0) > _SHOULDER] = np.inf

    def blame(X: Array) -> Array:
        misses = covariance.statistics(X)[:, -d:]
        return misses * np.any(misses > farthest**2, axis=1, keepdims=True)

    return blame


def _cutoffs(sizes: Array) -> Array:
    """For each column, the size past which its own tail explains almost none of the values.

    A Pareto tail is laid through two quantiles that gross values cannot reach. It is as heavy as
    the data's or heavier, so the values that Benjamini and Hochberg's rule rejects under it are
    not the tail's. A column that has few values, or hardly any but one, gets infinity.
    """
    counts = np.sum(~np.isnan(sizes), axis=0)
    shoulder, edge = quantiles(sizes, 1 - _SHOULDER, 1 - MOST_GROSS)
    ranks = np.arange(1, max(MOST_GROSS * len(sizes), 1) + 1, dtype=int)[:, None]
    largest = np.take_along_axis(sorted_columns(sizes), np.maximum(counts - ranks, 0), axis=0)
    with np.errstate(all="ignore"):
        weight = np.log(edge / shoulder) / np.log(_SHOULDER / MOST_GROSS)
        ratios = (MOST_GROSS * counts / (_FALSE_DISCOVERIES * ranks)) ** weight
        bounds = edge * np.clip(ratios, _LEAST_RATIO, _MOST_RATIO)
    cutoffs = np.where(largest > bounds, bounds, bounds[0]).min(axis=0)
    return np.where((counts >= LEAST_ROWS) & (edge > 0), cutoffs, np.inf)
