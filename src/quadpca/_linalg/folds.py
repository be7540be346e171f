"""Choose rows to hold out, and fit the axes without them."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.rows import Rows, block_rows
from quadpca._data.sources import is_sparse
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.krylov import KrylovSpectrum
from quadpca._linalg.spectrum import OwnAxes, Spectrum, TallSpectrum, WideSpectrum
from quadpca._linalg.subspace import Subspace

FOLDS = 5
LEAST_HELD_OUT = 1000  # rows, of which ten lie past a 1% limit
_MOST_HELD_OUT = 4000
_HELD_OUT_SHARE = 1 / 28  # between those two: few enough to leave out of the final decoder
_MOST_FLATTERY = 0.01  # of T² and SPE, where training rows stand in for held-out ones
_MOST_TESTED = 16_000  # of a fold that large groups have made larger


@dataclass(frozen=True)
class Fold:
    """Held-out rows, and the spectrum of the rest."""

    indices: Array  # of every row left out of `spectrum`
    tested: Array  # the same, or an even sample if they are very many; drawn by weight
    test: Rows  # the rows at `tested`
    spectrum: Spectrum

    @classmethod
    def of(cls, rows: Rows, indices: Array, spectrum: Spectrum) -> Self:
        tested = rows.by_weight(indices[:: -(-len(indices) // _MOST_TESTED)])
        return cls(indices, tested, rows.gathered(tested).as_stored(), spectrum)

    def subspace(self, q: int) -> Subspace:
        return self.spectrum.subspace(min(q, len(self.spectrum.variances)))


def check_groups(groups: ArrayLike | None, n: int) -> Array | None:
    """Group labels as integers from 0."""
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


def hold_out(
    rows: Rows,
    share: float,
    groups: Array | None = None,
    forced: Array | None = None,
    seed: int = 0,
) -> Array:
    """A mask of about `share` of the rows, which includes those that `forced` picks out.

    A group goes one way or the other whole. Without groups, so do a row's duplicates.
    """
    keys = _keys(rows, None, groups, seed)
    if forced is not None:
        keys[np.isin(keys, keys[forced])] = -1
    last = keys == keys.max()  # stays, so that there is something to fit on
    return (keys < 0) | ((_share_before(keys) < share) & ~last)


def choose_held_out(
    rows: Rows,
    subspace: Subspace | None,
    groups: Array | None,
    least: int = LEAST_HELD_OUT,
    seed: int = 0,
) -> list[Array]:
    """Row numbers for one small fold of many rows, or for up to five folds of few,
    which together hold about `least` rows or more.

    Rows stay together as in `hold_out`. Given a `subspace` of the rows, their units do not change
    the split either, and a small fold is found without memory for each row.
    """
    if not least:
        return []
    if rows.n >= 10 * least:
        share = max(min(rows.n * _HELD_OUT_SHARE, _MOST_HELD_OUT), least) / rows.n
        if groups is None and subspace is not None:
            position = _position_hash(subspace, seed)
            indices = _where(rows, lambda X: position(X) < share)
        else:
            indices = np.flatnonzero(_keys(rows, None, groups, seed) < share)
        if (groups is not None or len(indices) >= least / 2) and len(indices) < rows.n:
            return [indices]
    labels = (_keys(rows, subspace, groups, seed) * FOLDS).astype(int)
    return _enough_folds(labels, range(FOLDS), least)


def outermost_runs(runs: Array, least: int) -> list[Array]:
    """The same for a series whose `runs` are numbered in time order: the last fifth comes first.

    Later rows lie beyond the training rows, and only the ends of a series are like them in that.
    """
    return _enough_folds((_share_before(runs) * FOLDS).astype(int), (4, 0, 3, 1, 2), least)


def _enough_folds(labels: Array, order: Iterable[int], least: int) -> list[Array]:
    folds: list[Array] = []
    for label in order:
        indices = np.flatnonzero(labels == label)
        if sum(map(len, folds)) < least and 0 < len(indices) < len(labels):
            folds.append(indices)
    return folds


def make_folds(
    spectrum: Spectrum, held_out: list[Array], q: int, refit: bool = True
) -> Iterator[Fold]:
    """Refit q axes without each set of rows, or keep them. Wide data goes by its coordinates."""
    if held_out and isinstance(spectrum, WideSpectrum):
        spectrum = OwnAxes(spectrum)
    rows, standard = spectrum.rows, spectrum.standard
    for indices in held_out:
        if not refit:
            rest = copy(spectrum)
            rest.rows = rows.without(indices)
        elif isinstance(spectrum, KrylovSpectrum) or (
            isinstance(spectrum, TallSpectrum) and rows.n - len(indices) >= rows.d
        ):
            rest = spectrum.without(indices, q)
        else:
            rest = decompose(rows.without(indices), standard, q)
        yield Fold.of(rows, indices, rest)


def training_fold(spectrum: Spectrum, q: int, least: int, seed: int) -> Fold | None:
    """Training rows to stand in for held-out ones, if the first q axes hardly flatter them.

    A row pulls the weakest axis towards itself by about its squared residual over that axis's sum
    of squares, and takes about q / n off its own residual.
    """
    rows, variances = spectrum.rows, spectrum.variances
    if not least or q > _MOST_FLATTERY * rows.n:
        return None
    if variances[q:].sum() >= (_MOST_FLATTERY * rows.n - q) * variances[q - 1]:
        return None
    count = max(least, min(_MOST_HELD_OUT, 4 * block_rows(rows.as_stored().stored_width)))
    return Fold.of(rows, rows.sample_numbers(count, seed), spectrum)


def calibrate(
    folds: list[Fold], subspaces: list[Subspace], ratios: Array | float = 1.0
) -> Calibration:
    """T² and SPE of each fold's rows, under the axes fitted without them.

    `ratios` is the decoder's error over PCA's on those rows, fold after fold.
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
    """Group labels that cut n rows into `count` runs."""
    return np.arange(n) * count // n


def fingerprints(rows: Rows, rng: np.random.Generator) -> Array:
    """A number for each row, which only equal rows share."""
    direction = rng.standard_normal(rows.d)

    def along(X: Array) -> Array:
        return _along(np.nan_to_num(X) if rows.allow_nan and not is_sparse(X) else X, direction)

    return np.concatenate(list(rows.as_stored().map(along)))


def _where(rows: Rows, test: Callable[[Array], Array]) -> Array:
    found, start = [], 0
    for count, places in rows.as_stored().map(lambda X: (X.shape[0], np.flatnonzero(test(X)))):
        found.append(start + places)
        start += count
    return np.concatenate(found)


def _keys(rows: Rows, subspace: Subspace | None, groups: Array | None, seed: int) -> Array:
    """Each row's place in a shuffle, in [0, 1), whatever order the rows came in.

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
    """Where a row falls across a few hundred parallel stripes.

    They are fine enough to cut a fair sample, and too coarse for rounding to move many rows.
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
        along += np.pi  # so that no edge is at the mean
        return along - np.floor(along)

    return position


def _along(X: Array, direction: Array) -> Array:
    """X @ direction. Unlike BLAS, einsum rounds equal rows equally wherever they stand."""
    return X @ direction if is_sparse(X) else np.einsum("ij,j->i", X, direction)


def _share_before(keys: Array) -> Array:
    """For each key, the share of keys that are smaller."""
    return np.searchsorted(np.sort(keys), keys) / len(keys)
