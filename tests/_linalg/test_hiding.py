import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca._linalg.hiding import hidden_cells


@pytest.mark.parametrize("d", [1, 3, 10, 23])
def test_the_folds_hide_each_cell_once_and_share_rows_and_columns_evenly(d):
    masks = np.array([hidden_cells((2000, d), 5, fold) for fold in range(5)])
    assert_array_equal(masks.sum(axis=0), 1)
    assert np.ptp(masks.sum(axis=2), axis=0).max() <= 1
    assert_allclose(masks.mean(axis=1), 0.2, atol=0.04)


def test_no_two_columns_are_always_hidden_together():
    together = np.corrcoef(hidden_cells((2000, 20), 5).T)
    assert np.abs(together - np.eye(20)).max() < 0.2


def test_the_rows_of_a_run_hide_the_same_columns():
    mask = hidden_cells((100, 10), 5, run=24)
    assert_array_equal(mask, mask[::24].repeat(24, axis=0)[:100])
    assert len(np.unique(mask, axis=0)) > 1
