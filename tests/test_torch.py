"""The device path, on CPU tensors and on a GPU if there is one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Monitor, ProbabilisticPCA, QuadraticPCA, load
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
        (300, 12, {"n_landmarks": 30, "alpha": 1}),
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
    tensor = torch.tensor(embeddings(300)).bfloat16()
    X = tensor.float().numpy()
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


def test_gradients_are_never_cut_off_silently():
    tensor = torch.tensor(embeddings(300), requires_grad=True)
    model = QuadraticPCA(3).fit(tensor.detach())
    calls = model.transform, QuadraticPCA(3).fit, ProbabilisticPCA(3).fit, Monitor().fit
    for call in (*calls, codec().encode):
        with pytest.raises(ValueError, match=r"requires gradients.*detach.*to_torch"):
            call(tensor)
    T = torch.tensor(model.transform(tensor.detach()))
    with pytest.raises(ValueError, match="g is a tensor that requires gradients"):
        model.decode(T, torch.ones(300, requires_grad=True))
    with torch.no_grad():
        assert_array_equal(model.transform(tensor), T)


MODULES = {
    "dense": {},
    "factored": {"decoder": "factored", "n_squares": 8},
    "landmarks": {"n_landmarks": 40},
    "linear": {"alpha": np.inf},
    "scaled and whitened": {"scale": True, "whiten": True},
    "an unused column": {"column_weights": np.arange(12) ** 0.1},
}


@pytest.fixture(scope="module", params=MODULES.values(), ids=MODULES)
def model(request):
    return QuadraticPCA(4, **request.param).fit(curved(1500, q=4))


def familiar_and_strange(model):
    X = curved(12, q=4, seed=1)
    return np.stack([X, 2 * model.mean_ - X, 30 * X, np.tile(model.mean_, (12, 1))])


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_the_module_gives_the_models_answers(model, device):
    module, X = model.to_torch().to(device), familiar_and_strange(model)
    tensor, rows = torch.tensor(X, device=device), X.reshape(-1, 12)
    T, g = module.encode(tensor)
    assert (T.shape, g.shape) == ((4, 12, 4), (4, 12))
    scores = model.transform(rows)
    for found, right in [
        (module.transform(tensor), scores),
        (T, scores),
        (module.decode(T, g), model.reconstruct(rows)),
        (module.decode(T, 0.3), model.decode(scores, 0.3)),
        (module.inverse_transform(T), model.inverse_transform(scores)),
        (module(tensor), model.inverse_transform(scores)),
    ]:
        assert_allclose(found.cpu().reshape(right.shape), right, atol=1e-8)


def test_the_modules_gradients(model):
    module, X = model.to_torch(), torch.tensor(familiar_and_strange(model), requires_grad=True)
    assert torch.autograd.gradcheck(module, X[:3, :2])
    T = module.transform(X[0, 0])
    slopes = torch.func.jacrev(lambda t: module.decode(t, 1))(T).detach()
    assert_allclose(slopes, model.jacobian(T.detach()[None])[0], atol=1e-9)
    rebuilt = module.decode(*module.encode(X)) + module(X) + module(X * 1e150)
    assert torch.autograd.grad(rebuilt.sum(), X)[0].isfinite().all()


def test_the_module_exports_with_any_batch_size(model):
    class RoundTrips(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = model.to_torch()

        def forward(self, X):
            return self.layer(X), self.layer.decode(*self.layer.encode(X))

    module, X = RoundTrips(), torch.tensor(familiar_and_strange(model).reshape(-1, 12))
    program = torch.export.export(module, (X[:5],), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.testing.assert_close(program.module()(X), module(X))


def test_the_module_follows_to_and_keeps_its_precision(model):
    module, X = model.to_torch(), torch.tensor(curved(20, q=4, seed=1))
    right = module(X)
    with torch.autocast("cpu"):
        torch.testing.assert_close(module.float()(X.float()), right.float(), atol=1e-3, rtol=0)
    assert module(X.bfloat16()).dtype == torch.bfloat16
    other = pickle.loads(pickle.dumps(module))
    other.load_state_dict(module.state_dict())
    assert other.to("meta")(X.to("meta")).device.type == "meta"
    with pytest.raises(ValueError, match=r"last dimension is 12.*\(20, 5\)"):
        module(X[:, :5])
