"""Every key that a model file can hold is named in docs/formats."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

import pytest

from quadpca import Codec, MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA
from quadpca._format.model_file import read_model
from quadpca._format.schema import Key
from quadpca.codec.scheme import Scheme
from quadpca.gaussian.fitting import GaussianFit
from quadpca.gaussian.mixture_fitting import MixtureFit
from quadpca.monitor.detector import Detector
from quadpca.quadratic.autoencoder import Autoencoder
from tests.data import curved

PAGES = Path(__file__).parents[2] / "docs" / "formats"


def documented_keys():
    text = "".join(
        (PAGES / name).read_text(encoding="utf-8") for name in ("models.md", "monitor.md")
    )
    return {key for path in re.findall(r"`([\w.]+)`", text) for key in path.split(".")}


def saved_keys(node):
    """Without those of `parameters`, which are the constructor's arguments."""
    if isinstance(node, list):
        return set().union(*map(saved_keys, node))
    if isinstance(node, dict):
        return set(node) | saved_keys([node[key] for key in node if key != "parameters"])
    return set()


def declared_keys(hint):
    """Also those of parts that a small fit leaves null."""
    if isinstance(hint, Key):
        return {hint.name}
    inner = [field.type for field in fields(hint)] if is_dataclass(hint) else get_args(hint)
    return set().union(*map(declared_keys, inner))


@pytest.mark.parametrize(
    ("model", "stored"),
    [
        (QuadraticPCA(2), Autoencoder),
        (ProbabilisticPCA(2), GaussianFit),
        (MixturePCA(2, n_mixtures=2), MixtureFit),
        (Monitor(2, n_modes=1), Detector),
        (Codec(8, metric="l2"), Scheme),
    ],
)
def test_every_key_is_documented(model, stored, tmp_path):
    model.fit(curved(300)).save(tmp_path / "model")
    keys = saved_keys(read_model(tmp_path / "model").state) | declared_keys(stored)
    assert keys - documented_keys() == set()
