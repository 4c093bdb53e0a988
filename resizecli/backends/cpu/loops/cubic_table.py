"""The table of MATLAB's default resize along one axis. Each step has the bits of `resample/conventions/matlab.py`."""

import math
from collections.abc import Callable

import numpy as np

from resizecli.backends import matlab_cubic
from resizecli.backends.cpu.loops.formulas import on_vectors
from resizecli.backends.cpu.loops.memory import pointer
from resizecli.backends.cpu.loops.vectors import load, store

_cubic = on_vectors(matlab_cubic.cubic)


def build(lanes: int) -> Callable[..., None]:
    """`used` has an int64 for each tap, and its first gets the number that are kept. `lanes` spare weights follow."""

    def kernel(
        scales: int, inputs: int, outputs: int, taps: int, indices_at: int, weights_at: int, used_at: int
    ) -> None:
        scale, squeeze = pointer(scales, np.float64)[0], pointer(scales, np.float64)[1]
        indices, weights, used = (
            pointer(indices_at, np.int64),
            pointer(weights_at, np.float64),
            pointer(used_at, np.int64),
        )
        for output in range(outputs):
            centre = (output + 1) / scale + 0.5 * (1 - 1 / scale)
            left = indices[output * taps] = math.floor(centre - 4 / squeeze / 2)
            for tap in range(taps):
                weights[output * taps + tap] = squeeze * (centre - (left + tap))
        for spare in range(lanes):
            weights[outputs * taps + spare] = 0
        for start in range(0, outputs * taps, lanes):
            store(weights_at + 8 * start, _cubic(load(weights_at + 8 * start, np.float64, lanes)))

        for tap in range(taps):
            used[tap] = 0
        for output in range(outputs):
            row, total = pointer(weights_at + 8 * output * taps, np.float64), 0.0
            for tap in range(taps):
                total += squeeze * row[tap]
            for tap in range(taps):
                row[tap] = squeeze * row[tap] / total
                used[tap] |= row[tap] != 0

        kept = 0
        for output in range(outputs):
            left = indices[output * taps]
            for tap in range(taps):
                if used[tap]:
                    index = left + tap - 1
                    if not 0 <= index < inputs:
                        index %= 2 * inputs
                        index = min(index, 2 * inputs - 1 - index)
                    indices[kept], weights[kept] = index, weights[output * taps + tap]
                    kept += 1
        used[0] = kept // outputs

    return kernel
