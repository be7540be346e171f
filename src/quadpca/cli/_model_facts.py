"""What `info` says of a model. Every error is that of held-out rows, as a share of the variance."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quadpca.codec.fitted import FittedCodec
    from quadpca.gaussian.mixture_pca import MixturePCA
    from quadpca.gaussian.probabilistic import ProbabilisticPCA
    from quadpca.monitor.monitor import Monitor
    from quadpca.quadratic.estimator import QuadraticPCA


def model_facts(path: str) -> dict[str, Any]:
    from quadpca._format.model_file import read_model
    from quadpca._interface import describe
    from quadpca._load import model_in

    file = read_model(path)
    model = model_in(file, path)
    description = describe(model)
    facts_by_kind: dict[str, Callable[[Any], dict[str, Any]]] = {
        "QuadraticPCA": _quadratic_facts,
        "ProbabilisticPCA": _gaussian_facts,
        "MixturePCA": _mixture_facts,
        "Monitor": _monitor_facts,
        "Codec": lambda codec: codec_facts(codec._fitted),
    }
    return {
        "kind": file.kind,
        "model": file.fingerprint[:12],
        "training_rows": description.n_samples,
        "columns": description.n_features,
        **facts_by_kind[file.kind](model),
    }


def codec_facts(codec: "FittedCodec") -> dict[str, Any]:
    scheme = codec.scheme
    return {
        "columns": codec.n_features,
        "bytes_per_row": scheme.n_bytes,
        "metric": scheme.frame.metric,
        "clusters": scheme.header.n_clusters,
        "codebooks": len(scheme.codebooks),
        "coded_axes": scheme.coded,
        "predictor_inputs": scheme.head,
        "error": codec.relative_error,
        "model_bytes": codec.model_bytes,
    }


def _quadratic_facts(model: "QuadraticPCA") -> dict[str, Any]:
    (plane,) = model._describe().planes
    variance = plane.subspace.total_variance or 1.0
    pca_error, error = model.held_out_pca_error_ / variance, model.held_out_error_ / variance
    return {
        "components": model.n_components_,
        "decoder": model.decoder_,
        "landmarks": model.n_landmarks_,
        "held_out_as_series": model.held_out_runs_,
        "alpha": None if model.decoder_ == "linear" else model.alpha_,
        "pca_error": pca_error,
        "error": error,
        "error_ratio": error / pca_error if pca_error else 1.0,
    }


def _gaussian_facts(model: "ProbabilisticPCA") -> dict[str, Any]:
    import numpy as np

    noise_variance = np.asarray(model.noise_variance_).tolist()  # one, or one for each column
    return {"components": model.n_components_, "noise_variance": noise_variance}


def _mixture_facts(model: "MixturePCA") -> dict[str, Any]:
    return {
        "mixtures": model.n_mixtures_,
        "shares": model.shares_.round(3).tolist(),
        "components": model.n_components_,
    }


def _monitor_facts(monitor: "Monitor") -> dict[str, Any]:
    allowances = {"noise_floor": monitor.noise_floor, "drift": monitor.drift}
    return {
        "rows_set_aside": len(monitor.set_aside_),
        "modes": monitor.n_modes_,
        "mode_shares": monitor.mode_shares_.round(3).tolist(),
        "components": monitor.n_components_,
        "scaled": monitor.scale_ is not None,
        "residual": monitor.residual_,
        "lags": monitor.lags,
        "smoothing": monitor.smoothing,
        "consecutive": monitor.consecutive,
        "false_alarm_rate": monitor.false_alarm_rate,
        "limits": monitor.limits,
        **(allowances if monitor.limits == "per-sensor" else {}),
        "t2_limit": monitor.t2_limit_,
        "spe_limit": monitor.spe_limit_,
    }
