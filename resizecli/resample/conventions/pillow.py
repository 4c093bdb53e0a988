"""Pillow's Image.resize, checked against 13.0."""

from collections.abc import Iterable, Sequence

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Table
from resizecli.frozen import replace
from resizecli.resample import filters
from resizecli.resample.convention import Convention, Offer, fixed_point_grey, running_nearest
from resizecli.resample.grid import Grid
from resizecli.resample.method import Method


class Pillow(Convention):
    offers = (Offer(("cubic", "linear", "lanczos3", "box", "hamming"), antialias=(True,)), Offer(("nearest",)))
    precedence = 10
    padding = "exclude"
    cubic_filter = filters.cubic(-0.5)
    takes_only_sizes = True
    antialiases = True
    premultiplies = "as bytes"
    manages_colour = False
    reads_bytes = clips_deep_grey = True

    @staticmethod
    def grey(rgb: Array) -> Array:
        return fixed_point_grey(rgb, (19595, 38470, 7471))

    def nearest(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Array:
        return running_nearest(grid, index) if self.method.kernel == "nearest" else super().nearest(grid, grids, index)

    def order(self, grids: Sequence[Grid]) -> list[int]:
        lost = [grid.inputs - grid.outputs for grid in grids]
        return [0, 1] if len(grids) == 2 and lost[0] > max(0, 2 * lost[1]) else super().order(grids)

    def method_for(self, dtype: DType) -> Method:
        # 16-bit pictures go through its generic transform, which multiplies where the other types add.
        multiplies = self.method.kernel == "nearest" and dtype == np.uint16
        return replace(self.method, kernel="nearest-exact") if multiplies else self.method

    def rounds_each_pass(self, dtype: DType) -> bool:
        return True

    def weight_bits(self, dtype: DType, pieces: Iterable[Table]) -> int | None:
        return 22 if dtype == np.uint8 else None


CONVENTION = Pillow
