"""Lifts: maps from whitened scores to the features on which a decoder is linear.

A lift turns Z (rows, q) into Φᵀ (features, rows). With one feature in each row of the result, every
product below runs over contiguous memory.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from quadpca._data.devices import beside, cast, float_of, namespace
from quadpca._data.types import Array
from quadpca._linalg.sums import gram
from quadpca._linalg.symmetric import places, upper

_ROOT_HALF = 0.5**0.5
_FEW_ROWS = 8  # for so few, gathering all the factors is quicker than a loop over the scores
# The pairs in one step of `Products`. Fewer make slow matrix products, and more repeat moments.
_STEP_ROWS = 160


class Lift(ABC):
    """A set of m features Φ(z).

    A block's *moments* are a flat array of sums over its rows. The moments of several blocks can be
    added, and the Gram matrix ΦᵀΦ follows from their total.
    """

    # The weakest ridge strength that held-out rows may choose, as a share of ‖Φ‖²
    least_ridge: ClassVar[float] = 0.0

    @property
    @abstractmethod
    def size(self) -> int:
        """m, the number of features."""

    @abstractmethod
    def __call__(self, Z: Array) -> Array: ...

    @property
    def moment_count(self) -> int:
        return self.size**2

    def with_moments(self, Z: Array, roots: Array | None = None) -> tuple[Array, Array]:
        """Return Φᵀ and its moments, with each row's features multiplied by its entry in `roots`.

        `roots` are the square roots of the rows' weights.
        """
        features = self(Z)
        if roots is not None:
            features *= roots
        return features, gram(features.T).ravel()

    def gram(self, moments: Array) -> Array:
        """Return a new matrix whose upper triangle is that of ΦᵀΦ."""
        return namespace(moments).asarray(moments.reshape(self.size, self.size), copy=True)

    def trace(self, moments: Array) -> float:
        """Return ‖Φ‖², to within a small factor."""
        return float(moments[:: self.size + 1].sum())

    @property
    def usual_alpha(self) -> float:
        """The ridge strength at which the search for the best one starts."""
        return float(self.size)

    def kernel(self, A: Array, B: Array) -> Array:
        """Return Φ(A) Φ(B)ᵀ."""
        return self(A).T @ self(B)


class Quadratic(Lift):
    """A lift whose features are polynomials of degree 2."""

    @abstractmethod
    def slopes(self, Z: Array, weights: Array) -> Array:
        """Return the derivative of Φ(z) W with respect to z at each row: (rows, q, width)."""

    @abstractmethod
    def on_monomials(self, weights: Array) -> Array:
        """Restate `weights` as weights on the plain products yᵢyⱼ, in the order of `Products`."""


@dataclass(frozen=True)
class Squares(Quadratic):
    """The factored lift: 1, z and k squares (a·z + b)², each less its mean for Gaussian scores."""

    directions: Array  # (k, 1 + q): b, then a

    @property
    def size(self) -> int:
        return sum(self.directions.shape)

    def __call__(self, Z: Array) -> Array:
        xp, Y = namespace(Z), _with_ones(Z)
        A = matching(self.directions, Z)
        squares = (A @ Y) ** 2
        squares -= xp.sum(A * A, axis=1, keepdims=True)
        return xp.concat([Y, squares])

    def slopes(self, Z: Array, weights: Array) -> Array:
        p, offsets, A = self.directions.shape[1], self.directions[:, 0], self.directions[:, 1:]
        return weights[1:p] + (2 * (Z @ A.T + offsets)[:, None] * A.T) @ weights[p:]

    def on_monomials(self, weights: Array) -> Array:
        A, p = self.directions.astype(weights.dtype), self.directions.shape[1]
        first, second = upper(p)
        plain = (A[:, first] * A[:, second] * np.where(first == second, 1, 2)).T @ weights[p:]
        plain[:p] += weights[:p]
        plain[0] -= np.vecdot(A, A) @ weights[p:]
        return plain


@dataclass(frozen=True)
class Products(Quadratic):
    """The dense lift: with y = (1, z), every yᵢyⱼ for i ≤ j, ordered by i and then by j.

    zᵢ² becomes (zᵢ² − 1)/√2, which makes the features orthonormal for Gaussian scores.

    An entry of the Gram matrix is a fourth moment Σ yᵢyⱼyₖyₗ, and the order of its indices does not
    matter. So only i ≤ j ≤ k ≤ l is computed, which is a third of the work of `syrk`. For each j,
    that is the pairs (i, j) times the pairs (k, l) with k ≥ j. A *step* does a few consecutive j in
    one matrix product.
    """

    q: int

    @property
    def size(self) -> int:
        return (self.q + 1) * (self.q + 2) // 2

    def __call__(self, Z: Array) -> Array:
        return self._normalise(self._monomials(_with_ones(Z)))

    @property
    def moment_count(self) -> int:
        return sum(height * (self.size - self._starts[js[0]]) for js, height in self._steps)

    def with_moments(self, Z: Array, roots: Array | None = None) -> tuple[Array, Array]:
        Y = _with_ones(Z) if roots is None else _with_ones(Z) * roots**0.5
        xp, monomials = namespace(Z), self._monomials(Y)
        moments = _empty(Z, self.moment_count)
        ending = _empty(Z, max(height for _, height in self._steps), len(Z))
        for js, block in self._blocks(moments):
            row = 0
            for j in js:
                xp.multiply(Y[: j + 1], Y[j], out=ending[row : row + j + 1])
                row += j + 1
            xp.matmul(ending[:row], monomials[self._starts[js[0]] :].T, out=block)
        return self._normalise(monomials), moments

    def gram(self, moments: Array) -> Array:
        p, starts = self.q + 1, self._starts
        tables = self._tables(moments)
        triples, triple_starts = self._triple_numbers()
        xp, triples = namespace(moments), beside(triples, moments)
        matrix = xp.zeros((self.size, self.size), dtype=moments.dtype, device=moments.device)
        by_triple = _empty(moments, triple_starts[-1])
        for i in range(p):
            # In these rows' part of the upper triangle, i is the smallest of the four indices.
            by_triple[triple_starts[i] :] = xp.concat([table[i] for table in tables[i:]])
            matrix[starts[i] : starts[i + 1], starts[i] :] = by_triple[triples[i:, starts[i] :]]
        first_column = self._normalise(xp.asarray(matrix[0], copy=True)[:, None])
        self._normalise(matrix)
        matrix[:, starts[1:-1]] = (matrix[:, starts[1:-1]] - first_column) * _ROOT_HALF
        return matrix

    def trace(self, moments: Array) -> float:
        tables, starts = self._tables(moments), self._starts
        # Σ yᵢyᵢyₖyₖ for i ≤ k: the first entry of each run of pairs that start at k.
        return sum(
            float(table[i, [start - starts[i] for start in starts[i:-1]]].sum())
            for i, table in enumerate(tables)
        )

    def kernel(self, A: Array, B: Array) -> Array:
        """Return 1 + s + s²/2 − (‖a‖² + ‖b‖² − q)/2, where s = a·b."""
        K = A @ B.T
        K += 1
        K *= K
        K -= np.square(A).sum(axis=1, keepdims=True)
        K -= np.square(B).sum(axis=1) - (self.q + 1)
        K *= 0.5
        return K

    def slopes(self, Z: Array, weights: Array) -> Array:
        plain, p = self.on_monomials(weights), self.q + 1
        Y, doubled = np.insert(Z, 0, 1, axis=1), 1 + np.eye(p, dtype=Z.dtype)
        return np.stack([(Y * doubled[i]) @ plain[places(p)[i]] for i in range(1, p)], axis=1)

    def on_monomials(self, weights: Array) -> Array:
        plain, squares = weights.copy(), self._starts[1:-1]
        plain[squares] *= _ROOT_HALF
        plain[0] -= plain[squares].sum(axis=0)
        return plain

    def _monomials(self, Y: Array) -> Array:
        """Return the plain products yᵢyⱼ."""
        # The loop writes in place, which torch can neither differentiate nor run quickly on a GPU.
        if not isinstance(Y, np.ndarray) or Y.shape[1] <= _FEW_ROWS:
            first, second = upper(self.q + 1)
            return Y[first] * Y[second]
        out, starts = np.empty((self.size, Y.shape[1]), Y.dtype), self._starts
        for i in range(self.q + 1):
            np.multiply(Y[i:], Y[i], out=out[starts[i] : starts[i + 1]])
        return out

    def _normalise(self, monomials: Array) -> Array:
        """Turn each zᵢ² into (zᵢ² − 1)/√2, in place."""
        squares = self._squares if isinstance(monomials, np.ndarray) else self._starts[1:-1]
        monomials[squares] = (monomials[squares] - monomials[0]) * _ROOT_HALF
        return monomials

    @cached_property
    def _starts(self) -> list[int]:
        """For each i, the place of the feature (i, i). The last entry is m."""
        return [0, *np.cumsum(np.arange(self.q + 1, 0, -1)).tolist()]

    @cached_property
    def _squares(self) -> Array:
        """The places of the zᵢ², as an array, by which NumPy indexes sooner than by a list."""
        return np.array(self._starts[1:-1], np.intp)

    @cached_property
    def _steps(self) -> list[tuple[range, int]]:
        """For each step, its values of j, and the number of pairs (i, j) that those have."""
        steps, first, height = [], 0, 0
        for j in range(self.q + 1):
            height += j + 1
            if height >= min(_STEP_ROWS, 3 * self.q // 2) or j == self.q:
                steps.append((range(first, j + 1), height))
                first, height = j + 1, 0
        return steps

    def _blocks(self, moments: Array) -> list[tuple[range, Array]]:
        """Return each step's values of j, and its part of the flat `moments` as a matrix."""
        blocks, used = [], 0
        for js, height in self._steps:
            count = height * (self.size - self._starts[js[0]])
            blocks.append((js, moments[used : used + count].reshape(height, -1)))
            used += count
        return blocks

    def _tables(self, moments: Array) -> list[Array]:
        """Return a matrix of moments for each j: a row for each i ≤ j, a column for j ≤ k ≤ l."""
        tables = []
        for js, block in self._blocks(moments):
            row = 0
            for j in js:
                tables.append(block[row : row + j + 1, self._starts[j] - self._starts[js[0]] :])
                row += j + 1
        return tables

    def _triple_numbers(self) -> tuple[Array, Array]:
        """Number the sorted triples of indices, in lexical order.

        The first result has a row for each index and a column for each pair, and gives the number
        of the triple that they make. The second gives the first number for each smallest index.
        """
        starts = np.array(self._starts)
        triple_starts = np.concatenate([[0], np.cumsum(self.size - starts[:-1])])
        index = np.arange(self.q + 1)[:, None]
        first, second = upper(self.q + 1)
        low, high = np.minimum(index, first), np.maximum(index, second)
        middle = index + first + second - low - high
        return triple_starts[low] + starts[middle] - starts[low] + high - middle, triple_starts


def matching(array: Array, Z: Array) -> Array:
    """Return a model's `array` in the type of the scores Z, and on their device."""
    return cast(beside(array, Z) if isinstance(array, np.ndarray) else array, float_of(Z))


def _with_ones(Z: Array) -> Array:
    """Return y = (1, z) for each row of Z, transposed: (1 + q, rows)."""
    xp = namespace(Z)
    Y = xp.empty((Z.shape[1] + 1, Z.shape[0]), dtype=Z.dtype, device=Z.device)
    Y[0], Y[1:] = 1, Z.T
    return Y


def _empty(like: Array, *shape: int) -> Array:
    return namespace(like).empty(tuple(map(int, shape)), dtype=like.dtype, device=like.device)
