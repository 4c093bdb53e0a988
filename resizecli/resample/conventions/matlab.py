"""MATLAB's imresize and imresize3, checked against R2024b.

Products are added from the first tap to the last, with no fused multiply-add, and the cube in the cubic's formula is
rounded as fdlibm's `pow` rounds it. Integers are rounded half away from zero after each pass. NaN and infinity spread
through taps of zero weight, except in a pass that only copies.
"""

from collections.abc import Sequence

from resizecli.arrays import Array, DType
from resizecli.resample import filters
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid
from resizecli.resample.taps import Sweep

FILTERS = Offer(("cubic", "linear", "lanczos3", "lanczos2", "box"), antialias=(True, False))


class Matlab(Convention):
    offers: tuple[Offer, ...] = (FILTERS, Offer(("nearest",)), Offer(("gaussian",), antialias=(True,)))
    precedence = 0
    padding = "reflect"
    cubic_filter = filters.MATLAB_CUBIC
    antialiases = True
    can_antialias_nearest = True
    takes_custom_kernels = True
    squares_axes = True
    premultiplies = "as floats"

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        return self.grid_of_scale(inputs, outputs, scale)

    def window(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Sweep:
        # Each expression is MATLAB's, counting from 1. Rearranging one changes results.
        scale = grid.scale
        if grid.edges_meet and grid.step == 1 / scale:
            centres = (index + 1) / scale + 0.5 * (1 - 1 / scale)
        else:
            centres = grid.positions(index) + 1
        return Sweep(centres, self.filter(), scale if self.method.antialias and scale < 1 else 1.0, as_matlab=True)

    def order(self, grids: Sequence[Grid]) -> list[int]:
        return sorted(range(len(grids)), key=lambda axis: grids[axis].scale)

    def rounds_each_pass(self, dtype: DType) -> bool:
        return not self.works_in_float64


CONVENTION = Matlab
