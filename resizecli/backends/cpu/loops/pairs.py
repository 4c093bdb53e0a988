"""x86's pairwise multiply-add, which weighs two rows of bytes in one instruction.

The sums stay in the order that the in-register shuffles leave them in; `pack_bytes` undoes it.
"""

from typing import Any

from llvmlite import ir
from numba import types

from resizecli.backends.cpu.loops.memory import intrinsic
from resizecli.backends.cpu.loops.vectors import (
    REGISTER_BYTES,
    Vector,
    emit_call,
    emit_interleave,
    emit_join,
    emit_splat,
    emit_split,
)

_BYTES, _WORDS, _SUMS = (ir.VectorType(ir.IntType(bits), REGISTER_BYTES * 8 // bits) for bits in (8, 16, 32))
_MULTIPLY_ADD, _PACK_WORDS, _PACK_BYTES = {
    16: ("sse2.pmadd.wd", "sse2.packssdw.128", "sse2.packuswb.128"),
    32: ("avx2.pmadd.wd", "avx2.packssdw", "avx2.packuswb"),
    64: ("avx512.pmaddw.d.512", "avx512.packssdw.512", "avx512.packuswb.512"),
}[REGISTER_BYTES]


@intrinsic
def add_pair(_: Any, total: Any, first: Any, second: Any, weights: Any) -> Any:
    """total + first * the low half of `weights` + second * its high half."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        factors = builder.bitcast(emit_splat(builder, values[3], _SUMS.count), _WORDS)
        rows = (emit_split(builder, row, REGISTER_BYTES) for row in values[1:3])
        products = [
            emit_call(builder, f"llvm.x86.{_MULTIPLY_ADD}", _SUMS, builder.bitcast(widened, _WORDS), factors)
            for registers in zip(*rows, strict=True)
            for zipped in emit_interleave(builder, *registers)
            for widened in emit_interleave(builder, zipped, _BYTES(None))
        ]
        return builder.add(values[0], emit_join(builder, products))

    return total(total, first, second, types.int32), generate


@intrinsic
def pack_bytes(_: Any, total: Any, fraction_bits: Any) -> Any:
    """The whole parts of the sums, saturated to uint8."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = builder.ashr(values[0], emit_splat(builder, values[1], total.lanes))
        parts = emit_split(builder, whole, _SUMS.count)
        for name, kind in ((_PACK_WORDS, _WORDS), (_PACK_BYTES, _BYTES)):
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [emit_call(builder, f"llvm.x86.{name}", kind, *pair) for pair in pairs]
        return emit_join(builder, parts)

    return Vector(types.uint8, total.lanes)(total, types.int32), generate
