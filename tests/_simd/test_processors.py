"""The intrinsics against NumPy, on this processor and compiled for plainer ones."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from quadpca._simd import lookups, products, tiles
from quadpca._simd.pointers import ahead
from quadpca._simd.vectors import from_half, load, store

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)


@njit
def look_up(table, small, codes, floats, picks, halves, outs):
    def all_64(values):
        return lookups.load_pair(ahead(values, 0), ahead(values, 32), 0)

    store(outs[0], 0, lookups.look_up_bytes(load(table, 0), all_64(small)))
    store(outs[1], 0, lookups.look_up_long(table, all_64(codes[0]), all_64(codes[1])))
    store(outs[2], 0, lookups.look_up_floats(load(floats, 0), load(picks, 0)))
    store(outs[3], 0, from_half(load(halves, 0)))


@njit
def multiply(halves, floats, rows, signed, n, out):
    tiles.half_products(ahead(halves, 0), 8, 5, 5, ahead(floats, 0), n, 5, ahead(out, 0))
    tiles.byte_products(ahead(rows, 0), 8, 5, 4, ahead(signed, 0), n, 5, ahead(out, 4 * 128))


def test_lookups():
    table, small = RNG.integers(256, size=1024, dtype="u1"), RNG.integers(16, size=64, dtype="u1")
    codes, picks = RNG.integers(1024, size=64, dtype="u2"), RNG.integers(16, size=16, dtype="u2")
    floats = RNG.random(16, "f4")
    halves = (np.geomspace(1e-7, 6e4, 16) * (-1) ** np.arange(16)).astype("f2")
    outs = np.empty(64, "u1"), np.empty(64, "u1"), np.empty(16, "f4"), np.empty(16, "f4")
    low_and_high = (codes & 255).astype("u1"), (codes >> 8).astype("u1")
    look_up(table, small, low_and_high, floats, picks, halves.view("u2"), outs)
    expected = table[small], table[codes], floats[picks], halves
    for found, right in zip(outs, expected, strict=True):
        assert_array_equal(found, right)


@pytest.mark.parametrize("n", [1, 4])
def test_products(n):
    halves, floats = RNG.random((8, 5, 16)).astype("f2"), RNG.random((4, 5), "f4")
    values = [-127, -126, -5, 0, 1, 64, 127]  # a sum of two products nearly fills sixteen bits
    rows = RNG.choice(values, (8, 5, 16, 4)) + tiles.ROW_SHIFT
    signed, out = RNG.choice(values, (4, 5, 4)).astype("i1"), np.empty((2, 4, 8, 16), "f4")
    multiply(halves.view("u2"), floats, rows.astype("u1"), signed, n, out)
    assert_allclose(out[0, :n], np.einsum("tsl,qs->qtl", halves, floats[:n]), rtol=1e-5)
    assert_array_equal(out[1, :n], np.einsum("tslb,qsb->qtl", rows[:, :4], signed[:n, :4]))


@njit
def multiply_rounded(fields, V, integers, units, out):
    pointers = ahead(integers, 0), ahead(units, 0), ahead(out, 0)
    products.multiply(products.Tiles(*fields), ahead(V, 0), len(V), V.shape[1], *pointers)


def test_rounded_products():
    """Parallel vectors have the largest products, which must not overflow a 16-bit sum."""
    rows = RNG.standard_normal((128, 512), "f4")
    rows[0], rows[1], rows[2, 2:] = 1, -1, 0
    V, out = np.vstack([rows[:4], -rows[:4]]), np.empty((8, 128), "f4")
    lengths = np.outer(np.linalg.norm(V, axis=1), np.linalg.norm(rows, axis=1))
    for precision in products.ROUNDED_PRECISIONS:
        tiled, limits = products.Tiled(rows, precision), products.roundings(precision)
        multiply_rounded(tuple(tiled.tiles), V, np.empty(V.size, "u1"), np.empty(16, "f4"), out)
        (A, a), (B, b) = map(products.round_rows, (rows, V), limits)
        assert_allclose(out / lengths, (B * b[:, None]) @ (A * a[:, None]).T / lengths, atol=1e-3)
        assert np.std((out - V @ rows.T) / lengths) < 0.005


@pytest.mark.parametrize(
    ("name", "features"),
    [("generic", ""), ("haswell", "+avx2,+fma,+f16c"), ("haswell", "+avx2,+fma,+f16c,+avxvnni")],
)
def test_plainer_processors(name, features):
    if not all(get_host_cpu_features().get(one[1:]) for one in features.split(",") if one):
        pytest.skip(f"needs {features}")
    plain = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    calls = "test_lookups(); test_products(1); test_products(4); test_rounded_products()"
    script = f"from tests._simd.test_processors import *; {calls}"
    assert subprocess.run([sys.executable, "-c", script], env=plain, cwd=ROOT).returncode == 0
