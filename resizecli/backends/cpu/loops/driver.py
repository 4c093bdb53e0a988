"""Runs a list of steps, so that a thread does its whole share without the GIL."""

from collections.abc import Callable

import numpy as np

from resizecli.backends.cpu.loops.memory import call, pointer, record_reader
from resizecli.backends.cpu.records import STRIP_IN, STRIP_OUT, Step

read_step = record_reader(Step)


def steps() -> Callable[[int, int, int], None]:
    def kernel(table: int, step_count: int, buffer_addresses: int) -> None:
        buffers = pointer(buffer_addresses, np.int64)
        strip_in, strip_out = buffers[STRIP_IN], buffers[STRIP_OUT]
        for index in range(step_count):
            step = read_step(table, index)
            src, dst = buffers[step.src_buffer] + step.src_offset, buffers[step.dst_buffer] + step.dst_offset
            remaining = step.lines
            while remaining > 0:
                if step.lanes:
                    lines = min(remaining, step.lanes)
                    call(step.gather, (src, lines, step.src_line_bytes, strip_in))
                    call(step.kernel, (strip_in, strip_out, step.width, step.taps, step.first, step.count_))
                    call(step.scatter, (dst, lines, step.dst_line_bytes, strip_out))
                else:
                    lines = 1
                    call(step.kernel, (src, dst, step.width, step.taps, step.first, step.count_))
                src += lines * step.src_line_bytes
                dst += lines * step.dst_line_bytes
                remaining -= lines

    return kernel
