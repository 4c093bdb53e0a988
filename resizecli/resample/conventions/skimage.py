"""scikit-image's transform.resize, checked against 0.26: a Gaussian blur, SciPy's zoom, and a clip."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Table
from resizecli.frozen import replace
from resizecli.resample import filters, taps
from resizecli.resample.convention import ClipScope, Offer
from resizecli.resample.conventions import scipy
from resizecli.resample.grid import Grid
from resizecli.resample.method import NEAREST, Method


class SciKitImage(scipy.SciPy):
    offers: tuple[Offer, ...] = (Offer(("linear", "bspline"), antialias=(True, False)), Offer(("nearest",), (True,)))
    precedence = 50
    kernel = "linear"
    aligns_corners = False
    antialiases = True
    can_antialias_nearest = True
    clips_to_range_of: ClipScope = "image"

    @classmethod
    def default_antialias(cls, kernel: str, labels: bool) -> bool:
        return cls.antialiases and not labels

    def method_for(self, dtype: DType) -> Method:
        # It takes integers with the nearest kernel for labels, and does not blur them.
        picks = self.method.kernel in NEAREST and dtype.kind in "biu"
        return replace(self.method, antialias=False) if picks else self.method

    def stretch(self, grid: Grid) -> float:
        return 1

    def blur(self, step: float) -> Array:
        return gaussian(self._sigma(step))

    def _sigma(self, step: float) -> float:
        return max(0, (step - 1) / 2) if self.method.antialias else 0

    def widened_filter(self, grid: Grid) -> filters.Filter:
        both = super().widened_filter(grid), gaussian_filter(self._sigma(abs(grid.step)))
        return max(both, key=lambda filter: filter.radius)

    def window_length(self, grid: Grid) -> int:
        both = super().widened_filter(grid), gaussian_filter(self._sigma(abs(grid.step)))
        return math.ceil(2 * sum(filter.radius for filter in both)) + 3

    def table(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        table, weights, padding = super().table(grid, grids, index), self.blur(abs(grid.step)), self.method.padding
        if len(weights) == 1:
            return table
        blurring = partial(taps.sliding, weights, grid.inputs, padding)
        return taps.composed(table, blurring, grid.positions(index), grid.inputs, padding == "wrap")

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        return True  # it returns floats, which its img_as_ubyte rounds so


def gaussian_filter(sigma: float) -> filters.Filter:
    """Return SciPy's Gaussian as a filter."""
    taps.window_length(4 * sigma)  # This refuses an absurd sigma.
    return filters.gaussian(sigma, int(4 * sigma + 0.5))


def gaussian(sigma: float) -> Array:
    """Return the weights of SciPy's Gaussian filter, before they are normalised."""
    radius = int(gaussian_filter(sigma).radius)
    return np.array([math.exp(-0.5 * at * at / (sigma * sigma)) if at else 1.0 for at in range(-radius, radius + 1)])


CONVENTION = SciKitImage
