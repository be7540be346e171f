"""A fitted codec, without scikit-learn.

scikit-learn takes a second to import. So indexes and commands hold a `FittedCodec`, and the public
`Codec` is an estimator around one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_seed
from quadpca._data.inputs import Input, as_rows
from quadpca._data.parallel import imap
from quadpca._data.rows import Rows, spans
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, write_model
from quadpca._format.schema import array_bytes, from_record
from quadpca._linalg.neighbours import ExactScorer
from quadpca._linalg.subspace import unit_rows
from quadpca.codec.encoder import encode
from quadpca.codec.scheme import Scheme
from quadpca.codec.settings import CodecSettings


@dataclass(frozen=True, eq=False)
class FittedCodec:
    """A scheme and the facts of its fit. `Codec` documents the methods that it passes on."""

    settings: CodecSettings
    scheme: Scheme
    held_out_error: float  # mean squared, in the rows' own units
    n_samples: int
    feature_names: list[str] | None = None
    fingerprint: str | None = None  # of the file that it was read from, if any

    @classmethod
    def fit(
        cls,
        settings: CodecSettings,
        rows: Rows,
        feature_names: list[str] | None = None,
        corpus_size: int | None = None,
    ) -> Self:
        seed = check_seed(settings.random_state)
        settings.check(rows.d)
        if rows.n < 2:
            raise ValueError(f"X has {rows.n} sample, and a fit needs at least 2. Give more rows.")
        # SciPy is slow to import, and only a fit needs it.
        from quadpca.codec.training import fit_scheme

        scheme, error = fit_scheme(rows, settings, seed, corpus_size)
        return cls(settings.storable(), scheme, error, rows.n, feature_names)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        state = file.state
        return cls(
            CodecSettings(**state["parameters"]),
            from_record(Scheme, state["coding"]),
            state["held_out_error"],
            state["n_samples"],
            state["feature_names"],
            file.fingerprint,
        )

    def save(self, path: PathLike) -> None:
        state = {
            "coding": self.scheme,
            "parameters": vars(self.settings),
            "held_out_error": self.held_out_error,
            "n_samples": self.n_samples,
            "n_features": self.n_features,
            "feature_names": self.feature_names,
        }
        write_model(path, "Codec", state, self.fingerprint)

    @property
    def n_features(self) -> int:
        return len(self.scheme.frame.mean)

    @property
    def model_bytes(self) -> int:
        return array_bytes(self.scheme)

    @property
    def relative_error(self) -> float:
        """The held-out error as a share of the training rows' variance."""
        unit = self.scheme.frame.unit
        return self.held_out_error / unit / unit  # unit² could overflow

    def rows(self, X: Input, name: str = "X") -> Rows:
        """X as rows. Raises ValueError unless it has the columns of the fit."""
        return as_rows(X, self.n_features, name, self.feature_names)

    def encode(self, X: Input) -> Array:
        scheme, rows = self.scheme, self.rows(X)

        def encode_block(block: Array, _: slice) -> tuple[Array]:
            return (encode(scheme, block, with_parts=False).codes,)

        codes = np.empty((rows.n, scheme.n_bytes), np.uint8)
        rows.fill((codes,), encode_block, scheme.block_rows)
        return codes

    def decode(self, codes: ArrayLike) -> Array:
        codes = self._checked(codes)
        X = np.empty((len(codes), self.n_features), self.scheme.frame.dtype)
        self._fill(X, self.scheme.decode, codes)
        return X

    def similarities(self, Q: Input, codes: ArrayLike) -> Array:
        scheme, codes = self.scheme, self._checked(codes)
        frame, queries = scheme.frame, self.rows(Q, "Q").read()

        def score(block: Array) -> Array:
            if scheme.is_tight:
                return ExactScorer(scheme.decode(block), frame.metric).scores(queries).T
            estimates = scheme.estimate(scheme.parts(block))
            if frame.metric == "l2":  # the frame's rounding would hide the shortest distances
                return ExactScorer(frame.restore(estimates), "l2").scores(queries).T
            scores = frame.similarities(queries, estimates)
            scores[:, scheme.header.read(block) == scheme.header.zero] = 0
            return scores.T

        scores = np.empty((len(queries), len(codes)))
        self._fill(scores.T, score, codes)
        return scores

    def mean_squared_error(self, rows: Rows) -> float:
        scheme = self.scheme

        def total_error(block: Array) -> float:
            decoded = scheme.decode(encode(scheme, block, with_parts=False).codes)
            exact = unit_rows(block)[0] if scheme.frame.metric == "cosine" else block
            return float(np.sum(np.subtract(exact, decoded, dtype=float) ** 2))

        return float(rows.sum(total_error, scheme.block_rows)) / rows.n

    def _checked(self, codes: ArrayLike) -> Array:
        array, n_bytes = np.atleast_2d(np.asarray(codes)), self.scheme.n_bytes
        if array.dtype != np.uint8 or array.shape[1:] != (n_bytes,):
            raise ValueError(
                f"codes has shape {array.shape} and type {array.dtype}, but this codec writes rows "
                f"of {n_bytes} uint8. Give codes from its encode, cast back to uint8 if a file "
                "has widened them."
            )
        return array

    def _fill(self, out: Array, function: Callable[[Array], Array], codes: Array) -> None:
        """Fill the rows of `out` with `function` of each block of codes, on all cores."""

        def fill(span: slice) -> None:
            # The kernels are compiled for writable arrays in C order, which a copy always is.
            out[span] = function(codes[span].copy())

        list(imap(fill, spans(len(codes), self.scheme.block_rows)))
