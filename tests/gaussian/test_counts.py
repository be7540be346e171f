import numpy as np
from sklearn.datasets import load_digits

from quadpca import ProbabilisticPCA
from tests.data import low_rank, with_gaps


def test_a_few_gaps_in_every_row_do_not_buy_components_that_fill_worse():
    digits = load_digits().data
    X = with_gaps(digits, 0.1)
    misses = (ProbabilisticPCA().fit(X).impute(X) - digits)[np.isnan(X)]
    assert np.sqrt(np.mean(misses**2)) < 2.7  # 2.6 with 30 components, and 3.2 with 44


def test_a_rank_above_half_the_columns_is_still_found():
    X = with_gaps(low_rank(400, d=24, q=14, noise=0.1), 0.12)
    assert ProbabilisticPCA().fit(X).n_components_ == 14
