"""Where EM starts for a mixture, and what keeps it from ending on a few identical rows.

The likelihood grows without bound as a Gaussian shrinks onto a few rows. So the aim is not the
likeliest mixture, but the likeliest of those in which every Gaussian rests on enough rows.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.spectrum import CENTRED
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian, least_noise
from quadpca.gaussian.em import Stopping, converge, converge_one, starting_point
from quadpca.gaussian.mixture import Mixture

SPARE_ROWS = 10  # q + 1 rows lie exactly on a plane, so a Gaussian needs more to measure its noise
# For speed, starts are compared on few rows, few axes and few components, after few steps of EM.
_SKETCH_ROWS = 4000
_SKETCH_AXES = 32
_SKETCH_COMPONENTS = 8
_SKETCH_STEPS = Stopping(max_iter=12, tol=1e-3)  # on iris, the best start is still behind after 5
_K_MEANS_STARTS = 4
_K_MEANS_STEPS = 8  # EM refines the clusters, so they need not have settled


@dataclass(frozen=True)
class MixtureSample:
    """Rows in memory, in each of the forms that starting a mixture needs."""

    rows: Rows  # with their gaps
    filled: Array  # with the gaps filled by a single Gaussian
    sketch: Array  # the scores of `filled` on its leading principal axes
    noise_floor: float  # for every Gaussian of the mixture
    seed: int

    @classmethod
    def of(cls, X: Array, single: Gaussian, seed: int) -> Self:
        """The sample of the rows X, to which the Gaussian `single` was fitted."""
        rows = Rows(X.astype(FLOAT64), allow_nan=True)
        filled = Mixture.of(single).over(rows, Mixture.impute)
        n_axes = min(_SKETCH_AXES, *X.shape)
        sketch = decompose(Rows(filled), CENTRED, n_axes).subspace(n_axes).scores(filled)
        # The deviation of a Gaussian's noise may be as little as a thousandth of the single one's.
        floor = max(1e-6 * single.noise_variance, least_noise(single.total_variance))
        return cls(rows, filled, sketch, floor, seed)

    def take(self, numbers: Array) -> Self:
        rows = Rows(self.rows.take(numbers), allow_nan=True)
        return replace(self, rows=rows, filled=self.filled[numbers], sketch=self.sketch[numbers])

    def labels(self, mixture: Mixture) -> Array:
        return mixture.over(self.rows, Mixture.labels)

    @cached_property
    def distinct(self) -> Array:
        """The numbers of the rows that are left when duplicates are dropped."""
        as_bytes = np.ascontiguousarray(self.rows.read()).view(f"V{8 * self.rows.d}")
        return np.unique(as_bytes[:, 0], return_index=True)[1]

    def start(self, n_gaussians: int, q: int, earlier: Mixture | None) -> Mixture:
        """A start of at most `n_gaussians`, from the best of several clusterings of the rows.

        `earlier` is a mixture of that size or less, fitted to similar rows. If given, it supplies
        one of the clusterings.
        """
        if n_gaussians == 1:
            return self.from_labels(np.zeros(self.rows.n, int), q)
        few = self.take(self.rows.sample_numbers(_SKETCH_ROWS, self.seed))
        sketched = few._best_in_sketch(n_gaussians, q, earlier)
        return self.from_labels(sketched.over(Rows(self.sketch), Mixture.labels), q)

    def settle(self, rows: Rows, mixture: Mixture, stopping: Stopping) -> tuple[Mixture, Array]:
        """`converge` on `rows`. A Gaussian that collapses is dropped, and EM goes on without it."""
        while True:
            mixture, log_likelihoods = converge(rows, mixture, stopping, self.noise_floor)
            support = self._support(mixture)
            if len(mixture) == 1 or support.min() >= mixture.q + SPARE_ROWS:
                return mixture, log_likelihoods
            mixture = mixture.only(np.argsort(support)[1:])

    def clusterings(self, n_clusters: int, count: int) -> list[Array]:
        """The rows' labels from each of `count` runs of k-means.

        Every second run is on whitened scores, where groups that differ along weak axes stand out.
        """
        leading = self.sketch[:, : n_clusters + _SKETCH_COMPONENTS]
        spaces = self.sketch, leading / np.sqrt(leading.var(axis=0) + self.noise_floor)
        rng = np.random.RandomState(self.seed)
        return [self._k_means(spaces[i % 2], n_clusters, rng) for i in range(count)]

    def _k_means(self, X: Array, n_clusters: int, rng: np.random.RandomState) -> Array:
        """The rows' labels. Duplicates and the farthest rows would waste centres, and get none."""
        distinct = X[self.distinct]
        inliers = distinct[is_inlier(squared_norms(distinct), multiple=1)]
        k_means = KMeans(min(n_clusters, len(inliers)), max_iter=_K_MEANS_STEPS, random_state=rng)
        # It warns of centres that end up without rows, which simply get no Gaussian.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return k_means.fit(inliers).predict(X)

    def _support(self, mixture: Mixture) -> Array:
        """How many distinct rows each Gaussian has, or 0 if it has shrunk to the noise floor."""
        counts = np.bincount(self.labels(mixture)[self.distinct], minlength=len(mixture))
        spreads = np.array([gaussian.total_variance for gaussian in mixture.gaussians])
        return np.where(spreads > 2 * self.rows.d * self.noise_floor, counts, 0)

    def from_labels(self, labels: Array, q: int, steps: Stopping | None = None) -> Mixture:
        """A mixture with a Gaussian for each cluster that has enough distinct rows.

        Each is the closed form for its cluster's filled rows, followed by any `steps` of EM on that
        cluster alone.
        """
        kept = np.flatnonzero(np.bincount(labels[self.distinct]) >= q + SPARE_ROWS)
        parts = [self.take(np.flatnonzero(labels == k)) for k in kept] if len(kept) > 1 else [self]

        def fit(part: Self) -> Gaussian:
            start = starting_point(decompose(Rows(part.filled), CENTRED, q), q)
            return converge_one(part.rows, start, steps, self.noise_floor)[0] if steps else start

        sizes = np.array([part.rows.n for part in parts])
        return Mixture(sizes / sizes.sum(), tuple(map(fit, parts)))

    def _best_in_sketch(self, n_gaussians: int, q: int, earlier: Mixture | None) -> Mixture:
        """The best mixture of the sketch's rows, after a few steps of EM from each clustering.

        The best has the most Gaussians left, and then the highest likelihood.
        """
        small = replace(self, rows=Rows(self.sketch), filled=self.sketch)
        q = max(min(q, _SKETCH_COMPONENTS, small.rows.d - 1), 1)
        clusterings = self.clusterings(n_gaussians, _K_MEANS_STARTS)
        if earlier is not None:
            has_room = len(earlier) < n_gaussians
            clusterings.append(self._one_more(earlier) if has_room else self.labels(earlier))
        # Clusterings whose clusters have the same sizes are taken to be the same.
        by_sizes = {tuple(np.sort(np.bincount(labels))): labels for labels in clusterings}
        starts = (small.from_labels(labels, q) for labels in by_sizes.values())
        fits = [small.settle(small.rows, start, _SKETCH_STEPS) for start in starts]
        ranks = [(len(mixture), log_likelihoods[-1]) for mixture, log_likelihoods in fits]
        return fits[ranks.index(max(ranks))][0]

    def _one_more(self, mixture: Mixture) -> Array:
        """The mixture's labels, with a new label for the rows that it explains worst.

        The new cluster has half the average size.
        """
        likelihoods = mixture.over(self.rows, Mixture.log_likelihoods)
        worst = likelihoods < np.quantile(likelihoods, 0.5 / (len(mixture) + 1))
        return np.where(worst, len(mixture), self.labels(mixture))
