"""Bytes as float32 sums, without the shuffles that widening them in order would take.

A vector of 32-bit words is spread into four parts, one for each byte of a word. Masks do that, and any of the CPU's
vector units can run them. A byte stays where the mask leaves it, so each part's sums carry a power of two.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from resizecli.backends.cpu.loops.memory import intrinsic
from resizecli.backends.cpu.loops.vectors import Vector, emit_join, emit_multiply_add, emit_splat, emit_split
from resizecli.backends.cpu.records import FRACTION_BITS

_PART_SHIFTS = (0, 8, 16, 0)  # the last byte is moved down, as it would reach the sign


def _each(vector: Any, value: int) -> Any:
    return vector.type([value] * vector.type.count)


def _lesser(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed("<", first, second), first, second)


@intrinsic
def spread_bytes(_: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (packed,) = values
        parts = [builder.and_(packed, _each(packed, 0xFF << shift)) for shift in _PART_SHIFTS[:3]]
        return emit_join(builder, [*parts, builder.lshr(packed, _each(packed, 24))])

    return Vector(types.int32, 4 * words.lanes)(words), generate


@intrinsic
def fixed_point(_: Any, total: Any, addend: Any) -> Any:
    """Sums of spread bytes as integers with FRACTION_BITS after the point, plus `addend` in the same units."""
    result = Vector(types.int32, total.lanes)
    scales = [2.0 ** (FRACTION_BITS - shift) for shift in _PART_SHIFTS for _ in range(total.lanes // 4)]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        addends = emit_splat(builder, values[1], total.lanes)
        return builder.fptosi(emit_multiply_add(builder, values[0], total.llvm(scales), addends), result.llvm)

    return result(total, types.float32), generate


@intrinsic
def whole_bytes(_: Any, sums: Any) -> Any:
    """The whole parts of fixed-point sums, saturated to uint8 and put back in their words."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = builder.ashr(values[0], _each(values[0], FRACTION_BITS))
        whole = builder.select(builder.icmp_signed("<", whole, _each(whole, 0)), _each(whole, 0), whole)
        parts = emit_split(builder, _lesser(builder, whole, _each(whole, 255)), sums.lanes // 4)
        return reduce(builder.or_, [builder.shl(part, _each(part, 8 * byte)) for byte, part in enumerate(parts)])

    return Vector(types.uint32, sums.lanes // 4)(sums), generate


@intrinsic
def words_with_fractions_below(_: Any, sums: Any, limit: Any) -> Any:
    """A bit for each word in which some fixed-point sum has a fraction less than `limit`."""
    words = sums.lanes // 4

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = emit_split(builder, builder.and_(values[0], _each(values[0], (1 << FRACTION_BITS) - 1)), words)
        least = reduce(lambda first, second: _lesser(builder, first, second), parts)
        below = builder.icmp_signed("<", least, emit_splat(builder, values[1], words))
        return builder.zext(builder.bitcast(below, ir.IntType(words)), ir.IntType(64))

    return types.int64(sums, types.int32), generate
