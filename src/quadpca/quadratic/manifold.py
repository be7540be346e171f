"""A fitted quadratic model at work on checked rows. Light to import: it needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self

import numpy as np

from quadpca._data.devices import beside, placed, to_device, to_host
from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.gaps import fill_gaps, refined
from quadpca.quadratic.guard import Fade, own_gains
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing


@dataclass(frozen=True)
class RowErrors:
    """Each row's squared error over its observed cells, in standardised units, by decoder."""

    mean: Array  # from the mean alone
    pca: Array  # g = 0
    unguarded: Array  # g = 1
    scores_only: Array  # as `inverse_transform` decodes
    guarded: Array  # as `reconstruct` does


@dataclass(frozen=True)
class Manifold:
    """The surface μ + P t + r(t), and where to trust it. Without a decoder it is PCA's plane."""

    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]
    decoder: Annotated[Decoder | None, Key("decoder")] = None
    fade: Annotated[Fade | None, Key("guard")] = None
    curve_fills_gaps: Annotated[bool, Key("curve_fills_gaps")] = False
    preprocessing: Annotated[Preprocessing, Key("preprocessing")] = NO_PREPROCESSING

    @property
    def kind(self) -> str:
        if self.decoder is None:
            return "linear"
        return "dense" if self.decoder.directions is None else "factored"

    @property
    def block_rows(self) -> int:
        rows = block_rows(self.subspace.d, least=32)
        return rows if self.decoder is None else min(max(rows, 128), self.decoder.block_rows)

    def ready(self, X: Array) -> Array:
        """A block as the model sees it: preprocessed, and with any gaps filled."""
        X = self.preprocessing(X)
        return fill_gaps(self, X, self.curve_fills_gaps) if has_gaps(X) else X

    def scores(self, rows: Rows, device: str | None = None) -> Array:
        there, enter = self._on(device, rows)
        T = np.empty((rows.n, self.subspace.q), rows.dtype)
        rows.fill((T,), lambda X, _: (to_host(there.subspace.scores(enter(self.ready(X)))),))
        return T

    def encode(self, rows: Rows, device: str | None = None, refine: int = 0) -> tuple[Array, Array]:
        there, enter = self._on(device, rows)

        def encode(X: Array, _: slice) -> tuple[Array, Array]:
            X = self.ready(X)
            T, gains, _R = there._encode(enter(X))
            return refined(self, X, to_host(T), gains, refine) if refine else (to_host(T), gains)

        outputs = np.empty((rows.n, self.subspace.q), rows.dtype), np.empty(rows.n, rows.dtype)
        rows.fill(outputs, encode, self.block_rows)
        return outputs

    def decode(self, scores: Rows, gains: Array | None, device: str | None = None) -> Array:
        """With `gains` None, each row's gain comes from the fade."""
        there, enter = self._on(device, scores)

        def decode(T: Array, span: slice) -> tuple[Array]:
            g, T = self.faded(T) if gains is None else gains[span], enter(T)
            return (there._assemble(T, g, there.residuals(T) if g.any() else None),)

        out = np.empty((scores.n, self.subspace.d), scores.dtype)
        scores.fill((out,), decode, self.block_rows)
        return out

    def reconstruct(self, rows: Rows, device: str | None = None) -> Array:
        there, enter = self._on(device, rows)
        out = np.empty((rows.n, rows.d), rows.dtype)
        rows.fill(
            (out,),
            lambda X, _: (there._assemble(*there._encode(enter(self.ready(X)))),),
            self.block_rows,
        )
        return out

    def errors(self, rows: Rows) -> RowErrors:
        def measure(X: Array) -> Array:
            seen, X = ~np.isnan(X), self.ready(X)
            T, E = self.subspace.split(X)
            mean, pca = squared_norms(self.subspace.standardise(X) * seen), squared_norms(E * seen)
            R = self.residuals(T)
            if R is None:
                return np.array([mean, pca, pca, pca, pca])
            gains = np.ones(len(X)), self.faded(T), own_gains(E, R, self.subspace.scale)
            with np.errstate(over="ignore", invalid="ignore"):
                after = [
                    np.where(g, squared_norms((E - g[:, None] * R) * seen), pca) for g in gains
                ]
            return np.nan_to_num([mean, pca, *after], nan=np.inf, posinf=np.inf)

        return RowErrors(*np.hstack(list(rows.map(measure, self.block_rows))))

    def faded(self, T: Array) -> Array:
        return np.zeros(len(T)) if self.fade is None else self.fade(self.subspace.t2(T))

    def residuals(self, T: Array) -> Array | None:
        with np.errstate(over="ignore", invalid="ignore"):  # both guards give such a row g = 0
            return None if self.decoder is None else self.decoder(T)

    def _on(self, device: str | None, rows: Rows) -> tuple[Self, Callable[[Array], Array]]:
        """This manifold on a device, and how to bring a block of `rows` there."""
        if device is None:
            return self, np.asarray
        dtype = np.result_type(rows.dtype, self.subspace.components)
        subspace, decoder = (
            placed(self.subspace, device, dtype),
            placed(self.decoder, device, dtype),
        )
        return replace(self, subspace=subspace, decoder=decoder), partial(
            to_device, device=device, dtype=dtype
        )

    def _encode(self, X: Array) -> tuple[Array, Array, Array | None]:
        T, E = self.subspace.split(X)
        R = self.residuals(T)
        return T, np.zeros(len(X)) if R is None else own_gains(E, R, self.subspace.scale), R

    def _assemble(self, T: Array, gains: Array, R: Array | None) -> Array:
        centred = T @ self.subspace.components
        if R is not None:
            g = beside(gains, R, FLOAT32 if R.itemsize == FLOAT32.itemsize else FLOAT64)
            R[g == 0] = 0
            R *= g[:, None]
            centred += R
        return to_host(self.subspace.restore(centred))
