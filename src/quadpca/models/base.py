"""What the estimators share: checking input and settings, and saving."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from quadpca._core.calibration import Calibration
from quadpca._core.rows import Rows
from quadpca.files.atomic import PathLike
from quadpca.files.model_file import array_bytes, write_model

# Values are converted and checked for NaN later, a block at a time.
_SHAPE_ONLY: dict[str, Any] = {"dtype": "numeric", "ensure_all_finite": False}


class Model(BaseEstimator, ABC):
    """A scikit-learn estimator whose fitted state is arrays and plain values."""

    _allows_nan: ClassVar[bool] = False
    calibration_: Calibration
    n_features_in_: int
    n_components_: int
    n_samples_: int

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. `quadpca.load` reads it back."""
        write_model(path, type(self).__name__, self._state())

    @property
    def model_bytes_(self) -> int:
        """The size of the fitted arrays."""
        return array_bytes(self._state())

    @abstractmethod
    def _fitted_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None: ...

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return {
            "parameters": self.get_params(),
            "n_samples": self.n_samples_,
            "n_features": self.n_features_in_,
            "feature_names": None if names is None else names.tolist(),
            **self._fitted_state(),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["parameters"])
        model.n_samples_, model.n_features_in_ = state["n_samples"], state["n_features"]
        if state["feature_names"] is not None:
            model.feature_names_in_ = np.array(state["feature_names"], object)
        model._restore(state)
        return model

    def _training_rows(self, X: ArrayLike) -> Rows:
        rows = Rows(validate_data(self, X, **_SHAPE_ONLY), self._allows_nan)
        if rows.n < 2:
            raise ValueError("X has 1 sample, and a fit needs at least 2. Give more rows.")
        self.n_samples_ = rows.n
        return rows

    def _rows(self, X: ArrayLike) -> Rows:
        self._require_fit()
        # scikit-learn's checks take longer than transforming one row, so plain arrays skip them.
        if _is_plain(X, self.n_features_in_) and not hasattr(self, "feature_names_in_"):
            return Rows(np.asarray(X), self._allows_nan)
        try:
            return Rows(validate_data(self, X, reset=False, **_SHAPE_ONLY), self._allows_nan)
        except ValueError as error:
            if "features as input" not in str(error):
                raise
            raise ValueError(f"{error} Give the columns that it was fitted on.") from None

    def _score_rows(self, T: ArrayLike) -> Rows:
        self._require_fit()
        q = self.n_components_
        rows = Rows(np.asarray(T) if _is_plain(T, q) else check_array(T, **_SHAPE_ONLY), name="T")
        if rows.d != q:
            raise ValueError(
                f"T has {rows.d} columns, but this model has {q} components. "
                "Give scores from this model's transform or encode."
            )
        return rows

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibration_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_plain(X: object, width: int) -> bool:
    return type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (width,) and len(X) > 0
