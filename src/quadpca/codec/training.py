"""Fit a codec: axes, clusters, bits, the predictor, and then the settings of search."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr
from scipy.optimize import isotonic_regression

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import choose_held_out
from quadpca._linalg.spectrum import eigenpairs
from quadpca._linalg.subspace import Subspace, orient, squared_norms, unit_rows
from quadpca._linalg.sums import Scatter
from quadpca.codec.clusters import fit_clusters, nearest
from quadpca.codec.encoder import encode_coordinates, row_scales
from quadpca.codec.frame import Frame
from quadpca.codec.header import OUTSIDE, Header
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.prediction import Plan, plan_with_head
from quadpca.codec.scheme import Predictor, Scheme, Tuning
from quadpca.codec.sizes import CALIBRATION_ROWS, Sizes, choose_sizes
from quadpca.codec.tuning import tune

_SAMPLE_VALUES = 2**26
_SAMPLE_ROWS = (20_000, 200_000)
_MOST_HELD_OUT = 4000
_PREDICTED_MODES = 10
_WORTHWHILE = 0.02
MOST_CODEBOOKS = 0


@dataclass(frozen=True)
class Fitted:
    scheme: Scheme
    error: float  # held-out and squared, in the rows' own units
    byte_worth: float  # how far one more byte a row would lower the logarithm of that error
    unbounded: bool  # whether more model bytes would change nothing


class Trainer:
    """The part of a fit that does not depend on the code's size: a sample, split and rotated."""

    def __init__(self, rows: Rows, metric: str) -> None:
        for _ in rows.map(len, label="checking"):  # a bad row is named now, sampled or not
            pass
        X = rows.sample(int(np.clip(_SAMPLE_VALUES // rows.d, *_SAMPLE_ROWS)))
        sample = Rows(unit_rows(X)[0] if metric == "cosine" else X)
        mean = sample.sum(lambda X: X.sum(axis=0, dtype=FLOAT64)) / sample.n
        variance = sample.sum(lambda X: squared_norms(X - mean).sum()) / sample.n
        unit = float(np.sqrt(max(variance, 1e-26 * (mean @ mean)))) or 1.0
        frame = Frame(metric, mean, unit, np.empty((0, rows.d), np.float16))
        centred = np.empty((sample.n, rows.d), FLOAT32)
        sample.fill((centred,), lambda X, _: (frame.centre(X),))
        del X, sample

        empty = np.empty(0)
        origin = Subspace(np.zeros(rows.d), None, centred[:0], empty, empty, 1.0)
        folds = choose_held_out(Rows(centred), origin, None)
        held_out = folds[0][:_MOST_HELD_OUT] if folds else np.arange(len(centred) // 5)
        train, test = Rows(centred).without(held_out), centred[held_out]

        # Under dot, the mean is part of every query, so it gets an axis of its own to code finely.
        shared = mean / unit * (metric == "dot")
        axes = orient(_all_axes(train, shared)).astype(np.float16)
        self.frame = replace(frame, stored_axes=axes)
        self._train, self._test = train, test
        self._shared = (self.frame.axes @ shared) ** 2
        self._variances = _variances(test @ self.frame.axes.T, int(metric == "dot"))
        typical = float(self._variances @ self._variances / self._variances.sum())
        # Queries vary more along the leading axes, so errors there weigh more. Near neighbours
        # differ more evenly than rows at large do, hence the low power.
        self._importance = (self._variances / typical) ** 0.25 + np.minimum(
            self._shared / typical, 1e4
        )

    def axes_bytes(self, n_bytes: int) -> int:
        """The size of a model with just the axes that codes of this size can use."""
        return Sizes(self._sizes(n_bytes, False, np.inf).axes, 1, 0).model_bytes(self._train.d)

    def _sizes(self, n_bytes: int, predict: bool, most_bytes: float) -> Sizes:
        coded = np.count_nonzero(allot_bits(self._variances * self._importance, 8 * n_bytes))
        return choose_sizes(self._train.n, self._train.d, int(coded), predict, most_bytes)

    def fit(self, n_bytes: int, predict: bool, most_bytes: float) -> Fitted:
        sizes = self._sizes(n_bytes, predict, most_bytes)
        axes, importance = self.frame.axes[: sizes.axes], self._importance[: sizes.axes]
        Y, test = np.vstack(list(self._train.map(lambda X: X @ axes.T))), self._test @ axes.T
        centroids, labels, own_centres = fit_clusters(Y, sizes.clusters)
        centroids = centroids.astype(np.float16)
        centres = centroids.astype(FLOAT32)[nearest(test, centroids.astype(FLOAT32))]
        bits = 8 * n_bytes - Header.bits_for(len(centroids))
        books = np.empty((MOST_CODEBOOKS, 64, sizes.axes), np.float16)
        for book in books:
            book[:], _, own = fit_clusters(Y - own_centres, len(book))
            own_centres += own
            centres += book[nearest(test - centres, book.astype(FLOAT32))]
            bits -= 6
        spreads, scales = _spreads(test - centres, importance, bits, int(self._shared.any()))

        # Code the held-out rows under each plan. A predictor must earn the time that it costs.
        linear, trials = Plan(allot_bits(spreads**2 * importance, bits), spreads, None), []
        for q in (0, *sizes.heads()):
            plan = (
                plan_with_head(q, linear, importance, (Y, own_centres), (test, centres))
                if q
                else linear
            )
            if plan is not None:
                scheme, order = self._assemble(n_bytes, plan, centroids, spreads, scales)
                if len(books):
                    weights = np.ones(sizes.axes, FLOAT32)
                    stored = books.take(order, axis=2)
                    scheme = replace(scheme, stored_codebooks=stored, beam_weights=weights)
                rows = np.ascontiguousarray(test[:, order])
                coded = encode_coordinates(scheme, rows)
                loss = np.sum(coded.misses(rows) ** 2 @ importance[order]) * (
                    1 + _WORTHWHILE * (q > 0)
                )
                trials.append((loss, plan, scheme, order, rows, coded))
        _, plan, scheme, order, test, coded = min(trials, key=lambda trial: trial[0])
        del own_centres, trials

        personal = (self._variances / (self._variances + self._shared))[order[: scheme.coded]]
        scheme = tune(scheme, Y.take(order, axis=1), labels, test, coded, personal)
        calibration = _calibrate(scheme, self._test[:CALIBRATION_ROWS])
        uncoded = float(np.sum(self._variances[sizes.axes :]))
        variances = plan.misses**2
        now, larger = (
            variances @ ERRORS[allot_bits(variances, bits + b)] + uncoded for b in (0, 8)
        )
        return Fitted(
            replace(scheme, calibration=calibration),
            float(squared_norms(coded.misses(test)).mean() + uncoded) * self.frame.unit**2,
            float(np.log(now / larger)),
            sizes == self._sizes(n_bytes, predict, np.inf),
        )

    def _assemble(
        self, n_bytes: int, plan: Plan, centroids: Array, spreads: Array, scales: Array
    ) -> tuple[Scheme, Array]:
        """A scheme that can code but is not yet tuned, and the order that it gives the axes.

        The tail goes in order of rate, so that the coded axes come first, in long runs.
        """
        predictor, order = plan.predictor, np.arange(len(spreads))
        q = 0 if predictor is None else predictor.q
        order[q:] = q + np.argsort(-plan.rates[q:].astype(int), kind="stable")
        if predictor is not None:
            weights = predictor.stored_weights.take(order[q:] - q, axis=1)
            predictor = Predictor(predictor.whitening, weights)
        coded, empty = order[: np.count_nonzero(plan.rates)], np.empty(0, FLOAT32)
        unpredicted = scales * np.sqrt(np.mean((spreads / plan.misses)[coded] ** 2))
        return Scheme(
            n_bytes=n_bytes,
            frame=replace(self.frame, stored_axes=self.frame.stored_axes[order]),
            header=_header(len(centroids), scales, unpredicted, predictor is not None),
            stored_centroids=centroids.take(order, axis=1),
            rates=plan.rates[coded],
            spreads=spreads[coded].astype(FLOAT32),
            misses=plan.misses[coded].astype(FLOAT32),
            importance=self._importance[coded].astype(FLOAT32),
            variances=self._variances[order[: q or (len(coded) + 1) // 2]].astype(FLOAT32),
            predictor=predictor,
            tuning=Tuning(empty, empty, empty),
            calibration=Calibration(empty, empty, empty),
        ), order


def _all_axes(rows: Rows, shared: Array) -> Array:
    """The d eigenvectors of the rows' covariance plus shared·sharedᵀ, largest first."""
    if 2 * rows.n > rows.d:
        matrix = Scatter.over(rows, FLOAT32).matrix / rows.n + np.outer(shared, shared)
        return eigenpairs(matrix, FLOAT32)[1]
    X = np.vstack([rows.read(), rows.n**0.5 * shared])
    spanned = X.T @ eigenpairs(X @ X.T)[1].T
    return qr((spanned / (np.abs(spanned).max() or 1)).astype(FLOAT32))[0].T


def _variances(test: Array, exempt: int) -> Array:
    """Each axis's variance on held-out rows, which unlike the eigenvalues is not flattered.

    From few rows it is noisy, and is smoothed into a falling sequence after the first `exempt`.
    """
    variances = squared_norms(test.T) / len(test)
    if len(test) < 500:
        variances[exempt:] = isotonic_regression(variances[exempt:], increasing=False).x
    return np.maximum(variances, 1e-14 * max(variances.max(), 1e-6))


def _spreads(offsets: Array, importance: Array, bits: int, exempt: int) -> tuple[Array, Array]:
    """Each axis's deviation once the rows' own scales are taken out, and those scales."""
    spreads, scales = np.sqrt(_variances(offsets, exempt)), np.ones(len(offsets))
    for _ in range(2):
        coded = allot_bits(spreads**2 * importance, bits) > 0
        scales = np.maximum(row_scales(offsets[:, coded], spreads[coded]), 1e-3)
        spreads = np.sqrt(_variances(offsets / scales[:, None], exempt))
    return spreads, scales


def _header(n_clusters: int, scales: Array, unpredicted: Array, predicting: bool) -> Header:
    """Scales for the familiar rows, and wider ones, without prediction, for unfamiliar rows."""

    def ladder(scales: Array, count: int, headroom: float) -> Array:
        low, middle, high = np.quantile(scales, (0.02, 0.5, 0.998))
        return np.geomspace(np.clip(low, middle / 5, middle / 1.2), high * headroom, count)

    predicted = _PREDICTED_MODES * predicting
    ladders = [ladder(scales, predicted, 1.15), ladder(unpredicted, OUTSIDE - predicted, 1.8)]
    return Header(n_clusters, np.concatenate(ladders).astype(FLOAT32), predicted)


def _calibrate(scheme: Scheme, centred: Array) -> Calibration:
    frame, subspace = scheme.frame, scheme.subspace
    T, E = subspace.split(centred.astype(FLOAT64) * frame.unit + frame.mean)
    before, after = scheme.tail_errors(centred @ frame.axes.T)
    spe = squared_norms(E)
    return Calibration(subspace.t2(T), spe, spe * (after + 1e-30) / (before + 1e-30))
