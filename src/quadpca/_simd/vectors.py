"""Vectors of 16 lanes for Numba kernels, one lane to a row.

Numba widens integers to 64 bits and then leaves vectorising to luck. These are LLVM's own vector
values, so the kernels compile to whatever SIMD the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_I32 = ir.IntType(32)
_BYTES = ir.VectorType(ir.IntType(8), 2 * LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, llvm: Any) -> Any:
    assert array_type.layout == "C"
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), llvm.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a `vector`: a scalar goes to every lane."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, given, vector.dtype)
    return _shuffle(builder, builder.insert_element(blank, scalar, _I32(0)), blank, [0] * LANES)


def _widen(builder: Any, value: Any) -> Any:
    return builder.sext(value, ir.VectorType(_I32, value.type.count))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The 16 values of a contiguous array from flat position `at`. Unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], llvm), align=1)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = _address(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], place, align=1)

    return types.none(array, types.intp, vector), emit


@intrinsic
def load_word(_: Any, array: Any, at: Any) -> Any:
    """The int16 that starts at flat position `at` of a byte array. Unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            _address(context, builder, array, args[0], args[1], ir.IntType(16)), align=1
        )

    return types.int16(array, types.intp), emit


@intrinsic
def put(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Set one flat position, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type))

    return types.none(array, types.intp, array.dtype), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], value, signature.return_type)

    return Vector(value)(value), emit


@intrinsic
def to_float(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(signature.return_type))

    return Vector(types.float32)(vector), emit


@intrinsic
def less(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a < b in lane i, for floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANES))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return mask(mask), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def to_bytes(_: Any, vector: Any) -> Any:
    """Floats from 0 to 127, rounded down."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = builder.fptosi(args[0], ir.VectorType(_I32, LANES))
        return builder.trunc(whole, context.get_value_type(signature.return_type))

    return Vector(types.uint8)(vector), emit


@intrinsic
def load_bytes(_: Any, array: Any, at: Any) -> Any:
    """32 bytes from flat position `at`. Unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], _BYTES), align=1)

    return Vector(types.uint8, 2 * LANES)(array, types.intp), emit


@intrinsic
def halves(_: Any, vector: Any) -> Any:
    """The low and the high four bits of 32 bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.and_(args[0], ir.Constant(_BYTES, [15] * 2 * LANES))
        high = builder.lshr(args[0], ir.Constant(_BYTES, [4] * 2 * LANES))
        return context.make_tuple(builder, signature.return_type, [low, high])

    return types.UniTuple(vector, 2)(vector), emit


@intrinsic
def as_words(_: Any, vector: Any) -> Any:
    """32 bytes as 16 int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return Vector(types.int16)(vector), emit


@intrinsic
def look_up(_: Any, tables: Any, at: Any, indices: Any) -> Any:
    """tables[at + index] for 32 indices below 16: one shuffle where the processor has AVX2."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow = ir.VectorType(_BYTES.element, LANES)
        table = builder.load(_address(context, builder, tables, args[0], args[1], narrow), align=1)
        if "+avx2" in context.codegen().magic_tuple()[2]:
            prototype = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
            name = "llvm.x86.avx2.pshuf.b"
            shuffle = cgutils.get_or_insert_function(builder.module, prototype, name)
            twice = _shuffle(builder, table, table, [*range(LANES)] * 2)
            return builder.call(shuffle, [twice, args[2]])
        found = ir.Constant(_BYTES, ir.Undefined)
        for lane in map(_I32, range(2 * LANES)):
            entry = builder.extract_element(table, builder.extract_element(args[2], lane))
            found = builder.insert_element(found, entry, lane)
        return found

    return indices(tables, types.intp, indices), emit


@intrinsic
def pair_products(_: Any, pairs: Any, at: Any, weights: Any, where: Any) -> Any:
    """In lane i, pairs[at + 2i]·weights[where] + pairs[at + 2i + 1]·weights[where + 1].

    From int16 to int32. This is x86's `pmaddwd`, which does twice the work of a float FMA.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(16), 2 * LANES)
        values = builder.load(_address(context, builder, pairs, args[0], args[1], wide), align=1)
        two = builder.load(_address(context, builder, weights, args[2], args[3], _I32), align=1)
        factors = builder.bitcast(
            _spread(context, builder, two, types.int32, Vector(types.int32)), wide
        )
        products = builder.mul(_widen(builder, values), _widen(builder, factors))
        halves = (_shuffle(builder, products, products, [*range(i, 2 * LANES, 2)]) for i in (0, 1))
        return builder.add(*halves)

    return Vector(types.int32)(pairs, types.intp, weights, types.intp), emit


def _lanewise(on_integers: Any, on_floats: Any = None) -> Any:
    """An operation on a vector and a vector or scalar, from an LLVM instruction or a function."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        how = on_floats if isinstance(a.dtype, types.Float) else on_integers

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = args[0], _spread(context, builder, args[1], b, a)
            return how(builder, *operands) if callable(how) else getattr(builder, how)(*operands)

        return a(a, b), emit

    return operation


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    product = builder.mul(_widen(builder, a), _widen(builder, b))
    return builder.trunc(builder.ashr(product, ir.Constant(product.type, [16] * LANES)), a.type)


def _bind(symbol: Any, operation: Any) -> None:
    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba wants these signatures identical
        return (lambda a, b: operation(a, b)) if isinstance(a, Vector) else None


def _across_lanes(combine: Any) -> Any:
    """Reduce a vector of floats to one."""

    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                parts = (_shuffle(builder, value, value, [*range(i, i + half)]) for i in (0, half))
                value = combine(builder, *parts)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), emit

    return operation


def _pick(comparison: str) -> Any:
    """a where the comparison holds, and otherwise (NaN included) b."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


total = _across_lanes(ir.IRBuilder.fadd)
greatest = _across_lanes(_pick(">"))
minimum = _lanewise(None, _pick("<"))
maximum = _lanewise(None, _pick(">"))
high_product = _lanewise(_high_product)  # (a·b) >> 16, for int16
shift_in_zeros = _lanewise("lshr")

_bind(operator.add, _lanewise("add", lambda ir_, a, b: ir_.fadd(a, b, flags=["contract"])))
_bind(operator.mul, _lanewise("mul", lambda ir_, a, b: ir_.fmul(a, b, flags=["contract"])))
_bind(operator.sub, _lanewise("sub", "fsub"))
_bind(operator.and_, _lanewise("and_"))
_bind(operator.or_, _lanewise("or_"))
_bind(operator.xor, _lanewise("xor"))
_bind(operator.lshift, _lanewise("shl"))
_bind(operator.rshift, _lanewise("ashr"))
