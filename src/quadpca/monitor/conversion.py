"""Make a detector without a fit: from another kind of model, or from a format 1 file."""

from dataclasses import replace
from typing import Any

from quadpca._format.schema import Record, from_record
from quadpca._interface import ModelDescription
from quadpca.monitor.detector import Detector, usual_least_readings
from quadpca.monitor.limits import ControlLimits, TextbookFormula
from quadpca.monitor.mode import Mode
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING


def detector_of_model(model: ModelDescription, rate: float) -> tuple[Detector, dict[str, Any]]:
    """A detector that watches the model's own planes by T² and SPE.

    Also returns the parameters with which a `Monitor` would fit a detector like it.
    """
    manifolds = [
        plane if isinstance(plane, Manifold) else Manifold(plane.subspace, plane.calibration)
        for plane in model.planes
    ]
    modes = []
    for manifold, share in zip(manifolds, model.shares, strict=True):
        bare = replace(manifold, preprocessing=NO_PREPROCESSING)  # the detector preprocesses
        modes.append(Mode.guarded(bare, ControlLimits.at_rate(bare, rate, smoothing=0), share))

    subspace, preprocessing = manifolds[0].subspace, manifolds[0].preprocessing
    parameters = {
        "n_components": subspace.q,
        "scale": subspace.scale is not None,
        "limits": "held-out",
        "n_modes": len(modes),
        "robust": False,
        "snv": preprocessing.snv,
        "savgol": preprocessing.savgol,
    }
    least_readings = usual_least_readings(subspace.d)
    detector = Detector(
        tuple(modes), preprocessing, rate, least_readings=least_readings, columns=model.columns
    )
    return detector, parameters


def detector_of_format_1(state: Record) -> Detector:
    """Format 1 had one mode, no guard and no invariants. It stored no limits, so they are computed
    here, by the formulas that it used."""
    parameters = state["parameters"]
    rate, lags, smoothing = (parameters[name] for name in ("false_alarm_rate", "lags", "smoothing"))
    formula = None
    if state["limit_basis"] is not None:
        n_windows = state["n_samples"] - lags
        formula = TextbookFormula(parameters["limits"], n_windows, state["limit_basis"])
    manifold = from_record(Manifold, state["surface"])
    bare = replace(manifold, preprocessing=NO_PREPROCESSING)
    limits = ControlLimits.at_rate(bare, rate, smoothing, formula)
    mode = Mode(bare, limits, gaps_spend_all_axes=True)
    return Detector((mode,), manifold.preprocessing, rate, lags, smoothing)
