"""Compiling formulas that are written for NumPy. Each runs once on stand-ins for arrays, which emit instructions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.loops.compiler import intrinsic
from resizecli.backends.cpu.loops.vectors import Vector, emit_call, emit_shuffle, emit_splat

_ELEMENTS = {np.float64: ir.DoubleType(), np.int64: ir.IntType(64), np.uint32: ir.IntType(32)}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "left_shift": "shl",
    "right_shift": "ashr",
}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_FUNCTIONS = {"absolute": "fabs", "trunc": "trunc", "copysign": "copysign"}


class Lanes(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector of floats, integers or booleans, with NumPy's operators, `where` and `view`."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __len__(self) -> int:
        return int(self.value.type.count)

    def _vectors(self, operands: Any, element: Any) -> list[Any]:
        kind = ir.VectorType(element, len(self))
        return [each.value if isinstance(each, Lanes) else kind([each] * kind.count) for each in operands]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc in (np.maximum, np.minimum):  # Where the first is NaN, this gives the second.
            return np.where(operands[0] > operands[1] if ufunc is np.maximum else operands[0] < operands[1], *operands)
        builder, name, kind = self.builder, ufunc.__name__, self.value.type
        vectors, is_float = self._vectors(operands, kind.element), not isinstance(kind.element, ir.IntType)
        if name in _COMPARISONS:
            result = (builder.fcmp_ordered if is_float else builder.icmp_signed)(_COMPARISONS[name], *vectors)
        elif name in _FUNCTIONS:
            function = f"llvm.{_FUNCTIONS[name]}.v{kind.count}{kind.element.intrinsic_name}"
            result = emit_call(builder, function, kind, *vectors)
        else:
            result = getattr(builder, (_FLOAT_INSTRUCTIONS if is_float else _INTEGER_INSTRUCTIONS)[name])(*vectors)
        return Lanes(builder, result)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> "Lanes":
        assert function is np.where
        known = [each.value.type.element for each in operands[1:] if isinstance(each, Lanes)]
        element = known[0] if known else _ELEMENTS[np.int64 if isinstance(operands[1], int) else np.float64]
        return Lanes(self.builder, self.builder.select(*self._vectors(operands, element)))

    def view(self, dtype: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, ir.VectorType(_ELEMENTS[dtype], len(self))))

    def take(self, lanes: Sequence[int], other: float = 0) -> "Lanes":
        """Return some lanes, in any order. The lane -1 stands for `other`."""
        order = [lane if lane >= 0 else len(self) for lane in lanes]
        return Lanes(self.builder, emit_shuffle(self.builder, self.value, self.value.type([other] * len(self)), order))


def on_vectors(formula: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `formula` as a function that kernels can call on a vector."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, values: formula(Lanes(builder, values[0])).value

    return apply


def mask_on_vectors(condition: Callable[[Any, Any], Any]) -> Callable[[Any, Any], int]:
    """Return a condition on a vector and a number as a function that gives a bit for each lane."""

    @intrinsic
    def apply(_: Any, vector: Vector, number: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            found = condition(Lanes(builder, values[0]), Lanes(builder, emit_splat(builder, values[1], vector.lanes)))
            return builder.zext(builder.bitcast(found.value, ir.IntType(vector.lanes)), ir.IntType(64))

        return types.int64(vector, vector.element), generate

    return apply
