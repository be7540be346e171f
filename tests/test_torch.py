"""The device path, on CPU tensors and on a GPU if there is one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import QuadraticPCA, load
from tests.data import codec, curved, embeddings

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "d", "settings"),
    [
        (12_000, 12, {"n_components": 6, "alpha": 5, "scale": True}),
        (12_000, 12, {"decoder": "factored", "alpha": 5}),
        (300, 12, {}),
        (40, 30, {"n_components": 9, "alpha": 1}),
        (40, 60, {"alpha": 1}),
    ],
)
def test_a_device_gives_numpys_model(device, dtype, n, d, settings, tmp_path):
    X, settings = curved(n, d).astype(dtype), {"n_components": 3} | settings
    plain, placed = (QuadraticPCA(**settings, device=where).fit(X) for where in (None, device))
    tolerance = 1e-6 if dtype is np.float64 else 0.03
    for rows in (X[:200], X[:200].astype(float)):
        T, g = placed.encode(rows)
        assert_allclose(placed.transform(rows), plain.transform(rows), atol=tolerance)
        assert_allclose(placed.decode(T, g), plain.decode(T, g), atol=tolerance)
        assert_allclose(placed.inverse_transform(T), plain.inverse_transform(T), atol=tolerance)
        assert_allclose(placed.reconstruct(rows), placed.decode(T, g), atol=1e-5)
    placed.save(tmp_path / "model")
    assert load(tmp_path / "model").device is None


def test_the_products_really_run_in_torch():
    with torch.profiler.profile() as profile:
        QuadraticPCA(3, device="cpu").fit(curved(300))
    assert {"aten::mm", "aten::linalg_cholesky_ex"} <= {
        event.key for event in profile.key_averages()
    }


def test_an_absent_device_is_refused():
    with pytest.raises(ValueError, match="device='cuda:99'` cannot be used"):
        QuadraticPCA(device="cuda:99").fit(curved(30))


def test_tensors_are_input():
    tensor = torch.tensor(embeddings(300), requires_grad=True).bfloat16()
    X = tensor.detach().float().numpy()
    assert_array_equal(QuadraticPCA(3).fit_transform(tensor), QuadraticPCA(3).fit_transform(X))
    assert_array_equal(codec().encode(tensor), codec().encode(X))


def test_autocast_does_not_reach_the_products():
    X = curved(300).astype(np.float32)
    expected = QuadraticPCA(3, device="cpu").fit(X).reconstruct(X)
    with torch.autocast("cpu"):
        assert_array_equal(QuadraticPCA(3, device="cpu").fit(X).reconstruct(X), expected)


def test_the_weights_move_once_and_are_not_pickled(monkeypatch):
    X = curved(300)
    model = QuadraticPCA(3, device="cpu").fit(X)
    expected = model.reconstruct(X)
    assert b"torch" not in pickle.dumps(model)
    monkeypatch.delattr("quadpca.quadratic.manifold.placed")
    assert_array_equal(model.reconstruct(X), expected)
