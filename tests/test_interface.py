"""What is true of every kind of model, as `load` gives it back and as reports see it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from quadpca import MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA, check, load
from quadpca._interface import describe
from tests.data import low_rank


@pytest.mark.parametrize(
    "model", [QuadraticPCA(2), ProbabilisticPCA(2), MixturePCA(2, 2), Monitor(2)], ids=str
)
def test_a_loaded_model_describes_its_fit(model, tmp_path):
    frame = pd.DataFrame(low_rank(200)).add_prefix("c").assign(c3=np.nan)
    with pytest.raises(ValueError, match="not fitted"):
        describe(model)
    model.fit(frame).save(tmp_path / "model")
    description = describe(load(tmp_path / "model", type(model)))
    assert (description.n_samples, description.n_features) == frame.shape
    assert description.feature_names == list(frame)
    assert 3 not in description.columns.used
    assert {(plane.subspace.q, plane.subspace.d) for plane in description.planes} == {(2, 11)}
    assert len(description.shares) == len(description.planes)
    assert sum(description.shares) == pytest.approx(1)


def test_another_kind_than_was_expected_is_refused(tmp_path):
    QuadraticPCA(2).fit(low_rank(50)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="QuadraticPCA, and Monitor was expected"):
        load(tmp_path / "model", Monitor)
    with pytest.raises(TypeError, match="model is a str"):
        check("model", low_rank(50))


def test_plots_are_there_after_a_plain_import_which_loads_nothing():
    script = "import sys, quadpca; assert 'numpy' not in sys.modules; quadpca.plots.scores"
    subprocess.run([sys.executable, "-c", script], check=True)
