"""Filtering again the blocks of outputs that missing samples reach, with no weight on those samples.

Four sums go through the passes together, as the lanes of one vector: the real samples, their weight, the size of the
missing samples' weight, and the same for infinities, with their signs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline, pointer, record_reader
from resizecli.backends.cpu.loops.vectors import add_lane_products, load, splat, store, store_parts, vector_of
from resizecli.backends.cpu.records import LEAST_REAL_SHARE, SUMS_BYTES, BlockAxis, Mending

read_axis, read_mending = record_reader(BlockAxis), record_reader(Mending)

_TOGETHER, _LANES = 4, 16  # columns, and their sums


@inline
def _span(axis: Any, block: int) -> tuple[int, int, int, Any]:
    """Return a block's first output, its number of outputs and of inputs, and the list of those inputs."""
    first, inputs = block * axis.block, pointer(axis.inputs + 8 * block * axis.most_inputs, np.int64)
    return first, min(axis.block, axis.outputs - first), pointer(axis.input_counts, np.int64)[block], inputs


@inline
def _pass(axis: Any, span: Any, src: int, width: int, dst: int, column_step: int, output_step: int) -> None:
    """Make a block's outputs along one axis, from rows of `width` sums. It may read up to three sums past a row."""
    taps, places, weights = axis.per_output, pointer(axis.places, np.int64), axis.weights
    for output in range(span[1]):
        first = (span[0] + output) * taps
        for column in range(0, width, _TOGETHER):
            total = splat(0.0, np.float64, _LANES)
            for tap in range(first, first + taps):
                sums = load(src + (places[tap] * width + column) * SUMS_BYTES, np.float64, _LANES)
                total = add_lane_products(total, sums, load(weights + tap * SUMS_BYTES, np.float64, 4))
            at = dst + (output * output_step + column * column_step) * SUMS_BYTES
            store_parts(at, column_step * SUMS_BYTES, total, 4, width - column)


@inline
def _fill(corner: Any, sides: Any, value: Any) -> None:
    """Fill a box in the order of memory. Each side is a stride and a length."""
    slow, middle, fast = sides
    slow, middle = (slow, middle) if slow[0] > middle[0] else (middle, slow)
    middle, fast = (middle, fast) if middle[0] > fast[0] else (fast, middle)
    for k in range(slow[1]):
        for j in range(middle[1]):
            for i in range(fast[1]):
                corner[k * slow[0] + j * middle[0] + i * fast[0]] = value


def blocks(src_type: str, dst_size: int) -> Callable[..., None]:
    """Mark the outputs that have too little real weight, and list the other touched ones with their means."""
    src_kind, dst_kind = np.dtype(src_type).type, np.dtype(f"u{dst_size}").type

    def kernel(mending_at: int, axes: int, listed: int, count: int) -> None:
        work, a, b, c = read_mending(mending_at, 0), read_axis(axes, 0), read_axis(axes, 1), read_axis(axes, 2)
        samples, missing = pointer(work.samples, src_kind), pointer(work.missing, np.uint8)
        result, marks = pointer(work.result, dst_kind), pointer(work.marks, dst_kind)
        line, front, back, found = work.line, work.front, work.back, 0
        for number in range(count):
            block = pointer(listed + 32 * number, np.int64)
            first, second, third, is_empty = _span(a, block[0]), _span(b, block[1]), _span(c, block[2]), block[3]
            if is_empty:
                corner = first[0] * a.dst_stride + second[0] * b.dst_stride + third[0] * c.dst_stride
                sides = (a.dst_stride, first[1]), (b.dst_stride, second[1]), (c.dst_stride, third[1])
                _fill(pointer(work.result + corner * dst_size, dst_kind), sides, marks[0])
                continue
            along, stride, width, area = first[3], a.src_stride, second[2], second[1] * first[1]
            for k in range(third[2]):
                for i in range(first[2]):
                    start = third[3][k] * c.src_stride + along[i] * stride
                    for j in range(width):
                        at, to = start + second[3][j] * b.src_stride, line + (i * width + j) * SUMS_BYTES
                        value = np.float64(samples[at])
                        if missing[at]:
                            sign = np.float64(value == np.inf) - np.float64(value == -np.inf)
                            store(to, vector_of((0.0, 0.0, 1.0, sign)))
                        else:
                            store(to, vector_of((value, 1.0, 0.0, 0.0)))
                _pass(a, first, line, width, front, first[1], 1)
                _pass(b, second, front, first[1], back + k * area * SUMS_BYTES, 1, first[1])
            _pass(c, third, back, area, front, 1, area)
            for k in range(third[1]):
                for j in range(second[1]):
                    start = (second[0] + j) * b.dst_stride + (third[0] + k) * c.dst_stride
                    for i in range(first[1]):
                        at = start + (first[0] + i) * a.dst_stride
                        sums = pointer(front + (k * area + j * first[1] + i) * SUMS_BYTES, np.float64)
                        if sums[2] > 0 and sums[1] >= LEAST_REAL_SHARE:
                            pointer(work.places, np.int64)[found] = at
                            pointer(work.means, np.float64)[found] = sums[0] / sums[1]
                            found += 1
                        elif sums[2] > 0:
                            result[at] = marks[(2 * sums[3] > sums[2]) + 2 * (-2 * sums[3] > sums[2])]
        work.found = found

    return kernel
