from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from quadpca import QuadraticPCA, load
from quadpca.quadratic.greedy import greedy_columns
from tests.data import curved, embeddings, errors


def pulse(n=400, d=512):
    x, t = np.linspace(0, 1, d), np.linspace(0, 0.1, n)[:, None]
    return np.exp(-((x - 0.1 - 8 * t) ** 2) / 2e-3)


def burgers_rate(u):
    left, right = np.roll(u, 1), np.roll(u, -1)
    return 32 * (left**2 - right**2) + 0.005 * 128**2 * (left - 2 * u + right)


@cache
def burgers_run(amplitude):
    start = 1 + amplitude * np.sin(2 * np.pi * np.arange(128) / 128)
    times = np.linspace(0, 0.5, 101)
    return solve_ivp(lambda _, u: burgers_rate(u), (0, 0.5), start, t_eval=times, rtol=1e-6).y.T


@pytest.mark.parametrize(("q", "dtype"), [(10, np.float64), (10, np.float32), (14, np.float64)])
def test_a_nearly_exact_decoder_is_trusted_only_on_its_own_runs(q, dtype, tmp_path):
    snapshots = np.vstack([burgers_run(amplitude) for amplitude in (0.4, 0.6, 0.8)], dtype=dtype)
    QuadraticPCA(q, hold_out="rows").fit(snapshots).save(tmp_path / "model")
    model = load(tmp_path / "model")

    def ratios(X):
        T = model.transform(X.astype(dtype))
        rebuilt = model.decode(T, 1), model.inverse_transform(T)
        return [errors(X, rows).sum() / errors(X, model.decode(T, 0)).sum() for rows in rebuilt]

    for _ in range(2):
        assert ratios(snapshots)[1] < 0.05
        for amplitude in (0.5, 0.7):
            unguarded, guarded = ratios(burgers_run(amplitude))
            assert guarded < 1.2 < 20 < unguarded
        model.partial_fit(burgers_run(0.5).astype(dtype))


def test_greedy_picks_what_solving_every_candidate_picks():
    C = curved(200, d=9, q=2) @ np.random.default_rng(0).standard_normal((9, 9))
    C, chosen = C - C.mean(axis=0), []

    def error(columns):
        Y = np.insert(C[:, columns], 0, 1, axis=1)
        features = (Y[:, :, None] * Y[:, None]).reshape(200, -1)
        return np.sum((C - features @ np.linalg.lstsq(features, C)[0]) ** 2)

    for _ in range(4):
        chosen.append(min(set(range(8)) - set(chosen), key=lambda j: error([*chosen, j])))
    assert greedy_columns(C, 4, 8, C.var(axis=0)) == chosen


@pytest.mark.parametrize("d", [128, 512])
def test_a_greedy_basis_wins_on_a_travelling_pulse(d):
    train, test = pulse(d=d)[::2], pulse(d=d)[1:-1:2]
    leading, greedy = (
        QuadraticPCA(8, basis=basis, hold_out="rows").fit(train) for basis in ("leading", "greedy")
    )
    lost = [errors(test, model.reconstruct(test)).sum() for model in (leading, greedy)]
    assert lost[1] < min(0.2 * lost[0], 1e-8 * np.sum(test**2))
    from_scores = greedy.inverse_transform(greedy.transform(test))
    assert errors(test, from_scores).sum() < 1e-8 * np.sum(test**2)
    assert_allclose(greedy.components_ @ greedy.components_.T, np.eye(8), atol=1e-12)
    T, g = greedy.encode(test**3)
    assert np.all(
        errors(test**3, greedy.decode(T, g)) <= errors(test**3, greedy.decode(T, 0)) * (1 + 1e-12)
    )


@pytest.mark.parametrize(("n", "d"), [(200, 12), (40, 60)])
def test_a_reference_state_and_mass_weights(n, d, tmp_path):
    X, mass = curved(n, d), np.linspace(0.5, 2, d)
    QuadraticPCA(3, reference=X[0], column_weights=mass.tolist()).fit(X).save(tmp_path / "model")
    model = load(tmp_path / "model")
    basis, expected = model.polynomial().basis, np.linalg.svd((X - X[0]) * mass**0.5)[2][:3]
    assert_allclose(np.abs(expected * mass**0.5 @ basis), np.eye(3), atol=1e-9)
    assert_allclose(model.transform(X), (X - X[0]) * mass @ basis, atol=1e-9)
    assert model.decoder_ == "dense"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scale": True, "decoder": "factored"},
        {"alpha": np.inf},
        {"n_components": 8, "alpha": 1},
    ],
)
def test_the_operator_and_the_jacobian_are_those_of_decode(settings):
    model = QuadraticPCA(**{"n_components": 3} | settings).fit(curved(300))
    q, p = model.n_components_, model.polynomial()
    T = model.transform(curved(5, seed=1))
    i, j = np.triu_indices(q)
    explicit = (
        p.reference + p.constant + T @ (p.basis + p.linear).T + T[:, i] * T[:, j] @ p.quadratic.T
    )
    assert_allclose(explicit, model.decode(T, 1), atol=1e-9)
    differences = [
        (model.decode(T + step, 1) - model.decode(T - step, 1)) / 2 for step in np.eye(q)
    ]
    assert_allclose(model.jacobian(T), np.stack(differences, axis=2), atol=1e-9)


@pytest.mark.parametrize("scale", [False, True])
def test_refinement_never_hurts_and_reaches_the_nearest_point(scale):
    model, X = QuadraticPCA(3, scale=scale).fit(curved(500)), curved(100, noise=0.5, seed=1)
    X[:10] *= 40
    T, g = model.encode(X, refine=10)
    assert np.all(errors(X, model.decode(T, g)) <= errors(X, model.reconstruct(X)) * (1 + 1e-9))
    misses = (X - model.decode(T, 1)) / (model.scale_**2 if scale else 1)
    assert np.median(np.abs(np.vecmat(misses, model.jacobian(T)))[g == 1]) < 1e-6


def test_new_rows_improve_a_loaded_model_and_keep_its_scores(tmp_path):
    X, fresh = embeddings(12_000), embeddings(3000, seed=1)
    QuadraticPCA(16).fit(X[:600]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    T, before = model.transform(fresh), model.reconstruction_error(fresh)
    for batch in np.array_split(X[600:], 6):
        model.partial_fit(batch)
    assert_array_equal(model.transform(fresh), T)
    assert model.n_samples_ == 12_000
    assert (
        before
        > 1.08 * QuadraticPCA(16).fit(X).reconstruction_error(fresh)
        > model.reconstruction_error(fresh)
    )


def test_new_rows_can_give_pca_its_first_decoder():
    model = QuadraticPCA(3, alpha=np.inf).fit(curved(300)).set_params(alpha="auto")
    fresh = curved(500, seed=2)
    before = model.reconstruction_error(fresh)
    assert model.partial_fit(curved(1000, seed=1)).reconstruction_error(fresh) < 0.2 * before


def test_the_decoder_draws_from_all_over_a_sorted_corpus():
    X, fresh = curved(30_000), curved(2000, seed=1)
    X = X[np.argsort(X[:, 0])]
    assert QuadraticPCA(3, max_rows=1000).fit(X).reconstruction_error(fresh) == pytest.approx(
        QuadraticPCA(3).fit(X).reconstruction_error(fresh), 0.03
    )
