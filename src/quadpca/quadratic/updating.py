"""Let new rows improve a fitted model's decoder, without the old rows."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import LEAST_HELD_OUT, choose_held_out
from quadpca._linalg.regression import Regression, TrainTestSplit
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.subspace import Subspace
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard_fitting import fade_knots, fit_fade, t2_range
from quadpca.quadratic.leverage import Leverage
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING
from quadpca.quadratic.residuals import Residuals
from quadpca.quadratic.settings import DecoderSize, Settings


def update(manifold: Manifold, rows: Rows, n_seen: int, settings: Settings) -> Manifold:
    rows = rows.through(manifold.prepare)
    subspace, decoder, fade = manifold.subspace, manifold.decoder, manifold.fade
    if decoder is None and (curved := _with_first_decoder(manifold, rows, settings)):
        return curved

    # The model has not seen the new rows yet, so they count as held out.
    unseen = _measure(manifold, Rows(rows.sample(LEAST_HELD_OUT, settings.seed)))
    rng = np.random.default_rng([settings.seed, n_seen])
    calibration = _blend(manifold.calibration, unseen, rows.n / (rows.n + n_seen), rng)
    if decoder is None or fade is None:
        return replace(manifold, calibration=calibration)

    t2s = [*t2_range(rows, subspace), *fade.covered]
    return replace(
        manifold,
        calibration=calibration,
        decoder=_moved(subspace, decoder, fade.leverage, rows, n_seen),
        fade=replace(fade, knots=fade_knots(calibration, min(t2s), max(t2s))),
    )


def _moved(
    subspace: Subspace, decoder: Decoder, leverage: Leverage | None, rows: Rows, n_seen: int
) -> Decoder:
    """Ridge-fit a change of the weights to what the decoder misses on the new rows.

    The old rows would resist a change by ΦᵀΦ + αI. Their features are nearly orthonormal, so that
    is taken to be (n + α)·I. Landmarks' features are far from that, so their weights stay.
    """

    def prepare(X: Array) -> tuple[Array, Array]:
        T, E = subspace.split(X)
        Z = T * subspace.whitening
        E -= decoder(T)
        if leverage is not None:  # to chase wild misses off the old paths would spoil those paths
            E *= leverage(Z, decoder.lift)[:, None]
        return Z, E if decoder.axes is None else E @ decoder.axes.T

    pairs = Pairs(rows, prepare, subspace.q, decoder.weights.shape[1])
    system = build_system(decoder.quadratic, pairs, Precision.ladder(decoder.weights.dtype)[0])
    change = system.weights_at(max(n_seen + decoder.alpha, system.weakest_alpha))
    weights = decoder.weights.copy()
    weights[: len(change)] += change
    return replace(decoder, weights=weights)


def _with_first_decoder(plane: Manifold, rows: Rows, settings: Settings) -> Manifold | None:
    """For a model that is PCA so far: with a decoder, if the new rows alone support one."""
    subspace = plane.subspace
    folds = choose_held_out(rows, subspace, None, seed=settings.seed)
    if not folds or settings.alpha == np.inf or subspace.q == subspace.d:
        return None
    held_out = folds[0]
    residuals = Residuals(subspace)
    trial = TrainTestSplit.of(residuals.pairs(rows.without(held_out)), rows.gathered(held_out))
    size = DecoderSize.choose(settings, subspace.q, rows.n, subspace.d)
    regression = Regression(
        [trial], [size.make_lift(trial.train)], subspace.components.dtype, settings.alpha
    )
    if not regression.helps:
        return None
    decoder = residuals.decoder(*regression.first_fit(), regression.alpha)
    linear = _measure(plane, rows.picked(held_out))
    calibration = replace(linear, decoded_spe=linear.spe * regression.ratios)
    fade = fit_fade(rows, subspace, decoder, calibration, [held_out], settings.seed)
    return replace(plane, calibration=calibration, decoder=decoder, fade=fade)


def _measure(manifold: Manifold, ready: Rows) -> Calibration:
    manifold = replace(manifold, preprocessing=NO_PREPROCESSING)
    errors = manifold.errors(ready)
    return Calibration(manifold.subspace.t2(manifold.scores(ready)), errors.pca, errors.scores_only)


def _blend(
    old: Calibration, new: Calibration, share: float, rng: np.random.Generator
) -> Calibration:
    """Held-out rows of both, in proportion to the rows that each stands for."""
    total = max(len(old.t2), min(len(old.t2) + len(new.t2), LEAST_HELD_OUT))
    taken = min(round(share * total), len(new.t2))
    kept = min(total - taken, len(old.t2), int(np.ceil(taken / share)) if taken else total)
    before = np.sort(rng.choice(len(old.t2), kept, replace=False))
    after = np.sort(rng.choice(len(new.t2), taken, replace=False))
    parts = zip(vars(old).values(), vars(new).values(), strict=True)
    return Calibration(*(np.append(a[before], b[after]) for a, b in parts))
