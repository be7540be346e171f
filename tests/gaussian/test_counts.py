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
    errors, variances = np.empty((2, *X.shape))
    for column in range(12):
        hidden = np.where(np.arange(12) == column, np.nan, X)
        filled, deviations = model.impute(hidden, return_std=True)
        errors[:, column], variances[:, column] = (
            (X - filled)[:, column],
            deviations[:, column] ** 2,
        )
    found, seen = np.array(model._fit.gaussian.leave_one_out(X)), ~np.isnan(X)
    assert_allclose(found[:, seen], [errors[seen], variances[seen]], atol=1e-9)


def test_the_chosen_size_has_honest_intervals_on_smooth_rows():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 60)
    X = (rng.standard_normal((150, 60)) * 0.8 ** np.arange(60)) @ np.cos(
        np.pi * np.outer(range(60), x)
    )
    gappy = with_gaps(X, 0.15)
    filled, deviations = ProbabilisticPCA().fit(gappy).impute(gappy, return_std=True)
    assert np.mean(abs(filled - X) < 1.96 * deviations, where=np.isnan(gappy)) > 0.87


def test_a_chosen_size_settles_soon_where_the_noise_is_far_below_the_signal():
    X = low_rank(150, d=40, q=12, noise=1e-5)
    gappy = with_gaps(X)
    model = ProbabilisticPCA(max_iter=20).fit(gappy)  # which would warn if it were cut short
    assert model.n_components_ == 12
    assert_allclose(model.impute(gappy), X, atol=1e-4)


def test_one_column_with_gaps():
    X = with_gaps(low_rank(50)[:, :1])
    assert_allclose(ProbabilisticPCA().fit(X).impute([[np.nan]]), np.nanmean(X), rtol=1e-3)
