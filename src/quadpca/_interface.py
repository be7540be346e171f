"""The one interface through which monitors, reports and commands see a fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol, runtime_checkable

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.columns import ALL_COLUMNS, Columns
from quadpca._linalg.subspace import Subspace


@dataclass(frozen=True)
class Plane:
    """PCA's plane, and how far held-out rows lay from it. `Manifold` adds the quadratic."""

    subspace: Annotated[Subspace, Key("subspace")]
    calibration: Annotated[Calibration, Key("held_out")]


@dataclass(frozen=True)
class SeparateQuadratic:
    """A quadratic that is not part of a manifold. A codec's predictor is one."""

    # Takes complete rows. Returns (2, n): their squared errors without and with the quadratic.
    errors: Callable[[Rows], Array]
    calibration: Calibration  # the same two errors for held-out rows


@dataclass(frozen=True)
class ModelDescription:
    """What a model was fitted on, and the shape that it found there."""

    planes: Sequence[Plane]  # one for each mode or Gaussian, the commonest first
    n_samples: int
    n_features: int
    feature_names: list[str] | None  # as in scikit-learn, only if the labels were text
    column_labels: list[str] | None = None  # the labels as text, whatever they were
    columns: Columns = ALL_COLUMNS  # those that the planes cover
    shares: Sequence[float] = (1.0,)  # each plane's share of the training rows
    separate_quadratic: SeparateQuadratic | None = None


@runtime_checkable
class FittedModel(Protocol):
    """Any quadpca estimator, or an index."""

    def _describe(self) -> ModelDescription:
        """Raises ValueError if the model has not been fitted."""


def describe(model: FittedModel) -> ModelDescription:
    """The model's description. Raises TypeError for an object that is not a model."""
    if not isinstance(model, FittedModel):
        raise TypeError(
            f"model is a {type(model).__name__}. Give a fitted quadpca model, or an index."
        )
    return model._describe()
