"""The inner loops of `products`: a few queries times many fixed rows, in LLVM's vectors.

A kernel cannot call BLAS. So the rows are stored in tiles of sixteen, as (step, row, values), where
a step holds one float16 or four bytes of each row. A single query is multiplied by several tiles at
once. Several queries are multiplied by fewer, so that each tile is loaded once for many products.
Either way each sum runs in the same order, so a query's results do not depend on its batch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from quadpca._simd import emitting
from quadpca._simd.compiling import intrinsic
from quadpca._simd.emitting import FLOAT, I8, I16, I32, LANES, has, like, read, repeat, shuffle

TILES_AT_ONCE = 8  # the number of tiles must be a multiple of this
QUERIES_AT_ONCE = 4  # there must be room for a multiple of this many queries
_HAS_VNNI = has("avx512vnni") or has("avxvnni")
# VNNI takes one factor unsigned, so this is added to the rows' bytes, which run from −127 to 127.
ROW_SHIFT = 128 * _HAS_VNNI
# Without VNNI, half of the work is widening sums to 32 bits, which `wrapping_products` leaves out.
WRAPPING_IS_QUICKER = has("avx2") and not _HAS_VNNI


def _add_halves(builder: Any, sums: Any, tile: Any, value: Any) -> Any:
    rows = emitting.widen_halves(builder, tile)
    return emitting.call(
        builder, "llvm.fmuladd.v16f32", sums.type, rows, repeat(builder, value), sums
    )


def _as_bytes(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(I8, 4 * words.type.count))


def _pair_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """AVX2's products of 32 bytes, added in pairs to sixteen int16, which saturate."""
    pair_type = ir.VectorType(I16, LANES)
    return emitting.call(builder, "llvm.x86.avx2.pmadd.ub.sw", pair_type, unsigned, signed)


def _add_bytes(builder: Any, sums: Any, tile: Any, four: Any) -> Any:
    """Add four bytes of each row times four of the query. Every way gives the same integers."""

    def instruction(name: str, sums: Any, rows: Any, weights: Any) -> Any:
        return emitting.call(builder, name, sums.type, sums, rows, weights)

    def on_avx2(sums: Any, rows: Any, weights: Any) -> Any:
        """One factor must be unsigned, so the rows' signs move to the query. Nothing saturates."""
        rows = _as_bytes(builder, rows)
        sizes, signed = (
            emitting.call(builder, "llvm.x86.avx2.psign.b", rows.type, one, rows)
            for one in (rows, _as_bytes(builder, weights))
        )
        pairs = _pair_products(builder, sizes, signed)
        ones = emitting.filled(pairs, 1)
        return builder.add(
            sums, emitting.call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, ones)
        )

    def on_neon(sums: Any, rows: Any, weights: Any) -> Any:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return instruction(name, sums, _as_bytes(builder, rows), _as_bytes(builder, weights))

    def anywhere(sums: Any, rows: Any, weights: Any) -> Any:
        """Multiply the low bytes and then the high, in a pattern that LLVM has instructions for."""
        halves = [builder.bitcast(one, ir.VectorType(I16, 2 * LANES)) for one in (rows, weights)]
        eight, wide = emitting.filled(halves[0], 8), like(halves[0], I32)
        for shift in (eight, emitting.filled(eight, 0)):
            a, b = (builder.sext(builder.ashr(builder.shl(h, shift), eight), wide) for h in halves)
            products = builder.mul(a, b)
            pairs = (shuffle(builder, products, range(i, 2 * LANES, 2)) for i in (0, 1))
            sums = builder.add(sums, builder.add(*pairs))
        return sums

    ways: dict[str, tuple[int, Callable[..., Any]]] = {
        "avx512vnni": (1, partial(instruction, "llvm.x86.avx512.vpdpbusd.512")),
        "avxvnni": (2, partial(instruction, "llvm.x86.avx512.vpdpbusd.256")),
        "avx2": (2, on_avx2),
        "dotprod": (4, on_neon),
    }
    parts, way = next((ways[feature] for feature in ways if has(feature)), (1, anywhere))
    tile, weights = builder.bitcast(tile, sums.type), repeat(builder, four)
    return emitting.in_parts(builder, parts, way, sums, tile, weights)


def _add_wrapping(builder: Any, sums: Any, tile: Any, four: Any) -> Any:
    """Like `_add_bytes`, but each half of a sum takes two of the products, and may wrap round."""

    def on_avx2(sums: Any, rows: Any, weights: Any) -> Any:
        pairs = _pair_products(builder, rows, _as_bytes(builder, weights))
        return builder.bitcast(builder.add(builder.bitcast(sums, pairs.type), pairs), sums.type)

    return emitting.in_parts(builder, 2, on_avx2, sums, tile, repeat(builder, four))


def _to_floats(builder: Any, sums: Any) -> Any:
    return builder.sitofp(sums, like(sums, FLOAT))


def _join_halves(builder: Any, sums: Any) -> Any:
    """Add up the two halves of each sum of `_add_wrapping`, modulo 2¹⁶."""
    sixteen = emitting.filled(sums, 16)
    return _to_floats(builder, builder.ashr(builder.add(sums, builder.shl(sums, sixteen)), sixteen))


def _products(
    tile_type: Any, value_type: Any, add: Callable[..., Any], finish: Callable[..., Any]
) -> Any:
    """Make an intrinsic that sums with `add`, and turns the sums into floats with `finish`."""

    @intrinsic
    def products(
        _: Any,
        tiles: Any,
        count: Any,
        steps: Any,
        used: Any,
        queries: Any,
        n: Any,
        stride: Any,
        out: Any,
    ) -> Any:
        """Fill `out`, (n, 16 · count), from the first `used` steps of `count` tiles.

        The n queries lie `stride` steps apart.
        """

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            tiles, count, steps, used, queries, n, stride, out = args
            tiles = builder.bitcast(tiles, tile_type.as_pointer())
            queries = builder.bitcast(queries, value_type.as_pointer())
            sum_type, integer = ir.VectorType(value_type, LANES), n.type
            out = builder.bitcast(out, sum_type.as_pointer())

            def place(first: Any, i: int, size: Any, offset: Any) -> Any:
                return builder.add(builder.mul(builder.add(first, integer(i)), size), offset)

            def up_to(stop: Any, step: int) -> Any:
                return cgutils.for_range_slice(builder, integer(0), stop, integer(step))

            def multiply(across: int, down: int) -> None:
                """Take `across` tiles and `down` queries at a time, with the sums in registers."""
                pairs = [(i, j) for i in range(across) for j in range(down)]
                sums = {pair: cgutils.alloca_once(builder, sum_type) for pair in pairs}
                with up_to(count, across) as (tile, _), up_to(n, down) as (query, _):
                    for pair in pairs:
                        builder.store(sum_type(None), sums[pair])
                    with cgutils.for_range(builder, used) as step:
                        rows = [
                            read(builder, tiles, place(tile, i, steps, step.index), tile_type)
                            for i in range(across)
                        ]
                        values = [
                            read(builder, queries, place(query, j, stride, step.index), value_type)
                            for j in range(down)
                        ]
                        for i, j in pairs:
                            more = add(builder, builder.load(sums[i, j]), rows[i], values[j])
                            builder.store(more, sums[i, j])
                    for i, j in pairs:
                        at = place(query, j, count, builder.add(tile, integer(i)))
                        emitting.write(builder, out, at, finish(builder, builder.load(sums[i, j])))

            wide = has("avx512f")  # it has 32 registers of 16 lanes, where AVX2 has room for 8
            with builder.if_else(builder.icmp_signed("==", n, integer(1))) as (alone, together):
                with alone:
                    multiply(TILES_AT_ONCE if wide else 4, 1)
                with together:
                    multiply(4 if wide else 1, QUERIES_AT_ONCE)

        size = types.intp
        return types.none(tiles, size, size, size, queries, size, size, out), emit

    return products


_BYTE_TILE = ir.VectorType(I8, 4 * LANES)
half_products = _products(ir.VectorType(I16, LANES), FLOAT, _add_halves, lambda _, sums: sums)
byte_products = _products(_BYTE_TILE, I32, _add_bytes, _to_floats)
# Unsigned rows times queries of at most ±64. Its results are right only modulo 2¹⁶.
wrapping_products = (
    _products(_BYTE_TILE, I32, _add_wrapping, _join_halves) if has("avx2") else byte_products
)
