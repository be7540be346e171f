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
    start_of,
)
from quadpca._simd.vectors import Vector

LONG_TABLE = 1024  # the bytes in a table that `look_up_long` reads
_BYTES = Vector(types.uint8, 4 * LANES)
_WORDS = Vector(types.uint16, 2 * LANES)


@intrinsic
def load_pair(_: Any, first: Any, second: Any, at: Any) -> Any:
    """Read 32 bytes from position `at` of each of two pointers, and join them into one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (read(builder, start, args[2], ir.VectorType(I8, 2 * LANES)) for start in args[:2])
        return shuffle(builder, a, range(4 * LANES), b)

    return _BYTES(first, second, types.intp), emit


def _reinterpreter(result: Vector) -> Any:
    """Make an intrinsic that sees a vector's bits as another type of vector."""

    @intrinsic
    def reinterpret(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(result))

        return result(vector), emit

    return reinterpret


as_words = _reinterpreter(_WORDS)
as_bytes = _reinterpreter(_BYTES)


@intrinsic
def look_up_bytes(_: Any, table: Any, indices: Any) -> Any:
    """Look 64 indices up in a vector of sixteen bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, indices = args
        for feature, lanes, name in (
            ("avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"),
            ("avx2", 32, "llvm.x86.avx2.pshuf.b"),
            ("neon", 16, "llvm.aarch64.neon.tbl1.v16i8"),
        ):
            if has(feature):  # each run of sixteen lanes needs its own copy of the table
                copies = shuffle(builder, table, [lane % LANES for lane in range(lanes)])
                instruction = partial(call, builder, name, copies.type, copies)
                return in_parts(builder, 4 * LANES // lanes, instruction, indices)
        return _in_vector(builder, table, indices)

    return indices(table, indices), emit


@intrinsic
def look_up_floats(_: Any, table: Any, indices: Any) -> Any:
    """Look sixteen uint16 indices up in a vector of sixteen floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, indices = args[0], builder.zext(args[1], like(args[1], I32))
        if has("avx512f"):
            return call(builder, "llvm.x86.avx512.permvar.sf.512", table.type, table, indices)
        if not has("avx2"):
            return _in_vector(builder, table, indices)
        halves = [shuffle(builder, table, range(i, i + 8)) for i in (0, 8)]

        def eight(picks: Any) -> Any:
            low, high = (call(builder, "llvm.x86.avx2.permps", h.type, h, picks) for h in halves)
            return builder.select(builder.icmp_signed(">", picks, filled(picks, 7)), high, low)

        return in_parts(builder, 2, eight, indices)

    return table(table, indices), emit


@intrinsic
def look_up_long(_: Any, table: Any, low_bytes: Any, high_bytes: Any) -> Any:
    """Look 64 indices up in `LONG_TABLE` bytes of memory. Each index comes as two bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, low, high = start_of(context, builder, table, args[0]), args[1], args[2]
        if not has("avx512vbmi"):
            return _in_memory(builder, start, low, high)

        # One permutation covers 128 bytes. An index's three highest bits choose among the results.
        results = []
        for at in range(0, LONG_TABLE, 128):
            a, b = (read(builder, start, I32(at + offset), low.type) for offset in (0, 64))
            results.append(call(builder, "llvm.x86.avx512.vpermi2var.qi.512", a.type, a, low, b))
        for byte, bit in ((low, 128), (high, 1), (high, 2)):
            is_set = builder.icmp_unsigned(
                "!=", builder.and_(byte, filled(byte, bit)), filled(byte, 0)
            )
            pairs = zip(results[::2], results[1::2], strict=True)
            results = [builder.select(is_set, later, earlier) for earlier, later in pairs]
        return results[0]

    return _BYTES(table, low_bytes, high_bytes), emit


def _in_vector(builder: Any, table: Any, indices: Any) -> Any:
    """Look up one lane at a time, which any processor can do."""
    entries = ir.Constant(like(indices, table.type.element), ir.Undefined)
    for lane in map(I32, range(indices.type.count)):
        entry = builder.extract_element(table, builder.extract_element(indices, lane))
        entries = builder.insert_element(entries, entry, lane)
    return entries


def _in_memory(builder: Any, table: Any, low_bytes: Any, high_bytes: Any) -> Any:
    """Load one byte at a time. On many processors that is quicker than a gather instruction.

    The indices go through the stack, since loading one is quicker than taking it out of a register.
    An empty piece of assembly that might change the stack keeps LLVM from undoing that.
    """
    count = low_bytes.type.count
    interleaved = [lane + half for lane in range(count) for half in (0, count)]
    indices = shuffle(builder, low_bytes, interleaved, high_bytes)
    stack = cgutils.alloca_once(builder, indices.type)
    builder.store(indices, stack)
    words = builder.bitcast(stack, I16.as_pointer())
    builder.asm(ir.FunctionType(ir.VoidType(), [words.type]), "", "r,~{memory}", [words], True)
    entries = ir.Constant(low_bytes.type, ir.Undefined)
    for lane in map(I32, range(count)):
        index = builder.load(builder.gep(words, [lane]))
        entry = read(builder, table, builder.zext(index, ir.IntType(64)), I8)
        entries = builder.insert_element(entries, entry, lane)
    return entries
