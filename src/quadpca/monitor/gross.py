"""Rows of a history that are wrong beyond doubt, as against the tail of the familiar ones."""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.monitor.sketch import LEAST_ROWS, Sketch, medians, quantiles, sample_size

MOST_GROSS = 0.07  # a larger share of far rows is a tail or a mode
_SHOULDER = 0.25  # the tail's weight is read between this share of the rows and MOST_GROSS
_FALSE_DISCOVERIES = 0.05
_TRIM = 0.1
# However light the tail, a gross value is this many times as far out as the MOST_GROSS quantile.
# For Gaussian rows, that is 7σ in a cell, and 8σ off the pattern of a dozen columns.
_LEAST_CELL_RATIO = 4
_LEAST_ROW_RATIO = 2
_MOST_RATIO = 300  # and however heavy, this many is enough: a Cauchy tail has 2 in 10,000 there
_MOST_IN_ALL_COLUMNS = 0.2  # if more rows have a wild cell, spikes are what these data are like


def gross_rows(rows: Rows, seed: int) -> Array:
    """A mask of the rows with a wild cell, and of those far from a trimmed fit to the others."""
    sample = rows.sample(sample_size(rows.d), seed)
    centre = medians(sample)
    deviations = np.abs(sample - centre)
    reach = _cutoffs(deviations, _LEAST_CELL_RATIO)
    tame = ~np.any(deviations > reach, axis=1)
    # In a column that mostly holds one value, a trimmed fit would take every other for gross.
    judged = np.isfinite(reach) & (np.mean(deviations > 0, axis=0) > _SHOULDER)
    if not judged.any() or tame.mean() < 1 - _MOST_IN_ALL_COLUMNS:
        return np.zeros(rows.n, bool)

    sample = sample[tame][:, judged]
    sketch = Sketch.fit(sample, seed, _TRIM)
    farthest = _cutoffs(sketch.distances(sample)[:, None], _LEAST_ROW_RATIO)

    @np.errstate(over="ignore", invalid="ignore")  # only in rows that are wild anyway
    def is_gross(X: Array) -> Array:
        wild = np.any(np.abs(X - centre) > reach, axis=1)
        return wild | (sketch.distances(X if judged.all() else X[:, judged]) > farthest)

    return np.concatenate(list(rows.map(is_gross)))


def _cutoffs(sizes: Array, least_ratio: float) -> Array:
    """For each column, the size past which its own tail explains almost none of the values.

    A Pareto tail is laid through two quantiles that gross values cannot reach. It is as heavy as
    the data's or heavier, so the values that Benjamini and Hochberg's rule rejects under it are
    not the tail's. A column that has few values, or hardly any but one, gets infinity.
    """
    counts = np.sum(~np.isnan(sizes), axis=0)
    ordered = np.sort(sizes, axis=0)
    shoulder, edge = quantiles(ordered, 1 - _SHOULDER), quantiles(ordered, 1 - MOST_GROSS)
    ranks = np.arange(1, MOST_GROSS * len(sizes) + 1, dtype=int)[:, None]
    largest = np.take_along_axis(ordered, np.maximum(counts - ranks, 0), axis=0)
    with np.errstate(all="ignore"):
        weight = np.log(edge / shoulder) / np.log(_SHOULDER / MOST_GROSS)
        ratios = (MOST_GROSS * counts / (_FALSE_DISCOVERIES * ranks)) ** weight
        bounds = edge * np.clip(ratios, least_ratio, _MOST_RATIO)
    cutoffs = np.where(largest > bounds, bounds, bounds[0]).min(axis=0)
    return np.where((counts >= LEAST_ROWS) & (edge > 0), cutoffs, np.inf)
