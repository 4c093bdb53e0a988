"""A vector type for Numba. LLVM lowers it to whatever registers the CPU has."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import models, register_model

from resizecli.backends.cpu.loops.compiler import intrinsic
from resizecli.backends.cpu.native import cpu
from resizecli.backends.cpu.records import HALF_TO_EVEN, TOWARDS_ZERO
from resizecli.backends.stages import BEFORE_TRUNCATING

_FEATURES = cpu()[1].split(",")
REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16

_CACHE_LINE, _PREFETCH_BYTES = 64, 1024

# Adding this and truncating rounds half away from zero; adding 0.5 would round this very number up.
_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    @property
    def llvm(self) -> Any:
        if self.element in types.integer_domain:
            return ir.VectorType(ir.IntType(self.element.bitwidth), self.lanes)
        return ir.VectorType(ir.FloatType() if self.element == types.float32 else ir.DoubleType(), self.lanes)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


register_model(Vector)(_VectorModel)


def emit_load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, ir.IntType(32)(0))
    return emit_shuffle(builder, single, single, [0] * lanes)


def emit_split(builder: Any, value: Any, lanes: int) -> list[Any]:
    starts = range(0, value.type.count, lanes)
    return [emit_shuffle(builder, value, value, range(start, start + lanes)) for start in starts]


def emit_join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [emit_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return parts[0]


def emit_interleave(builder: Any, first: Any, second: Any) -> list[Any]:
    """Zip the low halves, and the high halves, of each 16 bytes: one instruction each on any CPU."""
    lanes, group = first.type.count, 128 // first.type.element.width
    low = [start + i + side for start in range(0, lanes, group) for i in range(group // 2) for side in (0, lanes)]
    return [emit_shuffle(builder, first, second, [lane + half for lane in low]) for half in (0, group // 2)]


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def emit_prefetch(builder: Any, address: Any) -> None:
    read_into_first_level = map(ir.IntType(32), (0, 3, 1))
    hint = builder.inttoptr(address, ir.IntType(8).as_pointer())
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), hint, *read_into_first_level)


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def emit_multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.{_suffix(first.type)}", first.type, first, second, addend)


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)


@intrinsic
def splat(_: Any, value: Any, kind: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_splat(builder, values[0], lanes.literal_value)

    return Vector(kind.dtype, lanes.literal_value)(kind.dtype, kind, lanes), generate


@intrinsic
def load(_: Any, address: Any, kind: Any, lanes: Any) -> Any:
    result = Vector(kind.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_load(builder, values[0], result.llvm)

    return result(types.int64, kind, lanes), generate


@intrinsic
def load_streaming(_: Any, address: Any, kind: Any, lanes: Any) -> Any:
    """`load`, with a hint that the row goes on: the CPU's own prefetcher cannot follow a dozen rows at once."""
    result = Vector(kind.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        for line in range((result.lanes * result.element.bitwidth // 8) // _CACHE_LINE):
            ahead = builder.add(values[0], values[0].type(_PREFETCH_BYTES + line * _CACHE_LINE))
            emit_prefetch(builder, ahead)
        return emit_load(builder, values[0], result.llvm)

    return result(types.int64, kind, lanes), generate


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit_store(builder, *values)

    return types.void(types.int64, vector), generate


@intrinsic
def store_parts(_: Any, address: Any, apart: Any, vector: Any, lanes: Any, most: Any) -> Any:
    """Store up to `most` parts of so many lanes, each `apart` bytes after the last."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        at = values[0]
        for number, part in enumerate(emit_split(builder, values[2], lanes.literal_value)):
            with builder.if_then(builder.icmp_signed(">", values[4], values[4].type(number)), likely=True):
                emit_store(builder, at, part)
            at = builder.add(at, values[1])

    return types.void(types.int64, types.int64, vector, lanes, types.int64), generate


def _emit_factors(builder: Any, total: Vector, samples: Vector, values: Any) -> tuple[Any, Any]:
    """Return the samples and the weight as vectors of the total's type."""
    _, widened, weight = values
    if samples.element in types.integer_domain:
        widened = (builder.sitofp if samples.element.signed else builder.uitofp)(widened, total.llvm)
    elif samples.element != total.element:
        widened = builder.fpext(widened, total.llvm)
    return widened, emit_splat(builder, weight, total.lanes)


@intrinsic
def add_product(_: Any, total: Any, samples: Any, weight: Any) -> Any:
    """total + samples * weight. The product is rounded first, as in MATLAB."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(*_emit_factors(builder, total, samples, values)))

    return total(total, samples, total.element), generate


@intrinsic
def add_fused_product(_: Any, total: Any, samples: Any, weight: Any) -> Any:
    """total + samples * weight, in one instruction if the CPU has it."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_multiply_add(builder, *_emit_factors(builder, total, samples, values), values[0])

    return total(total, samples, total.element), generate


@intrinsic
def add_lane_products(_: Any, total: Any, samples: Any, weights: Any) -> Any:
    """`add_product` with a weight for each lane. Fewer weights are repeated."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        repeated = emit_join(builder, [values[2]] * (total.lanes // weights.lanes))
        return builder.fadd(values[0], builder.fmul(values[1], repeated))

    return total(total, total, weights), generate


@intrinsic
def vector_of(_: Any, values: Any) -> Any:
    """A tuple as a vector."""
    result = Vector(types.unliteral(values[0]), len(values))

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = result.llvm(ir.Undefined)
        for lane in range(result.lanes):
            vector = builder.insert_element(vector, builder.extract_value(arguments[0], lane), ir.IntType(32)(lane))
        return vector

    return result(values), generate


@intrinsic
def add_dot(_: Any, total: Any, first: Any, second: Any, group: Any) -> Any:
    """Add the products of the lanes to a number. Each `group` of them is added up first, from first to last."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        products, size = builder.fmul(*values[1:3]), group.literal_value
        lanes = [builder.extract_element(products, ir.IntType(32)(lane)) for lane in range(first.lanes)]
        groups = (reduce(builder.fadd, lanes[start : start + size]) for start in range(0, first.lanes, size))
        return reduce(builder.fadd, groups, values[0])

    return first.element(first.element, first, second, group), generate


@intrinsic
def square_root(_: Any, value: Any) -> Any:
    """The instruction itself, where Numba's would call the C library."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_call(builder, f"llvm.sqrt.f{value.bitwidth}", values[0].type, values[0])

    return value(value), generate


@intrinsic
def narrow(_: Any, total: Any, kind: Any, rounding: Any) -> Any:
    """float64 sums as `kind`. Integers are rounded and saturated, and NaN becomes 0."""
    target = kind.dtype
    result = Vector(target, total.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, floats = values[0], total.llvm
        if target not in types.integer_domain:
            return value if target == types.float64 else builder.fptrunc(value, result.llvm)
        if rounding.literal_value == TOWARDS_ZERO:
            value = builder.fmul(value, _constant(floats, BEFORE_TRUNCATING))
        elif rounding.literal_value == HALF_TO_EVEN:
            value = emit_call(builder, f"llvm.rint.{_suffix(floats)}", floats, value)
        else:
            half = _constant(floats, _JUST_UNDER_HALF)
            if target.signed:
                half = emit_call(builder, f"llvm.copysign.{_suffix(floats)}", floats, half, value)
            value = builder.fadd(value, half)
        if target.bitwidth >= 32:
            name = f"llvm.fpto{'si' if target.signed else 'ui'}.sat.{_suffix(result.llvm)}.{_suffix(floats)}"
            return emit_call(builder, name, result.llvm, value)
        if target.signed:
            value = builder.select(builder.fcmp_ordered("ord", value, value), value, _constant(floats, 0))
        for comparison, limit in ((">", target.minval), ("<", target.maxval)):
            bound = _constant(floats, limit)
            value = builder.select(builder.fcmp_ordered(comparison, value, bound), value, bound)
        return builder.trunc(builder.fptosi(value, Vector(types.int32, total.lanes).llvm), result.llvm)

    return result(total, kind, rounding), generate
