"""torch.nn.functional.interpolate on the CPU, checked against 2.13."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Table
from resizecli.frozen import replace
from resizecli.resample import filters, taps
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid
from resizecli.resample.method import NEAREST


class Torch(Convention):
    offers = (
        Offer(("cubic", "linear"), antialias=(False, True), align_corners=(False, True)),
        Offer(("lanczos3",), antialias=(True,)),
        Offer(("nearest", "nearest-exact", "area")),
    )
    precedence = 30
    rounded_length = staticmethod(math.floor)
    nearest_floors = True
    manages_colour = False

    @staticmethod
    def grey(rgb: Array) -> Array:
        # This is torchvision's rgb_to_grayscale, which sums integers as float32 and then truncates.
        red, green, blue = (rgb if rgb.dtype.kind == "f" else rgb.astype(np.float32)).T
        return np.asarray(0.2989 * red + 0.587 * green + 0.114 * blue)

    @classmethod
    def default_padding(cls, kernel: str, antialias: bool) -> str:
        return "exclude" if antialias else "replicate"

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        method = self.method
        resamples_equal_lengths = method.kernel in ("cubic", *NEAREST) and not method.antialias
        if inputs == outputs and not resamples_equal_lengths:
            return Grid.of_step(inputs, outputs, 1.0)
        if method.align_corners and method.antialias:  # it changes only the step
            if inputs == 1 or outputs == 1:
                return replace(Grid.corners_aligned(inputs, outputs), offset=-0.5)
            return Grid.of_step(inputs, outputs, (inputs - 1) / (outputs - 1))
        return super().grid(inputs, outputs, scale, from_size or method.kernel == "area")

    def adjusted(self, grids: Sequence[Grid]) -> Sequence[Grid]:
        if self.method.kernel != "nearest" or self.method.align_corners or not _is_small_picture(grids):
            return grids
        return [
            self.grid(grid.inputs, grid.outputs, 1, from_size=True) if grid.outputs / grid.inputs in (1, 2) else grid
            for grid in grids
        ]

    def filter(self) -> filters.Filter:
        return filters.cubic(-0.5) if self.method.kernel == "cubic" and self.method.antialias else super().filter()

    def nearest(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Array:
        step = np.float32(grid.step)
        if self.method.kernel == "nearest":
            return np.asarray(np.floor(index.astype(np.float32) * step), np.int64)
        centres = (index + 0.5) * float(step)
        if not _is_small_picture(grids):
            centres = (centres - 0.5).astype(np.float32).astype(float) + 0.5
        return np.asarray(np.floor(centres.astype(np.float32)), np.int64)

    def area(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        if not grid.edges_meet or grid.step != grid.inputs / grid.outputs:
            return super().area(grid, grids, index)
        edges = index[:, None] * grid.inputs
        positions = edges // grid.outputs + np.arange(taps.window_length(grid.step / 2))
        inside = positions < -(-(edges + grid.inputs) // grid.outputs)
        return taps.to_table(taps.Window(positions, inside.astype(float)), grid.inputs, "exclude")

    def skips_pass(self, grid: Grid, dtype: DType) -> bool:
        from_scale = grid.edges_meet and not (grid.bounded or grid.appended or grid.crop)
        return self.method.kernel == "cubic" and dtype == np.uint8 and grid.inputs == grid.outputs and from_scale

    def rounds_each_pass(self, dtype: DType) -> bool:
        return dtype == np.uint8 and self.method.kernel != "area"

    def weight_bits(self, dtype: DType, pieces: Iterable[Table]) -> int | None:
        # It takes the most fraction bits that keep the largest weight an int16.
        largest = max(self._merged(piece).weights.max() for piece in pieces)
        return next((bits for bits in range(22) if 0.5 + largest * 2 ** (bits + 1) >= 2**15), 22)

    def fixed_point(self, table: Table, bits: int) -> Table:
        return taps.fixed_point(self._merged(table), bits)

    def _merged(self, table: Table) -> Table:
        return table if self.method.padding == "exclude" else taps.merged(table)  # Then no input has two weights.


def _is_small_picture(grids: Sequence[Grid]) -> bool:
    """Return whether torch uses its other nearest kernel, which differs at ties and ignores the scale."""
    return len(grids) == 2 and grids[0].outputs + grids[1].outputs <= 128


CONVENTION = Torch
