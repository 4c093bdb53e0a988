"""Strided correlation on the row-weighing kernel.

A band of the input is padded, and its last resized axis is split into the stride's phases. Neighbouring outputs then
read neighbouring samples, so each weight of the kernel is one tap at a fixed offset.
"""

import math
from itertools import product

import numpy as np

from resizecli.arrays import FLOAT64, Array, DType, memory_order
from resizecli.backends.cpu import native
from resizecli.backends.cpu.program import BoundTable, FusedStage, Program
from resizecli.backends.cpu.records import HALF_AWAY
from resizecli.backends.stages import Correlate, Pass, Table
from resizecli.threads import for_each

_PADDED_BAND_BYTES = 4 << 20


def correlate(stage: Correlate, array: Array, dtype: DType, threads: int) -> Array:
    """Return a stage's sums as `dtype`, before any gain."""
    order = memory_order(array)
    stored = np.ascontiguousarray(array.transpose(order))
    tables = {order.index(axis): table for axis, table in stage.footprints.items()}
    shape = tuple(len(tables[axis]) if axis in tables else length for axis, length in enumerate(stored.shape))
    result = np.empty(shape, dtype)
    first = min(tables)
    plane_bytes = 8 * math.prod(shape[first + 1 :]) * math.prod(stage.strides)
    src, dst = (part.reshape(-1, *part.shape[first:]) for part in (stored, result))
    band = max(1, min(_PADDED_BAND_BYTES // plane_bytes, math.ceil(len(dst) * shape[first] / threads)))
    group = max(1, band // shape[first])  # a band is part of one item of a batch, or several whole ones

    def run(task: tuple[int, int]) -> None:
        items, outputs = slice(task[0], task[0] + group), slice(task[1], task[1] + band)
        banded = {axis - first + 1: table[outputs] if axis == first else table for axis, table in tables.items()}
        _correlate_band(stage, src[items], banded, dst[items, outputs])

    for_each(run, list(product(range(0, len(dst), group), range(0, shape[first], band))), threads)
    return result.transpose(np.argsort(order))


def _padding(footprint: Table, stride: int, splits: bool) -> tuple[Table, Array]:
    """Return the table that pads an axis, and where each of the first output's taps then lies."""
    outputs, taps = footprint.indices.shape
    phases = min(stride, taps)
    per_phase = outputs + (taps - 1) // stride
    cycle, phase = np.divmod(np.arange(taps), stride)
    starts, advance = (phase * per_phase + cycle, 1) if splits else (cycle * phases + phase, phases)
    places = starts + advance * np.arange(outputs)[:, None]
    indices = np.full((phases * per_phase, 1), footprint.indices[-1, -1])
    weights = np.ones((phases * per_phase, 1))
    indices[places, 0], weights[places, 0] = footprint.indices, footprint.weights
    return Table(indices, weights), starts


def _correlate_band(stage: Correlate, array: Array, footprints: dict[int, Table], result: Array) -> None:
    last = max(footprints)
    stride_of = dict(zip(footprints, stage.strides, strict=True))
    paddings = {axis: _padding(footprint, stride_of[axis], axis == last) for axis, footprint in footprints.items()}
    passes: list[FusedStage] = [Pass(axis, paddings[axis][0], array.dtype) for axis in sorted(paddings)]
    padded = Program(passes, array.shape, array.dtype, 1)(array).astype(FLOAT64, copy=False)

    # Taps are added in the kernel's own order, whatever the memory layout.
    offsets = sum(np.ix_(*(starts * padded.strides[axis] for axis, (_, starts) in paddings.items())))
    table = Table(np.reshape(offsets, (1, -1)), stage.kernel.reshape(1, -1))
    width = math.prod(result.shape[last:])
    bound = BoundTable(table, table.indices, width, FLOAT64, result.dtype, HALF_AWAY)

    advances = [
        padded.strides[axis] * (min(stride_of[axis], footprints[axis].indices.shape[1]) if axis in footprints else 1)
        for axis in range(last)
    ]
    starts = sum(np.ix_(*(np.arange(count) * advance for count, advance in zip(result.shape, advances, strict=False))))
    sources = np.reshape(starts, -1) + padded.ctypes.data
    make_rows, row_bytes = native.function(7, "driver.rows"), width * result.itemsize
    make_rows(bound.kernel, bound.address, width, sources.ctypes.data, len(sources), result.ctypes.data, row_bytes)
