"""Products of a few queries with many fixed rows, without BLAS, which a kernel cannot call.

A tile holds sixteen rows, 32 bits or 16 of each at a time: (step, lane, values). A step is one
float16, or four bytes. One query goes against several tiles at once; several queries go against
fewer, so that each is loaded once for many products. Either way each sum runs in the same order.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from quadpca._simd import emitting
from quadpca._simd.compiling import intrinsic
from quadpca._simd.emitting import FLOAT, I8, I16, I32, LANES, has, like, read, repeat, shuffle

TILES_AT_ONCE = 8  # the number of tiles is a multiple of this,
QUERIES_AT_ONCE = 4  # and there is room for a multiple of this many queries


def _add_halves(builder: Any, sums: Any, tile: Any, value: Any) -> Any:
    rows = emitting.widen_halves(builder, tile)
    return emitting.call(
        builder, "llvm.fmuladd.v16f32", sums.type, rows, repeat(builder, value), sums
    )


def _add_bytes(builder: Any, sums: Any, tile: Any, four: Any) -> Any:
    """Four unsigned bytes of each row times four signed ones of the query."""
    weights = repeat(builder, four)
    if has("avx512vnni"):
        name = "llvm.x86.avx512.vpdpbusd.512"
        return emitting.call(
            builder, name, sums.type, sums, builder.bitcast(tile, sums.type), weights
        )
    rows, weights = (builder.bitcast(one, ir.VectorType(I16, 2 * LANES)) for one in (tile, weights))
    eight, wide = emitting.filled(rows, 8), like(rows, I32)
    for shift in (eight, emitting.filled(rows, 0)):  # the low bytes, then the high: two `pmaddwd`
        a = builder.lshr(builder.shl(rows, shift), eight)
        b = builder.ashr(builder.shl(weights, shift), eight)
        products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        pairs = builder.add(*(shuffle(builder, products, range(i, 2 * LANES, 2)) for i in (0, 1)))
        sums = builder.add(sums, pairs)
    return sums


def _products(tile_type: Any, value_type: Any, add: Callable[..., Any]) -> Any:
    @intrinsic
    def products(
        _: Any, tiles: Any, count: Any, steps: Any, queries: Any, n: Any, stride: Any, out: Any
    ) -> Any:
        """Fill `out` (n, 16·count). Each query starts `stride` steps after the one before."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            tiles, count, steps, queries, n, stride, out = args
            tiles = builder.bitcast(tiles, tile_type.as_pointer())
            queries = builder.bitcast(queries, value_type.as_pointer())
            sum_type, whole = ir.VectorType(value_type, LANES), n.type
            out = builder.bitcast(out, sum_type.as_pointer())

            def place(first: Any, i: int, size: Any, offset: Any) -> Any:
                return builder.add(builder.mul(builder.add(first, whole(i)), size), offset)

            def multiply(across: int, down: int) -> None:
                """`across` tiles and `down` queries at a time, with their sums in registers."""
                pairs = [(i, j) for i in range(across) for j in range(down)]
                sums = {pair: cgutils.alloca_once(builder, sum_type) for pair in pairs}
                with (
                    cgutils.for_range_slice(builder, whole(0), count, whole(across)) as (tile, _),
                    cgutils.for_range_slice(builder, whole(0), n, whole(down)) as (query, _),
                ):
                    for pair in pairs:
                        builder.store(sum_type(None), sums[pair])
                    with cgutils.for_range(builder, steps) as step:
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
                        at = place(query, j, count, builder.add(tile, whole(i)))
                        total = builder.load(sums[i, j])
                        floats = (
                            total
                            if value_type == FLOAT
                            else builder.sitofp(total, like(total, FLOAT))
                        )
                        emitting.write(builder, out, at, floats)

            roomy = has("avx512f")  # 32 registers of 16 lanes, where AVX2 has room for 8
            with builder.if_else(builder.icmp_signed("==", n, whole(1))) as (alone, together):
                with alone:
                    multiply(TILES_AT_ONCE if roomy else 4, 1)
                with together:
                    multiply(4 if roomy else 1, QUERIES_AT_ONCE)

        size = types.intp
        return types.none(tiles, size, size, queries, size, size, out), emit

    return products


half_products = _products(ir.VectorType(I16, LANES), FLOAT, _add_halves)
byte_products = _products(ir.VectorType(I8, 4 * LANES), I32, _add_bytes)
