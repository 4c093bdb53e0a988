"""OpenCV's cv2.resize, checked against 5.1."""

from collections.abc import Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.stages import Table
from resizecli.resample import taps
from resizecli.resample.convention import Convention, Offer, fixed_point_grey, running_nearest
from resizecli.resample.grid import Grid
from resizecli.resample.taps import Window


class OpenCV(Convention):
    offers = (Offer(("cubic", "linear", "nearest", "area", "lanczos4")),)
    precedence = 20
    rounded_length = staticmethod(round)
    integers_within_one = True
    nearest_floors = True
    manages_colour = False
    reads_bytes = True

    @staticmethod
    def grey(rgb: Array) -> Array:
        return fixed_point_grey(rgb, (9798, 19235, 3735))

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if self.method.kernel == "nearest-exact":  # it looks only at the sizes
            return super().grid(inputs, outputs, scale, from_size=True)
        return self.grid_of_scale(inputs, outputs, outputs / inputs if from_size else scale)

    def adjusted(self, grids: Sequence[Grid]) -> Sequence[Grid]:
        unchanged = all(grid.inputs == grid.outputs for grid in grids)
        return [Grid.of_step(grid.inputs, grid.outputs, 1.0) for grid in grids] if unchanged else grids

    def nearest(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Array:
        return running_nearest(grid, index) if self.method.kernel == "nearest-exact" else np.floor(index * grid.step)

    def area(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        if not grid.edges_meet:
            return super().area(grid, grids, index)
        if all(other.step >= 1 for other in grids):
            positions, overlaps = taps.overlaps(grid, index)
            overlaps *= positions < grid.inputs
            shares = np.where(overlaps > 1e-3, overlaps, 0) / overlaps.sum(axis=1, keepdims=True)
            return taps.to_table(Window(positions, shares), grid.inputs, "replicate", normalise=False)
        first = np.floor(index * grid.step)
        second_share = np.maximum(((index + 1) - (first + 1) * grid.scale).astype(np.float32), 0) % 1
        shares = np.column_stack([1 - second_share, second_share]).astype(float)
        return taps.to_table(Window(first.astype(np.int64)[:, None] + (0, 1), shares), grid.inputs, "replicate")

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        # Its fixed-point code, for linear and for an exact halving by area, rounds half up.
        halves = self.method.kernel == "area" and all(grid.step == 2 for grid in grids)
        return not halves and self.method.kernel != "linear"


CONVENTION = OpenCV
