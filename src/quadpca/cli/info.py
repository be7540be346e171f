from pathlib import Path
from typing import Any

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import Answer, command


@command("info")
@click.argument("path")
@reads_data
def run(path: str, read: Reader) -> Answer:
    """Describe a model, an index, a codes file, or how a data file is read."""
    return Answer(describe(path, read))


def describe(path: str, read: Reader | None = None) -> dict[str, Any]:
    from quadpca._format.model_file import is_model
    from quadpca.files.codes import open_codes

    if (Path(path) / "manifest.json").is_file():
        return {"path": path, **_index(Path(path))}
    if is_model(path):
        return {"path": path, **_model(path), "file_bytes": Path(path).stat().st_size}
    if Path(path).is_file() and (codes := open_codes(Path(path), tables=False)):
        facts = {"kind": "codes", "rows": codes.values.shape[0], "model": codes.model}
        return {"path": path, **facts, "file_bytes": Path(path).stat().st_size}
    assert read is not None
    vectors = read(path)
    names = vectors.columns
    return {
        "path": path,
        "kind": "data",
        "rows": len(vectors),
        "columns": vectors.shape[1],
        "type": vectors.dtype.name,
        "names": names and (names if len(names) < 7 else [*names[:3], "…", *names[-2:]]),
        "id_column": vectors.id_name,
        "left_out": list(vectors.ignored) or None,
    }


def _index(path: Path) -> dict[str, Any]:
    from quadpca import Index

    index = Index.open(path)
    size = sum(file.stat().st_size for file in path.iterdir())
    return {"kind": "Index", "rows": len(index), **_codec(index.codec), "file_bytes": size}


def _codec(codec: Any) -> dict[str, Any]:
    return {
        "columns": codec.n_features_in_,
        "bytes_per_row": codec.n_bytes,
        "metric": codec.metric,
        "clusters": codec.n_clusters_,
        "coded_axes": codec.n_coded_axes_,
        "predictor_inputs": codec.n_predictor_inputs_,
        "held_out_error": codec.held_out_error_,
        "model_bytes": codec.model_bytes_,
    }


def _model(path: str) -> dict[str, Any]:
    from quadpca import load
    from quadpca._format.model_file import read_model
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
        return facts | _codec(load(path))
    if file.kind == "ProbabilisticPCA":
        gaussian = state["gaussian"]
        return facts | {
            "components": gaussian["W"].shape[1],
            "noise_variance": gaussian["noise_variance"],
        }
    manifold = Manifold.from_state(state["manifold"])
    pca_error, error = manifold.calibration.mean_errors()
    return facts | {
        "components": manifold.subspace.q,
        "decoder": manifold.kind,
        "alpha": manifold.decoder and manifold.decoder.alpha,
        "held_out_pca_error": pca_error,
        "held_out_error": error,
        "error_ratio": error / pca_error if pca_error else 1.0,
    }
