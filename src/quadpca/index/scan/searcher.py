"""Search segments with one codec."""

import math

import numpy as np

from quadpca._data.parallel import imap, thread_count
from quadpca._data.rows import Rows, spans
from quadpca._data.types import FLOAT32, Array
from quadpca._simd.vectors import LANES
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.kernels import Layout, find
from quadpca.index.scan.nibbles import BitWeights
from quadpca.index.scan.tiles import tile_products, to_tiles
from quadpca.index.segment import Segment

_NO_FORMS = np.empty((0, 0), FLOAT32)
_EXHAUSTIVE_ROWS = 4000
_MOST_QUERIES = 2048  # that share one unpacking of the codes
_LEAST_PAIRS = 200_000  # of a query and a row, to be worth a thread


class Searcher:
    """A scheme, laid out for the kernels."""

    def __init__(self, scheme: Scheme) -> None:
        header, predictor, centroids = scheme.header, scheme.predictor, scheme.centroids
        whitening = np.empty(0, FLOAT32) if predictor is None else predictor.whitening
        self._scheme = scheme
        self._forms = None
        if predictor is not None:
            self._forms = to_tiles(predictor.lift.on_monomials(predictor.weights))
        bits, (tiles, tile_steps) = BitWeights(scheme), to_tiles(centroids)
        layout = Layout(
            multiply=scheme.frame.metric == "cosine",
            header_shift=16 - header.bits,
            clusters=header.clusters,
            predicted=header.predicted,
            windows=scheme.plan[0],
            constants=scheme.plan[1],
            steps=scheme.steps * scheme.tuning.boost,
            centroids=np.pad(centroids, ((0, 0), (0, -centroids.shape[1] % LANES))),
            centroid_terms=scheme.frame.row_terms(centroids),
            centroid_tiles=tiles,
            centroid_steps=tile_steps,
            bit_axes=bits.axes,
            bit_weights=bits.weights,
            tolerance=bits.tolerance,
            whitening=whitening.copy(),
            head_steps=scheme.steps[: len(whitening)],
        )
        self._layout = tuple(layout)

    def default_effort(self, n: int, k: int) -> float:
        """Enough to keep nearly all that an exhaustive search of n rows would find."""
        tuning = self._scheme.tuning
        if n <= _EXHAUSTIVE_ROWS or n / k < tuning.densities[0]:
            return 1.0
        return float(np.interp(math.log(n / k), np.log(tuning.densities), tuning.reaches))

    def search(
        self, segments: list[Segment], queries: Rows, k: int, effort: float
    ) -> tuple[Array, Array]:
        """Scores and stored ids, (n, k). The segments must hold at least k rows."""
        size = _MOST_QUERIES
        if queries.n > 1:
            # Bound the short lists' memory, give each thread a share, and leave small jobs whole.
            pairs = queries.n * (effort * sum(map(len, segments)) + 5000)
            threads = int(min(thread_count(), pairs // _LEAST_PAIRS + 1))
            rounds = math.ceil(queries.n / threads / min(_MOST_QUERIES, 2**21 // k + 1))
            size = math.ceil(queries.n / threads / rounds)

        def search(span: slice) -> tuple[Array, Array]:
            return self._search(segments, queries.read(span), k, effort)

        if queries.n <= size:
            return search(slice(0, size))
        scores, ids = zip(*imap(search, spans(queries.n, size)), strict=True)
        return np.concatenate(scores), np.concatenate(ids)

    def _short_list(self, n: int, k: int, effort: float) -> int:
        """The scan is rough and lacks the prediction, which costs a hurried search less."""
        work = effort * max(n / 100_000, 1)
        if work <= 0.02:
            depth = 1.5
        else:
            depth = 3 if work <= 0.25 and effort < self.default_effort(n, k) else 6
        return LANES * math.ceil(depth * (1 if self._forms is None else 2) * k / LANES)

    def _search(
        self, segments: list[Segment], Q: Array, k: int, effort: float
    ) -> tuple[Array, Array]:
        scheme = self._scheme
        V, offsets, extras = scheme.frame.queries(Q)
        forms = _NO_FORMS if self._forms is None else tile_products(*self._forms, V)
        count = math.ceil(effort * scheme.header.n_clusters)
        keep = self._short_list(sum(map(len, segments)), k, effort)

        found = []
        for segment in segments:
            sizes = count, min(keep, len(segment)), min(k, len(segment))
            ranks, rows = find(
                (*segment.lists.for_kernels, segment.dead), self._layout, V, offsets, forms, *sizes
            )
            found.append((ranks, segment.ids_at(rows)))
        ranks, ids = found[0] if len(found) == 1 else _best_of(found, k)
        scores = scheme.frame.scores(ranks, extras)

        short = ranks[:, -1] == -np.inf  # their clusters held fewer than k rows
        if effort < 1 and short.any():
            scores[short], more = self._search(segments, Q[short], k, min(4 * effort, 1))
            ids = ids.astype(np.result_type(ids, more))
            ids[short] = more
        return scores, ids


def _best_of(found: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    ranks, ids = map(np.hstack, zip(*found, strict=True))
    order = np.argsort(-ranks, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(ranks, order, 1), np.take_along_axis(ids, order, 1)
