"""The search of stored codes, from prepared queries to their best rows."""

from typing import Any

from quadpca._data.types import Array
from quadpca._simd.compiling import kernel
from quadpca._simd.pointers import ahead, pointers
from quadpca._simd.products import Tiles, multiply
from quadpca._simd.vectors import LANES
from quadpca.index.scan.layout import GROUP, FlatScheme, Shelf, Workspace, candidates_from
from quadpca.index.scan.probing import Budget, probe
from quadpca.index.scan.rescoring import rescore
from quadpca.index.scan.rough import Query, make_tables
from quadpca.index.scan.selection import LOWEST, keep_best, sort_best


@kernel
def find(
    layout: tuple[Any, ...],
    workspace: tuple[Any, ...],
    segments: tuple[Any, ...],
    limits: tuple[Any, ...],
    prepared: Array,
    offsets: Array,
    ranks: Array,
    rows: Array,
) -> None:
    """Fill `ranks` and `rows`, (queries, results). `prepared` has room for whole groups."""
    codec, work = FlatScheme(*pointers(layout[0])), Workspace(*pointers(workspace[0]))
    axes, vectors, forms = Tiles(*layout[1]), Tiles(*layout[2]), Tiles(*layout[3])
    shelf, budget = Shelf(*pointers(segments)), Budget(*limits)
    trellis, k = (layout[4], workspace[1], workspace[2]), budget.results

    for first in range(0, len(ranks), GROUP):
        size = len(ranks) - first if len(ranks) - first < GROUP else GROUP
        group = ahead(prepared, first * codec.n_columns)
        multiply(axes, group, size, codec.n_columns, work.integers, work.units, work.V)
        multiply(vectors, work.V, size, codec.n_axes, work.integers, work.units, work.products)
        if budget.rescore and codec.n_head:
            tails = ahead(work.V, codec.n_head & -LANES)
            multiply(forms, tails, size, codec.n_axes, work.integers, work.units, work.forms)

        for i in range(size):
            v, products = ahead(work.V, i * codec.n_axes), ahead(work.products, i * codec.n_vectors)
            form, offset = ahead(work.forms, i * codec.n_forms), ahead(offsets, first)[i]
            query = Query(v, offset, products, form, make_tables(codec, work, v, products))
            # Rows outside the trained range can be far larger, and their rough estimates far
            # noisier. With a short list of their own, they neither get lost nor crowd others out.
            n = 0
            for part in range(1 + (shelf.n_outside > 0)):
                n += probe(codec, work, shelf, budget, query, part == 1, candidates_from(work, n))
            if budget.rescore:
                rescore(codec, work, shelf, trellis, n, query)
            if budget.in_order:
                sort_best(work.ranks, work.rows, n, k if k < n else n)
            elif n > k:
                keep_best(candidates_from(work, 0), n, k, 0)
            best, places = ahead(ranks, (first + i) * k), ahead(rows, (first + i) * k)
            for j in range(k):
                best[j] = work.ranks[j] if j < n else LOWEST
                places[j] = work.rows[j] if j < n else 0
