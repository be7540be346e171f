"""Choose rows to hold out, and fit the axes without them."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.rows import Rows, block_rows
from quadpca._data.sources import is_sparse
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.spectrum import CoordinateSpectrum, Spectrum, WideSpectrum
from quadpca._linalg.subspace import Subspace

FOLDS = 5
LEAST_HELD_OUT = 1000  # rows, so that ten of them lie past a 1% limit
_MOST_HELD_OUT = 4000
# Between those two counts, this share is held out. It is small enough to be left out of the final
# decoder too, which saves a second fit.
_HELD_OUT_SHARE = 1 / 28
_MOST_TESTED = 16_000  # large groups can make a fold very large, and only so many rows are measured
# Training rows stand in for held-out ones while their T² and SPE are biased by less than this.
_MOST_BIAS = 0.01


class Fold:
    """The held-out rows at `indices`, and the `spectrum` of all the other rows."""

    def __init__(self, rows: Rows, indices: Array, spectrum: Spectrum) -> None:
        self.indices, self.spectrum = indices, spectrum
        # The numbers of the rows that are measured, drawn in proportion to their weights
        self.tested = rows.by_weight(indices[:: ceil(len(indices) / _MOST_TESTED)])
        self.test = rows.subset_in_memory(self.tested).as_stored()

    def subspace(self, q: int) -> Subspace:
        """Return the first q axes of the other rows. Past the rank of wide rows, they are zero.

        Such an axis would be arbitrary. In the few coordinates of wide rows it would often point
        at a held-out row, and so hide that row's error.
        """
        subspace = self.spectrum.subspace(min(q, len(self.spectrum.variances)))
        has_variance = subspace.whitening > 0
        if has_variance.all() or self.spectrum.rows.n >= subspace.d:
            return subspace
        return replace(subspace, components=subspace.components * has_variance[:, None])


def check_groups(groups: ArrayLike | None, n: int) -> Array | None:
    """Return the user's group labels as integers from 0, or raise ValueError."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n,):
        raise ValueError(
            f"`groups` has shape {labels.shape}, but X has {n} rows. Give one label to each row."
        )
    names, numbers = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    if len(names) < 2:
        raise ValueError(
            "`groups` has 1 distinct label, and holding a group out needs at least 2. "
            "Use finer groups, or leave `groups` out."
        )
    return numbers


def hold_out(rows: Rows, share: float, groups: Array | None = None, seed: int = 0) -> Array:
    """Return a mask of about `share` of the rows.

    The rows of a group are held out together or not at all. Without groups, so are equal rows.
    """
    keys = _shuffle_keys(rows, None, groups, seed)
    last = keys == keys.max()  # these rows stay, so that there is something to fit on
    return (keys < share) & ~last


def choose_held_out(
    rows: Rows,
    subspace: Subspace | None,
    groups: Array | None,
    least: int = LEAST_HELD_OUT,
    seed: int = 0,
) -> list[Array]:
    """Return the row numbers of each fold. Together the folds have about `least` rows or more.

    Many rows give one small fold, and few give up to five folds of a fifth each. Groups and equal
    rows stay together, and the order of the rows does not matter. If the rows' `subspace` is
    given, their units do not matter either, and a small fold takes no memory for the other rows.
    """
    if not least:
        return []
    if rows.n >= 10 * least:
        share = max(min(rows.n * _HELD_OUT_SHARE, _MOST_HELD_OUT), least) / rows.n
        if groups is None and subspace is not None:
            position = _position_hash(subspace, seed)
            indices = _where(rows, lambda X: position(X) < share)
        else:
            indices = np.flatnonzero(_shuffle_keys(rows, None, groups, seed) < share)
        # Where many rows are equal, the fold can come out far too small, or take every row.
        if (groups is not None or len(indices) >= least / 2) and len(indices) < rows.n:
            return [indices]
    labels = (_shuffle_keys(rows, subspace, groups, seed) * FOLDS).astype(int)
    return _enough_folds(labels, range(FOLDS), least)


def outermost_runs(runs: Array, least: int) -> list[Array]:
    """Return the row numbers of each fold of a series, whose `runs` are numbered in time order.

    The last fifth comes first, and then the first fifth. New rows will lie beyond the training
    rows in time, and only the two ends of the series share that with them.
    """
    return _enough_folds((_share_before(runs) * FOLDS).astype(int), (4, 0, 3, 1, 2), least)


def _enough_folds(labels: Array, order: Iterable[int], least: int) -> list[Array]:
    """Return the rows of each label in turn, until there are `least` in all."""
    folds: list[Array] = []
    for label in order:
        indices = np.flatnonzero(labels == label)
        if sum(map(len, folds)) < least and 0 < len(indices) < len(labels):
            folds.append(indices)
    return folds


def make_folds(
    spectrum: Spectrum, held_out: list[Array], q: int, refit: bool = True
) -> Iterator[Fold]:
    """Yield a fold for each set of row numbers, with q axes fitted to the other rows.

    If `refit` is False, every fold keeps the axes of `spectrum`. The folds of wide rows are in the
    rows' n coordinates, and not in their d columns.
    """
    if held_out and isinstance(spectrum, WideSpectrum):
        spectrum = CoordinateSpectrum(spectrum)
    rows, standard = spectrum.rows, spectrum.standard
    for indices in held_out:
        if refit:
            rest = spectrum.without(indices, q) or decompose(rows.without(indices), standard, q)
        else:
            rest = copy(spectrum)
            rest.rows = rows.without(indices)
        yield Fold(rows, indices, rest)


def training_fold(spectrum: Spectrum, q: int, least: int, seed: int) -> Fold | None:
    """Return a fold of training rows, or None if q axes fit those much better than new rows.

    This saves plain PCA a second fit. The bias has two parts. A row lowers its own residual by a
    share of about q / n. It also pulls the weakest axis towards itself, by about its squared
    residual over that axis's sum of squares.
    """
    rows, variances = spectrum.rows, spectrum.variances
    if not least or q > _MOST_BIAS * rows.n:
        return None
    if variances[q:].sum() >= (_MOST_BIAS * rows.n - q) * variances[q - 1]:
        return None
    # Narrow rows are cheap to measure, so more of them are taken.
    count = max(least, min(_MOST_HELD_OUT, 4 * block_rows(rows.as_stored().stored_width)))
    return Fold(rows, rows.sample_numbers(count, seed), spectrum)


def calibrate(
    folds: list[Fold], subspaces: list[Subspace], ratios: Array | float = 1.0
) -> Calibration:
    """Return the T² and SPE of each fold's rows, under the axes fitted without them.

    `ratios` has the decoder's squared error over PCA's for each of those rows, fold after fold.
    """
    if not folds:
        return Calibration(np.empty(0), np.empty(0), np.empty(0))
    t2, spe = [], []
    for fold, subspace in zip(folds, subspaces, strict=True):
        for T, errors in fold.test.map(subspace.measure):
            t2.append(subspace.t2(T))
            spe.append(errors)
    order = np.argsort(np.concatenate([fold.tested for fold in folds]), kind="stable")
    errors = np.concatenate(spe)
    return Calibration(np.concatenate(t2)[order], errors[order], (errors * ratios)[order])


def time_blocks(n: int, count: int) -> Array:
    """Return group labels that cut n rows into `count` runs of consecutive rows."""
    return np.arange(n) * count // n


def fingerprints(rows: Rows, rng: np.random.Generator) -> Array:
    """Return a number for each row that only equal rows share: a random projection of it."""
    direction = rng.standard_normal(rows.d)

    def along(X: Array) -> Array:
        return _along(np.nan_to_num(X) if rows.allow_nan and not is_sparse(X) else X, direction)

    return np.concatenate(list(rows.as_stored().map(along)))


def _where(rows: Rows, test: Callable[[Array], Array]) -> Array:
    """Return the numbers of the rows that pass `test`, which gives a mask for a block."""
    numbers, start = [], 0
    for count, places in rows.as_stored().map(lambda X: (X.shape[0], np.flatnonzero(test(X)))):
        numbers.append(start + places)
        start += count
    return np.concatenate(numbers)


def _shuffle_keys(rows: Rows, subspace: Subspace | None, groups: Array | None, seed: int) -> Array:
    """Return each row's place in a shuffle, in [0, 1), whatever order the rows came in.

    The rows of a group share a key, and without groups, equal rows do.
    """
    rng = np.random.default_rng(seed)
    if groups is None:
        if subspace is not None:
            positions = rows.as_stored().map(_position_hash(subspace, seed))
            return _share_before(np.concatenate(list(positions)))
        groups = fingerprints(rows, rng)
    names, labels = np.unique(groups, return_inverse=True)
    return _share_before(rng.permutation(len(names))[labels])


def _position_hash(subspace: Subspace, seed: int) -> Callable[[Array], Array]:
    """Return a function that hashes each row to [0, 1), in a way that rounding hardly changes.

    The data is cut into a few hundred parallel stripes, and the hash is how far across its stripe
    a row lies. The stripes are thin enough for any range of hashes to be a fair sample.
    """
    direction = np.random.default_rng(seed).standard_normal(subspace.d)
    direction *= 100 / np.sqrt(subspace.total_variance or 1)
    direction = direction.astype(subspace.components.dtype)
    in_own_units = direction / subspace.units

    def position(X: Array) -> Array:
        if is_sparse(X):
            along = X @ in_own_units - subspace.mean @ in_own_units
        else:
            along = _along(subspace.standardise(X), direction)
        along += np.pi  # so that a row at the mean is not on a stripe's edge
        return along - np.floor(along)

    return position


def _along(X: Array, direction: Array) -> Array:
    """Return X @ direction. Unlike BLAS, einsum rounds equal rows alike wherever they stand."""
    return X @ direction if is_sparse(X) else np.einsum("ij,j->i", X, direction)


def _share_before(keys: Array) -> Array:
    """Return for each key the share of keys that are smaller."""
    return np.searchsorted(np.sort(keys), keys) / len(keys)
