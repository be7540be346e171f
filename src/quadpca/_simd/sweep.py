"""Invert many small matrices at once, a matrix to each SIMD lane.

LAPACK takes them one by one, and spends most of its time setting up.
"""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import kernel

_LANES = 32  # enough to fill the vector loop, and few enough to stay in cache


@kernel
def solve_and_invert(triangles: Array, vectors: Array) -> Array:
    """For each row's A = I + S: replace S with A⁻¹ and b with A⁻¹b, and return ln |A|.

    `triangles` holds the upper triangle of each positive semi-definite S, and `vectors` each b.
    The method is the sweep operator (Goodnight, 1979), on A with b as a further column.
    """
    n, q = vectors.shape
    log_determinants = np.zeros(n)
    A = np.empty((q, q + 1, _LANES))
    row, ratios = np.empty((q + 1, _LANES)), np.empty((q + 1, _LANES))
    for first in range(0, n, _LANES):
        lanes = min(_LANES, n - first)
        place = 0
        for i in range(q):
            for j in range(i, q):
                for lane in range(lanes):
                    A[i, j, lane] = triangles[first + lane, place] + (i == j)
                place += 1
            for lane in range(lanes):
                A[i, q, lane] = vectors[first + lane, i]

        for k in range(q):
            for lane in range(lanes):
                pivot = max(A[k, k, lane], 1.0)  # only rounding can make it less
                log_determinants[first + lane] += np.log(pivot)
                A[k, k, lane] = 1 / pivot
            for j in range(q + 1):
                for lane in range(lanes):
                    row[j, lane] = A[min(j, k), max(j, k), lane]
                    ratios[j, lane] = row[j, lane] * A[k, k, lane]
            for i in range(q):
                for j in range(i, q + 1):
                    for lane in range(lanes):
                        A[i, j, lane] -= row[i, lane] * ratios[j, lane]
            for j in range(q + 1):
                for lane in range(lanes):
                    A[min(j, k), max(j, k), lane] = -row[k, lane] if j == k else ratios[j, lane]

        place = 0
        for i in range(q):
            for j in range(i, q):
                for lane in range(lanes):
                    triangles[first + lane, place] = -A[i, j, lane]
                place += 1
            for lane in range(lanes):
                vectors[first + lane, i] = A[i, q, lane]
    return log_determinants
