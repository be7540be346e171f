import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from quadpca import ProbabilisticPCA, QuadraticPCA
from quadpca.imputation.choosing import choose_imputer, saved_imputer
from tests.data import curved, low_rank, with_gaps
from tests.gaussian.test_mixture import planted


def assert_honest(imputer, X, gappy):
    gaps, filled, deviations = np.isnan(gappy), imputer.fill(gappy), imputer.deviations(gappy)
    assert_array_equal(filled[~gaps], X[~gaps])
    assert not deviations[~gaps].any()
    errors = np.abs(filled - X)[gaps] / deviations[gaps]
    assert np.mean(errors < 2) > 0.92
    assert np.median(errors) > 0.2


@pytest.mark.parametrize(
    ("X", "q", "method"),
    [
        (low_rank(300), None, "ProbabilisticPCA"),
        (planted(300, 3)[0], 2, "MixturePCA"),
        (curved(300, 16, q=2, noise=0.02), 2, "QuadraticPCA"),
    ],
)
def test_the_planted_kind_is_chosen_and_knows_its_errors(X, q, method):
    gappy = with_gaps(X, 0.1, seed=1)
    imputer = choose_imputer(gappy, q, None)
    assert imputer.method == method
    assert_honest(imputer, X, gappy)


def test_small_columns_are_filled_as_well_as_large_ones():
    X = low_rank(400)
    units = np.geomspace(1e-4, 1e4, 12)
    gappy = with_gaps(X, 0.1, seed=1)
    imputer = choose_imputer(gappy * units, None, None)
    errors = (imputer.fill(gappy * units) / units - X) ** 2
    assert np.sqrt(errors.mean(axis=0, where=np.isnan(gappy))).max() < 0.6  # the noise is 0.3
    assert_honest(imputer, X * units, gappy * units)


def test_a_saved_model_owns_up_to_noisier_rows():
    X = low_rank(500, noise=0.9, seed=1)
    gappy = with_gaps(X, 0.1, seed=1)
    assert_honest(saved_imputer(QuadraticPCA(3, scale=True).fit(low_rank(300)), gappy), X, gappy)


def test_a_saved_model_fills_a_single_row():
    model = ProbabilisticPCA(3).fit(low_rank(300))
    row = with_gaps(low_rank(1), 0.5)
    assert_array_equal(saved_imputer(model, row).deviations(row), model.impute(row, True)[1])


@pytest.mark.parametrize("kind", [ProbabilisticPCA, QuadraticPCA])
def test_a_saved_model_that_left_out_an_empty_column_fills_the_others(kind):
    X = low_rank(300)
    gappy = with_gaps(X, 0.1, seed=1)
    gappy[:, 4] = np.nan
    imputer = saved_imputer(kind(3).fit(gappy), gappy)
    used = np.arange(12) != 4
    errors, deviations = (imputer.fill(gappy) - X)[:, used], imputer.deviations(gappy)[:, used]
    assert np.mean(np.abs(errors) < 2 * deviations, where=deviations > 0) > 0.92


@pytest.mark.parametrize("shape", [(2, 1), (2, 5), (3, 2), (30, 1)])
def test_a_tiny_table_is_filled(shape):
    gappy = low_rank(30)[: shape[0], : shape[1]] * 10.0 ** np.arange(shape[1])
    gappy[1, 0] = np.nan
    assert np.isfinite(choose_imputer(gappy, None, None).fill(gappy)).all()


@pytest.mark.parametrize("settings", [{"snv": True}, {"savgol": (5, 2, 0)}])
def test_a_model_of_preprocessed_rows_is_refused(settings):
    X = low_rank(50)
    with pytest.raises(ValueError, match="preprocessed rows"):
        saved_imputer(QuadraticPCA(2, **settings).fit(X), X)


def test_nearly_constant_columns_do_not_lure_em_into_too_many_components():
    X = load_digits().data[:600]
    gappy = with_gaps(X)
    errors = ProbabilisticPCA(tol=1e-3).fit(gappy).impute(gappy) - X
    assert np.sqrt(np.mean(errors[np.isnan(gappy)] ** 2)) < 3  # the column means give 4.3
