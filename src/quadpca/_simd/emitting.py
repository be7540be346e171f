"""Pieces of LLVM IR that the intrinsics share."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

LANES = 16
I8, I16, I32, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


@cache
def has(feature: str) -> bool:
    """Whether Numba compiles for a processor with this feature, as LLVM names it."""
    if config.CPU_FEATURES is not None:
        return f"+{feature}" in config.CPU_FEATURES.split(",")
    if feature.startswith("avx") and not config.ENABLE_AVX:
        return False
    try:
        return bool(binding.get_host_cpu_features().get(feature))
    except RuntimeError:  # LLVM cannot tell, and Numba then assumes none
        return False


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def start_of(context: Any, builder: Any, kind: Any, memory: Any) -> Any:
    """Return a pointer to the first value of a contiguous array. A pointer is returned as it is."""
    if isinstance(kind, types.CPointer):
        return memory
    assert kind.layout == "C"
    return cgutils.create_struct_proxy(kind)(context, builder, value=memory).data


def read(builder: Any, pointer: Any, at: Any, llvm: Any) -> Any:
    """Load the value of type `llvm` that starts at `pointer[at]`, aligned or not."""
    return builder.load(builder.bitcast(builder.gep(pointer, [at]), llvm.as_pointer()), align=1)


def write(builder: Any, pointer: Any, at: Any, value: Any) -> None:
    place = builder.bitcast(builder.gep(pointer, [at]), value.type.as_pointer())
    builder.store(value, place, align=1)


def shuffle(builder: Any, a: Any, order: Iterable[int], b: Any = None) -> Any:
    """Pick lanes in this order. Those of b are numbered after those of a."""
    lanes = list(order)
    return builder.shuffle_vector(a, b or a, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def in_parts(builder: Any, count: int, function: Callable[..., Any], *vectors: Any) -> Any:
    """Apply `function` to `count` equal parts of the vectors, and join its results.

    This serves processors whose registers are narrower than the vectors.
    """

    def part(vector: Any, i: int) -> Any:
        size = vector.type.count // count
        return shuffle(builder, vector, range(i * size, (i + 1) * size))

    results = [function(*(part(vector, i) for vector in vectors)) for i in range(count)]
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=True)
        results = [shuffle(builder, a, range(2 * a.type.count), b) for a, b in pairs]
    return results[0]


def repeat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, I32(0)), [0] * lanes)


def like(value: Any, element: Any) -> Any:
    """The type of `value`, scalar or vector, with another type of element."""
    return ir.VectorType(element, value.type.count) if hasattr(value.type, "count") else element


def filled(value: Any, number: float) -> Any:
    """A constant of the same type as `value`."""
    count = getattr(value.type, "count", None)
    return ir.Constant(value.type, [number] * count if count else number)


def widen_halves(builder: Any, bits: Any) -> Any:
    """Convert float16 to float32. Numba has no float16, so they are given as 16-bit integers."""
    floats = like(bits, FLOAT)
    if has("f16c"):
        return builder.fpext(builder.bitcast(bits, like(bits, ir.HalfType())), floats)
    # Moved up to a float32's places, the bits are right but for the exponent's bias.
    wide = builder.sext(bits, like(bits, I32))
    moved = builder.and_(builder.shl(wide, filled(wide, 13)), filled(wide, -0x70000001))
    small = builder.bitcast(moved, floats)
    return builder.fmul(small, filled(small, 2.0**112))
