"""Strided correlation on the row-weighing kernel.

A band of the input is padded, and its last resized axis is split into the stride's phases. Neighbouring outputs then
read neighbouring samples, so each weight of the kernel is one tap at a fixed offset.
"""

import math
from itertools import product
from typing import Any

import numpy as np

from resizecli.kernels import native
from resizecli.kernels.program import Program
from resizecli.kernels.records import RESULT, SOURCE, Step
from resizecli.kernels.stages import Pass, Stage
from resizecli.kernels.table import Array, BoundTable, Table, memory_order
from resizecli.threads import for_each

_PADDED_BAND_BYTES = 4 << 20
_FLOAT64 = np.dtype(np.float64)


def correlate(
    array: Array,
    reaches: dict[int, Table],
    kernel: Array,
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    threads: int,
) -> Array:
    """`reaches` gives, for each of the kernel's axes, the input under each tap, with weight 0 where there is none."""
    order = memory_order(array)
    stored = np.ascontiguousarray(array.transpose(order))
    axes = [order.index(axis) for axis in reaches]
    tables = dict(zip(axes, reaches.values(), strict=True))
    shape = tuple(len(tables[axis]) if axis in tables else length for axis, length in enumerate(stored.shape))
    result = np.empty(shape, dtype)
    first = min(axes)
    plane_bytes = 8 * math.prod(shape[first + 1 :]) * math.prod(strides)
    src, dst = (part.reshape(-1, *part.shape[first:]) for part in (stored, result))
    band = max(1, min(_PADDED_BAND_BYTES // plane_bytes, math.ceil(len(dst) * shape[first] / threads)))
    group = max(1, band // shape[first])  # a band is part of one item of a batch, or several whole ones

    def run(task: tuple[int, int]) -> None:
        items, outputs = slice(task[0], task[0] + group), slice(task[1], task[1] + band)
        banded = {axis - first + 1: table[outputs] if axis == first else table for axis, table in tables.items()}
        _correlate_band(src[items], banded, kernel, strides, dst[items, outputs])

    for_each(run, list(product(range(0, len(dst), group), range(0, shape[first], band))), threads)
    return result.transpose(np.argsort(order))


def _padding(reach: Table, stride: int, splits: bool) -> tuple[Table, Array]:
    """The table that pads an axis, and where each of the first output's taps then lies."""
    outputs, taps = reach.indices.shape
    phases = min(stride, taps)
    per_phase = outputs + (taps - 1) // stride
    cycle, phase = np.divmod(np.arange(taps), stride)
    starts, advance = (phase * per_phase + cycle, 1) if splits else (cycle * phases + phase, phases)
    places = starts + advance * np.arange(outputs)[:, None]
    indices, weights = (
        np.full((phases * per_phase, 1), reach.indices[-1, -1]),
        np.ones((phases * per_phase, 1)),
    )
    indices[places, 0], weights[places, 0] = reach.indices, reach.weights
    return Table(indices, weights), starts


def _correlate_band(
    array: Array, reaches: dict[int, Table], kernel: Array, strides: tuple[int, ...], result: Array
) -> None:
    last = max(reaches)
    stride_of = dict(zip(reaches, strides, strict=True))
    paddings = {axis: _padding(reach, stride_of[axis], axis == last) for axis, reach in reaches.items()}
    passes: list[Stage] = [Pass(axis, paddings[axis][0], array.dtype) for axis in sorted(paddings)]
    padded = Program(passes, array.shape, array.dtype, 1)(array).astype(_FLOAT64, copy=False)

    # Taps are added in the kernel's own order, whatever the memory layout.
    offsets = sum(np.ix_(*(starts * padded.strides[axis] for axis, (_, starts) in paddings.items())))
    table = Table(np.reshape(offsets, (1, -1)), kernel.reshape(1, -1))
    width = math.prod(result.shape[last:])
    bound = BoundTable(table, table.indices, width, _FLOAT64, result.dtype, half_to_even=False)

    advances = [
        padded.strides[axis] * (min(stride_of[axis], reaches[axis].indices.shape[1]) if axis in reaches else 1)
        for axis in range(last)
    ]
    sources = np.reshape(
        sum(np.ix_(*(np.arange(count) * advance for count, advance in zip(result.shape, advances, strict=False)))),
        -1,
    )
    steps = np.tile(Step(bound.kernel, bound.address, 0, 1, width, 1, SOURCE, 0, 0, RESULT, 0, 0), (len(sources), 1))
    steps[:, Step._fields.index("src_offset")] = sources
    steps[:, Step._fields.index("dst_offset")] = np.arange(len(sources)) * width * result.itemsize
    buffers = np.array([padded.ctypes.data, result.ctypes.data, 0, 0, 0, 0, 0])
    native.function(3, "driver.steps")(steps.ctypes.data, len(steps), buffers.ctypes.data)
