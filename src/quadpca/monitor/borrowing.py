"""Detectors made from what other fits left: another kind of model, or a format 1 file."""

from dataclasses import replace
from typing import Any

from quadpca._format.schema import Record, from_record
from quadpca._linalg.columns import ALL_COLUMNS
from quadpca.monitor.detector import Detector, usual_least_readings
from quadpca.monitor.limits import Limits, Textbook
from quadpca.monitor.mode import Mode
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING


def detector_over(model: Any, rate: float) -> tuple[Detector, dict[str, Any]]:
    """A detector on a model's own surfaces, and the `Monitor` settings that would fit its like.

    This is all that a model has to offer: `_as_manifold()`, or for Gaussians `_planes()`, and
    `_columns` if it may leave some out.
    """
    if hasattr(model, "_planes"):
        manifolds = [Manifold(*plane) for plane in model._planes()]
    elif hasattr(model, "_as_manifold"):
        manifolds = [model._as_manifold()]
    else:
        raise TypeError(
            f"model is a {type(model).__name__}. Give a fitted quadpca model, or an index."
        )
    modes = []
    for manifold, share in zip(manifolds, getattr(model, "shares_", [1]), strict=True):
        bare = replace(manifold, preprocessing=NO_PREPROCESSING)
        modes.append(Mode.guarded(bare, Limits.at_rate(bare, rate, smoothing=0), float(share)))

    subspace, preprocessing = manifolds[0].subspace, manifolds[0].preprocessing
    settings = {
        "n_components": subspace.q,
        "scale": subspace.scale is not None,
        "limits": "held-out",
        "n_modes": len(modes),
        "robust": False,
        "snv": preprocessing.snv,
        "savgol": preprocessing.savgol,
    }
    least = usual_least_readings(subspace.d)
    columns = getattr(model, "_columns", ALL_COLUMNS)
    detector = Detector(tuple(modes), preprocessing, rate, least_readings=least, columns=columns)
    return detector, settings


def detector_of_format_1(state: Record) -> Detector:
    """Format 1 had one mode, no guard and no invariants, and stored what its limits rest on."""
    settings = state["parameters"]
    rate, lags, smoothing = (settings[name] for name in ("false_alarm_rate", "lags", "smoothing"))
    textbook = None
    if state["limit_basis"] is not None:
        textbook = Textbook(settings["limits"], state["n_samples"] - lags, state["limit_basis"])
    manifold = from_record(Manifold, state["surface"])
    bare = replace(manifold, preprocessing=NO_PREPROCESSING)
    mode = Mode(bare, Limits.at_rate(bare, rate, smoothing, textbook), gaps_spend_all_axes=True)
    return Detector((mode,), manifold.preprocessing, rate, lags, smoothing)
