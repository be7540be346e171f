"""Choose between two vectors, lane by lane."""

from typing import Any

from numba.extending import intrinsic


@intrinsic
def where_less(_: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where a < b, for floats a and b, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return chosen(a, b, chosen, otherwise), emit
