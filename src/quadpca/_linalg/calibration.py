"""What familiar rows look like, measured on rows that the fit had not seen."""

from dataclasses import dataclass
from typing import Annotated

from quadpca._data.types import Array
from quadpca._format.schema import Key


@dataclass(frozen=True)
class Calibration:
    """T² and the squared errors of the held-out rows, in the order in which the rows were given.

    Squared errors are in standardised units: after centring, and after any scaling.
    """

    t2: Annotated[Array, Key("t2")]  # Hotelling's T²
    spe: Annotated[Array, Key("spe")]  # the squared prediction error: that of PCA's reconstruction
    # the squared error of the model's decoder, without a gain chosen for the row
    decoded_spe: Annotated[Array, Key("decoded_spe")]

    def mean_errors(self) -> tuple[float, float]:
        """Return the means of `spe` and `decoded_spe`, or NaN if no row could be held out."""
        if not len(self.spe):
            return float("nan"), float("nan")
        return float(self.spe.mean()), float(self.decoded_spe.mean())
