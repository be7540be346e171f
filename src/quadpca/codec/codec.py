"""The codec as a scikit-learn estimator."""

from dataclasses import fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from quadpca._data.checks import check_count, is_count
from quadpca._data.containers import unwrapped
from quadpca._data.inputs import (
    Input,
    as_rows,
    check_labels,
    column_names,
    is_lazy,
    is_vector,
    like,
)
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile
from quadpca._interface import ModelDescription, SeparateQuadratic
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import CodecSettings
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing


class Codec(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Store each vector in exactly `n_bytes`, for search or to get it back approximately.

    A row is coded as a centroid, an entry of each of a few codebooks, and a trellis-coded residual
    on the principal axes. A quadratic predicts the later axes from the earlier ones, so that only
    its miss needs bits. The fit settles the size of each part on held-out rows.

    Parameters
    ----------
    n_bytes : int or None
        From 8 to one byte a column. None takes one bit a column, and at least 8 bytes.
    metric : "cosine", "dot" or "l2"
        How the vectors will be compared. Under cosine, their lengths are not stored.
    max_model_bytes : int or None
        A bound on `model_bytes_`.
    max_codebooks : int or None
        A bound on `n_codebooks_`, up to 8. None allows 6 below 32 bytes, and 3 from there. Fewer
        give more error, and faster fits, encoding and search.
    quadratic : bool
        False leaves the quadratic out: a little more error, and faster encoding and decoding.
    random_state : int, NumPy generator or None
        Seeds the sample, the held-out rows and the first centroids.

    Attributes
    ----------
    n_bytes_ : int
        The size of each code.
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
        n_bytes: int | None = None,
        *,
        metric: Literal["cosine", "dot", "l2"] = "cosine",
        max_model_bytes: int | None = None,
        max_codebooks: int | None = None,
        quadratic: bool = True,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    ) -> None:
        self.n_bytes = n_bytes
        self.metric = metric
        self.max_model_bytes = max_model_bytes
        self.max_codebooks = max_codebooks
        self.quadratic = quadratic
        self.random_state = random_state

    def fit(self, X: Input, y: object = None, *, corpus_size: int | None = None) -> Self:
        """Fit the codec to rows like those that it will store.

        Parameters
        ----------
        X : array, data frame or file's vectors of shape (n, d)
            More rows give a better codec, up to the 200,000 that are drawn from all over a large X.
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
        self.__dict__.pop("_codec", None)  # so that a failed fit leaves no model
        names = column_names(X)
        if is_lazy(X):  # scikit-learn's checks would read it whole
            rows = as_rows(X)
            self._name_features(names)
        else:
            rows = self._validated(X, reset=True)
        return self._adopt(FittedCodec.fit(self._settings, rows, names, corpus_size))

    def encode(self, X: Input) -> Array:
        """Turn rows into codes.

        Parameters
        ----------
        X : array, data frame or file's vectors of shape (n, d), or one row

        Returns
        -------
        codes : uint8 array of shape (n, n_bytes)
        """
        return self._fitted.encode(X)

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
        return self._fitted.decode(self._in_order(codes))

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
        scores = self._fitted.similarities(Q, self._in_order(codes))
        return scores[0] if len(scores) == 1 and is_vector(Q) else scores

    def transform(self, X: Input) -> Array:
        """`encode` under scikit-learn's name and rules, by which X must have two dimensions."""
        return self._fitted.encode(self._rows(X))

    def inverse_transform(self, X: ArrayLike) -> Array:
        """`decode`, under scikit-learn's name. A data frame of codes gives a data frame."""
        return like(X, self.decode(X), self._fitted.feature_names or ())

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
        return -self._fitted.mean_squared_error(self._rows(X))

    def save(self, path: PathLike) -> None:
        """Write the fitted codec to one file, atomically. `quadpca.load` reads it back.

        Parameters
        ----------
        path : str or path
        """
        self._fitted.save(path)

    @property
    def _settings(self) -> CodecSettings:
        """The present parameters, without any that a subclass adds."""
        return CodecSettings(*(getattr(self, field.name) for field in fields(CodecSettings)))

    @property
    def _fitted(self) -> FittedCodec:
        if not self.__sklearn_is_fitted__():  # asking scikit-learn first would slow every call
            check_is_fitted(self)
        return self._codec

    @classmethod
    def _of(cls, codec: FittedCodec | CodecSettings) -> Self:
        """The estimator for what an index or a file holds."""
        if isinstance(codec, CodecSettings):
            return cls(**vars(codec))
        estimator = cls(**vars(codec.settings))._adopt(codec)
        estimator._name_features(codec.feature_names)
        return estimator

    @classmethod
    def _from_file(cls, file: ModelFile) -> Self:
        return cls._of(FittedCodec.from_file(file))

    def _adopt(self, codec: FittedCodec) -> Self:
        scheme = codec.scheme
        self._codec = codec
        self.n_samples_ = codec.n_samples
        self.n_features_in_ = codec.n_features
        self.n_bytes_ = self._n_features_out = scheme.n_bytes
        self.model_bytes_ = codec.model_bytes
        self.held_out_error_ = codec.held_out_error
        self.calibration_ = scheme.calibration
        self.n_clusters_ = scheme.header.n_clusters
        self.n_codebooks_ = len(scheme.codebooks)
        self.n_coded_axes_ = scheme.coded
        self.n_predictor_inputs_ = scheme.head
        return self

    def _name_features(self, names: list[str] | None) -> None:
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def _rows(self, X: Any) -> Rows:
        """X as rows. Raises ValueError unless it is a matrix with the columns of the fit."""
        codec = self._fitted
        if is_lazy(X):
            return codec.rows(X)
        rows = self._validated(X, reset=False)
        check_labels(X, codec.feature_names)  # scikit-learn compares only labels that are text
        return rows

    def _in_order(self, codes: ArrayLike) -> ArrayLike:
        """Refuse a frame from `transform` whose columns have been moved, as sorting them does."""
        if labels := column_names(codes):
            names = self.get_feature_names_out().tolist()
            if sorted(labels) == sorted(names):
                check_labels(codes, names, "codes")
        return codes

    def _validated(self, X: Any, reset: bool) -> Rows:
        """Apply scikit-learn's checks of shape and names. `Rows` checks the values later."""
        options = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}
        return as_rows(validate_data(self, unwrapped(X), reset=reset, **options))

    def _describe(self) -> ModelDescription:
        """A monitor sees the leading axes as plain PCA. `check` also measures the predictor."""
        codec, scheme = self._fitted, self._fitted.scheme

        def errors(rows: Rows) -> Array:
            blocks = rows.map(
                lambda X: scheme.tail_errors(scheme.frame.project(X)), scheme.block_rows
            )
            return np.hstack(list(blocks))

        held_out = scheme.calibration
        plane = Manifold(
            scheme.subspace,
            replace(held_out, decoded_spe=held_out.spe),
            preprocessing=Preprocessing(unit_length=scheme.frame.metric == "cosine"),
        )
        quadratic = None if scheme.predictor is None else SeparateQuadratic(errors, held_out)
        return ModelDescription(
            [plane],
            codec.n_samples,
            codec.n_features,
            codec.feature_names,
            separate_quadratic=quadratic,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_codec")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []  # codes are bytes
        return tags
