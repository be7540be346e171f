"""Let new rows improve a fitted model's decoder, without the old rows."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import LEAST_HELD_OUT, choose_held_out
from quadpca._linalg.regression import Regression, TrainTestSplit
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import SolverPrecision
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard_fitting import fit_guard, t2_knots, t2_range
from quadpca.quadratic.leverage import Leverage
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING
from quadpca.quadratic.residuals import Residuals
from quadpca.quadratic.settings import DecoderSize, Settings


def update(manifold: Manifold, rows: Rows, n_seen: int, settings: Settings) -> Manifold:
    """Return `manifold`, which has learned from `n_seen` rows, improved by the new `rows`."""
    rows = rows.through(manifold.prepare)
    subspace, decoder, guard = manifold.subspace, manifold.decoder, manifold.guard
    if decoder is None and (curved := _with_first_decoder(manifold, rows, settings)):
        return curved

    # The model has not seen the new rows yet, so they count as held out.
    unseen = _measure(manifold, Rows(rows.sample(LEAST_HELD_OUT, settings.seed)))
    rng = np.random.default_rng([settings.seed, n_seen])
    calibration = _blend(manifold.calibration, unseen, rows.n / (rows.n + n_seen), rng)
    if decoder is None or guard is None:
        return replace(manifold, calibration=calibration)

    extremes = [*t2_range(rows, subspace), *guard.training_range]
    return replace(
        manifold,
        calibration=calibration,
        decoder=_updated_decoder(subspace, decoder, guard.leverage, rows, n_seen),
        guard=replace(guard, knots=t2_knots(calibration, min(extremes), max(extremes))),
    )


def _updated_decoder(
    subspace: Subspace, decoder: Decoder, leverage: Leverage | None, rows: Rows, n_seen: int
) -> Decoder:
    """Return the decoder after a ridge fit of a change in its weights to its errors on new rows.

    The old rows would resist a change by ΦᵀΦ + αI. Their features are nearly orthonormal, so that
    is taken to be (n + α)·I. Landmarks' features are far from that, so their weights stay.
    """

    def prepare(X: Array) -> tuple[Array, Array]:
        T, E = subspace.split(X)
        Z = T * subspace.whitening
        features = decoder.features(Z)
        E -= decoder.from_features(features)
        if leverage is not None:  # fitting the huge errors beside the old paths would spoil those
            E *= leverage(features)[:, None]
        return Z, E if decoder.axes is None else E @ decoder.axes.T

    pairs = Pairs(rows, prepare, subspace.q, decoder.weights.shape[1])
    system = build_system(
        decoder.quadratic, pairs, SolverPrecision.ladder(decoder.weights.dtype)[0]
    )
    change = system.weights_at(max(n_seen + decoder.alpha, system.weakest_alpha))
    weights = decoder.weights.copy()
    weights[: len(change)] += change
    return replace(decoder, weights=weights)


def _with_first_decoder(plane: Manifold, rows: Rows, settings: Settings) -> Manifold | None:
    """Return a linear model with a decoder added, or None if the new rows do not support one."""
    subspace = plane.subspace
    folds = choose_held_out(rows, subspace, None, seed=settings.seed)
    if not folds or settings.alpha == np.inf or subspace.q == subspace.d:
        return None
    held_out = folds[0]
    residuals = Residuals(subspace)
    split = TrainTestSplit.of(
        residuals.pairs(rows.without(held_out)), rows.subset_in_memory(held_out)
    )
    size = DecoderSize(settings, subspace.q, rows.n, subspace.d)
    regression = Regression(
        [split], [size.make_lift(split.train)], subspace.components.dtype, settings.alpha
    )
    if not regression.helps:
        return None
    decoder = residuals.decoder(*regression.first_fit(), regression.alpha)
    linear = _measure(plane, rows.subset(held_out))
    calibration = replace(linear, decoded_spe=linear.spe * regression.ratios)
    guard = fit_guard(rows, subspace, decoder, calibration, [held_out], settings.seed)
    return replace(plane, calibration=calibration, decoder=decoder, guard=guard)


def _measure(manifold: Manifold, prepared: Rows) -> Calibration:
    """Return the T² and the errors of rows that have been through `Manifold.prepare`."""
    manifold = replace(manifold, preprocessing=NO_PREPROCESSING)
    errors = manifold.errors(prepared)
    return Calibration(
        manifold.subspace.t2(manifold.scores(prepared)), errors.pca, errors.scores_only
    )


def _blend(
    old: Calibration, new: Calibration, share: float, rng: np.random.Generator
) -> Calibration:
    """Return a sample of the held-out rows of both, of which about `share` are `new`."""
    total = max(len(old.t2), min(len(old.t2) + len(new.t2), LEAST_HELD_OUT))
    taken = min(round(share * total), len(new.t2))
    kept = min(total - taken, len(old.t2), int(np.ceil(taken / share)) if taken else total)
    before = np.sort(rng.choice(len(old.t2), kept, replace=False))
    after = np.sort(rng.choice(len(new.t2), taken, replace=False))
    parts = zip(vars(old).values(), vars(new).values(), strict=True)
    return Calibration(*(np.append(a[before], b[after]) for a, b in parts))
