"""Look many rows up in a small table at once, in registers where the processor can."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from quadpca._simd.compiling import intrinsic
from quadpca._simd.emitting import (
    I8,
    I16,
    I32,
    LANES,
    call,
    filled,
    has,
    in_parts,
    like,
    read,
    shuffle,
)
from quadpca._simd.vectors import Vector, loader

LONG_TABLE = 1024
_WORDS = Vector(types.uint16, 2 * LANES)

load_64_bytes = loader(lambda _: Vector(types.uint8, 4 * LANES))


@intrinsic
def load_as_words(_: Any, pointer: Any, at: Any) -> Any:
    """32 bytes, each widened to a uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow = read(builder, args[0], args[1], ir.VectorType(I8, 2 * LANES))
        return builder.zext(narrow, like(narrow, I16))

    return _WORDS(pointer, types.intp), emit


@intrinsic
def as_words(_: Any, vector: Any) -> Any:
    """64 bytes as 32 uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(_WORDS))

    return _WORDS(vector), emit


@intrinsic
def fold(_: Any, words: Any) -> Any:
    """The first sixteen of 32 words plus the last sixteen."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(*(shuffle(builder, args[0], range(i, i + LANES)) for i in (0, LANES)))

    return Vector(types.uint16)(words), emit


@intrinsic
def evens_and_odds(_: Any, words: Any) -> Any:
    """32 words as two vectors of int32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = builder.bitcast(args[0], ir.VectorType(I32, LANES))
        parts = builder.and_(pairs, filled(pairs, 0xFFFF)), builder.lshr(pairs, filled(pairs, 16))
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(types.int32), 2)(words), emit


@intrinsic
def look_up_bytes(_: Any, tables: Any, indices: Any) -> Any:
    """64 indices below 16, each run of sixteen in the table that stands in its own lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if has("avx512bw"):
            return call(builder, "llvm.x86.avx512.pshuf.b.512", args[0].type, *args)
        for feature, parts, name in (
            ("avx2", 2, "llvm.x86.avx2.pshuf.b"),
            ("neon", 4, "llvm.aarch64.neon.tbl1.v16i8"),
        ):
            if has(feature):
                result = ir.VectorType(I8, 4 * LANES // parts)
                return in_parts(builder, parts, partial(call, builder, name, result), *args)
        return in_parts(builder, 4, partial(_in_vector, builder), *args)

    return indices(tables, indices), emit


@intrinsic
def look_up_floats(_: Any, table: Any, indices: Any) -> Any:
    """Sixteen indices in a vector of floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if has("avx512f"):
            return call(builder, "llvm.x86.avx512.permvar.sf.512", args[0].type, *args)
        if not has("avx2"):
            return _in_vector(builder, *args)
        halves = [shuffle(builder, args[0], range(i, i + 8)) for i in (0, 8)]

        def eight(picks: Any) -> Any:
            low, high = (call(builder, "llvm.x86.avx2.permps", h.type, h, picks) for h in halves)
            return builder.select(builder.icmp_signed(">", picks, filled(picks, 7)), high, low)

        return in_parts(builder, 2, eight, args[1])

    return table(table, indices), emit


@intrinsic
def look_up_long(_: Any, table: Any, indices: Any) -> Any:
    """32 words in a table of `LONG_TABLE` bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, picks = args
        words = picks.type
        if not has("avx512bw"):
            return builder.zext(_in_memory(builder, table, picks), words)

        # A gather is slow. One permutation covers 64 words, and the higher bits choose among those.
        def choose(bit: int, clear: Any, set_: Any) -> Any:
            is_clear = builder.icmp_unsigned(
                "==", builder.and_(picks, filled(picks, bit)), words(None)
            )
            return builder.select(is_clear, clear, set_)

        pairs = builder.lshr(picks, filled(picks, 1))
        found = []
        for at in range(0, LONG_TABLE, 128):
            low, high = (read(builder, table, I32(at + i), words) for i in (0, 64))
            found.append(
                call(builder, "llvm.x86.avx512.vpermi2var.hi.512", words, low, pairs, high)
            )
        for bit in (128, 256, 512):
            found = [choose(bit, *two) for two in zip(found[::2], found[1::2], strict=True)]
        pair = found[0]
        return choose(1, builder.and_(pair, filled(pair, 255)), builder.lshr(pair, filled(pair, 8)))

    return indices(table, indices), emit


def _in_vector(builder: Any, table: Any, indices: Any) -> Any:
    """A lane at a time, on any processor."""
    found = ir.Constant(like(indices, table.type.element), ir.Undefined)
    for lane in map(I32, range(indices.type.count)):
        entry = builder.extract_element(table, builder.extract_element(indices, lane))
        found = builder.insert_element(found, entry, lane)
    return found


def _in_memory(builder: Any, table: Any, indices: Any) -> Any:
    """Bytes, a lane at a time. Gather instructions are slower than this on many processors.

    The indices go through the stack, since loading one is quicker than taking it out of a register.
    The loads are atomic only to keep LLVM from undoing that.
    """
    stack = cgutils.alloca_once(builder, indices.type)
    builder.store(indices, stack)
    words = builder.bitcast(stack, I16.as_pointer())
    found = ir.Constant(like(indices, I8), ir.Undefined)
    for lane in map(I32, range(indices.type.count)):
        index = builder.load_atomic(builder.gep(words, [lane]), "monotonic", 2)
        entry = read(builder, table, builder.zext(index, ir.IntType(64)), I8)
        found = builder.insert_element(found, entry, lane)
    return found
