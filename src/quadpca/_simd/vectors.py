"""SIMD vectors for Numba kernels. Most have 16 lanes, and kernels give each row a lane.

Numba widens integers to 64 bits and then leaves vectorising to luck. These are LLVM's own vector
values, so the kernels compile to whatever SIMD the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from quadpca._simd import emitting
from quadpca._simd.compiling import intrinsic
from quadpca._simd.emitting import I32, like, read, shuffle, start_of, write
from quadpca._simd.emitting import LANES as LANES


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Return `value` as a `vector`. A scalar is copied to every lane."""
    if isinstance(given, Vector):
        return value
    return emitting.repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _widen(builder: Any, value: Any) -> Any:
    return builder.sext(value, like(value, I32))


def loader(result: Any) -> Any:
    """Make an intrinsic that reads a `result(dtype)` at a flat position of an array or pointer."""

    @intrinsic
    def load(_: Any, memory: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            llvm = context.get_value_type(signature.return_type)
            return read(builder, start_of(context, builder, memory, args[0]), args[1], llvm)

        return result(memory.dtype)(memory, types.intp), emit

    return load


# Neither these nor `store` and `put` check bounds.
load = loader(Vector)  # 16 values
load_word = loader(lambda _: types.int16)  # from bytes


@intrinsic
def store(_: Any, memory: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(builder, start_of(context, builder, memory, args[0]), args[1], args[2])

    return types.none(memory, types.intp, vector), emit


@intrinsic
def put(_: Any, memory: Any, at: Any, value: Any) -> Any:
    """Set one flat position, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(builder, start_of(context, builder, memory, args[0]), args[1], args[2])

    return types.none(memory, types.intp, memory.dtype), emit


@intrinsic
def from_half(_: Any, bits: Any) -> Any:
    """Convert a float16, or a vector of them, to float32. Each is given as a uint16."""
    result = Vector(types.float32) if isinstance(bits, Vector) else types.float32
    return result(bits), lambda _, builder, __, args: emitting.widen_halves(builder, *args)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], value, signature.return_type)

    return Vector(value)(value), emit


@intrinsic
def to_float(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.sitofp if vector.dtype.signed else builder.uitofp
        return convert(args[0], context.get_value_type(signature.return_type))

    return Vector(types.float32, vector.lanes)(vector), emit


def _of_floats(name: str) -> Any:
    """Make an intrinsic that applies one of LLVM's functions to each lane of a vector of floats."""

    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emitting.call(builder, f"llvm.{name}.v{LANES}f32", args[0].type, *args)

        return vector(vector), emit

    return function


square_root, absolute, nearest_whole = map(_of_floats, ("sqrt", "fabs", "rint"))


def _comparison(symbol: str) -> Any:
    """Make a comparison of float vectors. It returns an integer with a bit for each lane."""

    @intrinsic
    def compare(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            mask = builder.bitcast(builder.fcmp_ordered(symbol, *args), ir.IntType(LANES))
            return builder.zext(mask, ir.IntType(64))

        return types.int64(a, b), emit

    return compare


less, at_most = _comparison("<"), _comparison("<=")


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return mask(mask), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def to_bytes(_: Any, vector: Any) -> Any:
    """Truncate each float to an integer, and keep its lowest byte."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = builder.fptosi(args[0], like(args[0], I32))
        return builder.trunc(whole, context.get_value_type(signature.return_type))

    return Vector(types.uint8)(vector), emit


def _emitter(on_integers: Any, on_floats: Any = None) -> Any:
    """Emit an operation of a vector with a vector or a scalar.

    Each argument is the name of an LLVM instruction, or a function that emits some.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = signature.args
        how = on_floats if isinstance(a.dtype, types.Float) else on_integers
        operands = args[0], _spread(context, builder, args[1], b, a)
        return how(builder, *operands) if callable(how) else getattr(builder, how)(*operands)

    return emit


def _lanewise(on_integers: Any, on_floats: Any = None) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return a(a, types.unliteral(b)), _emitter(on_integers, on_floats)

    return operation


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    product = builder.mul(_widen(builder, a), _widen(builder, b))
    return builder.trunc(builder.ashr(product, ir.Constant(product.type, [16] * LANES)), a.type)


def _bind(symbol: Any, on_integers: Any, on_floats: Any = None) -> None:
    """Give vectors an operator. With `overload`, Numba would compile one for each pair of types."""

    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Vector) else None)
    lower_builtin(symbol, Vector, types.Any)(_emitter(on_integers, on_floats))


def _across_lanes(combine: Any) -> Any:
    """Make an intrinsic that reduces a vector of floats to one float."""

    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                parts = (shuffle(builder, value, range(i, i + half)) for i in (0, half))
                value = combine(builder, *parts)
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), emit

    return operation


def _pick(comparison: str) -> Any:
    """Choose a where the comparison holds, and otherwise b. With a NaN it never holds."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


total = _across_lanes(ir.IRBuilder.fadd)
greatest = _across_lanes(_pick(">"))
minimum = _lanewise(None, _pick("<"))
maximum = _lanewise(None, _pick(">"))
high_product = _lanewise(_high_product)  # (a·b) >> 16, for int16
shift_in_zeros = _lanewise("lshr")

_bind(operator.add, "add", lambda ir_, a, b: ir_.fadd(a, b, flags=["contract"]))
_bind(operator.mul, "mul", lambda ir_, a, b: ir_.fmul(a, b, flags=["contract"]))
_bind(operator.sub, "sub", "fsub")
_bind(operator.and_, "and_")
_bind(operator.or_, "or_")
_bind(operator.xor, "xor")
_bind(operator.lshift, "shl")
_bind(operator.rshift, "ashr")


@intrinsic
def where_less(_: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where a < b, for floats a and b, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return chosen(a, b, chosen, otherwise), emit


@intrinsic
def where_set(_: Any, bits: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes whose bit is set in the integer `bits`, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowest = builder.trunc(args[0], ir.IntType(LANES))
        mask = builder.bitcast(lowest, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, args[1], args[2])

    return chosen(types.int64, chosen, otherwise), emit
