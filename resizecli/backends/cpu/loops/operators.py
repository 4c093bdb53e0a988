"""Python's operators on vectors of float64 and int64, so that a formula for arrays compiles as it is written."""

import operator
from collections.abc import Callable
from typing import Any

from numba import extending, types

from resizecli.backends.cpu.loops.compiler import INLINED
from resizecli.backends.cpu.loops.memory import intrinsic
from resizecli.backends.cpu.loops.vectors import Vector, emit_call, emit_splat

# Takes a builder, and the operands as vectors of one type.
Emitter = Callable[..., Any]


def on_vectors(function: Callable[..., Any], emit: Emitter, gives: Any = None) -> None:
    """Let kernels call `function` on vectors. Any scalar stands for every lane. `gives` is the result's element."""

    @intrinsic
    def apply(_: Any, operands: Any) -> Any:
        lanes = next(kind.lanes for kind in operands if isinstance(kind, Vector))
        elements = [kind.element if isinstance(kind, Vector) else types.unliteral(kind) for kind in operands]
        element = types.float64 if types.float64 in elements else elements[-1]

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vectors = []
            for at, kind in enumerate(operands):
                value = builder.extract_value(values[0], at)
                if not isinstance(kind, Vector):
                    value = emit_splat(builder, context.cast(builder, value, kind, element), lanes)
                vectors.append(value)
            return emit(builder, *vectors)

        return Vector(gives or element, lanes)(operands), generate

    @extending.overload(function, jit_options=INLINED)  # type: ignore[untyped-decorator]
    def choose_for(*operands: Any) -> Any:
        return (lambda *operands: apply(operands)) if any(isinstance(kind, Vector) for kind in operands) else None


def _is_float(vector: Any) -> bool:
    return not hasattr(vector.type.element, "width")


def _arithmetic(for_floats: str, for_integers: str) -> Emitter:
    return lambda builder, a, b: getattr(builder, for_floats if _is_float(a) else for_integers)(a, b)


def _comparison(symbol: str) -> Emitter:
    return lambda builder, a, b: (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)


def llvm_function(name: str) -> Emitter:
    return lambda builder, a: emit_call(builder, f"llvm.{name}.v{a.type.count}f64", a.type, a)


for _function, _names in {
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", ""),
    operator.and_: ("", "and_"),
    operator.or_: ("", "or_"),
    operator.lshift: ("", "shl"),
    operator.rshift: ("", "ashr"),
}.items():
    on_vectors(_function, _arithmetic(*_names))
for _function, _symbol in {operator.eq: "==", operator.le: "<=", operator.gt: ">"}.items():
    on_vectors(_function, _comparison(_symbol), types.boolean)
on_vectors(abs, llvm_function("fabs"))
