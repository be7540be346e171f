import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from quadpca import ProbabilisticPCA, QuadraticPCA, load
from quadpca._format import model_file
from quadpca._format.atomic import atomic_write
from tests.data import curved, with_gaps

X = curved(300)


@pytest.fixture
def saved(tmp_path):
    QuadraticPCA(2).fit(X[:40, :4]).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (QuadraticPCA(3, scale=True), pd.DataFrame(X).add_prefix("λ")),
        (QuadraticPCA(np.int64(3), decoder="factored"), X.astype(np.float32)),
        (QuadraticPCA(3, alpha=np.inf), X),
        (QuadraticPCA(3), curved(40, d=90)),
        (ProbabilisticPCA(3), with_gaps(X)),
    ],
)
def test_a_loaded_model_is_the_same_model(model, data, tmp_path):
    model.fit(data).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    T = model.transform(data)
    assert_array_equal(loaded.transform(data), T)
    assert_array_equal(loaded.inverse_transform(T), model.inverse_transform(T))


def test_any_damage_is_reported(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=300):
        changed = whole[:place] + bytes([whole[place] ^ rng.integers(1, 256)]) + whole[place + 1 :]
        for damaged in (whole[:place], changed):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"damaged|not a quadpca model|Upgrade"):
                load(saved)


def test_other_files_are_told_apart(saved, monkeypatch):
    safetensors.numpy.save_file({"weights": X}, saved)
    with pytest.raises(ValueError, match="safetensors file, but not a quadpca model"):
        load(saved)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        QuadraticPCA(2).fit(X).save(saved)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(saved)


def test_an_interrupted_write_leaves_the_old_file_alone(saved):
    def interrupted():
        with atomic_write(saved) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
