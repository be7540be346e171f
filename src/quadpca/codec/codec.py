"""Rows to a fixed number of bytes, and back."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_choice, check_count, is_count
from quadpca._data.inputs import Input, as_rows, column_names
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, write_model
from quadpca._format.schema import array_bytes, from_record
from quadpca.codec.encoder import encode
from quadpca.codec.frame import METRICS
from quadpca.codec.scheme import Scheme

if TYPE_CHECKING:
    from quadpca.codec.training import Fitted, Trainer
    from quadpca.quadratic.manifold import Manifold

LEAST_BYTES = 8
LEAST_ROWS = 100
MOST_COLUMNS = 4096


class Codec:
    """Store each vector in exactly `n_bytes`.

    A row is coded as its nearest centroid and a trellis-coded residual on the principal axes.
    A quadratic predicts the later axes from the earlier ones, so that only its miss needs bits.

    Parameters
    ----------
    n_bytes : int
        From 8 to one byte a column.
    metric : "cosine", "dot" or "l2"
        How the vectors will be compared. Under cosine, their lengths are not stored.
    max_model_bytes : int or None
        A bound on `model_bytes_`.
    predict : bool
        False leaves the quadratic out: a little more error, and faster encoding and search.

    Attributes
    ----------
    model_bytes_ : int
    held_out_error_ : float
        The mean squared distance from a held-out row to its decoded code.
    n_clusters_, n_coded_axes_, n_predictor_inputs_ : int
        The structure that the fit settled on. The last is 0 without a predictor.
    """

    def __init__(
        self,
        n_bytes: int,
        *,
        metric: Literal["cosine", "dot", "l2"] = "cosine",
        max_model_bytes: int | None = None,
        predict: bool = True,
    ) -> None:
        self.n_bytes = n_bytes
        self.metric = metric
        self.max_model_bytes = max_model_bytes
        self.predict = predict

    def fit(self, X: Input, corpus_size: int | None = None) -> Self:
        """Fit on at least 100 rows. Of a large X, up to 200,000 are drawn from all over it.

        With `corpus_size`, the number of rows that will be stored, the model grows only while its
        bytes lower the error more than they would if spent on the codes.
        """
        rows = as_rows(X)
        self._check(rows)
        from quadpca.codec.training import Trainer  # SciPy is slow to import, and only fits need it

        trainer, bound = Trainer(rows, self.metric), self.max_model_bytes or np.inf
        if corpus_size is None:
            fitted = trainer.fit(self.n_bytes, self.predict, bound)
        else:
            check_count("corpus_size", corpus_size)
            fitted = self._fit_for_corpus(trainer, corpus_size, bound)
        return self._adopt(fitted.scheme, fitted.error, rows.n, column_names(X))

    def encode(self, X: Input) -> Array:
        """Codes of type uint8 and shape (n, n_bytes)."""
        scheme, rows = self.scheme, self.rows(X)
        codes = np.empty((rows.n, scheme.n_bytes), np.uint8)
        rows.fill(
            (codes,),
            lambda block, _: (encode(scheme, block, whole=False).codes,),
            scheme.block_rows,
        )
        return codes

    def decode(self, codes: ArrayLike) -> Array:
        """The least-squares estimate of each row; under cosine, of the row at unit length.

        The result is float32, unless that is too coarse for data so far from the origin.
        """
        scheme, codes = self.scheme, np.atleast_2d(np.asarray(codes))
        if codes.dtype != np.uint8 or codes.shape[1:] != (scheme.n_bytes,):
            raise ValueError(
                f"codes has shape {codes.shape} and type {codes.dtype}, but this codec writes rows "
                f"of {scheme.n_bytes} uint8. Give codes from its encode."
            )
        X = np.empty((len(codes), self.n_features_in_), scheme.frame.dtype)

        def decode(_: Array, span: slice) -> tuple[Array]:
            return (scheme.decode(np.ascontiguousarray(codes[span])),)

        Rows(codes[:, :1]).fill((X,), decode, scheme.block_rows)
        return X

    def save(self, path: PathLike) -> None:
        """Write the fitted codec to one file, atomically. `quadpca.load` reads it back."""
        write_model(path, "Codec", self._state(), self._fingerprint)

    @property
    def scheme(self) -> Scheme:
        if not hasattr(self, "_scheme"):
            raise ValueError("This Codec is not fitted yet. Call fit first.")
        return self._scheme

    def rows(self, X: Input, name: str = "X") -> Rows:
        return as_rows(X, len(self.scheme.frame.mean), name, self.feature_names_in_)

    def __repr__(self) -> str:
        return f"Codec({', '.join(f'{k}={v!r}' for k, v in self._parameters().items())})"

    def _check(self, rows: Rows) -> None:
        check_choice("metric", self.metric, METRICS)
        if self.max_model_bytes is not None:
            check_count("max_model_bytes", self.max_model_bytes)
        if not 1 <= rows.d <= MOST_COLUMNS:
            raise ValueError(
                f"X has {rows.d:,} columns, and a codec takes from 1 to {MOST_COLUMNS:,}. "
                "Reduce wider data with QuadraticPCA first."
            )
        most = max(rows.d, LEAST_BYTES)
        if not is_count(self.n_bytes) or not LEAST_BYTES <= self.n_bytes <= most:
            raise ValueError(
                f"n_bytes={self.n_bytes!r} is not valid. "
                f"For {rows.d} columns, give a whole number from {LEAST_BYTES} to {most}."
            )
        if rows.n < LEAST_ROWS:
            raise ValueError(
                f"X has {rows.n} rows, and a codec needs at least {LEAST_ROWS}. Give more rows."
            )

    def _fit_for_corpus(self, trainer: "Trainer", corpus_size: int, bound: float) -> "Fitted":
        def cost(fitted: "Fitted") -> float:
            spread_over_rows = array_bytes(fitted.scheme) / corpus_size
            return float(np.log(fitted.error + 1e-300) + fitted.byte_worth * spread_over_rows)

        best = None
        for share in (1 / 64, 1 / 16, 1 / 4, 1):
            allowed = trainer.axes_bytes(self.n_bytes) + share * corpus_size * self.n_bytes
            fitted = trainer.fit(self.n_bytes, self.predict, min(allowed, bound))
            if best is not None and cost(fitted) > cost(best):
                break
            best = fitted
            if allowed >= bound or fitted.unbounded:
                break
        assert best is not None
        return best

    def _adopt(self, scheme: Scheme, error: float, n: int, names: list[str] | None) -> Self:
        self._scheme, self.held_out_error_, self.n_samples_ = scheme, error, n
        self._fingerprint: str | None = None
        self.n_features_in_, self.feature_names_in_ = len(scheme.frame.mean), names
        self.model_bytes_, self.calibration_ = array_bytes(scheme), scheme.calibration
        self.n_clusters_, self.n_coded_axes_ = scheme.header.n_clusters, scheme.coded
        self.n_predictor_inputs_ = 0 if scheme.predictor is None else scheme.predictor.q
        return self

    def _as_manifold(self) -> "Manifold":
        from quadpca.quadratic.manifold import Manifold
        from quadpca.quadratic.preprocessing import Preprocessing

        held_out = self.scheme.calibration
        return Manifold(
            self.scheme.subspace,
            replace(held_out, decoded_spe=held_out.spe),
            preprocessing=Preprocessing(unit_length=self.metric == "cosine"),
        )

    def _parameters(self) -> dict[str, Any]:
        names = ("n_bytes", "metric", "max_model_bytes", "predict")
        return {name: getattr(self, name) for name in names}

    def _state(self) -> dict[str, Any]:
        return {
            "coding": self.scheme,
            "parameters": self._parameters(),
            "held_out_error": self.held_out_error_,
            "n_samples": self.n_samples_,
            "n_features": self.n_features_in_,
            "feature_names": self.feature_names_in_,
        }

    @classmethod
    def _from_file(cls, file: ModelFile) -> Self:
        state = file.state
        codec = cls(**state["parameters"])._adopt(
            from_record(Scheme, state["coding"]),
            *(state[key] for key in ("held_out_error", "n_samples", "feature_names")),
        )
        codec._fingerprint = file.fingerprint
        return codec
