"""SciPy's sparse .npz files."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import QuadraticPCA, load, read_vectors
from quadpca._data.inputs import as_rows
from quadpca._data.sources import Sparse

X = np.random.default_rng(0).poisson(np.linspace(0.05, 2, 12), (60, 12))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("container", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_every_layout_gives_the_same_rows(tmp_path, layout, container):
    scipy.sparse.save_npz(tmp_path / "x.npz", container(X).asformat(layout))
    vectors = read_vectors(tmp_path / "x.npz")
    for key in (np.s_[:], 7, [9, 3, 3], np.s_[5:20, 2:4], np.s_[:, 3], np.s_[:9, [4, 1]]):
        assert_array_equal(vectors[key], X[key])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, X),
        ({"columns": "7,1:3"}, X[:, [7, 1, 2]]),
        ({"transpose": True}, X.T),
        ({"na": 2}, np.where(X == 2, np.nan, X)),
    ],
)
def test_shards_and_options_keep_it_sparse(tmp_path, options, expected):
    for i, part in enumerate(np.split(X, 3)):
        scipy.sparse.save_npz(tmp_path / f"{i}.npz", scipy.sparse.csr_array(part))
    vectors = read_vectors(tmp_path, **options)
    assert_array_equal(vectors, expected)
    assert_array_equal(vectors.sparse.toarray(), expected)
    assert isinstance(as_rows(vectors).source, Sparse)  # so that fits use sparse products


def test_a_matrix_far_too_large_to_be_dense_is_read_in_little_memory(tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", 3 * scipy.sparse.eye_array(200_000, k=1))
    tracemalloc.start()
    vectors = read_vectors(tmp_path / "x.npz", transpose=True, leave_out=[0])
    row, column = vectors[5], vectors[:, 5:6]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (row[5], row.sum(), column.sum()) == (3, 3, 3)
    assert peak < 2**27


def test_an_index_past_the_last_column_is_refused(tmp_path):
    parts = {"data": [1.0], "indices": [10**6], "indptr": [0, 1], "shape": [1, 4]}
    np.savez(tmp_path / "x.npz", format=b"csr", **parts)
    with pytest.raises(ValueError, match="sparse matrix is damaged"):
        read_vectors(tmp_path / "x.npz")


def test_the_commands_take_it(cli):
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X))
    cli("fit x.npz -o model -q 3")
    cli("encode model x.npz -o codes.npy")
    cli("decode model codes.npy -o back.npy")
    assert_allclose(load("model").components_, QuadraticPCA(3).fit(X).components_, atol=1e-6)
    assert_allclose(np.load("back.npy"), load("model").reconstruct(X), atol=1e-4)
