"""Compiling a NumPy formula as it is written: it is run once on stand-ins for arrays, which emit its instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from resizecli.backends.cpu.loops.memory import intrinsic
from resizecli.backends.cpu.loops.vectors import emit_call

_FLOAT, _INTEGER = ir.DoubleType(), ir.IntType(64)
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


class _Lanes(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector of float64, int64 or booleans, with NumPy's operators, `where` and `view`."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _vectors(self, operands: Any, element: Any) -> list[Any]:
        kind = ir.VectorType(element, self.value.type.count)
        return [each.value if isinstance(each, _Lanes) else kind([each] * kind.count) for each in operands]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "_Lanes":
        builder, name, is_float = self.builder, ufunc.__name__, self.value.type.element == _FLOAT
        vectors = self._vectors(operands, self.value.type.element)
        if name in _COMPARISONS:
            result = (builder.fcmp_ordered if is_float else builder.icmp_signed)(_COMPARISONS[name], *vectors)
        elif name in _FUNCTIONS:
            kind = self.value.type
            result = emit_call(builder, f"llvm.{_FUNCTIONS[name]}.v{kind.count}f64", kind, *vectors)
        else:
            result = getattr(builder, (_FLOAT_INSTRUCTIONS if is_float else _INTEGER_INSTRUCTIONS)[name])(*vectors)
        return _Lanes(builder, result)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> "_Lanes":
        assert function is np.where
        element = _INTEGER if isinstance(operands[1], int) else _FLOAT
        return _Lanes(self.builder, self.builder.select(*self._vectors(operands, element)))

    def view(self, dtype: Any) -> "_Lanes":
        kind = ir.VectorType(_FLOAT if dtype is np.float64 else _INTEGER, self.value.type.count)
        return _Lanes(self.builder, self.builder.bitcast(self.value, kind))


def on_vectors(formula: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `formula` as a function that kernels can call on a vector of float64."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, values: formula(_Lanes(builder, values[0])).value

    return apply
