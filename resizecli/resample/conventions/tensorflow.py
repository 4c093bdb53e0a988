"""TensorFlow's tf.image.resize, checked against 2.22."""

from collections.abc import Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.resample import filters, taps
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid

_CUBIC_PHASES = 1024  # without antialiasing, it looks its cubic weights up in a table of so many


class TensorFlow(Convention):
    offers = (
        Offer(("linear", "cubic", "lanczos3", "lanczos5", "mitchell"), antialias=(False, True)),
        Offer(("nearest", "area")),
    )
    reads_bytes = True
    precedence = 90
    padding = "exclude"
    cubic_filter = filters.cubic(-0.5)
    takes_only_sizes = True
    kernel, label_kernel = "linear", "nearest"

    def copies(self, grid: Grid, grids: Sequence[Grid]) -> bool:
        return grid.is_shift and (self.method.kernel != "mitchell" or all(other.is_shift for other in grids))

    def nearest(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Array:
        return np.asarray(np.floor(_centres(grid, index)))

    def window(self, grid: Grid, grids: Sequence[Grid], index: Array) -> taps.Window | taps.Sweep:
        if self.method.kernel not in ("linear", "cubic") or self.method.antialias or not grid.edges_meet:
            return super().window(grid, grids, index)
        positions = (_centres(grid, index) - np.float32(0.5)).astype(float)
        if self.method.kernel == "cubic":
            positions = np.rint(positions * _CUBIC_PHASES) / _CUBIC_PHASES
        return taps.Sweep(positions + 0.5, self.filter(), 1)


def _centres(grid: Grid, index: Array) -> Array:
    return np.asarray((index.astype(np.float32) + np.float32(0.5)) * np.float32(grid.step))


CONVENTION = TensorFlow
