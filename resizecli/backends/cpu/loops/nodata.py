"""Filtering again the blocks of outputs that missing samples reach, with no weight on those samples.

Four sums go through the passes together, as the lanes of one vector: the real samples, their weight, the size of the
missing samples' weight, and the same for infinities, with their signs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline, pointer, record_reader
from resizecli.backends.cpu.loops.vectors import add_lane_products, load, splat, store, vector_of
from resizecli.backends.cpu.records import LEAST_REAL_SHARE, SUMS_BYTES, BlockAxis, Mending

read_axis, read_mending = record_reader(BlockAxis), record_reader(Mending)


@inline
def _span(axis: Any, block: int) -> tuple[int, int, int, Any]:
    """Return a block's first output, its number of outputs and of inputs, and the list of those inputs."""
    first, inputs = block * axis.block, pointer(axis.inputs + 8 * block * axis.most_inputs, np.int64)
    return first, min(axis.block, axis.outputs - first), pointer(axis.input_counts, np.int64)[block], inputs


@inline
def _pass(axis: Any, span: Any, src: int, dst: int, width: int) -> None:
    """Make a block's outputs along one axis, from rows of `width` sums."""
    taps, places, weights = axis.per_output, pointer(axis.places, np.int64), axis.weights
    for output in range(span[1]):
        first = (span[0] + output) * taps
        for column in range(width):
            total = splat(0.0, np.float64, 4)
            for tap in range(first, first + taps):
                sums = load(src + (places[tap] * width + column) * SUMS_BYTES, np.float64, 4)
                total = add_lane_products(total, sums, load(weights + tap * SUMS_BYTES, np.float64, 4))
            store(dst + (output * width + column) * SUMS_BYTES, total)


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
            if not is_empty:
                along, stride = first[3], a.src_stride
                for j in range(second[2]):
                    for k in range(third[2]):
                        start = second[3][j] * b.src_stride + third[3][k] * c.src_stride
                        for i in range(first[2]):
                            at = start + along[i] * stride
                            value = np.float64(samples[at])
                            if missing[at]:
                                sign = np.float64(value == np.inf) - np.float64(value == -np.inf)
                                store(line + i * SUMS_BYTES, vector_of((0.0, 0.0, 1.0, sign)))
                            else:
                                store(line + i * SUMS_BYTES, vector_of((value, 1.0, 0.0, 0.0)))
                        _pass(a, first, line, front + (j * third[2] + k) * first[1] * SUMS_BYTES, 1)
                _pass(b, second, front, back, third[2] * first[1])
            for j in range(second[1]):
                if not is_empty:
                    _pass(c, third, back + j * third[2] * first[1] * SUMS_BYTES, front, first[1])
                for k in range(third[1]):
                    start = (second[0] + j) * b.dst_stride + (third[0] + k) * c.dst_stride
                    for i in range(first[1]):
                        at = start + (first[0] + i) * a.dst_stride
                        sums = pointer(front + (k * first[1] + i) * SUMS_BYTES, np.float64)
                        if is_empty:
                            result[at] = marks[0]
                        elif sums[2] > 0 and sums[1] >= LEAST_REAL_SHARE:
                            pointer(work.places, np.int64)[found] = at
                            pointer(work.means, np.float64)[found] = sums[0] / sums[1]
                            found += 1
                        elif sums[2] > 0:
                            result[at] = marks[(2 * sums[3] > sums[2]) + 2 * (-2 * sums[3] > sums[2])]
        work.found = found

    return kernel
