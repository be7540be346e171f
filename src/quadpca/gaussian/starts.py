"""Where EM starts for a mixture, and what keeps it from ending on a few identical rows.

A Gaussian that shrinks onto a few rows has a likelihood without bound, so the highest likelihood is
not the aim. The aim is the highest among mixtures whose every Gaussian rests on enough rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.cluster import kmeans_plusplus

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.spectrum import CENTRED
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian, least_noise
from quadpca.gaussian.em import Stopping, converge, starting_point
from quadpca.gaussian.mixture import Mixture

SPARE_ROWS = 10  # q + 1 rows lie exactly on a plane, so a Gaussian needs more to measure its noise
# Starts are compared in a sketch of the rows: their leading axes, with few components and steps.
_SKETCH_ROWS = 4000
_SKETCH_AXES = 32
_SKETCH_COMPONENTS = 8
_TRIAL = Stopping(max_iter=12, tol=1e-3)  # on iris, the best start is still behind after 5
_LLOYD_STEPS = 8
_DRAWS = 2  # of k-means, in each of two spaces


@dataclass(frozen=True)
class Sample:
    """Rows in memory, in each of the forms that starting a mixture needs."""

    rows: Rows  # with their gaps
    filled: Array
    sketch: Array  # `filled` on its leading principal axes
    noise_floor: float
    seed: int

    @classmethod
    def of(cls, X: Array, single: Gaussian, seed: int) -> Self:
        """`single` is one Gaussian fitted to these rows."""
        rows = Rows(X.astype(FLOAT64), allow_nan=True)
        filled = Mixture.of(single).over(rows, Mixture.impute)
        n_axes = min(_SKETCH_AXES, *X.shape)
        sketch = decompose(Rows(filled), CENTRED, n_axes).subspace(n_axes).scores(filled)
        # A Gaussian may be a thousand times tighter than the rows as a whole, and no more.
        floor = max(1e-6 * single.noise_variance, least_noise(single.total_variance))
        return cls(rows, filled, sketch, floor, seed)

    def take(self, numbers: Array) -> Self:
        rows = Rows(self.rows.take(numbers), allow_nan=True)
        return replace(self, rows=rows, filled=self.filled[numbers], sketch=self.sketch[numbers])

    def labels(self, mixture: Mixture) -> Array:
        return mixture.over(self.rows, Mixture.labels)

    def start(self, count: int, q: int, earlier: Mixture | None) -> Mixture:
        """At most `count` Gaussians, from the best of several partitions of the rows.

        An `earlier` mixture of like rows, with as many Gaussians or fewer, gives one more to try.
        """
        if count == 1:
            return self._from_labels(np.zeros(self.rows.n, int), q)
        few = self.take(self.rows.sample_numbers(_SKETCH_ROWS, self.seed))
        sketched = few._best_in_sketch(count, q, earlier)
        return self._from_labels(sketched.over(Rows(self.sketch), Mixture.labels), q)

    def settle(self, rows: Rows, mixture: Mixture, stopping: Stopping) -> tuple[Mixture, Array]:
        """EM on `rows`, and again without each Gaussian that collapses."""
        while True:
            mixture, log_likelihoods = converge(rows, mixture, stopping, self.noise_floor)
            support = self._support(mixture)
            if len(mixture) == 1 or support.min() >= mixture.q + SPARE_ROWS:
                return mixture, log_likelihoods
            mixture = mixture.only(np.argsort(support)[1:])

    @cached_property
    def distinct(self) -> Array:
        """The number of one row of each set of identical rows."""
        whole_rows = np.ascontiguousarray(self.rows.read()).view(f"V{8 * self.rows.d}")
        return np.unique(whole_rows[:, 0], return_index=True)[1]

    def _support(self, mixture: Mixture) -> Array:
        """How many distinct rows each Gaussian has. One that is a mere point has none."""
        counts = np.bincount(self.labels(mixture)[self.distinct], minlength=len(mixture))
        spreads = np.array([gaussian.total_variance for gaussian in mixture.gaussians])
        return np.where(spreads > 2 * self.rows.d * self.noise_floor, counts, 0)

    def _from_labels(self, labels: Array, q: int) -> Mixture:
        """A Gaussian for the rows of each label that has enough of them."""
        counts = np.bincount(labels[self.distinct])
        kept = np.flatnonzero(counts >= q + SPARE_ROWS)
        parts = [self.filled[labels == k] for k in kept] if len(kept) > 1 else [self.filled]
        spectra = (decompose(Rows(part), CENTRED, q) for part in parts)
        sizes = np.array([len(part) for part in parts])
        return Mixture(sizes / sizes.sum(), tuple(starting_point(each, q) for each in spectra))

    def _best_in_sketch(self, count: int, q: int, earlier: Mixture | None) -> Mixture:
        """Try each start for a few steps in the sketch."""
        small = replace(self, rows=Rows(self.sketch), filled=self.sketch)
        q = max(min(q, _SKETCH_COMPONENTS, small.rows.d - 1), 1)
        starts = self._partitions(count)
        if earlier is not None:
            starts.append(self._one_more(earlier) if len(earlier) < count else self.labels(earlier))
        by_sizes = {tuple(np.sort(np.bincount(labels))): labels for labels in starts}  # no repeats
        mixtures = (small._from_labels(labels, q) for labels in by_sizes.values())
        trials = [small.settle(small.rows, mixture, _TRIAL) for mixture in mixtures]
        best, _ = max(trials, key=lambda trial: (len(trial[0]), trial[1][-1]))
        return best

    def _partitions(self, count: int) -> list[Array]:
        """By k-means, in the rows' own units and whitened, which finds groups along weak axes."""
        leading = self.sketch[:, : _SKETCH_COMPONENTS + count]
        deviations = np.sqrt(leading.var(axis=0) + self.noise_floor)
        spaces = [self.sketch, leading / deviations] * _DRAWS
        rng = np.random.RandomState(self.seed)
        return [k_means(space, self.distinct, count, rng) for space in spaces]

    def _one_more(self, mixture: Mixture) -> Array:
        """The mixture's labels, with a new one for the rows that it explains worst."""
        likelihoods = mixture.over(self.rows, Mixture.log_likelihoods)
        worst = likelihoods < np.quantile(likelihoods, 0.5 / (len(mixture) + 1))
        return np.where(worst, len(mixture), self.labels(mixture))


def k_means(X: Array, distinct: Array, count: int, rng: np.random.RandomState) -> Array:
    """Labels by Lloyd's method. The farthest 1% of rows get no centre, which they would waste."""
    usual = X[distinct[is_inlier(squared_norms(X[distinct]), multiple=1)]]
    centres, _ = kmeans_plusplus(usual, min(count, len(usual)), random_state=rng)
    for _ in range(_LLOYD_STEPS):
        labels = _nearest(centres, usual)
        members = labels == np.unique(labels)[:, None]
        centres = members @ usual / members.sum(axis=1, keepdims=True)
    return _nearest(centres, X)


def _nearest(centres: Array, X: Array) -> Array:
    return np.argmin(squared_norms(centres) - 2 * X @ centres.T, axis=1)
