import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from quadpca import ProbabilisticPCA
from tests.data import low_rank, with_gaps


def test_a_few_gaps_in_every_row_do_not_buy_components_that_fill_worse():
    digits = load_digits().data
    X = with_gaps(digits, 0.1)
    misses = (ProbabilisticPCA().fit(X).impute(X) - digits)[np.isnan(X)]
    assert np.sqrt(np.mean(misses**2)) < 2.7  # the likeliest count, 44, gives 3.2


def test_a_rank_above_half_the_columns_is_still_found():
    X = with_gaps(low_rank(400, d=24, q=14, noise=0.1), 0.12)
    assert ProbabilisticPCA().fit(X).n_components_ == 14


@pytest.mark.parametrize(
    ("n", "d", "q", "share"), [(5000, 20, 8, 0.5), (2000, 10, 3, 0.8), (60, 100, 4, 0.8)]
)
def test_many_gaps_do_not_hide_the_rank(n, d, q, share):
    assert ProbabilisticPCA().fit(with_gaps(low_rank(n, d, q), share)).n_components_ == q


def test_leaving_one_cell_out_is_filling_it():
    X = with_gaps(low_rank(100), 0.3)
    model = ProbabilisticPCA(3).fit(X)
    errors = model._density.gaussian.leave_one_out_errors(X)
    for column in range(12):
        hidden = np.where(np.arange(12) == column, np.nan, X)
        right = np.nan_to_num(X - model.impute(hidden))[:, column]
        assert_allclose(errors[:, column], right, atol=1e-9)


def test_one_column_with_gaps():
    X = with_gaps(low_rank(50)[:, :1])
    assert_allclose(ProbabilisticPCA().fit(X).impute([[np.nan]]), np.nanmean(X), rtol=1e-3)
