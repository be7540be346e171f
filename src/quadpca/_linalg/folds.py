"""Choose rows to hold out, and fit the axes without them."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.spectrum import OwnAxes, Spectrum, TallSpectrum, WideSpectrum, decompose
from quadpca._linalg.subspace import Subspace, squared_norms

_FOLDS = 5
LEAST_HELD_OUT = 1000
_MOST_HELD_OUT = 4000
_MOST_TESTED = 16_000


@dataclass(frozen=True)
class Fold:
    """Held-out rows, and the spectrum of the rest."""

    indices: Array  # of every row left out of `spectrum`
    tested: Array  # the same, or an even sample if they are very many
    test: Array  # the rows at `tested`
    spectrum: Spectrum

    def subspace(self, q: int) -> Subspace:
        return self.spectrum.subspace(min(q, len(self.spectrum.variances)))


def check_groups(groups: ArrayLike | None, n: int) -> Array | None:
    """Group labels as integers from 0."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n,):
        raise ValueError(
            f"groups has shape {labels.shape}, but X has {n} rows. Give one label to each row."
        )
    names, numbers = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    if len(names) < 2:
        raise ValueError(
            "groups has 1 distinct label, and holding a group out needs at least 2. "
            "Use finer groups, or leave groups out."
        )
    return numbers


def choose_held_out(
    rows: Rows, subspace: Subspace, groups: Array | None, least: int = LEAST_HELD_OUT
) -> list[Array]:
    """Row numbers for one small fold of many rows, or for up to five folds of few,
    which together hold about `least` rows or more.

    Each row gets a key in [0, 1), and a fold is a range of keys. Without groups, the key hashes
    the row's position, so duplicates stay together, and neither the order of the rows nor their
    units change the split.
    """
    if not least:
        return []
    if groups is None:
        position = _position_hash(subspace)
    else:
        keys = _share_before(np.random.default_rng(0).permutation(groups.max() + 1)[groups])
    if rows.n >= 10 * least:
        share = max(min(rows.n / 28, _MOST_HELD_OUT), least) / rows.n
        indices = (
            _where(rows, lambda X: position(X) < share)
            if groups is None
            else np.flatnonzero(keys < share)
        )
        if (groups is not None or len(indices) >= least / 2) and len(indices) < rows.n:
            return [indices]
    if groups is None:  # few rows, or few distinct ones
        keys = _share_before(np.concatenate(list(rows.map(position))))
    labels = (keys * _FOLDS).astype(int)
    folds: list[Array] = []
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        if sum(map(len, folds)) < least and len(indices) < rows.n:
            folds.append(indices)
    return folds


def make_folds(
    spectrum: Spectrum, held_out: list[Array], q: int, refit: bool = True
) -> Iterator[Fold]:
    """Refit the axes without each set of rows, or keep them. Wide data goes by its coordinates."""
    rows, standard = spectrum.rows, spectrum.standard
    if isinstance(spectrum, WideSpectrum):
        spectrum = OwnAxes(spectrum)
        rows, standard = spectrum.rows, spectrum.standard
    for indices in held_out:
        if not refit:
            rest = copy(spectrum)
            rest.rows = rows.without(indices)
        elif isinstance(spectrum, TallSpectrum) and rows.n - len(indices) >= rows.d:
            rest = spectrum.without(indices)
        else:
            rest = decompose(rows.without(indices), standard, lambda _: q)
        step = -(-len(indices) // _MOST_TESTED)
        yield Fold(indices, indices[::step], rows.take(indices[::step]), rest)


def calibrate(
    folds: list[Fold], subspaces: list[Subspace], ratios: Array | float = 1.0
) -> Calibration:
    """T² and SPE of each fold's rows, under the axes fitted without them.

    `ratios` is the decoder's error over PCA's on those rows, fold after fold.
    """
    t2, spe, rows = [np.empty(0)], [np.empty(0)], [np.empty(0)]
    for fold, subspace in zip(folds, subspaces, strict=True):
        T, E = subspace.split(fold.test)
        t2.append(subspace.t2(T))
        spe.append(squared_norms(E))
        rows.append(fold.tested)
    order, errors = np.argsort(np.concatenate(rows)), np.concatenate(spe)
    return Calibration(np.concatenate(t2)[order], errors[order], (errors * ratios)[order])


def time_blocks(n: int, count: int) -> Array:
    """Group labels that cut n rows into `count` runs."""
    return np.arange(n) * count // n


def _where(rows: Rows, test: Callable[[Array], Array]) -> Array:
    found, start = [], 0
    for count, places in rows.map(lambda X: (len(X), np.flatnonzero(test(X)))):
        found.append(start + places)
        start += count
    return np.concatenate(found)


def _position_hash(subspace: Subspace) -> Callable[[Array], Array]:
    """Where a row falls across a few hundred parallel stripes.

    They are fine enough to cut a fair sample, and too coarse for rounding to move many rows.
    """
    direction = np.random.default_rng(0).standard_normal(subspace.d)
    direction *= 100 / np.sqrt(subspace.total_variance or 1)
    direction = direction.astype(subspace.components.dtype)
    # Unlike BLAS, einsum rounds equal rows equally wherever they stand in a block.
    return lambda X: (np.einsum("ij,j->i", subspace.standardise(X), direction) + np.pi) % 1


def _share_before(keys: Array) -> Array:
    """For each key, the share of keys that are smaller."""
    return np.searchsorted(np.sort(keys), keys) / len(keys)
