"""Resampling through any affine map, with the same filters as along parallel axes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.kernels import windows
from resizecli.kernels.records import OBLIQUE_PHASES
from resizecli.kernels.table import Array
from resizecli.resample import filters, taps
from resizecli.resample.conventions import convention_of
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.operators import Linear, converted
from resizecli.resample.voting import relabelled


@dataclass(frozen=True, eq=False, kw_only=True)
class Oblique(Linear):
    axes: tuple[int, ...]  # slowest first
    lengths: tuple[int, ...]  # of the outputs
    placement: Array  # 3x4, from an output's index along `axes` to its input position
    method: Method

    def __call__(self, array: Array, threads: int) -> Array:
        if self.method.labels:
            return relabelled(self._weigh(array, array.dtype, threads), self.dtype)
        result = self._resize(array, threads)
        if self.limits is not None:
            np.clip(result, *self.limits, out=result)
        # The kernel has filled, but encoding, clamping, thresholding and joining complex parts came after it.
        if self.method.fill is not None and (self.recoding or self.limits or self.dtype.kind in "bc"):
            np.copyto(result, converted(np.array([self.fill]), self.dtype), where=~self._inside(array.shape, threads))
        return result

    def _inside(self, shape: tuple[int, ...], threads: int) -> Array:
        """Which outputs lie within the input, shaped to broadcast over the result."""
        nearest = replace(self.method, kernel="nearest", antialias=False, padding="replicate")
        space = np.ones([length if axis in self.axes else 1 for axis, length in enumerate(shape)], bool)
        return replace(self, fill=0, method=nearest)._weigh(space, space.dtype, threads)

    def _weigh(self, array: Array, dtype: np.dtype[Any], threads: int) -> Array:
        stored = np.ascontiguousarray(np.moveaxis(array, self.axes, (-3, -2, -1)))
        result = np.empty(stored.shape[:-3] + self.lengths, dtype)
        crossings = list(map(self._crossing, self.placement, stored.shape[-3:]))
        fill = None if self.method.fill is None else converted(np.array([self.fill]), dtype)
        # A vote among one sample is an exact copy.
        copies = dtype == array.dtype and all(crossing.weights.shape[1] == 1 for crossing in crossings)
        renormalises = self._padding == "exclude"
        windows.oblique(stored, crossings, result, fill, renormalises, self.method.labels or copies, threads)
        return np.moveaxis(result, (-3, -2, -1), self.axes)

    @property
    def _padding(self) -> str:
        return "exclude" if self.method.kernel == "area" else self.method.padding

    def _crossing(self, placement: Array, length: int) -> windows.Crossing:
        method = self.method
        coarseness = math.hypot(*placement[:3])
        stretch = coarseness if method.antialias and coarseness > 1 + 1e-4 else 1.0
        if method.kernel in NEAREST and stretch == 1:
            weights = np.ones((OBLIQUE_PHASES + 1, 1))
        else:
            filter = convention_of(method).filter()
            if method.kernel == "area":
                filter, stretch = _overlap(coarseness), 1.0
            half = math.ceil((taps.window_length(filter.radius * stretch) - 2) / 2)
            distances = np.linspace(0, 1, OBLIQUE_PHASES + 1)[:, None] - np.arange(1 - half, half + 1)
            weights = filter.weigh(distances / stretch)
            weights /= np.cumsum(weights, axis=1)[:, -1:]
        positions = np.arange(-weights.shape[1], length + weights.shape[1] + 1)
        indices = taps.padded_indices(positions, length, self._padding)
        return windows.Crossing(placement, indices, taps.presence(positions, length, self._padding), weights)


def _overlap(extent: float) -> filters.Filter:
    """How much of an input lies under an output that is `extent` wide."""
    radius = (extent + 1) / 2
    return filters.Filter(lambda distance: np.clip(radius - np.abs(distance), 0, min(extent, 1)), radius)
