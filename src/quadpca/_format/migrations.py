"""Migrations of stored models. Each turns a record of one format into a record of the next."""

from typing import Any

from quadpca._format.schema import Record

# Format 1's keys, and the keys that later formats have in their place
_KEYS_OF_FORMAT_1 = {
    "manifold": "surface",
    "calibration": "held_out",
    "fade": "guard",
    "textbook": "limit_basis",
    "W": "weights",
    "scheme": "coding",
    "stored_axes": "axes",
    "stored_centroids": "centroids",
    "stored_weights": "weights",
    "power": "length_power",
    "misses": "coded_spreads",
    "tuning": "search",
}
# The settings under which a refit gives the kind of monitor that format 1 had
_MONITOR_OF_FORMAT_1 = {"n_modes": 1, "robust": False}


def from_format_1(state: Record) -> tuple[str, Record]:
    """The model's kind, and its record in format 2.

    The kind is told from the record's keys, because format 1 could store the name of a subclass.
    """
    if "scheme" in state:
        kind = "Codec"
    elif "gaussian" in state:
        kind = "ProbabilisticPCA"
    else:
        kind = "Monitor" if "textbook" in state else "QuadraticPCA"
    parameters = state["parameters"] | (_MONITOR_OF_FORMAT_1 if kind == "Monitor" else {})
    return kind, _renamed(state) | {"parameters": parameters}


def from_format_2(kind: str, state: Record) -> Record:
    """The record in format 3."""
    if "set_aside" in state:  # a monitor stored the rows that it set aside, but not why
        return state | {"findings": [{"rows": state["set_aside"], "reason": 0}]}
    if kind == "Codec":
        # The stored parameters could be ones that were set after the fit.
        scheme = state["coding"]
        fitted = {"n_bytes": scheme["n_bytes"], "metric": scheme["frame"]["metric"]}
        return state | {"parameters": codec_settings_from_format_2(state["parameters"]) | fitted}
    if kind != "QuadraticPCA":
        return state
    # These settings make a refit behave as the stored fit did.
    parameters = state["parameters"] | {"hold_out": "rows"}
    if parameters.get("n_components") is None:
        parameters["n_components"] = "auto"
    return state | {"parameters": parameters, "rows_of_axes": state["n_samples"]}


def codec_settings_from_format_2(settings: Record) -> Record:
    return {"quadratic" if name == "predict" else name: value for name, value in settings.items()}


def _renamed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {_KEYS_OF_FORMAT_1.get(key, key): _renamed(value) for key, value in node.items()}
