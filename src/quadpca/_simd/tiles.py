"""Products of a few queries with many fixed rows, without BLAS, which a kernel cannot call.

A tile holds sixteen rows, 32 bits or 16 of each at a time: (step, lane, values). A step is one
float16, or four bytes. One query goes against several tiles at once; several queries go against
fewer, so that each is loaded once for many products. Either way each sum runs in the same order.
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

TILES_AT_ONCE = 8  # the number of tiles is a multiple of this,
QUERIES_AT_ONCE = 4  # and there is room for a multiple of this many queries
# Added to the rows' bytes, which run from −127 to 127, where the instruction takes them unsigned.
ROW_SHIFT = 128 * (has("avx512vnni") or has("avxvnni"))


def _add_halves(builder: Any, sums: Any, tile: Any, value: Any) -> Any:
    rows = emitting.widen_halves(builder, tile)
    return emitting.call(
        builder, "llvm.fmuladd.v16f32", sums.type, rows, repeat(builder, value), sums
    )


def _add_bytes(builder: Any, sums: Any, tile: Any, four: Any) -> Any:
    """Four bytes of each row times four of the query. Every way gives the same integers."""
    weights, tile = repeat(builder, four), builder.bitcast(tile, sums.type)

    def instruction(name: str, sums: Any, rows: Any, weights: Any) -> Any:
        return emitting.call(builder, name, sums.type, sums, rows, weights)

    def as_bytes(words: Any) -> Any:
        return builder.bitcast(words, ir.VectorType(I8, 4 * words.type.count))

    def on_avx2(sums: Any, rows: Any, weights: Any) -> Any:
        """One factor must be unsigned, so the rows' signs move to the query. Nothing saturates."""
        rows, pair_type = as_bytes(rows), ir.VectorType(I16, LANES)
        sizes, signed = (
            emitting.call(builder, "llvm.x86.avx2.psign.b", rows.type, one, rows)
            for one in (rows, as_bytes(weights))
        )
        pairs = emitting.call(builder, "llvm.x86.avx2.pmadd.ub.sw", pair_type, sizes, signed)
        ones = emitting.filled(pairs, 1)
        return builder.add(
            sums, emitting.call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, ones)
        )

    def on_neon(sums: Any, rows: Any, weights: Any) -> Any:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return instruction(name, sums, as_bytes(rows), as_bytes(weights))

    def anywhere(sums: Any, rows: Any, weights: Any) -> Any:
        """The low bytes and then the high, in a pattern that LLVM knows as a product of pairs."""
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
    return emitting.in_parts(builder, parts, way, sums, tile, weights)


def _products(tile_type: Any, value_type: Any, add: Callable[..., Any]) -> Any:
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
        """Fill `out` (n, 16·count) from the first `used` steps. Queries lie `stride` apart."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            tiles, count, steps, used, queries, n, stride, out = args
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
        return types.none(tiles, size, size, size, queries, size, size, out), emit

    return products


half_products = _products(ir.VectorType(I16, LANES), FLOAT, _add_halves)
byte_products = _products(ir.VectorType(I8, 4 * LANES), I32, _add_bytes)
