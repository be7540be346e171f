"""Fit a codec: axes, clusters, bits, the predictor, and then the settings of search."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from quadpca._core.calibration import Calibration
from quadpca._core.folds import choose_held_out
from quadpca._core.lift import Products
from quadpca._core.ridge import Pairs
from quadpca._core.rows import Rows
from quadpca._core.spectrum import eigenpairs
from quadpca._core.subspace import Subspace, orient, squared_norms, unit_rows
from quadpca._core.sums import Scatter
from quadpca._core.types import FLOAT32, FLOAT64, Array
from quadpca.codec.clusters import fit_clusters, nearest
from quadpca.codec.encoder import encode_coordinates, row_scales
from quadpca.codec.frame import Frame
from quadpca.codec.header import OUTSIDE, Header
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.scheme import Predictor, Scheme, Tuning, level_steps
from quadpca.codec.sizes import CALIBRATION_ROWS, Sizes, choose_sizes
from quadpca.codec.trellis import quantise
from quadpca.codec.tuning import tune
from quadpca.models.regression import Regression, Trial

_SAMPLE_VALUES = 2**26
_SAMPLE_ROWS = (20_000, 200_000)
_MOST_HELD_OUT = 4000
_PREDICTED_MODES = 10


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
        mean = sum(sample.map(lambda X: X.sum(axis=0, dtype=FLOAT64))) / sample.n
        variance = sum(sample.map(lambda X: squared_norms(X - mean).sum())) / sample.n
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
        moments = Scatter.over(train, FLOAT32).matrix / train.n + np.outer(shared, shared)
        axes = orient(eigenpairs(moments)[1]).astype(np.float16)
        self.frame = replace(frame, stored_axes=axes)
        self._train, self._test = train, test
        self._shared = (self.frame.axes @ shared) ** 2
        self._variances = _variances(test @ self.frame.axes.T, int(metric == "dot"))
        typical = float(self._variances @ self._variances / self._variances.sum())
        # Queries vary more along the leading axes, so errors there weigh more. Near neighbours
        # differ more evenly than rows at large do, hence the low power.
        self._importance = (self._variances / typical) ** 0.25 + self._shared / typical

    def axes_bytes(self, n_bytes: int) -> int:
        """The size of a model with just the axes that codes of this size can use."""
        return Sizes(self._sizes(n_bytes, False, np.inf).axes, 1, 0).model_bytes(self._train.d)

    def _sizes(self, n_bytes: int, predict: bool, most_bytes: float) -> Sizes:
        coded = np.count_nonzero(allot_bits(self._variances * self._importance, 8 * n_bytes))
        return choose_sizes(self._train.n, self._train.d, int(coded), predict, most_bytes)

    def fit(self, n_bytes: int, predict: bool, most_bytes: float) -> Fitted:
        d = len(self.frame.mean)
        sizes = self._sizes(n_bytes, predict, most_bytes)
        axes = self.frame.axes[: sizes.axes]
        Y = np.vstack(list(self._train.map(lambda X: X @ axes.T)))
        test = self._test @ axes.T
        centroids, labels, own = fit_clusters(Y, sizes.clusters)
        stored_centroids = centroids.astype(np.float16)
        centres = stored_centroids.astype(FLOAT32)[nearest(test, centroids)]

        importance, bits = (
            self._importance[: sizes.axes],
            8 * n_bytes - Header.bits_for(len(centroids)),
        )
        offsets = test - centres
        spreads, scales = _spreads(offsets, importance, bits, int(self._shared.any()))
        order, misses, predictor = np.arange(sizes.axes), spreads, None
        rates = allot_bits(spreads**2 * importance, bits)
        if sizes.head:
            # Bits move to the head once the tail is predicted. This guess decides the head's.
            hoped = np.where(order < sizes.head, 1, 0.8)
            head_rates = allot_bits(spreads**2 * importance * hoped, bits)[: sizes.head]
            head = _Head(np.maximum(head_rates, 1), spreads, np.count_nonzero(rates))
            if found := head.fit_predictor(Y, own, test, centres):
                predictor, left = found
                misses = spreads * np.append(np.ones(sizes.head), left)
                tail_costs = (misses**2 * importance)[sizes.head :]
                tail_rates = allot_bits(tail_costs, bits - int(head.rates.sum()))
                rates = np.append(head.rates, tail_rates)
        del own

        # The tail goes in order of rate, so that the coded axes come first, in long runs.
        q = 0 if predictor is None else predictor.q
        order[q:] = q + np.argsort(-rates[q:].astype(int), kind="stable")
        if predictor is not None:
            predictor = Predictor(predictor.whitening, predictor.stored_weights[:, order[q:] - q])
        first = order[: np.count_nonzero(rates)]
        unpredicted = scales * np.sqrt(np.mean((spreads / misses)[first] ** 2))
        empty = np.empty(0, FLOAT32)
        scheme = Scheme(
            n_bytes,
            replace(self.frame, stored_axes=self.frame.stored_axes[order]),
            _header(len(centroids), scales, unpredicted, predictor is not None),
            np.ascontiguousarray(stored_centroids[:, order]),
            rates[first],
            *(values[first].astype(FLOAT32) for values in (spreads, misses, importance)),
            self._variances[order[: q or (len(first) + 1) // 2]].astype(FLOAT32),
            predictor,
            Tuning(empty, empty, empty),
            Calibration(empty, empty, empty),
        )
        personal = (self._variances / (self._variances + self._shared))[first]
        test = np.ascontiguousarray(test[:, order])
        coded_test = encode_coordinates(scheme, test)
        tuning = tune(scheme, Y[:, order], labels, test, coded_test, personal)

        unseen = np.maximum(squared_norms(self._test) - squared_norms(test), 0) * (len(axes) < d)
        errors = squared_norms(coded_test.misses(test)) + unseen
        calibration = _calibrate(scheme, self._test[:CALIBRATION_ROWS])
        left_over = [misses**2 @ ERRORS[allot_bits(misses**2, bits + more)] for more in (0, 8)]
        return Fitted(
            replace(scheme, tuning=tuning, calibration=calibration),
            float(errors.mean()) * self.frame.unit**2,
            float(np.log((left_over[0] + unseen.mean()) / (left_over[1] + unseen.mean()))),
            sizes == self._sizes(n_bytes, predict, np.inf),
        )


@dataclass(frozen=True)
class _Head:
    """The predictor must learn from the head as it will see it: quantised."""

    rates: Array
    spreads: Array  # of every axis
    coded: int

    def fit_predictor(
        self, Y: Array, centres: Array, test: Array, test_centres: Array
    ) -> tuple[Predictor, Array] | None:
        """The predictor and the share of each tail axis's deviation that it leaves, if it helps."""
        q = len(self.rates)
        pairs = np.empty_like(Y)
        Rows(Y).fill((pairs,), lambda block, span: (self._pairs(block, centres[span]),))
        whitening = (1 / (pairs[:, :q].std(axis=0) + 1e-9)).astype(FLOAT32)

        def split(block: Array) -> tuple[Array, Array]:
            return block[:, :q] * whitening, block[:, q:]

        Z, E = split(self._pairs(test, test_centres))
        trial = Trial(Pairs(Rows(pairs), split, q, E.shape[1]), Z, E)
        regression = Regression([trial], lambda _: Products(q), FLOAT32)
        if not regression.helps or regression.ratios.mean() > 0.98:
            return None
        predictor = Predictor(whitening, regression.first_fit()[1].astype(np.float16))
        after = squared_norms((E - predictor(Z / whitening)).T)
        left = np.sqrt((after + 1e-20) / (squared_norms(E.T) + 1e-20))
        return predictor, np.clip(left, 0.05, 1)

    def _pairs(self, Y: Array, centres: Array) -> Array:
        """The decoded head, beside the tail's offset from its centroid."""
        q, offsets = len(self.rates), Y - centres
        scales = np.maximum(row_scales(offsets, self.spreads[: max(self.coded, q)]), 1e-6)
        steps = level_steps(self.spreads[:q], self.rates)
        row_steps = scales.astype(FLOAT32)[:, None] * steps
        values, rates = offsets[:, :q] / row_steps, self.rates.astype(np.intp)
        states, scratch = np.zeros(len(Y), np.intp), np.zeros((len(Y), 2 * q), np.uint8)
        quantise(values, (steps / steps.max()) ** 2, rates, 0, states, scratch)
        offsets[:, :q] = centres[:, :q] + values * row_steps
        return offsets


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
