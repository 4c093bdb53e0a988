"""Scheduling stages band by band, so that intermediates stay in cache.

The outermost resized axis leads, and a plane is everything inside it. Stages before the leading pass fill a ring of
input planes. The leading pass sums planes of the ring into a band of output planes, and the later stages finish
that band. Threads take shares of the bands in turn, and each has its own ring. `loops/driver.py` runs the schedule.
"""

import math
import threading
from array import array as packed
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from resizecli.arrays import FLOAT64, UINT8, Array, DType, Shape
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import (
    FRACTION_BITS,
    HALF_AWAY,
    HALF_TO_EVEN,
    TOWARDS_ZERO,
    DigitRow,
    Memory,
    Schedule,
    Step,
    Taps,
    address_of,
)
from resizecli.backends.stages import Pass, Recode, Table
from resizecli.threads import for_each

BYTE_LANES = 64
LANES = 32  # enough independent sums to hide the latency of adding
NARROW_LANES = 4
_FEWEST_SHARED_TAPS = 10
_MOST_PAIRED_TAPS = 128

BAND_BYTES = 256 << 10
BYTES_PER_THREAD = 512 << 10  # less work than this does not repay waking a thread
KEPT_SCRATCH_BYTES = 16 << 20
_SHARES_PER_THREAD = 4  # small shares even out a slow thread
_WINDOWS_PER_SHARE = 12  # but each share fills the ring anew

_thread = threading.local()

FusedStage = Pass | Recode


def _float32_margin(table: Table) -> int | None:
    """Return a bound on a float32 sum's error, in fixed-point units, or None if it is too wide to be of use.

    Rounding the weights, rounding the products, and each addition cost at most 2**-24 of the largest partial
    sum. One more such term covers their second-order effects and the float64 sum's own error.
    """
    largest_sum = 255 * float(np.abs(table.weights).sum(axis=1).max()) + 1
    error = (table.weights.shape[1] + 3) * 2.0**-24 * largest_sum
    fits_int32 = largest_sum < 2 ** (31 - FRACTION_BITS)
    return math.ceil(error * 2**FRACTION_BITS) + 1 if error < 2**-8 and fits_int32 else None


def _has_exact_products(table: Table, src: DType) -> bool:
    """Tell whether every product fits float64, so that fusing it with the addition changes nothing."""
    fits_float32 = src.itemsize <= 2 or src == np.float32
    return fits_float32 and bool((table.weights == table.weights.astype(np.float32)).all())


def _shares_rows(table: Table) -> bool:
    """Tell whether the windows are so long that it pays to make two outputs at a time."""
    return int(table.weights.shape[1]) >= _FEWEST_SHARED_TAPS


def _rounding(stage: Pass) -> int:
    return TOWARDS_ZERO if stage.truncates else HALF_TO_EVEN if stage.half_to_even else HALF_AWAY


def _lanes_for(src: DType, dst: DType) -> int:
    return BYTE_LANES if src == dst == UINT8 else LANES


class BoundTable:
    """A table, the quickest exact kernel that applies it to rows of `width` samples, and the memory that it reads."""

    def __init__(self, table: Table, offsets: Array, width: int, src: DType, dst: DType, rounding: int) -> None:
        lanes = _lanes_for(src, dst)
        if width < lanes:
            lanes = NARROW_LANES if width >= NARROW_LANES else 1
        self._keep = Memory()
        taps = (offsets.shape[1], self._keep(offsets), self._keep(table.weights))
        quick = None
        if table.is_copy and src == dst:
            self.kernel = native.address("weigh.copied", src.itemsize, lanes)
        elif lanes == BYTE_LANES and rounding == HALF_AWAY and (quick := self._for_bytes(table, taps[2])):
            self.kernel = quick[0]
        else:
            types = (_type_name(src), _type_name(dst), HALF_AWAY if dst.kind == "f" else rounding)
            fuses = lanes >= LANES and _has_exact_products(table, src)
            if lanes >= LANES and not fuses and src != FLOAT64 and _shares_rows(table):
                self.kernel = native.address("weigh.exact_twins", *types)
            else:
                self.kernel = native.address("weigh.exact", *types, min(lanes, LANES), int(fuses))
        self._record = packed("q", Taps(*taps, *quick[1:]) if quick else Taps(*taps))
        self.address = self._record.buffer_info()[0]

    def _for_bytes(self, table: Table, weights_at: int) -> tuple[int, int, int] | None:
        """Return a kernel for uint8 that is quicker than float64, with its weights and margin, if one is exact."""
        outputs, taps = table.weights.shape
        if taps <= _MOST_PAIRED_TAPS and native.pairs_bytes():
            # The kernel needs room for two results, the scratch of one output, and the rows.
            memory = np.empty(3 + taps + outputs * (len(DigitRow._fields) + taps + 1), np.int64)
            found = self._keep(memory)
            rows = found + 8 * (3 + taps)
            native.function(6, "digits.table")(weights_at, outputs, taps, rows, found + 16, found)
            digits, is_exact = memory[:2].tolist()
            if digits:
                return native.address("weigh.paired", digits, is_exact), rows, 0
        if (margin := _float32_margin(table)) is None:
            return None
        return native.address("weigh.guarded", BYTE_LANES), self._keep(table.weights.astype(np.float32)), margin


@cache
def _type_name(dtype: DType) -> str:
    return dtype.name  # NumPy takes microseconds to spell it.


def _shape_after(stages: list[FusedStage], shape: Shape) -> Shape:
    lengths = list(shape)
    for stage in stages:
        if isinstance(stage, Pass):
            lengths[stage.axis] = len(stage.table)
    return tuple(lengths)


class _PlaneStage:
    """A stage that treats each plane, the part of `shape` past its first axis, on its own."""

    def __init__(self, stage: FusedStage, shape: Shape, src: DType) -> None:
        self.shape, self.dtype = _shape_after([stage], shape), stage.dtype
        self.src_bytes = math.prod(shape[1:]) * src.itemsize
        self.dst_bytes = math.prod(self.shape[1:]) * stage.dtype.itemsize
        self.strip_bytes = 0
        self.planes_per_strip = 1
        self.step = self._recode(stage, src) if isinstance(stage, Recode) else self._resample(stage, shape, src)

    def _recode(self, stage: Recode, src: DType) -> Step:
        self._memory: object = stage.curve  # This keeps alive what the step points at.
        variant = (src.name, stage.dtype.name, stage.channels, int(stage.alpha), int(stage.curve is not None))
        kernel = native.address(f"recode.{stage.direction}", *variant)
        curve = 0 if stage.curve is None else stage.curve.ctypes.data
        return Step(kernel, curve, 1, math.prod(self.shape[1:]), 1, self.src_bytes, self.dst_bytes)

    def _resample(self, stage: Pass, shape: Shape, src: DType) -> Step:
        lines, width = math.prod(shape[1 : stage.axis]), math.prod(shape[stage.axis + 1 :])
        src_line, dst_line = self.src_bytes // lines, self.dst_bytes // lines
        lanes = _lanes_for(src, stage.dtype)
        transposing: tuple[int, ...] = ()
        if _wants_strips(shape[0] * lines, width, lanes):
            width *= lanes
            self.strip_bytes = lanes * max(src_line, dst_line)
            self.planes_per_strip = math.ceil(lanes / lines)
            gather = native.address("transpose.strip", src.itemsize, lanes, 1)
            transposing = (lanes, gather, native.address("transpose.strip", stage.dtype.itemsize, lanes, 0))
        offsets = np.multiply(stage.table.indices, width * src.itemsize, order="C")
        self._memory = bound = BoundTable(stage.table, offsets, width, src, stage.dtype, _rounding(stage))
        return Step(bound.kernel, bound.address, len(stage.table), width, lines, src_line, dst_line, *transposing)


def _wants_strips(lines: int, width: int, lanes: int) -> bool:
    """Rows narrower than a vector are transposed, unless the strip would be almost all repeats."""
    return width < lanes and lines * 8 >= lanes


class _Layout(NamedTuple):
    """The stages of a program, round its leading pass."""

    items: int  # all that lies outside the leading axis
    inputs: int  # planes of an item
    outputs: int
    before: list[_PlaneStage]
    lead: Pass | None
    after: list[_PlaneStage]


class _Ring(NamedTuple):
    """The last fields of a `Schedule`, which says what they mean."""

    group: int = 0
    slots: int = 0
    slot_bytes: int = 0
    tap_groups: int = 0
    taps_per_output: int = 0


class Program:
    """Stages, at least one of them a pass, made ready for C-ordered arrays of one shape and type."""

    def __init__(self, stages: list[FusedStage], shape: Shape, dtype: DType, threads: int) -> None:
        self.shape, self.dtype = _shape_after(stages, shape), stages[-1].dtype
        src_bytes, dst_bytes = math.prod(shape) * dtype.itemsize, math.prod(self.shape) * self.dtype.itemsize
        self._threads = max(1, min(threads, (src_bytes + dst_bytes) // BYTES_PER_THREAD))
        self._layout = layout = _lay_out(stages, shape, dtype, max(src_bytes, dst_bytes))
        items, inputs, outputs, before, lead, after = layout

        src_plane, dst_plane = src_bytes // (items * inputs), dst_bytes // (items * outputs)
        least_shares = self._threads // math.gcd(self._threads, items)
        summed_bytes = (after[0].src_bytes if after else dst_plane) * (max(inputs / outputs, 1) if before else 1)
        band = _band_length(after, summed_bytes)
        if lead and _shares_rows(lead.table):
            band += band % 2
        band = min(band, -(-outputs // least_shares))
        self._memory = Memory()
        ring = _ring(lead, before, band, self._memory) if lead and before else _Ring()

        steps = [stage.step for stage in before]
        if lead:
            src = before[-1].dtype if before else dtype
            width = (before[-1].dst_bytes if before else src_plane) // src.itemsize
            planes = lead.table.indices % (ring.slots * ring.group) if before else lead.table.indices
            offsets = np.multiply(planes, width * src.itemsize, order="C")
            self._bound = BoundTable(lead.table, offsets, width, src, lead.dtype, _rounding(lead))
            steps.append(Step(self._bound.kernel, self._bound.address, outputs, width, 1, 0, 0))
        steps += [stage.step for stage in after]

        *buffers, self._scratch_bytes = _buffer_places(layout, band, ring)
        counts = (len(before), len(steps) - len(after), len(steps), items, inputs, outputs)
        share = _share_length(layout, band, least_shares)
        schedule = Schedule._make([*counts, src_plane, dst_plane, band, share, *buffers, *ring])
        self._records = packed("q", chain(schedule, *steps))

    def __call__(self, array: Array) -> Array:
        result, counter = np.empty(self.shape, self.dtype), packed("q", (0,))
        addresses = self._records.buffer_info()[0], address_of(array), address_of(result), counter.buffer_info()[0]
        if self._threads == 1:
            self._drive(addresses)
        else:
            for_each(self._drive, [addresses] * self._threads, self._threads)
        return result

    def _drive(self, addresses: tuple[int, ...]) -> None:
        scratch, start = _scratch(self._scratch_bytes)
        native.function(5, "driver.bands")(*addresses, start)
        del scratch


def _lay_out(stages: list[FusedStage], shape: Shape, dtype: DType, most_bytes: int) -> _Layout:
    axis, position, lead = min((stage.axis, at, stage) for at, stage in enumerate(stages) if isinstance(stage, Pass))
    items, width = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if items > 1 and (most_bytes // items <= BAND_BYTES or _wants_strips(items, width, LANES)):
        # The items of a batch are the planes, and no pass leads.
        return _Layout(1, items, items, [], None, _plane_stages(stages, axis - 1, (items, *shape[axis:]), dtype))
    before = _plane_stages(stages[:position], axis, shape[axis:], dtype)
    plane = before[-1].shape[1:] if before else shape[axis + 1 :]
    after = _plane_stages(stages[position + 1 :], axis, (len(lead.table), *plane), lead.dtype)
    return _Layout(items, shape[axis], len(lead.table), before, lead, after)


def _ring(lead: Pass, before: list[_PlaneStage], band: int, memory: Memory) -> _Ring:
    """Return a ring that holds all the groups that any one band needs."""
    group = min(_band_length(before, 1), before[0].shape[0])
    groups = np.floor_divide(lead.table.indices, group, order="C")
    bands = np.arange(0, groups.size, band * groups.shape[1])
    spans = np.maximum.reduceat(groups.ravel(), bands) - np.minimum.reduceat(groups.ravel(), bands)
    return _Ring(group, int(spans.max()) + 1, group * before[-1].dst_bytes, memory(groups), groups.shape[1])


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


def _plane_stages(stages: list[FusedStage], dropped_axes: int, shape: Shape, dtype: DType) -> list[_PlaneStage]:
    linked = []
    for stage in stages:
        renumbered = Pass(stage.axis - dropped_axes, *stage[1:]) if isinstance(stage, Pass) else stage
        linked.append(_PlaneStage(renumbered, shape, dtype))
        shape, dtype = linked[-1].shape, linked[-1].dtype
    return linked


def _band_length(stages: list[_PlaneStage], plane_bytes: float) -> int:
    """Return how many planes to make at a time. They fill whole strips, and take about BAND_BYTES."""
    unit = max((stage.planes_per_strip for stage in stages), default=1)
    largest = max([plane_bytes, *(stage.dst_bytes for stage in stages)])
    return unit * max(1, int(BAND_BYTES / (unit * largest)))


def _scratch(size: int) -> tuple[Array, int]:
    """Return this thread's memory and its aligned address. It is kept if small: fresh pages cost as much as a pass."""
    kept: tuple[Array, int] | None = getattr(_thread, "scratch", None)
    if kept is None or kept[0].size < size + 64:
        memory = np.empty(size + 64, np.uint8)
        kept = memory, -(-memory.ctypes.data // 64) * 64
        if size <= KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept
