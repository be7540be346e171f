"""What familiar rows look like, measured on rows that the fit had not seen."""

from dataclasses import dataclass
from typing import Annotated

from quadpca._data.types import Array
from quadpca._format.schema import Key


@dataclass(frozen=True)
class Calibration:
    """One value for each held-out row, in their order. Squared errors are in standardised units."""

    t2: Annotated[Array, Key("t2")]  # Hotelling's T²
    spe: Annotated[Array, Key("spe")]  # the squared error of PCA
    # the squared error of the model's own decoder, without a row's gain
    decoded_spe: Annotated[Array, Key("decoded_spe")]

    def mean_errors(self) -> tuple[float, float]:
        """The means of `spe` and `decoded_spe`; NaN if no row could be held out."""
        if not len(self.spe):
            return float("nan"), float("nan")
        return float(self.spe.mean()), float(self.decoded_spe.mean())
