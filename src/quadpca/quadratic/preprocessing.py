"""Steps that treat each row alone, before the model sees it."""

from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np

from quadpca._data.checks import check_choice
from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import unit_rows


@dataclass(frozen=True)
class Preprocessing:
    """Which steps to apply, in this order. It is false if there are none."""

    snv: Annotated[bool, Key("snv")] = False  # the standard normal variate: mean 0 and deviation 1
    savgol: Annotated[tuple[int, ...] | None, Key("savgol")] = None  # window, order, derivative
    unit_length: Annotated[bool, Key("unit_length")] = False

    @classmethod
    def checked(cls, snv: Any, savgol: Any, d: int) -> Self:
        """Return the steps that these parameters ask for on d columns, or raise ValueError."""
        check_choice("snv", snv, (False, True))
        if savgol is not None and not (
            np.shape(savgol) == (3,)
            and all(isinstance(value, Integral) for value in savgol)
            and 0 <= savgol[2] <= savgol[1] < savgol[0] <= d
            and savgol[0] % 2
        ):
            raise ValueError(
                f"`savgol` cannot be {savgol!r}. Give a window, an order and a derivative, with "
                f"an odd window of at most {d} columns, and derivative ≤ order < window."
            )
        return cls(bool(snv), None if savgol is None else tuple(map(int, savgol)))

    def __bool__(self) -> bool:
        return self.snv or self.savgol is not None or self.unit_length

    def __call__(self, X: Array) -> Array:
        if not self:
            return X
        if has_gaps(X):
            raise ValueError(
                "X has NaN, and preprocessing needs whole rows. "
                "Fill the gaps first, with `quadpca impute` or a model without preprocessing."
            )
        if self.snv:
            centred = X - X.mean(axis=1, keepdims=True, dtype=FLOAT64)
            centred[np.ptp(X, axis=1) == 0] = 0  # or a constant row's rounding would be scaled up
            X = (unit_rows(centred)[0] * np.sqrt(X.shape[1] - 1)).astype(X.dtype)
        if self.savgol is not None:
            from scipy.signal import savgol_filter

            X = savgol_filter(X, *self.savgol, axis=1)
        return unit_rows(X)[0] if self.unit_length else X


NO_PREPROCESSING = Preprocessing()
