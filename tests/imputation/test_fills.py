import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca.imputation.autoregression import interpolated
from quadpca.imputation.fills import Fills
from tests.data import low_rank, process, with_gaps


def plant(n):
    """Linked sensors with little memory, and one that wanders slowly on its own."""
    wander = np.cumsum(np.random.default_rng(1).standard_normal(n))
    return np.column_stack([process(n, d=6, memory=0.3), wander])


@pytest.mark.parametrize("run", [1, 24])
def test_each_column_is_filled_about_as_well_as_its_row_or_its_neighbours_allow(run):
    X = plant(2400)
    gaps = (np.random.default_rng(2).random((2400 // run, 7)) < 0.1).repeat(run, axis=0)
    gappy = np.where(gaps, np.nan, X)
    fills = Fills.fit(gappy)
    ours, by_row, by_line = (
        np.linalg.norm(each - X, axis=0)
        for each in (fills.values(), fills.imputer.fill(gappy), interpolated(gappy))
    )
    assert np.all(ours < 1.1 * np.minimum(by_row, by_line))
    assert_array_equal(fills.values()[~gaps], X[~gaps])
    assert 0.92 < np.mean(np.abs(fills.values() - X)[gaps] < 2 * fills.deviations()[gaps]) < 0.99
    assert_array_equal(fills.values(slice(2000, 2100)), fills.values()[2000:2100])


def test_shuffled_rows_have_no_neighbours():
    assert Fills.fit(with_gaps(np.random.default_rng(0).permutation(plant(300)))).series is None


def test_columns_that_follow_exact_laws_are_filled_across_an_outage():
    t = np.arange(600.0)
    X = np.column_stack([t, np.sin(t / 9), np.full(600, 7), t, low_rank(600)[:, 0]])
    gappy = with_gaps(X, 0.05)
    gappy[300:310] = np.nan
    filled = Fills.fit(gappy).values()
    assert_allclose(
        filled[300:310, :4] / [600, 1, 1, 600], X[300:310, :4] / [600, 1, 1, 600], atol=0.05
    )


def test_one_sensor_alone_is_filled_from_its_neighbours():
    X = plant(400)[:, -1:]
    gappy = with_gaps(X, 0.1)
    errors = (np.linalg.norm(each - X) for each in (Fills.fit(gappy).values(), interpolated(gappy)))
    assert next(errors) < 1.1 * next(errors)
