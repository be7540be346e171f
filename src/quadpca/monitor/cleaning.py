"""Find the rows of a history that are wrong beyond doubt, and say why each is."""

from dataclasses import dataclass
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
_LEAST_MISS = 7  # deviations, where the noise floor makes the usual misses small
_MOST_RATIO = 300  # and however heavy, this many is enough: a Cauchy tail has 2 in 10,000 there
_MOST_SPOILED = 0.25  # of the rows: a fault that is commoner is what these data are like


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


def summarise(findings: list[Finding], names: list[str] | None) -> tuple[Array, list[str]]:
    """The sorted numbers of the rows in any finding, and the first reason against each."""
    rows = np.concatenate([np.empty(0, np.intp), *(finding.rows for finding in findings)])
    words = np.array([finding.in_words(names) for finding in findings], object)
    numbers, first = np.unique(rows, return_index=True)
    return numbers, words.repeat([len(finding.rows) for finding in findings])[first].tolist()


def sample_size(d: int) -> int:
    """Enough rows to see a 3% share clearly, and fewer of wide ones, to bound the time."""
    return int(np.clip(2**20 // d, 500, 4000))


def bad_rows(rows: Rows, seed: int) -> list[Finding]:
    """What is wrong in the rows of one mode. A row may be in several findings."""
    if rows.n < LEAST_ROWS:
        return []
    return _gross_rows(rows, rows.sample(sample_size(rows.d), seed)) + _stuck_rows(rows)


def _stuck_rows(rows: Rows) -> list[Finding]:
    """Holds far longer than a sensor's other long ones. Each value may be plausible by itself."""
    holds = Holds.start(rows.d)
    repeats, start = [], 0
    for X in rows.map(np.asarray):
        lengths = holds.advance(X)
        places, columns = np.nonzero(lengths > 1)
        repeats.append([start + places, columns, lengths[places, columns]])
        start += len(X)
    places, columns, lengths = np.hstack(repeats)

    findings = []
    suspects = np.unique(columns[lengths > 2 * FAR_LONGER])
    for column in suspects[holds.counts[suspects] >= LEAST_HOLDS].tolist():
        place, length = places[columns == column], lengths[columns == column]
        is_last = np.append(length[1:] == 2, True)
        firsts, lasts, totals = place[length == 2] - 1, place[is_last], length[is_last]
        # Among the longest 1% of the holds, and five at least, some may be stuck themselves.
        rank = max(int(holds.counts[column]) // 100, 5)
        usual = np.sort(totals)[-rank - 1] if rank < len(totals) else 1
        stuck = totals > FAR_LONGER * (usual + 1)
        if stuck.any() and totals[stuck].sum() <= _MOST_SPOILED * rows.n:
            # A valve at the end of its travel holds too, and is familiar.
            values = rows.columns(slice(column, column + 1))[:, 0]
            stuck &= (np.nanmin(values) < values[lasts]) & (values[lasts] < np.nanmax(values))
            spans = map(np.arange, firsts[stuck], lasts[stuck] + 1)
            findings += [Finding(span, Reason.STUCK, column) for span in spans]
    return findings


def _gross_rows(rows: Rows, sample: Array) -> list[Finding]:
    """Rows with a wild cell, and rows in which a sensor is far from what the others predict."""
    # An error code that is held for long could pass for the tail, unless each hold counts once.
    changes = np.where(sample == np.roll(sample, 1, axis=0), np.nan, sample)
    lows, highs = zip(_tame_range(sample, sample), _tame_range(changes, sample), strict=True)
    low, high = np.fmax(*lows), np.fmin(*highs)
    tame = sample[~np.any((sample < low) | (sample > high), axis=1)]
    if len(tame) < max(len(sample) / 2, LEAST_ROWS):
        return []

    # The concentration steps of Rousseeuw and Van Driessen (1999).
    allowance, nearest = Allowance.of(tame), tame
    for _ in range(3):
        covariance = Covariance.fit(nearest, allowance)
        statistics = covariance.statistics(tame)
        nearest = tame[statistics[:, 0] <= np.quantile(statistics[:, 0], 1 - 1.5 * MOST_GROSS)]
    misses = np.where(np.isnan(tame), np.nan, np.sqrt(statistics[:, -rows.d :]))
    farthest = np.maximum(_cutoffs(misses), _LEAST_MISS)
    # In a column that often holds one value, the trimmed fit has hardly seen the others.
    farthest[np.mean(tame == quantiles(tame, 0.5), axis=0) > _SHOULDER] = np.inf

    def diagnose(X: Array) -> Array:
        """Each row's reason, or 0, and the column to blame."""
        wild_cells, statistics = np.less(X, low) | np.greater(X, high), covariance.statistics(X)
        wild, far = wild_cells.any(axis=1), np.any(statistics[:, -rows.d :] > farthest**2, axis=1)
        blamed = np.where(wild, wild_cells.argmax(axis=1), statistics[:, -rows.d :].argmax(axis=1))
        return np.column_stack([np.select([wild, far], [Reason.WILD, Reason.OFF_PATTERN]), blamed])

    found = np.vstack(list(rows.map(diagnose)))
    gross = np.flatnonzero(found[:, 0])
    kinds = np.unique(found[gross], axis=0).tolist()
    return [Finding(gross[np.all(found[gross] == kind, axis=1)], *kind) for kind in kinds]


def _tame_range(values: Array, sample: Array) -> tuple[Array, Array]:
    """Each column's bounds, by the tail of `values`. None would spoil too much of the sample."""
    (centre,) = quantiles(values, 0.5)
    reach = _cutoffs(np.abs(values - centre))
    reach += _LEAST_RATIO * resolutions(values) / 2  # which rounding may have hidden
    reach[np.mean(np.abs(sample - centre) > reach, axis=0) > _MOST_SPOILED] = np.inf
    return centre - reach, centre + reach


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
