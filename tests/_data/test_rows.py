import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from quadpca._data.rows import Rows
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.folds import choose_held_out, hold_out
from quadpca._linalg.spectrum import CENTRED
from quadpca._linalg.sums import Scatter
from tests.data import curved


@given(st.sets(st.integers(0, 29), max_size=25), st.integers(1, 31))
def test_excluded_rows_never_appear(excluded, size):
    X = np.arange(60.0).reshape(30, 2)
    rows, kept = Rows(X).without(np.array(sorted(excluded), int)), np.delete(X, list(excluded), 0)
    assert_array_equal(np.vstack(list(rows.map(np.copy, size))), kept)
    assert_array_equal(rows.columns(slice(1, 2)), kept[:, 1:])
    assert len(set(rows.sample(4)[:, 0]) & set(kept[:, 0])) == 4


@given(st.integers(1, 49))
def test_scatters_merge_and_come_apart(cut):
    X = curved(50) + 1e6
    first, second = (Scatter.of(part, X.dtype) for part in np.split(X, [cut]))
    assert_allclose((first + second).matrix, 49 * np.cov(X.T), atol=1e-6)
    assert_allclose((first + second - second).mean, X[:cut].mean(axis=0))


@given(st.sampled_from([40, 900, 12_000]), st.booleans())
def test_duplicates_and_groups_are_held_out_whole(n, grouped):
    labels = np.random.default_rng(0).permutation(np.arange(n) % (n // 4))
    rows = Rows(curved(n) if grouped else curved(n // 4)[labels].astype(np.float32))
    subspace = decompose(rows, CENTRED, lambda _: 2).subspace(2)
    folds = choose_held_out(rows, subspace, labels if grouped else None)
    assert sum(map(len, folds)) >= min(n, 800)
    for fold in folds:
        assert not set(labels[fold]) & set(np.delete(labels, fold))


def test_a_share_is_held_out_with_the_copies_of_its_rows():
    X = np.tile(curved(500), (2, 1))
    held_out = hold_out(Rows(X), 0.2)
    assert held_out.sum() == 200
    assert_array_equal(held_out[:500], held_out[500:])
    assert np.any(held_out != hold_out(Rows(X), 0.2, seed=1))
