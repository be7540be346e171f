from pathlib import Path
from typing import Any

import click

from quadpca.cli._shared import PATH, Answer, command


@command("info")
@click.argument("path", type=PATH)
def run(path: Path) -> Answer:
    """Describe a model, a codes file or a data file."""
    return Answer(describe(path))


def describe(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        is_npy = file.read(6) == b"\x93NUMPY"
    facts = _array(path) if is_npy else _model(path)
    return {"path": str(path), **facts, "file_bytes": path.stat().st_size}


def _array(path: Path) -> dict[str, Any]:
    from quadpca.files.codes import model_of
    from quadpca.files.npy import map_npy
    from quadpca.files.table import read_vectors

    records = map_npy(path)
    if model := model_of(records):
        size = records.itemsize
        return {"kind": "codes", "rows": len(records), "bytes_per_row": size, "model": model[:12]}
    values = read_vectors(path)
    n, d = values.shape
    return {"kind": "data", "rows": n, "columns": d, "type": values.dtype.name}


def _model(path: Path) -> dict[str, Any]:
    from quadpca.files.model_file import read_model
    from quadpca.models.manifold import Manifold

    file = read_model(path)
    facts = {
        "kind": file.kind,
        "model": file.fingerprint[:12],
        "training_rows": file.state["n_samples"],
        "columns": file.state["n_features"],
    }
    if file.kind == "ProbabilisticPCA":
        gaussian = file.state["gaussian"]
        return facts | {
            "components": gaussian["W"].shape[1],
            "noise_variance": gaussian["noise_variance"],
        }
    manifold = Manifold.from_state(file.state["manifold"])
    pca_error, error = manifold.calibration.mean_errors()
    return facts | {
        "components": manifold.subspace.q,
        "decoder": manifold.kind,
        "alpha": manifold.decoder and manifold.decoder.alpha,
        "held_out_pca_error": pca_error,
        "held_out_error": error,
        "error_ratio": error / pca_error if pca_error else 1.0,
    }
