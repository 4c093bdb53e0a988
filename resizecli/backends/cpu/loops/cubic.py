"""MATLAB's cubic filter as a vector loop, from the very lines that NumPy runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, types

from resizecli.backends import matlab_cubic
from resizecli.backends.cpu.loops.compiler import INLINED
from resizecli.backends.cpu.loops.operators import llvm_function, on_vectors
from resizecli.backends.cpu.loops.vectors import Vector, load, store


def _bits_as(element: Any) -> Callable[..., Any]:
    return lambda builder, value: builder.bitcast(value, Vector(element, value.type.count).llvm)


on_vectors(matlab_cubic.choose, lambda builder, *operands: builder.select(*operands))
on_vectors(matlab_cubic.truncated, llvm_function("trunc"))
on_vectors(matlab_cubic.bits_of, _bits_as(types.int64), types.int64)
on_vectors(matlab_cubic.from_bits, _bits_as(types.float64), types.float64)
for _name in ("cubic", "cube", "_high", "_log2", "_exp2"):
    extending.register_jitable(**INLINED)(getattr(matlab_cubic, _name))


def weights(lanes: int) -> Callable[[int, int, int], None]:
    """Weigh at least `lanes` distances. Each takes a long chain of steps, so many lanes must keep the CPU busy."""

    def kernel(src: int, dst: int, count: int) -> None:
        for start in range(0, count, lanes):
            at = 8 * min(start, count - lanes)
            store(dst + at, matlab_cubic.cubic(load(src + at, np.float64, lanes)))

    return kernel
