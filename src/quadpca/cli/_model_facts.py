"""What `info` says of a model. Every error is that of held-out rows, as a share of the variance."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quadpca._format.model_file import ModelFile
    from quadpca.codec.fitted import FittedCodec
    from quadpca.gaussian.mixture_pca import MixturePCA
    from quadpca.gaussian.probabilistic import ProbabilisticPCA
    from quadpca.monitor.monitor import Monitor
    from quadpca.quadratic.manifold import Manifold


def model_facts(path: str) -> dict[str, Any]:
    from quadpca._format.model_file import read_model

    file = read_model(path)
    return {
        "kind": file.kind,
        "model": file.fingerprint[:12],
        "training_rows": file.state["n_samples"],
        "columns": file.state["n_features"],
        **_facts_of_its_kind(file, path),
    }


def _facts_of_its_kind(file: "ModelFile", path: str) -> dict[str, Any]:
    # The two commonest kinds are read without their estimators, since importing scikit-learn would
    # triple the command's time.
    if file.kind == "Codec":
        from quadpca.codec.fitted import FittedCodec

        return codec_facts(FittedCodec.from_file(file))
    if file.kind == "QuadraticPCA":
        from quadpca._format.schema import from_record
        from quadpca.quadratic.autoencoder import Autoencoder

        return _quadratic_facts(from_record(Autoencoder, file.state).manifold)

    from quadpca._load import model_in

    model = model_in(file, path)
    if file.kind == "Monitor":
        return _monitor_facts(model)
    return _mixture_facts(model) if file.kind == "MixturePCA" else _gaussian_facts(model)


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


def _quadratic_facts(manifold: "Manifold") -> dict[str, Any]:
    variance = manifold.subspace.total_variance or 1.0
    pca_error, error = (squared / variance for squared in manifold.calibration.mean_errors())
    return {
        "components": manifold.subspace.q,
        "decoder": manifold.kind,
        "landmarks": manifold.n_landmarks,
        "held_out_as_series": manifold.holds_out_runs,
        "alpha": manifold.decoder and manifold.decoder.alpha,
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
        "expected_alarm_rate": monitor.expected_alarm_rate_,
        "limits": monitor.limits,
        **(allowances if monitor.limits == "per-sensor" else {}),
        "t2_limit": monitor.t2_limit_,
        "spe_limit": monitor.spe_limit_,
    }
