from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca.codec.beam import Beam, Breadth
from quadpca.codec.bits import read_fields, write_fields
from quadpca.codec.nearest import NearCentroids, nearest
from quadpca.codec.scheme import Predictor


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def test_nearest_centroids_come_in_order():
    Y, centroids = normal(50, 7), normal(37, 7)
    distances = np.linalg.norm(Y[:, None] - centroids, axis=2)
    assert_array_equal(nearest(Y, centroids, 4), distances.argsort(axis=1)[:, :4])


@pytest.mark.parametrize("spacing", [1, 1000])
def test_a_wide_beam_does_as_well_as_trying_every_path(spacing):
    centroids, codebooks = spacing * normal(5, 9), normal(3, 16, 9)
    weights = np.geomspace(3, 0.3, 9, dtype=np.float32)
    starts = np.arange(60)[:, None] % 5
    offsets = 2 * normal(60, 9)
    beam = Beam(centroids, codebooks, weights)
    paths, second = beam.search(centroids[starts[:, 0]] + offsets, starts, Breadth(256, 2))
    assert (paths != second).any(axis=1).all()
    found = offsets - codebooks[np.arange(3), paths[:, 1:]].sum(axis=1)
    sums = np.array([sum(vectors) for vectors in product(*codebooks)])
    least = ((offsets[:, None] - sums) ** 2 @ weights).min(axis=1)
    assert_array_equal(paths[:, :1], starts)
    assert np.mean(found**2 @ weights) == pytest.approx(least.mean(), rel=0.01)


@pytest.mark.parametrize("spacing", [0, 30])
def test_the_starts_hold_the_nearest_centroid_also_in_tight_clusters(spacing):
    blobs = spacing * normal(2, 40)
    Y, centroids = (blobs.repeat(n, axis=0) + normal(2 * n, 40) for n in (30, 100))
    starts = NearCentroids(centroids[:199]).of(Y, 4)
    assert (starts == nearest(Y, centroids[:199], 1)).any(axis=1).all()


def test_planted_paths_are_found_from_any_of_their_starts():
    centroids, codebooks = 3 * normal(6, 200), normal(2, 64, 200)
    planted = np.random.default_rng(0).integers([6, 64, 64], size=(33, 3))
    Y = centroids[planted[:, 0]] + codebooks[np.arange(2), planted[:, 1:]].sum(axis=1)
    starts = (planted[:, :1] + np.arange(-2, 2)) % 6
    beam = Beam(centroids, codebooks, np.ones(200, "f4"))
    assert_array_equal(beam.search(Y, starts, Breadth(16)), [planted])


@pytest.mark.parametrize(("n_bytes", "first_bit", "width"), [(8, 12, 10), (9, 15, 7), (9, 16, 8)])
def test_fields_are_where_the_format_says(n_bytes, first_bit, width):
    count = (8 * n_bytes - first_bit) // width
    fields = np.random.default_rng(0).integers(1 << width, size=(5, count))
    codes = np.zeros((5, n_bytes), np.uint8)
    write_fields(codes, first_bit, width, fields)
    assert_array_equal(read_fields(codes, first_bit, width, count), fields)
    in_order = codes[0, np.minimum(np.arange(n_bytes) ^ 1, n_bytes - 1)]
    bits = "".join(f"{byte:08b}" for byte in in_order)[first_bit:]
    assert bits.startswith("".join(f"{field:0{width}b}" for field in fields[0]))


@pytest.mark.parametrize(("q", "n"), [(2, 1), (15, 6), (30, 0), (33, 17)])
def test_a_predictor_in_bytes_is_near_the_one_in_floats(q, n):
    weights = normal((q + 1) * (q + 2) // 2, 21).astype(np.float16)
    exact, rounded = (Predictor(np.full(q, 0.5, "f4"), weights, on) for on in (False, True))
    head = 2 * normal(n, q)
    assert_allclose(rounded(head), exact(head), atol=0.2 * len(weights) ** 0.5)
