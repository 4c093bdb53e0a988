"""Building the table of MATLAB's default resize in one compiled loop, since a dataset has a new size for each file."""

from array import array

import numpy as np

from resizecli.backends.cpu import native
from resizecli.backends.table import Table

_LANES = 16  # each weight takes a long chain of steps, so many must be under way to keep the CPU busy


def cubic_table(inputs: int, outputs: int, scale: float, squeeze: float, taps: int) -> Table:
    """Return the table with reflected edges, less the taps that no output uses. `squeeze` widens the filter."""
    count, scales = outputs * taps, array("d", (scale, squeeze))
    memory = np.empty(2 * count + _LANES + taps, np.int64)
    at, build = memory.ctypes.data, native.function(7, "cubic_table.build", _LANES)
    build(scales.buffer_info()[0], inputs, outputs, taps, at, at + 8 * count, at + 8 * (2 * count + _LANES))
    shape = outputs, int(memory[2 * count + _LANES])
    return Table(np.ndarray(shape, np.int64, memory), np.ndarray(shape, np.float64, memory, 8 * count))
