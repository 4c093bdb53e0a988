"""Scheduling stages band by band, so that intermediates stay in cache.

The outermost resized axis leads, and a plane is everything inside it. Stages before the leading pass fill a ring of
input planes. The leading pass sums planes of the ring into a band of output planes, and the later stages finish
that band. Threads take shares of the bands in turn, and each has its own ring. `loops/driver.py` runs the schedule.
"""

import ctypes
import math
import threading
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from resizecli.arrays import Array, Shape
from resizecli.backends.cpu import native
from resizecli.backends.cpu.arithmetic import LANES, BoundTable, shares_rows
from resizecli.backends.cpu.planes import FusedStage, PlaneStage, shape_after, wants_strips
from resizecli.backends.cpu.records import Schedule, Step, address_of, integers
from resizecli.backends.stages import Pass
from resizecli.threads import for_each

BAND_BYTES = 256 << 10
BYTES_PER_THREAD = 512 << 10  # less work than this does not repay waking a thread
KEPT_SCRATCH_BYTES = 16 << 20
_SHARES_PER_THREAD = 4  # small shares even out a slow thread
_WINDOWS_PER_SHARE = 12  # but each share fills the ring anew

_thread = threading.local()


class _Layout(NamedTuple):
    """The stages of a program, round its leading pass."""

    items: int  # all that lies outside the leading axis
    inputs: int  # planes of an item
    outputs: int
    before: list[PlaneStage]
    lead: Pass | None
    after: list[PlaneStage]


class _Ring(NamedTuple):
    group: int = 0  # input planes that are made together
    slots: int = 0  # groups that it holds
    slot_bytes: int = 0
    tap_groups: Array | None = None


class Program:
    """Stages, at least one of them a pass, made ready for C-ordered arrays of one shape and type."""

    def __init__(self, stages: list[FusedStage], shape: Shape, dtype: np.dtype[Any], threads: int) -> None:
        self.shape, self.dtype = shape_after(stages, shape), stages[-1].dtype
        src_bytes, dst_bytes = math.prod(shape) * dtype.itemsize, math.prod(self.shape) * self.dtype.itemsize
        self._threads = max(1, min(threads, (src_bytes + dst_bytes) // BYTES_PER_THREAD))
        self._layout = layout = _lay_out(stages, shape, dtype, max(src_bytes, dst_bytes))
        items, inputs, outputs, before, lead, after = layout

        src_plane, dst_plane = src_bytes // (items * inputs), dst_bytes // (items * outputs)
        least_shares = self._threads // math.gcd(self._threads, items)
        summed_bytes = (after[0].src_bytes if after else dst_plane) * (max(inputs / outputs, 1) if before else 1)
        band = _band_length(after, summed_bytes)
        if lead and shares_rows(lead.table):
            band += band % 2
        band = min(band, -(-outputs // least_shares))
        self._ring = ring = _ring(lead, before, band) if lead and before else _Ring()

        steps = [stage.step for stage in before]
        if lead:
            src = before[-1].dtype if before else dtype
            width = (before[-1].dst_bytes if before else src_plane) // src.itemsize
            planes = lead.table.indices % (ring.slots * ring.group) if before else lead.table.indices
            offsets = np.multiply(planes, width * src.itemsize, order="C")
            self._bound = BoundTable(lead.table, offsets, width, src, lead.dtype, lead.half_to_even)
            steps.append(Step(self._bound.kernel, self._bound.address, outputs, width, 1, 0, 0))
        steps += [stage.step for stage in after]

        *buffers, self._scratch_bytes = _buffer_places(layout, band, ring)
        counts = (len(before), len(steps) - len(after), len(steps), items, inputs, outputs)
        schedule = Schedule(*counts, src_plane, dst_plane, band, _share_length(layout, band, least_shares), *buffers)
        if ring.tap_groups is not None:
            schedule = schedule._replace(
                group=ring.group,
                slots=ring.slots,
                slot_bytes=ring.slot_bytes,
                tap_groups=ring.tap_groups.ctypes.data,
                taps_per_output=ring.tap_groups.shape[1],
            )
        self._records = integers(chain(schedule, *steps))

    def __call__(self, array: Array) -> Array:
        result, counter = np.empty(self.shape, self.dtype), ctypes.c_int64()
        places = (address_of(self._records), array.ctypes.data, result.ctypes.data)
        driver = native.function(5, "driver.bands")

        def run(_: int) -> None:
            scratch, start = _scratch(self._scratch_bytes)
            driver(*places, start, ctypes.addressof(counter))
            del scratch

        for_each(run, range(self._threads), self._threads)
        return result


def _lay_out(stages: list[FusedStage], shape: Shape, dtype: np.dtype[Any], most_bytes: int) -> _Layout:
    axis, position, lead = min((stage.axis, at, stage) for at, stage in enumerate(stages) if isinstance(stage, Pass))
    items, width = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if items > 1 and (most_bytes // items <= BAND_BYTES or wants_strips(items, width, LANES)):
        # The items of a batch are the planes, and no pass leads.
        return _Layout(1, items, items, [], None, _chain(stages, axis - 1, (items, *shape[axis:]), dtype))
    before = _chain(stages[:position], axis, shape[axis:], dtype)
    plane = before[-1].shape[1:] if before else shape[axis + 1 :]
    after = _chain(stages[position + 1 :], axis, (len(lead.table), *plane), lead.dtype)
    return _Layout(items, shape[axis], len(lead.table), before, lead, after)


def _ring(lead: Pass, before: list[PlaneStage], band: int) -> _Ring:
    """Return a ring that holds all the groups that any one band needs."""
    group = min(_band_length(before, 1), before[0].shape[0])
    groups = np.floor_divide(lead.table.indices, group, order="C")
    bands = np.arange(0, groups.size, band * groups.shape[1])
    spans = np.maximum.reduceat(groups.ravel(), bands) - np.minimum.reduceat(groups.ravel(), bands)
    return _Ring(group, int(spans.max()) + 1, group * before[-1].dst_bytes, groups)


def _share_length(layout: _Layout, band: int, least_shares: int) -> int:
    """Return how many output planes a thread takes at a time. They are whole bands."""
    if not (layout.lead and layout.before):
        return band
    window = layout.lead.table.indices.shape[1] * layout.outputs / layout.inputs
    shares = least_shares
    if shares > 1:
        shortest = max(4 * band, _WINDOWS_PER_SHARE * window)
        shares *= max(1, min(_SHARES_PER_THREAD, int(layout.outputs / (shares * shortest))))
    return band * math.ceil(layout.outputs / (band * shares))


def _buffer_places(layout: _Layout, band: int, ring: _Ring) -> list[int]:
    """Return where each of a schedule's buffers starts in the scratch memory, and where the last one ends."""
    stage_bytes = strip_bytes = 0
    for stage in layout.before[:-1]:
        stage_bytes = max(stage_bytes, ring.group * stage.dst_bytes)
    for stage in layout.after[0 if layout.lead else 1 :]:
        stage_bytes = max(stage_bytes, band * stage.src_bytes)
    for stage in layout.before + layout.after:
        strip_bytes = max(strip_bytes, stage.strip_bytes)
    sizes = (ring.slots * ring.slot_bytes, 8 * ring.slots, stage_bytes, stage_bytes, strip_bytes, strip_bytes)
    return list(accumulate([-(-size // 64) * 64 for size in sizes], initial=0))


def _chain(stages: list[FusedStage], dropped_axes: int, shape: Shape, dtype: np.dtype[Any]) -> list[PlaneStage]:
    linked = []
    for stage in stages:
        renumbered = Pass(stage.axis - dropped_axes, *stage[1:]) if isinstance(stage, Pass) else stage
        linked.append(PlaneStage(renumbered, shape, dtype))
        shape, dtype = linked[-1].shape, linked[-1].dtype
    return linked


def _band_length(stages: list[PlaneStage], plane_bytes: float) -> int:
    """Planes at a time: whole strips, and otherwise about BAND_BYTES."""
    unit = max((stage.planes_per_strip for stage in stages), default=1)
    largest = max([plane_bytes, *(stage.dst_bytes for stage in stages)])
    return unit * max(1, int(BAND_BYTES / (unit * largest)))


def _scratch(size: int) -> tuple[Array, int]:
    """Memory for this thread and its aligned address. It is kept if small: fresh pages cost as much as a pass."""
    kept: tuple[Array, int] | None = getattr(_thread, "scratch", None)
    if kept is None or kept[0].size < size + 64:
        memory = np.empty(size + 64, np.uint8)
        kept = memory, -(-memory.ctypes.data // 64) * 64
        if size <= KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept
