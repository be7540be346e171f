"""Read a saved model back as an instance of its class."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, read_model

if TYPE_CHECKING:
    from quadpca.codec.codec import Codec
    from quadpca.gaussian.mixture_pca import MixturePCA
    from quadpca.gaussian.probabilistic import ProbabilisticPCA
    from quadpca.index.index import Index
    from quadpca.monitor.monitor import Monitor
    from quadpca.quadratic.estimator import QuadraticPCA

Saved: TypeAlias = "QuadraticPCA | ProbabilisticPCA | MixturePCA | Monitor | Codec | Index"
Kind = TypeVar("Kind", bound=Saved)

# Only the module of the kind that is read is imported, since each takes a while.
_MODULES = {
    "QuadraticPCA": "quadpca.quadratic.estimator",
    "ProbabilisticPCA": "quadpca.gaussian.probabilistic",
    "MixturePCA": "quadpca.gaussian.mixture_pca",
    "Codec": "quadpca.codec.codec",
    "Monitor": "quadpca.monitor.monitor",
}


@overload
def load(path: PathLike, kind: None = None) -> Saved: ...
@overload
def load(path: PathLike, kind: type[Kind]) -> Kind: ...
def load(path: PathLike, kind: type | None = None) -> Saved:
    """Read a model that `save` wrote, or open an index. Both are arrays and JSON, so no code runs.

    Parameters
    ----------
    path : str or path
    kind : class, optional
        The class that you expect, such as `Monitor`. Anything else then raises ValueError, and a
        type checker knows the type of the result.

    Returns
    -------
    model : QuadraticPCA, ProbabilisticPCA, MixturePCA, Monitor, Codec or Index
    """
    model: Saved
    if Path(path).is_dir():
        from quadpca.index.index import Index

        model = Index.open(path)
    else:
        model = model_in(read_model(path), path)
    if kind is not None and not isinstance(model, kind):
        raise ValueError(
            f"{path} is of the kind {type(model).__name__}, and {kind.__name__} was expected. "
            "Give another path, or leave `kind` out."
        )
    return model


def model_in(file: ModelFile, path: PathLike) -> Any:
    """The estimator for a file that has been read already from `path`."""
    if file.kind not in _MODULES:
        raise ValueError(f"{path} holds a {file.kind}, which this quadpca lacks. Upgrade quadpca.")
    return getattr(import_module(_MODULES[file.kind]), file.kind)._from_file(file)
