"""Nothing that an index accepts can stop it working later."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from quadpca import Codec, Index
from tests.data import codec, embeddings

X = embeddings(400, seed=3)
FILL = 9.97e36  # NetCDF's mark of a missing value


def with_cell(rows, row, value):
    rows = rows.astype(float)
    rows[row, 5] = value
    return rows


def small(metric="l2", **settings):
    return Codec(16, metric=metric, quadratic=False, **settings)


def is_coded(index):
    return hasattr(index.codec, "n_samples_")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codec": 16}, r"such as Codec\(16\)"),
        ({"codec": Codec(8, metric="foo")}, "metric='foo'"),
        ({"codec": Codec(3)}, "n_bytes=3"),
        ({"codec": Codec(8, random_state="x")}, "random_state='x'"),
        ({"timeout": "60"}, "timeout='60'"),
        ({"timeout": float("nan")}, "timeout=nan"),
        ({"keep_originals": "int4"}, "keep_originals='int4'"),
        ({"fit_at": 99}, "fit_at=99"),
    ],
)
def test_a_bad_setting_is_refused_at_once(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        Index.create(tmp_path / "index", **{"codec": Codec(8)} | settings)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("metric", "copies"),
    [
        ("l2", X[:1].repeat(200, 0)),
        ("dot", np.zeros((200, 48))),
        ("l2", X[0] + 1e-13 * X[:200].astype(float)),
        ("cosine", X[0] * np.arange(1.0, 201)[:, None]),
    ],
    ids=["identical", "zeros", "rounding", "one direction"],
)
def test_an_index_of_copies_stays_exact_until_other_rows_come(tmp_path, metric, copies):
    index = Index.create(tmp_path, small(metric), keep_originals=False, fit_at=200)
    index.add(copies)
    index.add(X[1], 1000)
    index.rebuild()
    assert (is_coded(index), index.search(X[1], k=1)[1]) == (False, [1000])
    index.add(X[2:])
    assert (is_coded(index), index.search(X[1], k=1)[1]) == (True, [1000])


@pytest.mark.parametrize(
    ("metric", "rows"),
    [
        ("l2", with_cell(X[50:60], 7, FILL)),
        ("dot", with_cell(X[50:60], 7, -1e20)),
        ("cosine", with_cell(X[50:60], 7, 1e200)),
        ("cosine", X[50:60] * np.where(np.arange(10) == 7, 1e-200, 1)[:, None]),
    ],
)
@pytest.mark.parametrize("fitted", [False, True])
def test_a_row_that_cannot_be_coded_is_refused_by_its_id(metric, rows, fitted):
    index = Index.create(None, codec(12, metric) if fitted else small(metric))
    index.add(X[:50], [f"old {i}" for i in range(50)])
    with pytest.raises(ValueError, match="id 'new 7'"):
        index.add(rows, [f"new {i}" for i in range(10)])
    assert len(index) == 50


def test_a_wild_row_that_came_first_is_kept_exactly_and_named():
    index, rows = Index.create(None, small(), fit_at=200), with_cell(X, 0, FILL)
    index.add(rows[0])
    with pytest.warns(UserWarning, match="searched exactly. The row with id 0 "):
        index.add(rows[1:200])
    index.add(rows[200:300])
    assert_array_equal(index.get(index.ids), rows[:300])
    assert_array_equal(index.search(rows[:300], k=1)[1][:, 0], range(300))
    index.delete(0)
    index.rebuild()
    assert is_coded(index)


def test_a_fit_that_fails_does_not_fail_the_write():
    index = Index.create(None, small(max_model_bytes=10), fit_at=100)
    with pytest.warns(UserWarning, match="max_model_bytes"):
        index.add(X[:100])
    index.add(X[100:150])
    assert index.search(X[120], k=1)[1] == [120]
