"""Two passes over 8-bit RGBA, between multiplying by alpha and dividing by it, in one sweep of float32.

Four rows of outputs are made together. Their sums down the columns lie side by side, so that the pass along the rows
needs no transposing. The error of a sum is bounded by the greatest alpha under it. A pixel that lies within that bound
of a half, and so could round either way, is made again with the arithmetic of `recode.py` and `weigh.exact`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from resizecli.backends.cpu.loops.compiler import call, inline, intrinsic, pointer, record_reader
from resizecli.backends.cpu.loops.formulas import Lanes, mask_on_vectors, on_vectors
from resizecli.backends.cpu.loops.recode import premultiplied
from resizecli.backends.cpu.loops.vectors import (
    REGISTER_BYTES,
    Vector,
    add_fused_product,
    add_product,
    emit_call,
    load,
    load_streaming,
    narrow,
    splat,
    store,
    store_parts,
)
from resizecli.backends.cpu.records import BLENDED_COLUMNS, BLENDED_ROWS, Blend, Taps

read_blend, read_taps = record_reader(Blend), record_reader(Taps)

_LANES = REGISTER_BYTES // 2  # two registers of float32
_COLUMN_LANES, _COLUMN_BYTES = 4 * BLENDED_ROWS, 16 * BLENDED_ROWS
_PER_LEVEL = np.float32(1) / np.float32(255)
_ROUNDING_ERROR = 1e-4  # of dividing by alpha and scaling, in levels


def _alpha_or_one(pixels: Lanes) -> Any:
    return pixels.take([lane | 3 if lane % 4 < 3 else -1 for lane in range(len(pixels))], 1)


def _alpha(pixels: Lanes) -> Any:
    return pixels.take([lane | 3 for lane in range(len(pixels))])


def _levels(sums: Any) -> Any:
    """Return the values of the result, plus a half."""
    return np.where(_alpha(sums) > 0, np.minimum(np.maximum(sums / _alpha_or_one(sums), 0), 255), 0) + 0.5


def _are_in_doubt(sums: Any, error: Any) -> Any:
    """`error` bounds that of alpha's sums. A colour's is 255 times as large."""
    alpha, levels = _alpha(sums), _levels(sums)
    room = 0.5 - _ROUNDING_ERROR - error - np.abs(levels - np.trunc(levels) - 0.5)
    return (alpha + error > 0) & ((room <= 0) | (room * (alpha - error) <= 2 * 255 * error))


_weighted = on_vectors(lambda pixels: pixels * _alpha_or_one(pixels))
_rounded, _doubts = on_vectors(_levels), mask_on_vectors(_are_in_doubt)


@intrinsic
def _as_floats(_: Any, levels: Any) -> Any:
    result = Vector(types.float32, levels.lanes)
    return result(levels), lambda context, builder, _, values: builder.uitofp(values[0], result.llvm)


@intrinsic
def _greater(_: Any, first: Any, second: Any) -> Any:
    name = f"llvm.umax.v{first.lanes}i32"
    return first(first, second), lambda context, builder, _, values: emit_call(builder, name, first.llvm, *values)


@intrinsic
def _as_bytes(_: Any, levels: Any) -> Any:
    words, result = Vector(types.int32, levels.lanes), Vector(types.uint8, levels.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.trunc(builder.fptosi(values[0], words.llvm), result.llvm)

    return result(levels), generate


@inline
def _list_rows(down: Any, first: int, count: int, rows: Any, weights: Any) -> int:
    """List the input rows under some rows of outputs, each with its weight in all of those. Return how many."""
    listed = 0
    for output in range(count):
        for tap in range((first + output) * down.per_output, (first + output + 1) * down.per_output):
            row, weight, at = pointer(down.offsets, np.int64)[tap], pointer(down.weights, np.float64)[tap], listed - 1
            while at >= 0 and (rows[at] != row or weights[BLENDED_ROWS * at + output]):
                at -= 1
            if weight and at < 0:
                at, rows[listed], listed = listed, row, listed + 1
                for each in range(BLENDED_ROWS):
                    weights[BLENDED_ROWS * at + each] = 0
            if weight:
                weights[BLENDED_ROWS * at + output] = weight
    return listed


@inline
def _sum_columns(src: int, rows: Any, weights: Any, listed: int, sums: int, peaks: Any, scratch: int) -> None:
    """Write the sums and the greatest alpha of a few columns."""
    greatest, any_alpha = splat(0, np.uint32, BLENDED_COLUMNS), 0
    for row in range(listed):
        greatest = _greater(greatest, load_streaming(src + rows[row], np.uint32, BLENDED_COLUMNS))
    store(scratch, greatest)
    for column in range(BLENDED_COLUMNS):
        alpha = pointer(scratch, np.uint32)[column] >> 24
        peaks[column], any_alpha = alpha, any_alpha | alpha
    for start in range(0, 4 * BLENDED_COLUMNS, _LANES):
        a = b = c = d = splat(0, np.float32, _LANES)
        for row in range(listed if any_alpha else 0):
            pixels, at = _weighted(_as_floats(load(src + rows[row] + start, np.uint8, _LANES))), BLENDED_ROWS * row
            a, b = add_fused_product(a, pixels, weights[at]), add_fused_product(b, pixels, weights[at + 1])
            c, d = add_fused_product(c, pixels, weights[at + 2]), add_fused_product(d, pixels, weights[at + 3])
        at = sums + start // 4 * _COLUMN_BYTES
        store_parts(at, _COLUMN_BYTES, a, 4, _LANES)
        store_parts(at + 16, _COLUMN_BYTES, b, 4, _LANES)
        store_parts(at + 32, _COLUMN_BYTES, c, 4, _LANES)
        store_parts(at + 48, _COLUMN_BYTES, d, 4, _LANES)


@inline
def _exact_pixel(src: int, first: Any, first_output: int, second: Any, second_output: int) -> Any:
    offsets = pointer(first.offsets + 8 * first_output * first.per_output, np.int64)
    weights = pointer(first.weights + 8 * first_output * first.per_output, np.float64)
    total = splat(0.0, np.float64, 4)
    for later in range(second_output * second.per_output, (second_output + 1) * second.per_output):
        line, start = splat(0.0, np.float64, 4), src + pointer(second.offsets, np.int64)[later]
        for tap in range(first.per_output):
            line = add_product(line, premultiplied(load(start + offsets[tap], np.uint8, 4), _PER_LEVEL), weights[tap])
        total = add_product(total, narrow(line, np.float32, 0), pointer(second.weights, np.float64)[later])
    return narrow(total, np.float32, 0)


def rows() -> Callable[..., None]:
    def kernel(blend_at: int, src: int, dst: int, first: int, stop: int, scratch: int) -> None:
        blend = read_blend(blend_at, 0)
        down, across, width, outputs = read_taps(blend.down, 0), read_taps(blend.across, 0), blend.width, blend.outputs
        taps, columns, shares = across.per_output, pointer(across.offsets, np.int64), across.quick_weights
        unit, most_rows = np.float32(blend.error * 2.0**-32), BLENDED_ROWS * down.per_output
        sums, peaks_at = scratch + 64, scratch + 64 + width * _COLUMN_BYTES
        rows, weights = pointer(peaks_at + 8 * width, np.int64), pointer(peaks_at + 8 * (width + most_rows), np.float32)
        for group in range(first, stop, BLENDED_ROWS):
            count = min(BLENDED_ROWS, stop - group)
            listed = _list_rows(down, group, count, rows, weights)
            for start in range(0, width, BLENDED_COLUMNS):
                x = min(start, width - BLENDED_COLUMNS)
                peaks = pointer(peaks_at + 4 * x, np.float32)
                _sum_columns(src + 4 * x, rows, weights, listed, sums + x * _COLUMN_BYTES, peaks, scratch)
            for output in range(outputs):
                total, reach = splat(0, np.float32, _COLUMN_LANES), np.float32(0)
                for tap in range(output * taps, (output + 1) * taps):
                    share, column = pointer(shares, np.float32)[tap], columns[tap]
                    own = load(sums + column * (_COLUMN_BYTES // 4), np.float32, _COLUMN_LANES)
                    total = add_fused_product(total, own, share)
                    reach += abs(share) * pointer(peaks_at + column, np.float32)[0]
                result = dst + 4 * (group * outputs + output)
                store_parts(result, 4 * outputs, _as_bytes(_rounded(total)), 4, count)
                doubtful = _doubts(total, reach * unit) & ((1 << 4 * count) - 1)
                while doubtful:
                    row = trailing_zeros(doubtful) >> 2
                    if blend.is_down_first:
                        store(scratch, _exact_pixel(src, down, group + row, across, output))
                    else:
                        store(scratch, _exact_pixel(src, across, output, down, group + row))
                    call(blend.encode, (scratch, result + 4 * row * outputs, 4, 0, 0, 1))
                    doubtful &= ~(0xF << 4 * row)

    return kernel
