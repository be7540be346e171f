"""Fit the centroids, and then codebooks to what they leave, one more at a time and all jointly.

A round gives every training row a new path, and refits the codebooks to those paths. The centroids
stay the means of their clusters, because an index finds rows by them.
"""

from dataclasses import dataclass

import numpy as np

from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca.codec.beam import STARTS, Beam, Breadth, add_entries, nearest
from quadpca.codec.clusters import cluster, group_by_direction, group_sums, shrunk_means
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.sample import TrainingSet
from quadpca.codec.sizes import Sizes

_BREADTH = Breadth(width=8)  # half the encoder's: training searches every row many times
_SWEEPS = 2  # over the codebooks, towards their joint least-squares fit
_WORTH_A_CODEBOOK = 0.005  # of the error, since each one slows encoding and search
_WORTH_A_ROUND = 0.004
_MOST_ROUNDS = 8  # after the last codebook has been added
_MOST_LEVERAGE = 0.5  # a row that is alone in its cluster says little about new rows


@dataclass(frozen=True)
class Offsets:
    """Each training row's offset from a fit without that row. As an array they would be as large as
    the sample, and a fit keeps several, so they are computed when they are read."""

    rows: Array
    centroids: Array
    codebooks: Array
    paths: Array
    inflation: Array

    def __getitem__(self, which: slice | Array) -> Array:
        reached = _reached(self.centroids, self.codebooks, self.paths[which])
        return (self.rows[which] - reached) * self.inflation[which, None]


@dataclass(frozen=True)
class Coarse:
    """What comes before the trellis, and where it leaves the sample's rows."""

    centroids: Array  # (K, r) float16
    codebooks: Array  # (M, 2^b, r) float16
    weights: Array  # (r,) of the axes, in the choice of a path
    bits: int  # that are left for the trellis
    train_offsets: Offsets
    test_offsets: Array
    expected_error: float  # held-out and weighted, once the trellis has coded the offsets


def fit_coarse(
    sample: TrainingSet, sizes: Sizes, bits: int, rng: np.random.Generator
) -> list[Coarse]:
    """The centroids alone; and with codebooks too, if held-out rows show that these pay."""
    learner = _Learner(sample, sizes, bits, rng)
    alone = best = learner.judge()
    for _ in track(range(sizes.codebooks), "codebooks", sizes.codebooks):
        learner.add_codebook()
        grown = learner.run_round()
        if grown.expected_error >= (1 - _WORTH_A_CODEBOOK) * best.expected_error:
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
        if gain < _WORTH_A_ROUND:
            break
    return [alone, best]


def _axis_weights(variances: Array, importance: Array, rates: Array) -> Array:
    """What a unit of variance on each axis will cost in the end.

    The trellis brings every axis that it codes down to about one level of error, so a miss on an
    axis of large variance is cheap. Choosing paths by these weights lowers text's error by 7%.
    """
    level = np.median((variances * importance * ERRORS[rates])[rates > 0])
    weights = np.minimum(importance, level / variances)
    return (weights / weights.mean()).astype(FLOAT32)


class _Learner:
    """The vectors so far, each training row's path through them, and its offset from that path."""

    def __init__(
        self, sample: TrainingSet, sizes: Sizes, bits: int, rng: np.random.Generator
    ) -> None:
        self._sample, self._sizes, self._bits, self._rng = sample, sizes, bits, rng
        Y = sample.train
        labels = cluster(Y, sizes.clusters, rng)
        self._offsets = Y.copy()
        self._paths = np.empty((len(Y), 0), np.intp)
        self._vectors: list[Array] = []  # the centroids, and then each codebook
        self._leverages: list[Array] = []
        self._append(labels, sizes.clusters)
        self._weights = np.ones(Y.shape[1], FLOAT32)
        self._starts = self._nearest(Y if sizes.codebooks else Y[:1])
        self._test_starts = self._nearest(sample.test)

    def add_codebook(self) -> None:
        size = 1 << self._sizes.entry_bits
        self._append(group_by_direction(self._offsets, self._weights, size, self._rng), size)

    def drop_codebook(self) -> None:
        self._offsets += self._vectors.pop()[self._paths[:, -1]]
        self._paths = self._paths[:, :-1]
        self._leverages.pop()

    def run_round(self) -> Coarse:
        # Each vector leans towards its own rows, which would therefore keep choosing it. Charging
        # a row what it would lose if the vector were fitted without it lowers the error by 3%.
        leverages = self._row_leverages()
        errors = np.einsum("ij,ij,j->i", self._offsets, self._offsets, self._weights)
        handicaps = leverages * (errors * _inflation(leverages))[:, None]
        self._paths = self._search(self._sample.train, self._starts, self._offsets, handicaps)
        noise = self._noise()
        for _ in range(_SWEEPS):
            for step in range(1, len(self._vectors)):
                self._refit(step, noise)
        return self.judge()

    def judge(self) -> Coarse:
        """The present fit, with the weights of the axes renewed from held-out rows."""
        sample, (centroids, *codebooks) = self._sample, self._vectors
        bits = self._bits - len(codebooks) * self._sizes.entry_bits
        if codebooks:
            offsets = np.empty_like(sample.test)
            self._search(sample.test, self._test_starts, offsets)
        else:
            offsets = sample.test - centroids[self._test_starts[:, 0]]
        variances = sample.variances_of(offsets, self._offsets)
        rates = allot_bits(variances * sample.importance, bits)
        self._weights = _axis_weights(variances, sample.importance, rates)
        inflation = _inflation(self._row_leverages())
        return Coarse(
            centroids=centroids.astype(np.float16),
            codebooks=np.array(codebooks, np.float16),
            weights=self._weights,
            bits=bits,
            train_offsets=Offsets(
                sample.train, centroids, self._codebooks(), self._paths, inflation
            ),
            test_offsets=offsets,
            expected_error=float(variances * sample.importance @ ERRORS[rates]),
        )

    def _append(self, labels: Array, size: int) -> None:
        self._paths = np.column_stack([self._paths, labels])
        self._vectors.append(np.zeros((size, self._offsets.shape[1]), FLOAT32))
        self._leverages.append(np.zeros(size, FLOAT32))
        for _ in range(2):  # the first fit takes all of the offsets for noise
            self._refit(-1, self._noise())

    def _refit(self, step: int, noise: Array) -> None:
        """Fit one set of vectors to what the others leave."""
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
        steps = zip(self._leverages, self._paths.T, strict=True)
        return np.column_stack([leverages[chosen] for leverages, chosen in steps])

    def _nearest(self, Y: Array) -> Array:
        centroids = self._vectors[0]
        size = block_rows(len(centroids), least=256)
        return np.vstack(list(Rows(Y).map(lambda block: nearest(block, centroids, STARTS), size)))

    def _search(
        self, Y: Array, starts: Array, offsets: Array, handicaps: Array | None = None
    ) -> Array:
        """The best paths. The rows' offsets from them are written to `offsets`."""
        centroids, codebooks = self._vectors[0], self._codebooks()
        beam = Beam(centroids, codebooks, self._weights)

        def search(block: Array, span: slice) -> tuple[Array, Array]:
            handicap = None if handicaps is None else (self._paths[span], handicaps[span])
            paths = beam.search(block, starts[span], _BREADTH, handicap)[0]
            return paths, block - _reached(centroids, codebooks, paths)

        found = np.empty((len(Y), len(self._vectors)), np.intp)
        Rows(Y).fill((found, offsets), search, block_rows(sum(map(len, self._vectors)), least=512))
        return found

    def _codebooks(self) -> Array:
        """(M, 2^b, r), even if M is 0."""
        shape = -1, 1 << self._sizes.entry_bits, self._offsets.shape[1]
        return np.array(self._vectors[1:], FLOAT32).reshape(shape)


def _reached(centroids: Array, codebooks: Array, paths: Array) -> Array:
    reached = centroids[paths[:, 0]]
    add_entries(codebooks, paths[:, 1:], reached)
    return reached


def _inflation(leverages: Array) -> Array:
    """How much larger each row's offset would be from a fit without that row."""
    return 1 / (1 - np.minimum(leverages.sum(axis=1), _MOST_LEVERAGE))
