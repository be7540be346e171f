"""Fit the centroids, and then additive codebooks to what the centroids leave.

A row's *path* is its cluster and its entry in each codebook, and its *offset* is what is left of it
after their vectors are subtracted. Codebooks are added one at a time. A *round* gives every
training row a new path by beam search, and then refits each codebook to those paths. The centroids
stay the means of their clusters, because an index finds rows by them.
"""

from dataclasses import dataclass

import numpy as np

from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca.codec.beam import STARTS, Beam, Breadth, add_entries, path_sums
from quadpca.codec.clusters import cluster, group_by_direction, group_sums, shrunk_means
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.nearest import nearest
from quadpca.codec.sizes import Sizes
from quadpca.codec.training_set import TrainingSet

# The share of the error that each codebook, and the predictor, must remove to be kept. Each of them
# slows encoding and search.
WORTHWHILE = 0.01
# Rounds go on while each removes this share of the error for every bit of the code. A longer code
# stops sooner, because the same share of its error costs it less recall.
_WORTH_A_ROUND = 2.5e-5
_MOST_ROUNDS = 12  # after the last codebook has been added
# Paths are searched with the codebooks moved on by this share of their last change. Successive
# rounds move them the same way, so this saves rounds.
_MOMENTUM = 0.7
_MOST_LEVERAGE = 0.5  # a row that is alone in its cluster says little about new rows


@dataclass(frozen=True)
class Offsets:
    """The offset that each training row would have from a fit made without that row.

    As an array these would be as large as the training set, and a fit keeps several sets of them.
    So they are computed when they are read.
    """

    rows: Array
    centroids: Array
    codebooks: Array
    paths: Array
    inflation: Array  # each row's leave-one-out factor

    def __getitem__(self, which: slice | Array) -> Array:
        sums = path_sums(self.centroids, self.codebooks, self.paths[which])
        return (self.rows[which] - sums) * self.inflation[which, None]


@dataclass(frozen=True)
class Coarse:
    """The centroids and codebooks, and the offsets that they leave for the trellis."""

    centroids: Array  # (K, r) float16
    codebooks: Array  # (M, 2^b, r) float16
    weights: Array  # (r,) how much each axis counts when a path is chosen
    bits: int  # that are left for the trellis
    train_offsets: Offsets
    test_offsets: Array
    expected_error: float  # held-out and weighted, once the trellis has coded the offsets


def fit_coarse(
    training: TrainingSet, sizes: Sizes, bits: int, rng: np.random.Generator
) -> list[Coarse]:
    """The fit with centroids alone, followed by one with codebooks if held-out rows gain by them.

    `bits` are those that the codebooks and the trellis share.
    """
    learner = _Learner(training, sizes, bits, rng)
    alone = best = learner.judge()
    for _ in track(range(sizes.codebooks), "codebooks", sizes.codebooks):
        learner.add_codebook()
        grown = learner.run_round()
        if grown.expected_error >= (1 - WORTHWHILE) * best.expected_error:
            learner.drop_codebook()
            break
        best = grown
    if best is alone:
        return [alone]

    for _ in track(range(_MOST_ROUNDS), "refining", _MOST_ROUNDS):
        refined = learner.run_round()
        gain = 1 - refined.expected_error / best.expected_error
        if gain > 0:
            best = refined
        if gain < _WORTH_A_ROUND * bits:
            break
    return [alone, best]


def _axis_weights(variances: Array, importance: Array, rates: Array) -> Array:
    """What a unit of squared offset on each axis will cost once the trellis has run.

    The trellis brings every axis that it codes down to about the same error, so an offset on an
    axis of large variance is cheap. Choosing paths by these weights lowers text's error by 7%.
    """
    coded_error = np.median((variances * importance * ERRORS[rates])[rates > 0])
    weights = np.minimum(importance, coded_error / variances)
    return (weights / weights.mean()).astype(FLOAT32)


class _Learner:
    """The vectors so far, each training row's path through them, and its offset from that path."""

    def __init__(
        self, training: TrainingSet, sizes: Sizes, bits: int, rng: np.random.Generator
    ) -> None:
        self._training, self._sizes, self._bits, self._rng = training, sizes, bits, rng
        Y = training.train
        self._starts = cluster(Y, sizes.clusters, rng)[:, :STARTS].copy()
        self._offsets = Y.copy()
        self._paths = np.empty((len(Y), 0), np.intp)
        self._weights = np.ones(Y.shape[1], FLOAT32)
        # These lists have an array for each step of a path: the centroids, and then each codebook.
        self._vectors: list[Array] = []
        self._leverages: list[Array] = []
        self._append(self._starts[:, 0], sizes.clusters)
        self._earlier_codebooks = self._codebooks()  # as they were when the last round began
        self._test_starts = nearest(training.test, self._vectors[0], STARTS)

    def add_codebook(self) -> None:
        size = 1 << self._sizes.entry_bits
        self._append(group_by_direction(self._offsets, self._weights, size, self._rng), size)

    def drop_codebook(self) -> None:
        self._offsets += self._vectors.pop()[self._paths[:, -1]]
        self._paths = self._paths[:, :-1]
        self._leverages.pop()

    def run_round(self) -> Coarse:
        # Each vector leans towards its own rows, which would therefore keep choosing it. So a row
        # is charged, for each step that it repeats, what it would lose if that vector were fitted
        # without it. The beam's costs are half squared errors, so this charges it twice over,
        # which held-out rows prefer: it shakes rows out of poor paths, as annealing would.
        leverages = self._row_leverages()
        errors = np.einsum("ij,ij,j->i", self._offsets, self._offsets, self._weights)
        charges = 2 * leverages * (errors * _inflation(leverages))[:, None]

        self._move_on()
        self._paths = self._search(self._training.train, self._starts, self._offsets, charges)
        noise = self._noise()
        for step in range(1, len(self._vectors)):
            self._refit(step, noise)
        return self.judge()

    def judge(self) -> Coarse:
        """The present fit and its held-out error. This also renews the weights of the axes."""
        training, (centroids, *codebooks) = self._training, self._vectors
        bits = self._bits - len(codebooks) * self._sizes.entry_bits
        if codebooks:
            offsets = np.empty_like(training.test)
            self._search(training.test, self._test_starts, offsets)
        else:
            offsets = training.test - centroids[self._test_starts[:, 0]]
        variances = training.variances_of(offsets, self._offsets)
        rates = allot_bits(variances * training.importance, bits)
        self._weights = _axis_weights(variances, training.importance, rates)
        inflation = _inflation(self._row_leverages())
        return Coarse(
            centroids=centroids.astype(np.float16),
            codebooks=np.array(codebooks, np.float16),
            weights=self._weights,
            bits=bits,
            train_offsets=Offsets(
                training.train, centroids, self._codebooks(), self._paths, inflation
            ),
            test_offsets=offsets,
            expected_error=float(variances * training.importance @ ERRORS[rates]),
        )

    def _move_on(self) -> None:
        """Apply the momentum. The offsets are then out of date, until the next search."""
        present = self._codebooks()
        for m, (now, before) in enumerate(zip(present, self._earlier_codebooks, strict=False)):
            self._vectors[1 + m] = now + _MOMENTUM * (now - before)
        self._earlier_codebooks = present

    def _append(self, labels: Array, size: int) -> None:
        """Add a step to every path, with `size` vectors fitted to the rows of these labels."""
        self._paths = np.column_stack([self._paths, labels])
        self._vectors.append(np.zeros((size, self._offsets.shape[1]), FLOAT32))
        self._leverages.append(np.zeros(size, FLOAT32))
        for _ in range(2):  # the first fit shrinks too much, since it takes all offsets for noise
            self._refit(-1, self._noise())

    def _refit(self, step: int, noise: Array) -> None:
        """Fit the vectors of one step to what the other steps leave."""
        old, chosen = self._vectors[step], self._paths[:, step]
        sums, sizes = group_sums(self._offsets, chosen, len(old))
        new, self._leverages[step] = shrunk_means(sums + sizes[:, None] * old, sizes, noise)
        add_entries((old - new)[None], chosen[:, None], self._offsets)
        self._vectors[step] = new

    def _noise(self) -> Array:
        """The variance of the offsets on each axis, allowing for the vectors fitted to them."""
        freedom = max(len(self._offsets) - sum(map(len, self._vectors)), 1)
        return np.einsum("ij,ij->j", self._offsets, self._offsets).astype(float) / freedom

    def _row_leverages(self) -> Array:
        """The weight of each row in each vector of its path, (n, 1 + M)."""
        steps = zip(self._leverages, self._paths.T, strict=True)
        return np.column_stack([leverages[chosen] for leverages, chosen in steps])

    def _search(
        self, Y: Array, starts: Array, offsets: Array, charges: Array | None = None
    ) -> Array:
        """Each row's best path. The rows' offsets from those paths are written to `offsets`."""
        centroids, codebooks = self._vectors[0], self._codebooks()
        beam = Beam(centroids, codebooks, self._weights, rough=True)
        # Training searches every row many times, so its beam is narrower than the encoder's. Three
        # codebooks come out no better from more than four paths.
        breadth = Breadth(width=4 if self._sizes.codebooks <= 3 else 8)

        def search(block: Array, span: slice) -> tuple[Array, Array]:
            repeats = None if charges is None else (self._paths[span], charges[span])
            paths = beam.search(block, starts[span], breadth, repeats)[0]
            return paths, block - path_sums(centroids, codebooks, paths)

        paths = np.empty((len(Y), len(self._vectors)), np.intp)
        Rows(Y).fill((paths, offsets), search, block_rows(sum(map(len, self._vectors)), least=512))
        return paths

    def _codebooks(self) -> Array:
        """The codebooks as one new array of shape (M, 2^b, r), even if M is 0."""
        shape = -1, 1 << self._sizes.entry_bits, self._offsets.shape[1]
        return np.array(self._vectors[1:], FLOAT32).reshape(shape)


def _inflation(leverages: Array) -> Array:
    """How much larger each row's offset would be from a fit without that row."""
    return 1 / (1 - np.minimum(leverages.sum(axis=1), _MOST_LEVERAGE))
