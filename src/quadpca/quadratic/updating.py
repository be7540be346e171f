"""Let new rows improve a fitted model's decoder, without the old rows."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.folds import LEAST_HELD_OUT, choose_held_out
from quadpca._linalg.regression import Regression, Trial
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard import Fade
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.residuals import Residuals
from quadpca.quadratic.training import Plan, Settings, t2_range


def update(manifold: Manifold, rows: Rows, n_seen: int, settings: Settings) -> Manifold:
    rows, subspace = rows.through(manifold.ready), manifold.subspace
    if manifold.decoder is None:
        decoder, unseen = _first_decoder(manifold, rows, settings)
    else:
        decoder, unseen = _moved(manifold, manifold.decoder, rows, n_seen), None
    if unseen is None:
        unseen = _measure(manifold, rows.sample(LEAST_HELD_OUT))
    calibration = _blend(manifold.calibration, unseen, rows.n / (rows.n + n_seen))
    if decoder is None:
        return replace(manifold, calibration=calibration)
    low, high = t2_range(rows, subspace)
    if manifold.fade is not None:
        low, high = min(low, manifold.fade.knots[1]), max(high, manifold.fade.knots[2])
    return replace(
        manifold, calibration=calibration, decoder=decoder, fade=Fade.fit(calibration, low, high)
    )


def _moved(manifold: Manifold, decoder: Decoder, rows: Rows, n_seen: int) -> Decoder:
    """Ridge-fit a change of the weights to what the decoder misses on the new rows.

    The old rows would resist a change by ΦᵀΦ + αI. Their features are nearly orthonormal, so that
    is taken to be (n + α)·I.
    """
    subspace = manifold.subspace

    def prepare(X: Array) -> tuple[Array, Array]:
        T, E = subspace.split(X)
        E -= decoder(T)
        return T * subspace.whitening, E if decoder.axes is None else E @ decoder.axes.T

    pairs = Pairs(rows, prepare, subspace.q, decoder.weights.shape[1])
    system = build_system(decoder.lift, pairs, Precision.ladder(decoder.weights.dtype)[0])
    change = system.weights(system.solve(max(n_seen + decoder.alpha, system.weakest_alpha))[0])
    return replace(decoder, weights=decoder.weights + change)


def _first_decoder(
    manifold: Manifold, rows: Rows, settings: Settings
) -> tuple[Decoder | None, Calibration | None]:
    """For a model that is PCA so far: a decoder, if the new rows alone support one."""
    subspace = manifold.subspace
    held_out = choose_held_out(rows, subspace, None)
    if not held_out or settings.alpha == np.inf or subspace.q == subspace.d:
        return None, None
    residuals, test = Residuals(subspace), rows.take(held_out[0][:4000])
    trial = Trial.of(residuals.pairs(rows.without(held_out[0])), test)
    plan, dtype = Plan(settings, subspace.q, rows.n, subspace.d), subspace.components.dtype
    regression = Regression([trial], plan.make_lift, dtype, settings.alpha)
    if not regression.helps:
        return None, None
    decoder = residuals.decoder(*regression.first_fit(), regression.alpha)
    return decoder, _measure(replace(manifold, decoder=decoder), test)


def _measure(manifold: Manifold, X: Array) -> Calibration:
    T, E = manifold.subspace.split(X)
    R = manifold.residuals(T)
    missed = E if R is None else E - np.nan_to_num(manifold.faded(T)[:, None] * R)
    return Calibration(manifold.subspace.t2(T), squared_norms(E), squared_norms(missed))


def _blend(old: Calibration, new: Calibration, share: float) -> Calibration:
    """Held-out rows of both, in proportion to the rows that each stands for."""
    total = max(len(old.t2), min(len(old.t2) + len(new.t2), LEAST_HELD_OUT))
    taken = min(round(share * total), len(new.t2))
    kept = min(total - taken, len(old.t2), int(np.ceil(taken / share)) if taken else total)
    rng = np.random.default_rng(len(new.t2))
    before, after = (
        np.sort(rng.choice(len(c.t2), k, replace=False)) for c, k in ((old, kept), (new, taken))
    )
    parts = zip(vars(old).values(), vars(new).values(), strict=True)
    return Calibration(*(np.append(a[before], b[after]) for a, b in parts))
