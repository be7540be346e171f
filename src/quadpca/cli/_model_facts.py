"""What `info` says of a model. An error is held-out, and a share of the variance."""

from typing import Any


def codec_facts(codec: Any) -> dict[str, Any]:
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


def model_facts(path: str) -> dict[str, Any]:
    from quadpca._format.model_file import read_model
    from quadpca._format.schema import from_record
    from quadpca._load import model_in
    from quadpca.quadratic.manifold import Manifold

    file = read_model(path)
    state = file.state
    facts = {
        "kind": file.kind,
        "model": file.fingerprint[:12],
        "training_rows": state["n_samples"],
        "columns": state["n_features"],
    }
    if file.kind == "Codec":
        from quadpca.codec.fitted import FittedCodec

        return facts | codec_facts(FittedCodec.from_file(file))
    if file.kind == "ProbabilisticPCA":
        gaussian = state["gaussian"]
        return facts | {
            "components": gaussian["weights"].shape[1],
            "noise_variance": gaussian["noise_variance"],
        }
    if file.kind == "MixturePCA":
        mixture = model_in(file)
        return facts | {
            "mixtures": mixture.n_mixtures_,
            "shares": mixture.shares_.round(3).tolist(),
            "components": mixture.n_components_,
        }
    if file.kind == "Monitor":
        return facts | _monitor_facts(model_in(file))
    manifold = from_record(Manifold, state["surface"])
    variance = manifold.subspace.total_variance or 1.0
    pca_error, error = (squared / variance for squared in manifold.calibration.mean_errors())
    return facts | {
        "components": manifold.subspace.q,
        "decoder": manifold.kind,
        "landmarks": manifold.n_landmarks,
        "held_out_as_series": manifold.holds_out_runs,
        "alpha": manifold.decoder and manifold.decoder.alpha,
        "pca_error": pca_error,
        "error": error,
        "error_ratio": error / pca_error if pca_error else 1.0,
    }


def _monitor_facts(monitor: Any) -> dict[str, Any]:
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
