"""MONAI's Spacing transform, checked against 1.6. It keeps the first sample's centre."""

from collections.abc import Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.resample import taps
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import NEAREST


class Monai(Convention):
    offers = (Offer(("linear", "nearest")),)
    precedence = 80
    kernel, label_kernel = "linear", "nearest"

    def length(self, inputs: int, scale: Scale) -> int:
        return round((inputs - 1) * scale + 1)

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if from_size or self.method.align_corners:  # this is the spacing that gives the size exactly
            return Grid.corners_aligned(inputs, outputs)
        return Grid(inputs, outputs, 1 / scale, 0.0, scale)

    def respaced(self, inputs: int, old: float, new: float) -> Grid:
        return Grid(inputs, self.length(inputs, old / new), new / old, 0.0, old / new)

    def window(self, grid: Grid, grids: Sequence[Grid], index: Array) -> taps.Window | taps.Sweep:
        if self.method.kernel in NEAREST:  # torch's grid_sample rounds half to even
            return taps.picking(np.clip(np.rint(grid.positions(index)), 0, grid.inputs - 1))
        return super().window(grid, grids, index)


CONVENTION = Monai
