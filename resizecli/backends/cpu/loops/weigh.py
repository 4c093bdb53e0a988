"""Each output row is a weighted sum of input rows.

Lanes run along the row, so every lane adds its taps in MATLAB's order. A row ends with a vector that overlaps the
one before it, so `src` and `dst` must be different memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from resizecli.backends.cpu.loops.compiler import inline
from resizecli.backends.cpu.loops.memory import pointer, record_reader
from resizecli.backends.cpu.loops.pairs import add_pair, pack_bytes
from resizecli.backends.cpu.loops.spread import fixed_point, spread_bytes, whole_bytes, words_with_fractions_below
from resizecli.backends.cpu.loops.vectors import add_fused_product, add_product, load_streaming, narrow, splat, store
from resizecli.backends.cpu.records import FRACTION_BITS, Taps

Kernel = Callable[[int, int, int, int, int, int], None]
# Writes one vector of one output: (src, dst, taps, the output).
Block = Callable[[int, int, Any, int], None]

read_taps = record_reader(Taps)


def _rows(block: Block, lanes: int, src_size: int, dst_size: int) -> Kernel:
    """The loop round `block`, for rows of at least `lanes` samples."""

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        record = read_taps(table, 0)
        taps = (record.per_output, record.offsets, record.weights, record.quick_weights, record.margins)
        for output in range(count):
            for start in range(0, width, lanes):
                x = min(start, width - lanes)
                block(
                    src + x * src_size,
                    dst + (output * width + x) * dst_size,
                    taps,
                    first + output,
                )

    return kernel


def _exact_block(src_type: str, dst_type: str, half_to_even: int, lanes: int, fuses: int = 0) -> Block:
    src_kind, dst_kind = np.dtype(src_type).type, np.dtype(dst_type).type
    add = add_fused_product if fuses else add_product

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        per_output, offsets, weights, _, _ = taps
        total = splat(0.0, np.float64, lanes)
        for tap in range(output * per_output, (output + 1) * per_output):
            samples = load_streaming(src + pointer(offsets, np.int64)[tap], src_kind, lanes)
            total = add(total, samples, pointer(weights, np.float64)[tap])
        store(dst, narrow(total, dst_kind, half_to_even))

    return block


def exact(src_type: str, dst_type: str, half_to_even: int, lanes: int, fuses: int) -> Kernel:
    """MATLAB's own arithmetic. `fuses` is only for tables whose products are exact."""
    block = _exact_block(src_type, dst_type, half_to_even, lanes, fuses)
    return _rows(block, lanes, np.dtype(src_type).itemsize, np.dtype(dst_type).itemsize)


def guarded(lanes: int) -> Kernel:
    """uint8 summed in float32. Sums within `margin` of a half, which could round either way, are redone exactly."""
    redo, words = _exact_block("uint8", "uint8", 0, 16), lanes // 4

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        per_output, offsets, _, weights, margins = taps
        total, margin = splat(0, np.float32, lanes), pointer(margins, np.int32)[output]
        for tap in range(output * per_output, (output + 1) * per_output):
            samples = spread_bytes(load_streaming(src + pointer(offsets, np.int64)[tap], np.uint32, words))
            total = add_fused_product(total, samples, pointer(weights, np.float32)[tap])
        sums = fixed_point(total, (1 << FRACTION_BITS - 1) + margin)
        store(dst, whole_bytes(sums))
        doubtful = words_with_fractions_below(sums, 2 * margin)
        while doubtful:
            word = trailing_zeros(doubtful) & ~3
            redo(src + 4 * word, dst + 4 * word, taps, output)
            doubtful &= ~(0xF << word)

    return _rows(block, lanes, 1, 1)


def paired(lanes: int) -> Kernel:
    """uint8 summed in integers, two taps at a time: exact when every weight is a 16-bit binary fraction."""

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        per_output, offsets, _, weights, fraction_bits = taps
        total = splat(1 << fraction_bits >> 1, np.int32, lanes)
        rows, pairs = pointer(offsets + 8 * output * per_output, np.int64), (per_output + 1) >> 1
        for pair in range(pairs):
            upper = load_streaming(src + rows[2 * pair], np.uint8, lanes)
            lower = load_streaming(src + rows[min(2 * pair + 1, per_output - 1)], np.uint8, lanes)
            total = add_pair(total, upper, lower, pointer(weights, np.int32)[output * pairs + pair])
        store(dst, pack_bytes(total, fraction_bits))

    return _rows(block, lanes, 1, 1)


def copied(size: int, lanes: int) -> Kernel:
    """One tap of weight 1: every bit survives, in 64-bit integers and NaNs too."""
    kind = np.dtype(f"u{size}").type

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        store(dst, load_streaming(src + pointer(taps[1], np.int64)[output], kind, lanes))

    return _rows(block, lanes, size, size)
