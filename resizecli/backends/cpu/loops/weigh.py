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
from resizecli.backends.cpu.loops.vectors import (
    add_product,
    fractions_below,
    load_streaming,
    narrow,
    splat,
    store,
    whole_bytes,
)
from resizecli.backends.cpu.records import FRACTION_BITS, Taps

Kernel = Callable[[int, int, int, int, int, int], None]
# Writes one vector of one output: (src, dst, taps, the output's first tap).
Block = Callable[[int, int, Any, int], None]

read_taps = record_reader(Taps)


def _rows(block: Block, lanes: int, src_size: int, dst_size: int) -> Kernel:
    """The loop round `block`, for rows of at least `lanes` samples."""

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        record = read_taps(table, 0)
        taps = (record.per_output, record.offsets, record.weights, record.quick_weights, record.margin)
        for output in range(count):
            for start in range(0, width, lanes):
                x = min(start, width - lanes)
                block(
                    src + x * src_size,
                    dst + (output * width + x) * dst_size,
                    taps,
                    (first + output) * taps[0],
                )

    return kernel


def _exact_block(src_type: str, dst_type: str, half_to_even: int, lanes: int) -> Block:
    src_kind, dst_kind = np.dtype(src_type).type, np.dtype(dst_type).type

    @inline
    def block(src: int, dst: int, taps: Any, start: int) -> None:
        per_output, offsets, weights, _, _ = taps
        total = splat(0.0, np.float64, lanes)
        for tap in range(start, start + per_output):
            samples = load_streaming(src + pointer(offsets, np.int64)[tap], src_kind, lanes)
            total = add_product(total, samples, pointer(weights, np.float64)[tap])
        store(dst, narrow(total, dst_kind, half_to_even))

    return block


def exact(src_type: str, dst_type: str, half_to_even: int, lanes: int) -> Kernel:
    """MATLAB's own arithmetic."""
    block = _exact_block(src_type, dst_type, half_to_even, lanes)
    return _rows(block, lanes, np.dtype(src_type).itemsize, np.dtype(dst_type).itemsize)


def guarded(lanes: int) -> Kernel:
    """uint8 summed in float32. Sums within `margin` of a half, which could round either way, are redone exactly."""
    redo = _exact_block("uint8", "uint8", 0, 16)

    @inline
    def block(src: int, dst: int, taps: Any, start: int) -> None:
        per_output, offsets, _, weights, margin = taps
        total = splat((1 << FRACTION_BITS - 1) + margin, np.float32, lanes)
        for tap in range(start, start + per_output):
            samples = load_streaming(src + pointer(offsets, np.int64)[tap], np.uint8, lanes)
            total = add_product(total, samples, pointer(weights, np.float32)[tap])
        store(dst, whole_bytes(total, FRACTION_BITS))
        doubtful = fractions_below(total, FRACTION_BITS, 2 * margin)
        while doubtful:
            lane = trailing_zeros(doubtful) & ~15
            redo(src + lane, dst + lane, taps, start)
            doubtful &= ~(0xFFFF << lane)

    return _rows(block, lanes, 1, 1)


def paired(lanes: int) -> Kernel:
    """uint8 summed in integers, two taps at a time: exact when every weight is a 16-bit binary fraction."""

    @inline
    def block(src: int, dst: int, taps: Any, start: int) -> None:
        per_output, offsets, _, weights, fraction_bits = taps
        total = splat(1 << fraction_bits >> 1, np.int32, lanes)
        for pair in range(start >> 1, (start + per_output) >> 1):
            upper = load_streaming(src + pointer(offsets, np.int64)[2 * pair], np.uint8, lanes)
            lower = load_streaming(src + pointer(offsets, np.int64)[2 * pair + 1], np.uint8, lanes)
            total = add_pair(total, upper, lower, pointer(weights, np.int32)[pair])
        store(dst, pack_bytes(total, fraction_bits))

    return _rows(block, lanes, 1, 1)


def copied(size: int, lanes: int) -> Kernel:
    """One tap of weight 1: every bit survives, in 64-bit integers and NaNs too."""
    kind = np.dtype(f"u{size}").type

    @inline
    def block(src: int, dst: int, taps: Any, start: int) -> None:
        store(dst, load_streaming(src + pointer(taps[1], np.int64)[start], kind, lanes))

    return _rows(block, lanes, size, size)
