"""Scheduling stages band by band, so that intermediates stay in cache.

The outermost resized axis leads, and a plane is everything inside it. Stages before the leading pass fill a ring of
input planes. The leading pass sums planes of the ring into a band of output planes, and the later stages finish
that band. Each thread has its own range of output planes, and its own ring.
"""

import ctypes
import math
import threading
from itertools import pairwise
from typing import Any

import numpy as np

from resizecli.arrays import Array, Shape
from resizecli.backends.cpu import native
from resizecli.backends.cpu.arithmetic import LANES, BoundTable
from resizecli.backends.cpu.planes import FusedStage, Place, PlaneStage, shape_after, wants_strips
from resizecli.backends.cpu.records import BACK, FRONT, RESULT, RING, SOURCE, Step
from resizecli.backends.stages import Pass
from resizecli.threads import for_each

BAND_BYTES = 256 << 10
BYTES_PER_THREAD = 512 << 10  # less work than this does not repay waking a thread
KEPT_SCRATCH_BYTES = 16 << 20

_thread = threading.local()


class Program:
    """Stages, at least one of them a pass, made ready for C-ordered arrays of one shape and type."""

    def __init__(self, stages: list[FusedStage], shape: Shape, dtype: np.dtype[Any], threads: int) -> None:
        self.shape, self.dtype = shape_after(stages, shape), stages[-1].dtype
        src_bytes, dst_bytes = math.prod(shape) * dtype.itemsize, math.prod(self.shape) * self.dtype.itemsize
        self._threads = max(1, min(threads, (src_bytes + dst_bytes) // BYTES_PER_THREAD))

        lead = min((stage for stage in stages if isinstance(stage, Pass)), key=lambda stage: stage.axis)
        items, width = math.prod(shape[: lead.axis]), math.prod(shape[lead.axis + 1 :])
        small = max(src_bytes, dst_bytes) // items <= BAND_BYTES
        if items > 1 and (small or wants_strips(items, width, LANES)):
            # The items of a batch are the planes, and no pass leads.
            self._items, self._lead = 1, None
            self._before: list[PlaneStage] = []
            self._after = _chain(stages, lead.axis - 1, (items, *shape[lead.axis :]), dtype)
            self._outputs, self._lead_bytes = items, src_bytes // items
        else:
            self._items, self._lead = items, lead
            position = next(at for at, stage in enumerate(stages) if stage is lead)
            self._before = _chain(stages[:position], lead.axis, shape[lead.axis :], dtype)
            plane = self._before[-1].shape[1:] if self._before else shape[lead.axis + 1 :]
            self._ring_dtype = self._before[-1].dtype if self._before else dtype
            self._after = _chain(stages[position + 1 :], lead.axis, (len(lead.table), *plane), lead.dtype)
            self._outputs, self._width = len(lead.table), math.prod(plane)
            self._lead_bytes = self._width * lead.dtype.itemsize
        self._item_bytes = src_bytes // self._items, dst_bytes // self._items
        self._plan_tasks()

    def __call__(self, array: Array) -> Array:
        result = np.empty(self.shape, self.dtype)
        src, dst = array.ctypes.data, result.ctypes.data
        src_item, dst_item = self._item_bytes
        driver = native.function(3, "driver.steps")

        def run(task: int) -> None:
            item, share = divmod(task, len(self._shares))
            steps = self._shares[share]
            scratch, start = _scratch(self._scratch_offsets[-1])
            buffers = (ctypes.c_int64 * 7)(
                src + item * src_item,
                dst + item * dst_item,
                *[start + at for at in self._scratch_offsets[:-1]],
            )
            driver(steps.ctypes.data, len(steps), ctypes.addressof(buffers))
            del scratch

        for_each(run, range(self._items * len(self._shares)), self._threads)
        return result

    def _plan_tasks(self) -> None:
        inputs_per_output = self._before[0].shape[0] / self._outputs if self._before else 1
        self._band = min(_band_length(self._after, self._lead_bytes * max(inputs_per_output, 1)), self._outputs)
        self._group = min(_band_length(self._before, 1), self._before[0].shape[0]) if self._before else 1
        shares = math.ceil(self._threads / math.gcd(self._threads, self._items))
        if shares > 1:  # small shares even out a slow thread, but each must fill a ring of its own
            window = self._lead.table.indices.shape[1] / inputs_per_output if self._lead and self._before else 0
            shares *= max(1, min(4, int(self._outputs / (shares * max(4 * self._band, 12 * window)))))
        shares = min(shares, self._outputs)
        bounds = [self._outputs * share // shares for share in range(shares + 1)]

        self._tables: list[BoundTable] = []
        self._ring_bytes = 0
        self._shares = [np.array(self._share(*outputs), np.int64) for outputs in pairwise(bounds)]

        between = [self._group * stage.dst_bytes for stage in self._before[:-1]]
        between += [self._band * stage.src_bytes for stage in self._after[0 if self._lead else 1 :]]
        stage_bytes = max(between, default=0)
        strip_bytes = max((stage.strip_bytes for stage in self._before + self._after), default=0)
        self._scratch_offsets = [0]
        for size in (self._ring_bytes, stage_bytes, stage_bytes, strip_bytes, strip_bytes):
            self._scratch_offsets.append(self._scratch_offsets[-1] + -(-size // 64) * 64)

    def _share(self, first: int, stop: int) -> list[Step]:
        """The steps that make output planes `first` to `stop`."""
        starts = range(first, stop, self._band)
        plane_bytes = self._item_bytes[1] // self._outputs
        steps: list[Step] = []
        if self._lead is None:
            for start in starts:
                src, dst = Place(SOURCE, start * self._lead_bytes), Place(RESULT, start * plane_bytes)
                steps += _link(self._after, min(self._band, stop - start), src, dst)
            return steps

        table = self._lead.table[first:stop]
        slots, fills = self._ring(table.indices) if self._before else (table.indices, [[]] * len(starts))
        offsets = slots * (self._width * self._ring_dtype.itemsize)
        bound = BoundTable(table, offsets, self._width, self._ring_dtype, self._lead.dtype, self._lead.half_to_even)
        self._tables.append(bound)
        planes = RING if self._before else SOURCE
        for start, fill in zip(starts, fills, strict=True):
            count, result = min(self._band, stop - start), Place(RESULT, start * plane_bytes)
            summed = Place(BACK) if self._after else result
            steps += fill
            steps.append(
                Step(
                    bound.kernel,
                    bound.address,
                    start - first,
                    count,
                    self._width,
                    1,
                    planes,
                    0,
                    0,
                    *summed,
                    0,
                )
            )
            steps += _link(self._after, count, summed, result)
        return steps

    def _ring(self, indices: Array) -> tuple[Array, list[list[Step]]]:
        """Each tap's slot in the ring, and the steps that fill the ring before each band."""
        origin, end = int(indices.min()), int(indices.max()) + 1
        groups = (indices - origin) // self._group
        bands = np.arange(0, len(indices), self._band)
        # Groups are filled in order, and stay until no later band needs them.
        newest = np.maximum.accumulate(np.maximum.reduceat(groups.max(axis=1), bands))
        oldest = np.minimum.accumulate(np.minimum.reduceat(groups.min(axis=1), bands)[::-1])[::-1]
        capacity = (int((newest - oldest).max()) + 1) * self._group
        src_bytes, ring_bytes = self._before[0].src_bytes, self._before[-1].dst_bytes
        self._ring_bytes = max(self._ring_bytes, capacity * ring_bytes)

        fills: list[list[Step]] = []
        filled = 0
        for low, high in zip(oldest.tolist(), newest.tolist(), strict=True):
            fills.append([])
            for plane in range(max(filled, low) * self._group, (high + 1) * self._group, self._group):
                src, dst = (
                    Place(SOURCE, (origin + plane) * src_bytes),
                    Place(RING, plane % capacity * ring_bytes),
                )
                fills[-1] += _link(self._before, min(self._group, end - origin - plane), src, dst)
            filled = high + 1
        return (indices - origin) % capacity, fills


def _chain(stages: list[FusedStage], dropped_axes: int, shape: Shape, dtype: np.dtype[Any]) -> list[PlaneStage]:
    chain = []
    for stage in stages:
        renumbered = stage._replace(axis=stage.axis - dropped_axes) if isinstance(stage, Pass) else stage
        chain.append(PlaneStage(renumbered, shape, dtype))
        shape, dtype = chain[-1].shape, chain[-1].dtype
    return chain


def _band_length(chain: list[PlaneStage], plane_bytes: float) -> int:
    """Planes at a time: whole strips, and otherwise about BAND_BYTES."""
    unit = max((stage.planes_per_strip for stage in chain), default=1)
    largest = max([plane_bytes, *(stage.dst_bytes for stage in chain)])
    return unit * max(1, int(BAND_BYTES / (unit * largest)))


def _link(chain: list[PlaneStage], planes: int, src: Place, dst: Place) -> list[Step]:
    """Steps that take `planes` planes from `src` to `dst`, through the front and back buffers in turn."""
    between = [Place((FRONT, BACK)[index % 2]) for index in range(len(chain) - 1)]
    return [stage.step(planes, *ends) for stage, ends in zip(chain, pairwise([src, *between, dst]), strict=False)]


def _scratch(size: int) -> tuple[Array, int]:
    """Memory for this thread and its aligned address. It is kept if small: fresh pages cost as much as a pass."""
    kept: tuple[Array, int] | None = getattr(_thread, "scratch", None)
    if kept is None or kept[0].size < size + 64:
        memory = np.empty(size + 64, np.uint8)
        kept = memory, -(-memory.ctypes.data // 64) * 64
        if size <= KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept
