"""The base of the estimators, which checks their input, and saves and loads them. NaN is a gap."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from quadpca._data.checks import check_several_rows, check_weights
from quadpca._data.containers import unwrapped
from quadpca._data.inputs import as_rows, check_labels, column_names, is_lazy
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, write_model
from quadpca._format.schema import Record, array_bytes, to_record
from quadpca._interface import ModelDescription, Plane
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.columns import Columns
from quadpca._linalg.folds import check_groups

# Values are converted and checked for NaN later, a block at a time.
_SHAPE_ONLY: dict[str, Any] = {"dtype": "numeric", "ensure_all_finite": False}


class Model(BaseEstimator, ABC):
    """A scikit-learn estimator whose fitted state is arrays and plain values."""

    _KIND: ClassVar[str]  # the class's name in a model file; a user's subclass keeps it
    _TAKES_SPARSE: ClassVar[bool] = False
    _fingerprint: str | None = None  # that of the file it was loaded from, until a new fit
    # The training table's labels, as text. `feature_names_in_` is set only if they were text.
    _labels: list[str] | None = None
    _published: tuple[str, ...] = ()  # the names of the read-only attributes

    _fitted_parameters: dict[str, Any]  # as they were for the fit, whatever has been set since
    calibration_: Calibration
    n_features_in_: int
    n_components_: int
    n_samples_: int

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. `quadpca.load` reads it back."""
        write_model(path, self._KIND, self._state(), self._fingerprint)

    @property
    def model_bytes_(self) -> int:
        """The size of the fitted arrays."""
        return array_bytes(self._state())

    @abstractmethod
    def _fitted_state(self) -> Record:
        """The part of the stored record that is particular to this kind of model."""

    @abstractmethod
    def _restore(self, state: Record) -> None:
        """Take up the fit from a record that includes what `_fitted_state` returned."""

    @abstractmethod
    def _describe(self) -> ModelDescription:
        """The fit, as monitors and reports see it."""

    def _description(
        self, planes: Sequence[Plane], columns: Columns, shares: Iterable[float] = (1.0,)
    ) -> ModelDescription:
        """A description of these planes, with the facts of the training table filled in."""
        return ModelDescription(
            planes,
            self.n_samples_,
            self.n_features_in_,
            self._names,
            self._labels,
            columns,
            list(map(float, shares)),
        )

    def _publish(self, **attributes: Any) -> None:
        """Show parts of the fit as read-only attributes.

        The methods use the fit itself, so a change to such an attribute would have no effect.
        """
        self.__dict__.update({name: _read_only(value) for name, value in attributes.items()})
        self._published = tuple(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._published:
            raise AttributeError(
                f"`{name}` cannot be set: the rest of the fit depends on it. Change a copy, or the "
                "scores that `transform` gives, or fit again."
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Copying or unpickling an array makes it writeable again.
        self.__dict__.update(
            {name: _read_only(state[name]) for name in self._published if name in state}
        )

    def _state(self) -> Record:
        """The whole record that `save` writes."""
        check_is_fitted(self)
        parameters = self._fitted_parameters.items()
        state = {
            "parameters": {
                name: _storable(value) for name, value in parameters if name != "device"
            },
            "n_samples": self.n_samples_,
            "n_features": self.n_features_in_,
            "feature_names": self._names,
            "column_labels": None if self._names else self._labels,
            **self._fitted_state(),
        }
        return to_record(state)

    def _record_parameters(self) -> None:
        """Note this fit's parameters, without a subclass's own: its file loads as the base."""
        base: Any = next(base for base in type(self).__mro__ if "_KIND" in vars(base))
        self._fitted_parameters = {name: getattr(self, name) for name in base._get_param_names()}

    @classmethod
    def _from_file(cls, file: ModelFile) -> Self:
        state = file.state
        parameters = state["parameters"].items()  # JSON has no tuples
        model = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in parameters})
        model._record_parameters()
        model._fingerprint = file.fingerprint
        model.n_samples_, model.n_features_in_ = state["n_samples"], state["n_features"]
        if state["feature_names"] is not None:
            model.feature_names_in_ = np.array(state["feature_names"], object)
        model._labels = state.get("column_labels")
        model._restore(state)
        return model

    def _training_rows(self, X: Any) -> Rows:
        """Begin a fit: forget the last one, record X's shape and labels, and return its rows."""
        self.__dict__.pop("calibration_", None)  # so that a failed fit leaves no model
        self._record_parameters()
        self._fingerprint = None
        self._labels = column_names(X)
        if is_lazy(X):
            rows = _with_gaps(X)
            self.n_features_in_ = rows.d
            self.__dict__.pop("feature_names_in_", None)
            if self._labels:
                self.feature_names_in_ = np.array(self._labels, object)
        else:
            rows = _with_gaps(self._validated(X, reset=True))
        check_several_rows(rows)
        self.n_samples_ = rows.n
        return rows

    def _weighted(
        self, rows: Rows, groups: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> tuple[Rows, Array | None]:
        """The rows whose weight is not zero, with their weights, and the labels of their groups.

        Weights that are all whole numbers say how often each row occurs. Other weights are only
        relative, so they are scaled to a mean of 1.
        """
        labels = check_groups(groups, rows.n)
        if sample_weight is None:
            return rows, labels
        weights = check_weights("sample_weight", sample_weight, rows.n, "row")
        counted = np.flatnonzero(weights)
        if len(counted) < 2:
            raise ValueError("`sample_weight` leaves 1 sample, and a fit needs at least 2.")
        if np.any(weights % 1):
            weights /= weights[counted].mean()
        rows = replace(rows, weights=weights)
        if len(counted) == rows.n:
            return rows, labels
        return rows.subset(counted), None if labels is None else labels[counted]

    def _rows(self, X: Any) -> Rows:
        """New rows for the fitted model, checked to have the columns of the fit."""
        self._require_fit()
        # scikit-learn's checks take longer than transforming one row, so plain arrays skip them.
        if _is_plain(X, self.n_features_in_) and not hasattr(self, "feature_names_in_"):
            return Rows(X, allow_nan=True)
        labels = self._names or self._labels
        if is_lazy(X):
            rows = as_rows(X, self.n_features_in_, columns=labels)
            return replace(rows, allow_nan=True)
        try:
            values = self._validated(X, reset=False)
        except ValueError as error:
            if "features as input" not in str(error):
                raise
            raise ValueError(f"{error} Give the columns that it was fitted on.") from None
        check_labels(X, labels)
        return _with_gaps(values)

    def _validated(self, X: Any, reset: bool) -> Any:
        sparse = self._TAKES_SPARSE and "csr"
        return validate_data(self, unwrapped(X), reset=reset, accept_sparse=sparse, **_SHAPE_ONLY)

    @property
    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None

    def _score_rows(self, T: ArrayLike) -> Rows:
        """Scores, checked to have a column for each component."""
        self._require_fit()
        q = self.n_components_
        checked = _is_plain(T, q) or is_lazy(T)
        rows = as_rows(T if checked else check_array(unwrapped(T, "T"), **_SHAPE_ONLY), name="T")
        if rows.d != q:
            raise ValueError(
                f"T has {rows.d} columns, but this model has {q} components. "
                "Give scores from this model's transform or encode."
            )
        return rows

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow, so it only raises
            check_is_fitted(self)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibration_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._TAKES_SPARSE
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _with_gaps(X: Any) -> Rows:
    return replace(as_rows(X), allow_nan=True)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _storable(value: Any) -> Any:
    """A parameter as a file can hold it: a list as an array, and a generator as None."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return np.asarray(value) if np.ndim(value) and not isinstance(value, tuple) else value


def _is_plain(X: object, width: int) -> bool:
    """Whether X is a non-empty array of floats with `width` columns, which needs no validation."""
    return type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (width,) and len(X) > 0
