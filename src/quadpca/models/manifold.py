"""A fitted quadratic model at work on checked rows. Light to import: it needs only NumPy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from quadpca._core.calibration import Calibration
from quadpca._core.rows import Rows, block_rows, has_gaps
from quadpca._core.subspace import Subspace
from quadpca._core.types import Array
from quadpca.models.decoder import Decoder
from quadpca.models.gaps import fill_gaps
from quadpca.models.guard import Fade, own_gains
from quadpca.models.preprocessing import NO_PREPROCESSING, Preprocessing


@dataclass(frozen=True)
class Manifold:
    """The surface μ + P t + r(t), and where to trust it. Without a decoder it is PCA's plane."""

    subspace: Subspace
    calibration: Calibration
    decoder: Decoder | None = None
    fade: Fade | None = None
    curve_fills_gaps: bool = False
    preprocessing: Preprocessing = NO_PREPROCESSING

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            Subspace(**state["subspace"]),
            Calibration(**state["calibration"]),
            state["decoder"] and Decoder(**state["decoder"]),
            state["fade"] and Fade(**state["fade"]),
            state["curve_fills_gaps"],
            Preprocessing(**state["preprocessing"]),
        )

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

    def scores(self, rows: Rows) -> Array:
        T = np.empty((rows.n, self.subspace.q), rows.dtype)
        rows.fill((T,), lambda X, _: (self.subspace.scores(self.ready(X)),))
        return T

    def encode(self, rows: Rows) -> tuple[Array, Array]:
        T, gains = np.empty((rows.n, self.subspace.q), rows.dtype), np.empty(rows.n, rows.dtype)
        rows.fill((T, gains), lambda X, _: self._encode(X)[:2], self.block_rows)
        return T, gains

    def decode(self, scores: Rows, gains: Array | None) -> Array:
        """With `gains` None, each row's gain comes from the fade."""

        def decode(T: Array, span: slice) -> tuple[Array]:
            g = self.faded(T) if gains is None else gains[span]
            return (self._assemble(T, g, self.residuals(T) if g.any() else None),)

        out = np.empty((scores.n, self.subspace.d), scores.dtype)
        scores.fill((out,), decode, self.block_rows)
        return out

    def reconstruct(self, rows: Rows) -> Array:
        out = np.empty((rows.n, rows.d), rows.dtype)
        rows.fill((out,), lambda X, _: (self._assemble(*self._encode(X)),), self.block_rows)
        return out

    def _encode(self, X: Array) -> tuple[Array, Array, Array | None]:
        T, E = self.subspace.split(self.ready(X))
        R = self.residuals(T)
        return T, np.zeros(len(X)) if R is None else own_gains(E, R, self.subspace.scale), R

    def faded(self, T: Array) -> Array:
        return np.zeros(len(T)) if self.fade is None else self.fade(self.subspace.t2(T))

    def residuals(self, T: Array) -> Array | None:
        with np.errstate(over="ignore", invalid="ignore"):  # both guards give such a row g = 0
            return None if self.decoder is None else self.decoder(T)

    def _assemble(self, T: Array, gains: Array, R: Array | None) -> Array:
        centred = T @ self.subspace.components
        if R is not None:
            R[gains == 0] = 0
            R *= gains.astype(R.dtype)[:, None]
            centred += R
        return self.subspace.restore(centred)
