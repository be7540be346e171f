"""A fitted quadratic model, which encodes and decodes checked rows. It imports only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Self, TypeAlias

import numpy as np

from quadpca._data.devices import (
    cast,
    float_of,
    full_precision,
    namespace,
    placed,
    resolve_device,
    to_device,
    to_host,
)
from quadpca._data.rows import Rows, block_rows, has_gaps, spans
from quadpca._data.types import FLOAT64, Array, DType
from quadpca._format.schema import Key
from quadpca._interface import Plane
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.guard import Guard, own_gains
from quadpca.quadratic.nearest import descend, descent_rows
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing

Move: TypeAlias = Callable[[Array], Array]

_FILL_STEPS = 6  # Gauss–Newton steps from the plane's guess, by which it has settled


@dataclass(frozen=True)
class RowErrors:
    """Each row's squared error over its observed cells, in standardised units, by each method."""

    mean: Array  # from the mean alone
    pca: Array  # g = 0
    unguarded: Array  # g = 1
    scores_only: Array  # as `inverse_transform` decodes
    guarded: Array  # as `reconstruct` does


@dataclass(frozen=True)
class Manifold(Plane):
    """The points μ + P t + r(t), and where to trust them. Without a decoder, it is PCA's plane."""

    decoder: Annotated[Decoder | None, Key("decoder")] = None
    guard: Annotated[Guard | None, Key("guard")] = None
    curve_fills_gaps: Annotated[bool, Key("curve_fills_gaps")] = False
    preprocessing: Annotated[Preprocessing, Key("preprocessing")] = NO_PREPROCESSING
    holds_out_runs: Annotated[bool, Key("holds_out_runs")] = False

    @property
    def kind(self) -> str:
        if self.decoder is None:
            return "linear"
        return "dense" if self.decoder.directions is None else "factored"

    @property
    def n_landmarks(self) -> int:
        landmarks = self.decoder and self.decoder.landmarks
        return landmarks.count if landmarks else 0

    @property
    def block_rows(self) -> int:
        """The rows to work on at a time: few enough for the cache, and enough for the weights."""
        rows = block_rows(self.subspace.d, least=32)
        return rows if self.decoder is None else min(max(rows, 128), self.decoder.block_rows)

    def prepare(self, X: Array) -> Array:
        """Return a block as the model sees it: preprocessed, and with any gaps filled."""
        X = self.preprocessing(X)
        return self.fill(X, self.curve_fills_gaps) if has_gaps(X) else X

    def fill(self, X: Array, curved: bool, steps: int = _FILL_STEPS) -> Array:
        """Return X with each gap at its posterior mean under probabilistic PCA.

        If `curved`, each row is also fitted to the manifold. Where that matches the row's observed
        cells better, its gaps move to the manifold, as far as the guard allows.
        """
        subspace, P = self.subspace, self.subspace.components
        gaussian = Gaussian.around(subspace)
        filled = X.copy()
        gappy = np.flatnonzero(np.isnan(X).any(axis=1))
        for span in spans(len(gappy), descent_rows(subspace)):
            rows = gappy[span]
            C = subspace.standardise(X[rows].astype(FLOAT64))
            seen = ~np.isnan(C)
            guess = gaussian.posterior(C).means @ gaussian.W.T
            if curved and self.decoder is not None:
                C[~seen] = 0
                # Σ prior·t² is what the scores' Gaussian adds to the squared error of a fit.
                noise = np.median(self.calibration.decoded_spe) / subspace.d
                noise = max(noise, 1e-9 * gaussian.noise_variance)
                prior = noise * subspace.whitening.astype(FLOAT64) ** 2
                T, points = descend(P, self.decoder, guess @ P.T, C, seen, prior, steps)
                closer = squared_norms((C - points) * seen) < squared_norms((C - guess) * seen)
                guess += (closer * self.guard_gains(T))[:, None] * np.nan_to_num(points - guess)
            filled[rows] = np.where(seen, X[rows], subspace.restore(guess))
        return filled

    def scores(self, rows: Rows, device: str | None = None) -> Array:
        is_plain = device is None and not self.preprocessing
        if is_plain and (T := self.subspace.scores_at_once(rows)) is not None:
            return T

        def score(manifold: Self, X: Array, move: Move, _: slice) -> tuple[Array]:
            return (manifold.subspace.scores(move(self.prepare(X))),)

        T = np.empty((rows.n, self.subspace.q), rows.dtype)
        self._run(score, rows, (T,), device, block_rows(rows.d))
        return T

    def encode(self, rows: Rows, device: str | None = None, refine: int = 0) -> tuple[Array, Array]:
        def encode(manifold: Self, X: Array, move: Move, _: slice) -> tuple[Array, Array]:
            X = self.prepare(X)
            T, gains, _R = manifold.encode_block(move(X))
            return self._refined(X, to_host(T), to_host(gains), refine) if refine else (T, gains)

        T = np.empty((rows.n, self.subspace.q), rows.dtype)
        gains = np.empty(rows.n, rows.dtype)
        self._run(encode, rows, (T, gains), device, self.block_rows)
        return T, gains

    def decode(self, scores: Rows, gains: Array | None, device: str | None = None) -> Array:
        """Return the rebuilt rows. If `gains` is None, the guard chooses them."""

        def decode(manifold: Self, T: Array, move: Move, span: slice) -> tuple[Array]:
            T = move(T)
            if gains is None:
                g, R = manifold.guarded_residuals(T)
            else:
                g = move(gains[span])
                R = manifold.predicted_residuals(T) if g.any() else None
            return (manifold.decode_block(T, g, R),)

        out = np.empty((scores.n, self.subspace.d), scores.dtype)
        self._run(decode, scores, (out,), device, self.block_rows)
        return out

    def reconstruct(self, rows: Rows, device: str | None = None) -> Array:
        def reconstruct(manifold: Self, X: Array, move: Move, _: slice) -> tuple[Array]:
            return (manifold.decode_block(*manifold.encode_block(move(self.prepare(X)))),)

        out = np.empty((rows.n, rows.d), rows.dtype)
        self._run(reconstruct, rows, (out,), device, self.block_rows)
        return out

    def errors(self, rows: Rows) -> RowErrors:
        def measure(X: Array) -> Array:
            gaps = np.nonzero(np.isnan(X)) if has_gaps(X) else None

            def observed(misses: Array) -> Array:
                if gaps is not None:
                    misses[gaps] = 0
                return squared_norms(misses)

            X = self.prepare(X)
            T, E = self.subspace.split(X)
            R = self.predicted_residuals(T)
            row_gains = None if R is None else own_gains(E, R, self.subspace.scale)
            mean, pca = observed(self.subspace.standardise(X)), observed(E)
            if R is None:
                return np.array([mean, pca, pca, pca, pca])
            gains = np.array([np.ones(len(X)), self.guard_gains(T), row_gains], R.dtype)
            with np.errstate(over="ignore", invalid="ignore"):  # r(t) may overflow on a far row
                decoded = [np.where(g, observed(E - g[:, None] * R), pca) for g in gains]
            return np.nan_to_num([mean, pca, *decoded], nan=np.inf, posinf=np.inf)

        return RowErrors(*np.hstack(list(rows.map(measure, self.block_rows))))

    # The next five methods take one block without gaps, as an array or as a torch tensor.

    def encode_block(self, X: Array) -> tuple[Array, Array, Array | None]:
        """Return the scores, each row's own gain, and r(t)."""
        T, E = self.subspace.split(X)
        R = self.predicted_residuals(T)
        if R is None:
            return T, namespace(T).zeros_like(T[:, 0]), None
        return T, own_gains(E, R, self.subspace.scale), R

    def decode_block(self, T: Array, gains: Array, R: Array | None) -> Array:
        """Return μ + P t + g·r, where R holds r(t). This may overwrite R."""
        return self.subspace.restore(self._centred(T, gains, R))

    def guard_gains(self, T: Array) -> Array:
        """Return each row's gain from its scores alone."""
        if self.guard is None or self.decoder is None:
            return namespace(T).zeros_like(T[:, 0])
        return self.guard(T * self.subspace.whitening, self.decoder)[0]

    def guarded_residuals(self, T: Array) -> tuple[Array, Array | None]:
        """Return `guard_gains` and r(t). Where the gain is 0, r is finite but meaningless."""
        if self.guard is None or self.decoder is None:
            return self.guard_gains(T), None
        gains, features = self.guard(T * self.subspace.whitening, self.decoder)
        if features is not None:
            return gains, self.decoder.from_features(features)
        return gains, self.decoder(namespace(T).where(gains[:, None] > 0, T, 0.0))

    def predicted_residuals(self, T: Array) -> Array | None:
        """Return r(t) in standardised units, or None without a decoder."""
        with np.errstate(over="ignore", invalid="ignore"):  # a row that overflows gets g = 0
            return None if self.decoder is None else self.decoder(T)

    def _run(
        self,
        step: Callable[[Self, Array, Move, slice], tuple[Array, ...]],
        rows: Rows,
        outputs: tuple[Array, ...],
        device: str | None,
        size: int,
    ) -> None:
        """Fill `outputs` with what `step` returns for each block of `size` rows.

        `step` is given this manifold as it is on the device, a block on the host, a function that
        moves an array to the device, and the block's place among the rows.
        """
        device = resolve_device(device)
        if device is None:
            rows.fill(outputs, lambda X, span: step(self, X, np.asarray, span), size)
            return
        dtype = np.result_type(rows.dtype, self.subspace.components)
        if (device, dtype) not in self._copies:
            self._copies[device, dtype] = placed(self, device, dtype)
        manifold = self._copies[device, dtype]
        move = partial(to_device, device=device, dtype=dtype)
        with full_precision(device):
            rows.fill(
                outputs, lambda X, span: (*map(to_host, step(manifold, X, move, span)),), size
            )

    @cached_property
    def _copies(self) -> dict[tuple[str, DType], Self]:
        """This manifold on each device that it has run on, so that weights are uploaded once."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}

    def _refined(self, X: Array, T: Array, gains: Array, steps: int) -> tuple[Array, Array]:
        """Move the scores towards the nearest point of the manifold, and return them with gains.

        A row takes its new scores, with a gain of 1, only if its error falls: in standardised
        units and in the user's.
        """
        subspace = self.subspace
        if self.decoder is None:
            return T, gains
        C = subspace.standardise(X.astype(FLOAT64))
        T = T.astype(FLOAT64)
        before = self._centred(T, gains, self.predicted_residuals(T))
        moved, after = np.empty_like(T), np.empty_like(C)
        no_prior = np.zeros(subspace.q)
        for span in spans(len(X), descent_rows(subspace)):
            moved[span], after[span] = descend(
                subspace.components, self.decoder, T[span], C[span], True, no_prior, steps
            )
        closer = np.ones(len(X), bool)
        for unit in [1] if subspace.scale is None else [1, subspace.scale]:
            closer &= squared_norms((C - after) * unit) < squared_norms((C - before) * unit)
        return np.where(closer[:, None], moved, T), np.where(closer, 1, gains)

    def _centred(self, T: Array, gains: Array, R: Array | None) -> Array:
        """Return P t + g·r, in standardised units. This overwrites R."""
        centred = T @ self.subspace.components
        if R is not None:
            g = cast(gains, float_of(R))
            R[g == 0] = 0
            R *= g[:, None]
            centred += R
        return centred
