"""Rows to a fixed number of bytes, and back."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_choice, check_count, check_seed, is_count
from quadpca._data.inputs import Input, as_rows, column_names
from quadpca._data.parallel import imap
from quadpca._data.rows import Rows, spans
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, write_model
from quadpca._format.schema import array_bytes, from_record
from quadpca._linalg.neighbours import exact_scores
from quadpca._linalg.subspace import unit_rows
from quadpca.codec.encoder import encode
from quadpca.codec.frame import METRICS
from quadpca.codec.scheme import Scheme
from quadpca.codec.sizes import Limits
from quadpca.codec.transformer import Transformer

if TYPE_CHECKING:
    from quadpca.quadratic.manifold import Manifold

LEAST_BYTES = 8
LEAST_ROWS = 100
MOST_COLUMNS = 4096
MOST_CODEBOOKS = 8  # the encoder's table grows as the square of this, to 90 MB


class Codec(Transformer):
    """Store each vector in exactly `n_bytes`, for search or to get it back approximately.

    A row is coded as a centroid, an entry of each of a few codebooks, and a trellis-coded residual
    on the principal axes. A quadratic predicts the later axes from the earlier ones, so that only
    its miss needs bits. The fit settles the size of each part on held-out rows.

    Parameters
    ----------
    n_bytes : int
        From 8 to one byte a column.
    metric : "cosine", "dot" or "l2"
        How the vectors will be compared. Under cosine, their lengths are not stored.
    max_model_bytes : int or None
        A bound on `model_bytes_`.
    max_codebooks : int or None
        A bound on `n_codebooks_`, up to 8. None allows 6 below 32 bytes, and 3 from there. Fewer
        give more error, and faster fits, encoding and search.
    predict : bool
        False leaves the quadratic out: a little more error, and faster encoding and decoding.
    random_state : int, NumPy generator or None
        Seeds the sample, the held-out rows and the first centroids.

    Attributes
    ----------
    model_bytes_ : int
        The size of the fitted model, which the codes need beside them.
    held_out_error_ : float
        The mean squared distance from a held-out row to its decoded code.
    n_clusters_, n_codebooks_, n_coded_axes_, n_predictor_inputs_ : int
        The structure that the fit settled on. The last is 0 without a predictor.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from quadpca import Codec
    >>> X = load_digits().data
    >>> codec = Codec(16, metric="l2").fit(X[:1500])
    >>> codes = codec.encode(X[1500:])
    >>> codes.shape, codes.dtype.name
    ((297, 16), 'uint8')
    >>> bool(((codec.decode(codes) - X[1500:]) ** 2).mean() < 0.1 * X.var())
    True
    """

    def __init__(
        self,
        n_bytes: int,
        *,
        metric: Literal["cosine", "dot", "l2"] = "cosine",
        max_model_bytes: int | None = None,
        max_codebooks: int | None = None,
        predict: bool = True,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    ) -> None:
        self.n_bytes = n_bytes
        self.metric = metric
        self.max_model_bytes = max_model_bytes
        self.max_codebooks = max_codebooks
        self.predict = predict
        self.random_state = random_state

    # scikit-learn takes anything with a `predict` for a predictor, so only `get_params` reads it.
    predict = property(fset=lambda self, value: vars(self).update(predict=value))

    def fit(self, X: Input, y: object = None, *, corpus_size: int | None = None) -> Self:
        """Fit the codec to rows like those that it will store.

        Parameters
        ----------
        X : array, data frame or file's vectors of shape (n, d)
            At least 100 rows. Of a large X, up to 200,000 are drawn from all over it.
        y : ignored
        corpus_size : int, optional
            The number of rows that will be stored. The model then grows only while its bytes lower
            the error more than they would if spent on the codes.

        Returns
        -------
        self : Codec
        """
        if is_count(y):
            raise ValueError(f"`y={y}` is not used. For the rows to store, give `corpus_size={y}`.")
        if corpus_size is not None:
            check_count("corpus_size", corpus_size)
        rows, seed = as_rows(X), check_seed(self.random_state)
        self._check_settings(rows.d)
        if rows.n < LEAST_ROWS:
            raise ValueError(
                f"X has {rows.n} rows, and a codec needs at least {LEAST_ROWS}. Give more rows."
            )
        # SciPy is slow to import, and only fits need it.
        from quadpca.codec.sample import Sample
        from quadpca.codec.training import fit_scheme, fit_smallest

        sample = Sample.of(rows, self.metric, seed)
        limits = Limits(
            int(self.n_bytes),
            self.max_model_bytes or np.inf,
            self.max_codebooks,
            self.get_params()["predict"],
        )
        if corpus_size is None:
            fitted = fit_scheme(sample, limits, seed)
        else:
            fitted = fit_smallest(sample, limits, seed, corpus_size)
        return self._adopt(fitted.scheme, fitted.error, rows.n, column_names(X))

    def encode(self, X: Input) -> Array:
        """Turn rows into codes.

        Parameters
        ----------
        X : array, data frame or file's vectors of shape (n, d), or one row

        Returns
        -------
        codes : uint8 array of shape (n, n_bytes)
        """
        scheme, rows = self.scheme, self.rows(X)

        def encode_block(block: Array, _: slice) -> tuple[Array]:
            return (encode(scheme, block, whole=False).codes,)

        codes = np.empty((rows.n, scheme.n_bytes), np.uint8)
        rows.fill((codes,), encode_block, scheme.block_rows)
        return codes

    def decode(self, codes: ArrayLike) -> Array:
        """The least-squares estimate of each row; under cosine, of the row at unit length.

        Parameters
        ----------
        codes : uint8 array of shape (n, n_bytes), or one code

        Returns
        -------
        X : array of shape (n, d)
            float32, unless that is too coarse for data so far from the origin.
        """
        scheme, codes = self.scheme, self._checked_codes(codes)
        X = np.empty((len(codes), self.n_features_in_), scheme.frame.dtype)
        self._over_codes(codes, X, scheme.decode)
        return X

    def similarities(self, Q: Input, codes: ArrayLike) -> Array:
        """Score codes against queries as an index would, for codes that are kept elsewhere.

        These scores rank rows better than those of the decoded rows do.

        Parameters
        ----------
        Q : array of shape (m, d), or one query
        codes : uint8 array of shape (n, n_bytes), or one code

        Returns
        -------
        scores : array of shape (m, n), or (n,) for one query
            Cosines or dot products, where higher is nearer. Under "l2", squared distances, where
            lower is nearer.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from quadpca import Codec
        >>> X = load_digits().data
        >>> codec = Codec(16).fit(X)
        >>> int(codec.similarities(X[7], codec.encode(X)).argmax())
        7
        """
        scheme, codes = self.scheme, self._checked_codes(codes)
        queries = self.rows(Q, "Q").read()

        def score(block: Array) -> Array:
            if scheme.is_tight:
                return exact_scores(queries, scheme.decode(block), scheme.frame.metric).T
            scores = scheme.frame.similarities(queries, scheme.estimate(scheme.parts(block)))
            scores[:, scheme.header.read(block) == scheme.header.zero] = 0
            return scores.T

        scores = np.empty((len(queries), len(codes)))
        self._over_codes(codes, scores.T, score)
        return scores[0] if len(scores) == 1 and np.ndim(cast(ArrayLike, Q)) == 1 else scores

    def transform(self, X: Input) -> Array:
        """`encode`, under scikit-learn's name."""
        return self.encode(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """`decode`, under scikit-learn's name."""
        return self.decode(X)

    def score(self, X: Input, y: object = None) -> float:
        """Minus the mean squared distance from a row to its decoded code, so higher is better.

        Parameters
        ----------
        X : array, data frame or file's vectors of shape (n, d)
            Under cosine, the rows are compared at unit length.
        y : ignored

        Returns
        -------
        score : float
        """
        scheme, rows = self.scheme, self.rows(X)

        def error(block: Array) -> float:
            decoded = scheme.decode(encode(scheme, block, whole=False).codes)
            exact = unit_rows(block)[0] if scheme.frame.metric == "cosine" else block
            return float(np.sum(np.subtract(exact, decoded, dtype=float) ** 2))

        return -float(rows.sum(error, scheme.block_rows)) / rows.n

    def save(self, path: PathLike) -> None:
        """Write the fitted codec to one file, atomically. `quadpca.load` reads it back.

        Parameters
        ----------
        path : str or path
        """
        write_model(path, "Codec", self._state(), self._fingerprint)

    @property
    def scheme(self) -> Scheme:
        if not hasattr(self, "_scheme"):
            raise ValueError("This Codec is not fitted yet. Call fit first.")
        return self._scheme

    def rows(self, X: Input, name: str = "X") -> Rows:
        return as_rows(X, len(self.scheme.frame.mean), name, self.feature_names_in_)

    def _check_settings(self, d: int) -> None:
        check_choice("metric", self.metric, METRICS)
        if self.max_model_bytes is not None:
            check_count("max_model_bytes", self.max_model_bytes)
        codebooks = 0 if self.max_codebooks is None else self.max_codebooks
        if not isinstance(codebooks, int | np.integer) or not 0 <= codebooks <= MOST_CODEBOOKS:
            raise ValueError(
                f"`max_codebooks={self.max_codebooks!r}` is not valid. "
                f"Give a whole number from 0 to {MOST_CODEBOOKS}, or None."
            )
        if not 1 <= d <= MOST_COLUMNS:
            raise ValueError(
                f"X has {d:,} columns, and a codec takes from 1 to {MOST_COLUMNS:,}. "
                "Reduce wider data with QuadraticPCA first."
            )
        most = max(d, LEAST_BYTES)
        if not is_count(self.n_bytes) or not LEAST_BYTES <= self.n_bytes <= most:
            raise ValueError(
                f"`n_bytes={self.n_bytes!r}` is not valid. "
                f"For {d} columns, give a whole number from {LEAST_BYTES} to {most}."
            )

    def _checked_codes(self, codes: ArrayLike) -> Array:
        array, n_bytes = np.atleast_2d(np.asarray(codes)), self.scheme.n_bytes
        if array.dtype != np.uint8 or array.shape[1:] != (n_bytes,):
            raise ValueError(
                f"codes has shape {array.shape} and type {array.dtype}, but this codec writes rows "
                f"of {n_bytes} uint8. Give codes from its encode."
            )
        return array

    def _over_codes(self, codes: Array, out: Array, function: Callable[[Array], Array]) -> None:
        """Fill the rows of `out` with `function` of each block of codes, on all cores."""

        def fill(span: slice) -> None:
            out[span] = function(codes[span].copy())  # kernels take one layout, and writable

        list(imap(fill, spans(len(codes), self.scheme.block_rows)))

    def _adopt(self, scheme: Scheme, error: float, n: int, names: list[str] | None) -> Self:
        self._scheme = scheme
        self._fitted_parameters = self.get_params()
        self._fingerprint: str | None = None
        self.n_samples_ = n
        self.n_features_in_ = len(scheme.frame.mean)
        self.feature_names_in_ = names
        self.model_bytes_ = array_bytes(scheme)
        self.held_out_error_ = error
        self.calibration_ = scheme.calibration
        self.n_clusters_ = scheme.header.n_clusters
        self.n_codebooks_ = len(scheme.codebooks)
        self.n_coded_axes_ = scheme.coded
        self.n_predictor_inputs_ = scheme.head
        return self

    def _prediction_errors(self, X: Input, count: int) -> tuple[Array, Array] | None:
        """For at most `count` rows of X, the squared errors without and with the quadratic."""
        scheme = self.scheme
        if scheme.predictor is None:
            return None

        def errors(block: Array) -> tuple[Array, Array]:
            return scheme.tail_errors(scheme.frame.project(block))

        before, after = np.hstack(list(self.rows(X).drawn(count).map(errors, scheme.block_rows)))
        return before, after

    def _as_manifold(self) -> "Manifold":
        from quadpca.quadratic.manifold import Manifold
        from quadpca.quadratic.preprocessing import Preprocessing

        held_out = self.scheme.calibration
        return Manifold(
            self.scheme.subspace,
            replace(held_out, decoded_spe=held_out.spe),
            preprocessing=Preprocessing(unit_length=self.scheme.frame.metric == "cosine"),
        )

    def _parameters(self) -> dict[str, Any]:
        """As JSON can hold them, and once fitted, as they were for that fit."""
        parameters = getattr(self, "_fitted_parameters", None) or self.get_params()
        seed = parameters["random_state"]  # a generator's state is not kept
        return parameters | {"random_state": seed if isinstance(seed, Integral) else None}

    def _as_fitted(self) -> Self:
        """A copy, without any changes to its parameters that await the next fit."""
        return copy.copy(self).set_params(**getattr(self, "_fitted_parameters", {}))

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
        scheme = from_record(Scheme, state["coding"])
        # Before format 3, the stored parameters could be those that were set after the fit.
        fitted = {"n_bytes": scheme.n_bytes, "metric": scheme.frame.metric}
        codec = cls(**state["parameters"] | fitted)._adopt(
            scheme, *(state[key] for key in ("held_out_error", "n_samples", "feature_names"))
        )
        codec._fingerprint = file.fingerprint
        return codec
