import numpy as np

from quadpca._linalg.outliers import is_inlier


def test_planted_far_rows_are_dropped_and_a_light_tail_is_kept():
    squares = np.random.default_rng(0).chisquare(5, 1000)
    squares[[3, 700]] = 1e6, np.inf
    assert np.flatnonzero(~is_inlier(squares)).tolist() == [3, 700]


def test_the_multiple_is_of_distances_and_not_of_their_squares():
    distances = np.array([*np.ones(998), 2.9, 3.1])
    assert is_inlier(distances**2, multiple=3)[-2:].tolist() == [True, False]


def test_every_row_is_kept_if_nearly_all_are_at_the_centre():
    assert is_inlier(np.array([*np.zeros(999), 5.0])).all()
