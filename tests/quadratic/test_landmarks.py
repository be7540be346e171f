from functools import cache

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge

from quadpca import QuadraticPCA, load
from quadpca._linalg.lift import Products
from tests.data import curved, errors, low_rank, rippled, with_gaps

NEW = rippled(500, seed=1)


@cache
def fitted(**settings):
    return QuadraticPCA(2, **{"n_landmarks": 150} | settings).fit(rippled(1500))


def ratio(model, X=NEW):
    T = model.transform(X)
    return errors(X, model.inverse_transform(T)).sum() / errors(X, model.decode(T, 0)).sum()


def test_with_a_landmark_at_every_row_it_is_kernel_ridge_regression():
    X = rippled(80)
    model = QuadraticPCA(2, n_landmarks=1000, alpha=0.1).fit(X)
    assert model.n_landmarks_ == 80
    metric = model._model.manifold.decoder.landmarks.metric
    T, new = model.transform(X), model.transform(NEW)

    def kernel(A, B):
        A, B = (scores / model.explained_variance_**0.5 for scores in (A, B))
        return Products(2).kernel(A, B) / 6 + Matern(3**0.5, nu=1.5)(A @ metric, B @ metric)

    ridge = KernelRidge(alpha=0.1, kernel="precomputed").fit(kernel(T, T), X - model.decode(T, 0))
    found = model.decode(new, 1) - model.decode(new, 0)
    assert_allclose(found, ridge.predict(kernel(new, T)), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_they_follow_waves_and_the_reported_error_is_true(dtype):
    X = rippled(1500).astype(dtype)
    model = QuadraticPCA(2, n_landmarks=200).fit(X)
    assert ratio(model) < 0.05 < 0.7 < ratio(QuadraticPCA(2).fit(X))
    T = model.transform(NEW.astype(dtype))
    assert model.inverse_transform(T).dtype == dtype
    assert model.held_out_error_ == pytest.approx(errors(NEW, model.decode(T, 1)).mean(), 0.4)
    assert_allclose(model.transform(model.decode(T, 1)), T, atol=2e-3)


@pytest.mark.parametrize("X", [low_rank(400), curved(400, noise=0.3)], ids=["flat", "quadratic"])
def test_auto_adds_none_where_they_gain_nothing(X):
    model = QuadraticPCA(3, n_landmarks="auto").fit(X)
    assert model.n_landmarks_ == 0
    assert_array_equal(model.reconstruct(X), QuadraticPCA(3).fit(X).reconstruct(X))


def test_auto_on_digits_and_on_their_mirror_images():
    train, new = np.split(np.random.default_rng(0).permutation(load_digits().data), [1400])
    model = QuadraticPCA(12, n_landmarks="auto").fit(train)
    assert ratio(model, new) < 0.8 * ratio(QuadraticPCA(12).fit(train), new)
    assert ratio(model, 2 * model.mean_ - new) <= 1.02
    assert ratio(model, -new) <= 1.02


def test_the_guards():
    X = rippled(1500)
    plain = QuadraticPCA(2).fit(X)
    in_a_hole = np.linalg.norm(plain.transform(X) - [3, 2], axis=1) < 4
    model = QuadraticPCA(2, n_landmarks=150).fit(X[~in_a_hole])
    assert model.gains(model.transform(plain.decode([[3.0, 2.0]], 0))) == 0
    assert model.gains(model.transform(X[~in_a_hole])).mean() > 0.98
    strange = np.vstack([X[in_a_hole], -NEW, 1e6 * NEW, NEW[:, ::-1]])
    T, g = model.encode(strange)
    assert_array_equal(model.inverse_transform(T), model.decode(T, model.gains(T)))
    assert np.all(
        errors(strange, model.decode(T, g)) <= errors(strange, model.decode(T, 0)) * (1 + 1e-9)
    )


@pytest.mark.parametrize("settings", [{}, {"scale": True, "whiten": True}, {"decoder": "factored"}])
def test_the_jacobian_and_the_saved_file(settings, tmp_path):
    fitted(**settings).save(tmp_path / "model")
    model = load(tmp_path / "model")
    T = model.transform(NEW[:5])
    assert_array_equal(model.inverse_transform(T), fitted(**settings).inverse_transform(T))
    steps = [(model.decode(T + h, 1) - model.decode(T - h, 1)) / 2e-4 for h in 1e-4 * np.eye(2)]
    assert_allclose(model.jacobian(T), np.stack(steps, axis=2), atol=1e-4)
    with pytest.raises(ValueError, match="not a polynomial"):
        model.polynomial()


@pytest.mark.parametrize(
    ("change", "arguments"),
    [
        (lambda X: with_gaps(X, 0.03), {}),
        (lambda X: da.from_array(X, (400, 12)), {}),
        (sparse.csr_array, {}),
        (np.asarray, {"groups": np.arange(1500) % 7}),
        (np.asarray, {"sample_weight": np.arange(1500) % 3}),
    ],
    ids=["gaps", "Dask", "sparse", "groups", "weights"],
)
def test_other_input(change, arguments):
    assert ratio(QuadraticPCA(2, n_landmarks=150).fit(change(rippled(1500)), **arguments)) < 0.1


@pytest.mark.parametrize(("n", "d"), [(300, 400), (1250, 1300), (12_000, 12)])
def test_other_shapes_and_few_weights_for_wide_rows(n, d):
    embedding = np.linalg.qr(np.random.default_rng(0).standard_normal((d, 12)))[0].T
    model = QuadraticPCA(2, n_landmarks=150).fit(rippled(n) @ embedding)
    assert ratio(model, NEW @ embedding) < 0.3
    assert model._model.manifold.decoder.weights.shape[1] <= 12


def test_the_density_fills_and_updates():
    model = fitted()
    assert model.score(NEW) > fitted(n_landmarks=0).score(NEW) + 10
    drawn = model.sample(500, random_state=0)
    trusted = model.gains(model.transform(drawn)) == 1
    assert ratio(model, drawn[trusted]) < 0.1
    gappy = with_gaps(NEW, 0.1)
    assert (
        errors(NEW, model.impute(gappy)).sum()
        < errors(NEW, fitted(n_landmarks=0).impute(gappy)).sum() / 4
    )
    updated = QuadraticPCA(2, n_landmarks=150).fit(rippled(1500)).partial_fit(rippled(500, seed=2))
    assert ratio(updated) < 1.1 * ratio(model)


def test_the_command(cli):
    np.save("x.npy", rippled(400))
    assert cli("fit x.npy -o model -q 2 --landmarks 50")["landmarks"] == 50
    assert cli("fit x.npy -o model -q 2 --landmarks auto")["error_ratio"] < 0.2
    assert "--landmarks" in cli("fit x.npy -o model --landmarks -3", fails=True)


def test_the_demo_shows_what_they_add(cli):
    found = cli("demo")
    assert 0.5 < found["landmarks"]["scores_only"] / found["results"][0]["scores_only"] < 0.9


def test_too_many_are_refused_before_any_row_is_read():
    X = np.broadcast_to(np.float32("inf"), (2_000_000, 10))
    with pytest.raises(MemoryError, match=r"1,000,000 landmarks.*Lower `n_landmarks`"):
        QuadraticPCA(2, n_landmarks=10**6).fit(X)
