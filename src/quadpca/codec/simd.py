"""Vectors of 16 lanes for Numba kernels, one lane to a row.

Numba widens integers to 64 bits and then leaves vectorising to luck. These are LLVM's own vector
values, with no instruction named, so the kernels compile to whatever SIMD the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_I32 = ir.IntType(32)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile for a thread pool: serial, without the GIL, and cached where that is possible."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # no folder is writable
        return njit(function, **options)


def inline(function: Callable[..., Any]) -> Any:
    """A helper of kernels, merged into each caller."""
    return njit(function, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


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
        return builder.load(_address(context, builder, array, *args, llvm), align=1)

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
        return builder.load(_address(context, builder, array, *args, ir.IntType(16)), align=1)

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
def interleave(_: Any, a: Any, b: Any) -> Any:
    """a₀, b₀, a₁, b₁, …: 32 values to `store`, in the order that `pair_products` reads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, *args, [i // 2 + i % 2 * LANES for i in range(2 * LANES)])

    return Vector(a.dtype, 2 * LANES)(a, b), emit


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


high_product = _lanewise(_high_product)  # (a·b) >> 16, for int16
minimum = _lanewise(None, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(None, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))
shift_in_zeros = _lanewise("lshr")

_bind(operator.add, _lanewise("add", lambda ir_, a, b: ir_.fadd(a, b, flags=["contract"])))
_bind(operator.mul, _lanewise("mul", lambda ir_, a, b: ir_.fmul(a, b, flags=["contract"])))
_bind(operator.sub, _lanewise("sub", "fsub"))
_bind(operator.and_, _lanewise("and_"))
_bind(operator.or_, _lanewise("or_"))
_bind(operator.xor, _lanewise("xor"))
_bind(operator.lshift, _lanewise("shl"))
_bind(operator.rshift, _lanewise("ashr"))
