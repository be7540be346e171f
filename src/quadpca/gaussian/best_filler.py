"""Choose the number of components by how well the cells of held-out rows are filled.

With gaps, the likelihood is a poor guide: spurious correlations among many columns raise it without
improving the fills.
"""

from dataclasses import dataclass, replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.folds import LEAST_HELD_OUT, choose_held_out
from quadpca._linalg.spectrum import Spectrum
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, condensed, converge_one, least_own_noise, starting_point

_RANKING = Stopping(max_iter=15, tol=1e-3)  # twice the steps choose no better
_HELD_OUT_CELLS = 4000  # a small table is fitted in several folds, so as to test this many
_HELD_OUT_SHARE = 1 / 8  # of the rows of a wide table, in which a few rows have that many cells
_DOUBLING_GAIN = 0.03  # the share of the squared error that twice the components must remove
_LEAST_TRIED = 8  # components: two or four can fill as badly as one, where more fill well
_RESOLUTION = 1 / 8  # of the best q: the error hardly changes over so small a step


@dataclass(frozen=True)
class _FoldFits:
    """A fit of q components for each fold, and how well they fill the held-out cells."""

    gaussians: list[Gaussian]
    error: float  # the mean square, in standardised units
    noise_factor: float  # multiplying the noise by this makes 95% intervals cover 95% of the cells


def best_filler(
    X: Array, groups: Array | None, spectrum: Spectrum, seed: int
) -> tuple[Gaussian, float | Array]:
    """A rough fit with the fewest components that fill about as well as any, and a noise floor.

    `spectrum` is that of X with its gaps at the columns' means. The floor is the noise that the
    held-out cells show. With many components, maximum likelihood would settle far below it, and
    give intervals that are too narrow.
    """
    rows_for_cells = _HELD_OUT_CELLS * len(X) // np.isfinite(X).sum()
    least = int(max(rows_for_cells, min(len(X) * _HELD_OUT_SHARE, LEAST_HELD_OUT), 1))
    held_out = choose_held_out(Rows(X, allow_nan=True), None, groups, least, seed)
    n_train = len(X) - max(map(len, held_out), default=len(X))
    most = min(n_train - 2, X.shape[1] - 1)  # which leaves an axis for the noise
    if most < 2:
        return starting_point(spectrum, 1), least_own_noise(spectrum)

    best = _search(_FillTest(X, held_out, spectrum), most)
    gaussian = best.gaussians[0]
    floor = np.maximum(gaussian.noise_variance * best.noise_factor, least_own_noise(spectrum))
    return replace(gaussian, noise_variance=np.maximum(gaussian.noise_variance, floor)), floor


class _FillTest:
    """Fits each fold's training rows, and fills each cell of its other rows from the rest."""

    def __init__(self, X: Array, held_out: list[Array], spectrum: Spectrum) -> None:
        self._trains = [
            condensed(Rows(np.delete(X, fold, axis=0), allow_nan=True)) for fold in held_out
        ]
        self._tests = [X[fold[:LEAST_HELD_OUT]] for fold in held_out]
        self._spectrum = spectrum
        self._units = 1 if spectrum.scale is None else spectrum.scale

    def grown(self, smaller: _FoldFits | None, q: int) -> _FoldFits:
        """Fits of q components, which start from the fills of `smaller` if those are precise.

        Gaps at the columns' means look like noise. Where the true noise is far lower, as in
        spectra, EM takes hundreds of steps to get from one to the other. Poor fills would make a
        worse start than the means, since they lead EM to a poor local maximum.
        """
        from_means = starting_point(self._spectrum, q)
        if smaller is None or smaller.error > np.mean(from_means.noise_variance / self._units**2):
            return self._fitted([from_means] * len(self._trains))
        starts = []
        for gaussian, train in zip(smaller.gaussians, self._trains, strict=True):
            spectrum = decompose(train.through(gaussian.impute), self._spectrum.standard, q)
            starts.append(Gaussian.most_likely(spectrum.subspace(q), train.n))
        return self._fitted(starts)

    def truncated(self, larger: _FoldFits, q: int) -> _FoldFits:
        """Fits of q components, which start from the leading axes of `larger`."""
        return self._fitted([gaussian.leading(q) for gaussian in larger.gaussians])

    def _fitted(self, starts: list[Gaussian]) -> _FoldFits:
        gaussians = [
            converge_one(train, start, _RANKING, least_own_noise(self._spectrum))[0]
            for start, train in zip(starts, self._trains, strict=True)
        ]
        errors, variances = np.hstack(list(map(Gaussian.leave_one_out, gaussians, self._tests)))
        error = np.nanmean((errors / self._units) ** 2)
        noise_factor = np.nanquantile(errors**2 / variances, 0.95) / 1.96**2
        return _FoldFits(gaussians, float(error), float(noise_factor))


def _search(test: _FillTest, most: int) -> _FoldFits:
    """The fits whose error is least, once each doubling of q has been charged for."""
    fits = {1: test.grown(None, 1)}  # by q

    def best_count() -> int:
        return min(fits, key=lambda q: fits[q].error * (1 + _DOUBLING_GAIN) ** np.log2(q))

    # Double q until that stops helping.
    while (largest := max(fits)) < min(max(2 * best_count(), _LEAST_TRIED), most):
        q = min(2 * largest, most)
        fits[q] = test.grown(fits[largest], q)

    # Then bisect on both sides of the best. A grown fit can miss a weak axis that a larger one has
    # found, so the counts below the best are open to a second try, by truncation.
    settled = {0, largest}
    while True:
        best = best_count()
        below = max(q for q in settled if q < best)
        above = min((q for q in fits if q > best), default=best)
        if max(best - below, above - best) <= max(best * _RESOLUTION, 1):
            return fits[best]
        smaller, larger = (below, best) if best - below >= above - best else (best, above)
        q = (smaller + larger) // 2
        fits[q] = test.truncated(fits[larger], q)
        settled.add(q)
