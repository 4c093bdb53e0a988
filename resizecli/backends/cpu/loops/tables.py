"""The table of a polynomial filter along one axis. Each step has the bits of `resample/taps.py`.

A dataset has a new size for each file, and NumPy takes several times as long over a table. This way is used only once
a process has loaded some kernel, so that one file starts no slower and a tensor on a GPU needs no compiler.
"""

from collections.abc import Callable

import numpy as np

from resizecli.backends import polynomials
from resizecli.backends.cpu.loops.compiler import inline, pointer
from resizecli.backends.cpu.loops.formulas import on_vectors
from resizecli.backends.cpu.loops.vectors import load, store

_REFLECT, _MIRROR, _REPLICATE, _WRAP, _ZERO, _EXCLUDE = range(len(polynomials.PADDINGS))


@inline
def _padded(index: int, inputs: int, padding: int) -> int:
    if padding == _WRAP:
        return index % inputs
    if padding == _REFLECT:
        return min(index % (2 * inputs), 2 * inputs - 1 - index % (2 * inputs))
    if padding == _MIRROR and inputs > 1:
        return min(index % (2 * inputs - 2), 2 * inputs - 2 - index % (2 * inputs - 2))
    return min(max(index, 0), inputs - 1)


def build(name: str, as_matlab: int) -> Callable[..., None]:
    """The table is stored tap by tap, so that every loop runs in vectors. See `polynomials.table_of`."""
    weigh, lanes = on_vectors(polynomials.BY_NAME[name]), polynomials.LANES

    def kernel(memory: int, inputs: int, outputs: int, taps: int, padding: int) -> None:
        numbers, count = pointer(memory, np.float64), outputs * taps
        radius, factor = numbers[0], numbers[1]
        centres, sums = pointer(memory + 16, np.float64), pointer(memory + 16 + 8 * outputs, np.float64)
        indices_at = memory + 16 + 16 * outputs
        weights_at, lefts = indices_at + 8 * count, sums
        for output in range(outputs):
            start = centres[output] - radius
            lefts[output] = np.floor(start) if as_matlab else np.floor(start + 0.5) - 1
        for tap in range(taps):
            indices = pointer(indices_at + 8 * tap * outputs, np.int64)
            distances = pointer(weights_at + 8 * tap * outputs, np.float64)
            for output in range(outputs):
                centre, position = centres[output], lefts[output] + tap
                distances[output] = factor * (centre - position) if as_matlab else -((position - centre + 0.5) * factor)
                indices[output] = int(position) - as_matlab
        for spare in range(lanes):
            pointer(weights_at, np.float64)[count + spare] = 0
        for first in range(0, count, lanes):
            store(weights_at + 8 * first, weigh(load(weights_at + 8 * first, np.float64, lanes)))

        for tap in range(taps):
            indices = pointer(indices_at + 8 * tap * outputs, np.int64)
            weights = pointer(weights_at + 8 * tap * outputs, np.float64)
            for output in range(outputs):
                weight = factor * weights[output] if as_matlab else weights[output]
                is_left_out = (padding == _EXCLUDE) & (np.uint64(indices[output]) >= np.uint64(inputs))
                weights[output] = weight = weight * 0.0 if is_left_out else weight
                sums[output] = sums[output] + weight if tap else weight
        for tap in range(taps):
            indices = pointer(indices_at + 8 * tap * outputs, np.int64)
            weights = pointer(weights_at + 8 * tap * outputs, np.float64)
            for output in range(outputs):
                weights[output] /= sums[output]
            for output in range(outputs):
                if not 0 <= indices[output] < inputs:
                    indices[output] = _padded(indices[output], inputs, padding)
                    weights[output] *= padding != _ZERO

    return kernel
