"""The loops round the other kernels, so that a thread does all its work without the GIL."""

from collections.abc import Callable

import numpy as np

from resizecli.backends.cpu.loops.compiler import call, inline, pointer, record_reader, take_number
from resizecli.backends.cpu.records import Schedule, Step

read_schedule, read_step = record_reader(Schedule), record_reader(Step)

_SCHEDULE_BYTES = 8 * len(Schedule._fields)


@inline
def _run_steps(schedule_at: int, first: int, stop: int, planes: int, src: int, result: int, scratch: int) -> None:
    """Take some planes from `src` to `result`, through the front and back buffers in turn."""
    schedule = read_schedule(schedule_at, 0)
    strip_in, strip_out = scratch + schedule.strip_in_at, scratch + schedule.strip_out_at
    for index in range(first, stop):
        step = read_step(schedule_at + _SCHEDULE_BYTES, index)
        between = scratch + (schedule.back_at if (index - first) & 1 else schedule.front_at)
        dst = result if index == stop - 1 else between
        line = 0
        while line < planes * step.lines:
            src_line, dst_line = src + line * step.src_line_bytes, dst + line * step.dst_line_bytes
            if step.lanes:
                lines = min(planes * step.lines - line, step.lanes)
                call(step.gather, (src_line, lines, step.src_line_bytes, strip_in))
                call(step.kernel, (strip_in, strip_out, step.width, step.taps, 0, step.outputs))
                call(step.scatter, (dst_line, lines, step.dst_line_bytes, strip_out))
            else:
                call(step.kernel, (src_line, dst_line, step.width, step.taps, 0, step.outputs))
            line += max(step.lanes, 1)
        src = dst


@inline
def _fill_ring(schedule_at: int, item: int, start: int, count: int, src: int, scratch: int) -> None:
    """Make the groups of planes that a band needs, unless the ring holds them already."""
    schedule = read_schedule(schedule_at, 0)
    held, previous = pointer(scratch + schedule.held_at, np.int64), -1
    for tap in range(start * schedule.taps_per_output, (start + count) * schedule.taps_per_output):
        group = pointer(schedule.tap_groups, np.int64)[tap]
        if group == previous:
            continue
        previous, slot, plane = group, group % schedule.slots, group * schedule.group
        if held[slot] != item * schedule.inputs + plane:
            held[slot] = item * schedule.inputs + plane
            planes = min(schedule.group, schedule.inputs - plane)
            ring = scratch + schedule.ring_at + slot * schedule.slot_bytes
            source = src + plane * schedule.src_plane_bytes
            _run_steps(schedule_at, 0, schedule.steps_before, planes, source, ring, scratch)


def bands() -> Callable[..., None]:
    """Run a program. Each thread calls this once, and they take shares from one counter."""

    def kernel(schedule_at: int, source: int, result: int, counter: int, scratch: int) -> None:
        schedule = read_schedule(schedule_at, 0)
        shares = -(-schedule.outputs // schedule.share)
        for slot in range(schedule.slots):
            pointer(scratch + schedule.held_at, np.int64)[slot] = -1
        while True:
            item, share = divmod(take_number(counter), shares)
            if item >= schedule.items:
                return
            start, stop = share * schedule.share, min((share + 1) * schedule.share, schedule.outputs)
            while start < stop:
                count = min(schedule.band, stop - start)
                src = source + item * schedule.inputs * schedule.src_plane_bytes
                dst = result + (item * schedule.outputs + start) * schedule.dst_plane_bytes
                if schedule.steps_before:
                    _fill_ring(schedule_at, item, start, count, src, scratch)
                    src = scratch + schedule.ring_at
                if schedule.first_after:
                    lead = read_step(schedule_at + _SCHEDULE_BYTES, schedule.steps_before)
                    summed = dst if schedule.first_after == schedule.steps else scratch + schedule.back_at
                    call(lead.kernel, (src, summed, lead.width, lead.taps, start, count))
                    src = summed
                else:
                    src += start * schedule.src_plane_bytes
                _run_steps(schedule_at, schedule.first_after, schedule.steps, count, src, dst, scratch)
                start += count

    return kernel


def rows() -> Callable[..., None]:
    """Make each row of a result with a table of one output, from the input at an address of its own."""

    def kernel(weigh: int, taps: int, width: int, sources: int, count: int, dst: int, row_bytes: int) -> None:
        for row in range(count):
            call(weigh, (pointer(sources, np.int64)[row], dst + row * row_bytes, width, taps, 0, 1))

    return kernel
