"""ONNX's Resize operator with its default attributes, checked against onnx 1.24."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.resample import taps
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid, Scale


class Onnx(Convention):
    offers = (
        Offer(("cubic", "linear"), antialias=(False, True), align_corners=(False, True)),
        Offer(("nearest",), align_corners=(False, True)),
    )
    precedence = 40

    def length(self, inputs: int, scale: Scale) -> int:
        return math.floor(inputs * (scale if isinstance(scale, Fraction) else float(np.float32(scale))))

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        scale = outputs / inputs if from_size else float(np.float32(scale))
        return replace(self.grid_of_scale(inputs, outputs, scale), scale=scale)

    def stretch(self, grid: Grid) -> float:
        return max(1 / grid.scale, 1)  # aligning the corners changes the step, but not the filter's width

    def window(self, grid: Grid, grids: Sequence[Grid], index: Array) -> taps.Window | taps.Sweep:
        if self.method.kernel != "nearest":
            return super().window(grid, grids, index)
        positions = (index + 0.5) / grid.scale - 0.5 if grid.edges_meet else grid.positions(index)
        if self.method.align_corners and grid.outputs > 1:
            positions = index * (grid.inputs - 1) / (grid.outputs - 1)
        return taps.picking(np.clip(np.ceil(positions - 0.5), 0, grid.inputs - 1))

    def order(self, grids: Sequence[Grid]) -> list[int]:
        return list(range(len(grids)))

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        return True


CONVENTION = Onnx
