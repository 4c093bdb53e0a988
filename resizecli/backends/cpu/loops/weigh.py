"""Each output row is a weighted sum of input rows.

Lanes run along the row, so every lane adds its taps in MATLAB's order. A row ends with a vector that overlaps the
one before it, so `src` and `dst` must be different memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from resizecli.backends.cpu.loops.byte_sums import (
    add_pair,
    fixed_point,
    fractions_below,
    pack_bytes,
    spread_bytes,
    whole_bytes,
    with_carry,
    words_with_fractions_below,
)
from resizecli.backends.cpu.loops.compiler import inline, pointer, record_reader
from resizecli.backends.cpu.loops.vectors import (
    REGISTER_BYTES,
    add_fused_product,
    add_product,
    load_streaming,
    narrow,
    splat,
    store,
)
from resizecli.backends.cpu.records import FRACTION_BITS, DigitRow, Taps

Kernel = Callable[[int, int, int, int, int, int], None]
# Writes one vector of one output: (src, dst, taps, the output).
Block = Callable[[int, int, Any, int], None]

read_taps, read_digit_row = record_reader(Taps), record_reader(DigitRow)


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
                    first + output,
                )

    return kernel


def _exact_block(src_type: str, dst_type: str, rounding: int, lanes: int, fuses: int = 0) -> Block:
    src_kind, dst_kind = np.dtype(src_type).type, np.dtype(dst_type).type
    add = add_fused_product if fuses else add_product

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        per_output, offsets, weights, _, _ = taps
        total = splat(0.0, np.float64, lanes)
        for tap in range(output * per_output, (output + 1) * per_output):
            samples = load_streaming(src + pointer(offsets, np.int64)[tap], src_kind, lanes)
            total = add(total, samples, pointer(weights, np.float64)[tap])
        store(dst, narrow(total, dst_kind, rounding))

    return block


@inline
def _lag(rows: Any, per_output: int) -> int:
    """Return by how many taps the next output's rows follow an output's. That is all of them if they share none."""
    for lag in range(per_output):
        tap = lag
        while tap < per_output and rows[tap] == rows[per_output + tap - lag]:
            tap += 1
        if tap == per_output:
            return lag
        if tap > lag + 1:  # a near miss, as at a repeated edge, where trying every lag would be slow
            break
    return per_output


def exact(src_type: str, dst_type: str, rounding: int, lanes: int, fuses: int) -> Kernel:
    """MATLAB's own arithmetic. `fuses` is only for tables whose products are exact."""
    block = _exact_block(src_type, dst_type, rounding, lanes, fuses)
    return _rows(block, lanes, np.dtype(src_type).itemsize, np.dtype(dst_type).itemsize)


def exact_twins(src_type: str, dst_type: str, rounding: int) -> Kernel:
    """The same for two outputs at a time, so that the rows which they share are loaded and widened once."""
    src_kind, dst_kind, lanes = np.dtype(src_type).type, np.dtype(dst_type).type, REGISTER_BYTES // 2
    src_size, dst_size = np.dtype(src_type).itemsize, np.dtype(dst_type).itemsize

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        taps = read_taps(table, 0)
        per_output = taps.per_output
        for output in range(0, count, 2):
            rows = pointer(taps.offsets + 8 * (first + output) * per_output, np.int64)
            weights = pointer(taps.weights + 8 * (first + output) * per_output, np.float64)
            apart = 1 if output + 1 < count else 0  # an odd last output is its own twin
            lag, second = _lag(rows, per_output) if apart else 0, apart * per_output
            for start in range(0, width, lanes):
                x = min(start, width - lanes)
                at = src + x * src_size
                one = other = splat(0.0, np.float64, lanes)
                for tap in range(lag):
                    one = add_product(one, load_streaming(at + rows[tap], src_kind, lanes), weights[tap])
                for tap in range(lag, per_output):
                    samples = load_streaming(at + rows[tap], src_kind, lanes)
                    one = add_product(one, samples, weights[tap])
                    other = add_product(other, samples, weights[second + tap - lag])
                for tap in range(second + per_output - lag, second + per_output):
                    other = add_product(other, load_streaming(at + rows[tap], src_kind, lanes), weights[tap])
                store(dst + (output * width + x) * dst_size, narrow(one, dst_kind, rounding))
                store(dst + ((output + apart) * width + x) * dst_size, narrow(other, dst_kind, rounding))

    return kernel


def guarded(lanes: int) -> Kernel:
    """uint8 summed in float32. Sums within `margin` of a half, which could round either way, are redone exactly."""
    redo, words = _exact_block("uint8", "uint8", 0, 16), lanes // 4

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        per_output, offsets, _, weights, margin = taps
        total = splat(0, np.float32, lanes)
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


def paired(digits: int, is_exact: int) -> Kernel:
    """uint8 summed in int16, two taps and one digit of their weights at a time. See `digits.py`."""
    redo, header_bytes = _exact_block("uint8", "uint8", 0, 4), 8 * len(DigitRow._fields)
    lanes = min(64, REGISTER_BYTES * (2 if digits <= 2 else 1))  # all sums must stay in registers

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        record = read_taps(table, 0)
        taps = (record.per_output, record.offsets, record.weights, record.quick_weights, record.margin)
        last, pairs = record.per_output - 1, (record.per_output + 1) >> 1
        for output in range(first, first + count):
            at = taps[3] + output * (header_bytes + 4 * digits * pairs)
            row, weights = read_digit_row(at, 0), pointer(at + header_bytes, np.int32)
            rows = pointer(taps[1] + 8 * output * taps[0], np.int64)
            # These are read once, since the compiler cannot know that the results never overwrite them.
            top_bits, digit_bits, margin = row.top_bits, row.digit_bits, row.margin
            starts = row.top, row.second, row.third
            for start in range(0, width, lanes):
                x = min(start, width - lanes)
                top, second = splat(starts[0], np.int16, lanes), splat(starts[1], np.int16, lanes)
                third = splat(starts[2], np.int16, lanes)
                for pair in range(pairs):
                    upper = load_streaming(src + x + rows[2 * pair], np.uint8, lanes)
                    lower = load_streaming(src + x + rows[min(2 * pair + 1, last)], np.uint8, lanes)
                    top = add_pair(top, upper, lower, weights[digits * pair])
                    if digits > 1:
                        second = add_pair(second, upper, lower, weights[digits * pair + 1])
                    if digits > 2:
                        third = add_pair(third, upper, lower, weights[digits * pair + 2])
                if digits > 2:
                    second = with_carry(second, third, digit_bits)
                if digits > 1:
                    top = with_carry(top, second, digit_bits)
                result = dst + (output - first) * width + x
                store(result, pack_bytes(top, top_bits))
                doubtful = 0 if is_exact else fractions_below(top, second, top_bits, digit_bits, margin)
                while doubtful:
                    lane = trailing_zeros(doubtful) & ~3
                    redo(src + x + lane, result + lane, taps, output)
                    doubtful &= ~(0xF << lane)

    return kernel


def copied(size: int, lanes: int) -> Kernel:
    """One tap of weight 1: every bit survives, in 64-bit integers and NaNs too."""
    kind = np.dtype(f"u{size}").type

    @inline
    def block(src: int, dst: int, taps: Any, output: int) -> None:
        store(dst, load_streaming(src + pointer(taps[1], np.int64)[output], kind, lanes))

    return _rows(block, lanes, size, size)
