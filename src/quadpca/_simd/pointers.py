"""Plain pointers for kernels.

An array brings its shape, its strides and a test for negative indices into every helper that takes
it, which slows both the code and its compiling. A pointer is one word. Nothing here checks bounds,
and the caller keeps the arrays alive.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from quadpca._simd.compiling import intrinsic
from quadpca._simd.emitting import I8, I32, call, start_of

Pointer: TypeAlias = Any


@intrinsic
def pointers(_: Any, values: Any) -> Any:
    """A tuple with a pointer in place of each contiguous array."""
    kinds = [types.CPointer(one.dtype) if isinstance(one, types.Array) else one for one in values]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = [
            start_of(context, builder, kind, item) if isinstance(kind, types.Array) else item
            for kind, item in zip(values, cgutils.unpack_tuple(builder, args[0]), strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, items)

    return types.Tuple(kinds)(values), emit


@intrinsic
def pointer_at(_: Any, address: Any, dtype: Any) -> Any:
    """From an array's `ctypes.data`, and a type such as `np.uint8`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(types.intp, dtype), emit


@intrinsic
def ahead(_: Any, memory: Any, count: Any) -> Any:
    """A pointer to `memory[count]`, counting the values of an array as if it were flat."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(start_of(context, builder, memory, args[0]), [args[1]])

    return types.CPointer(memory.dtype)(memory, types.intp), emit


@intrinsic
def prefetch(_: Any, pointer: Any, at: Any) -> Any:
    """Start to bring the cache line of `pointer[at]` in. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.bitcast(builder.gep(args[0], [args[1]]), I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(3), I32(1))

    return types.none(pointer, types.intp), emit
