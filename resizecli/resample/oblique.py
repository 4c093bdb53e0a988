"""Resampling through any affine map, with the same filters as along parallel axes."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from resizecli.arrays import FLOAT64, Array, DType, Region, Shape
from resizecli.backends.stages import WARP_PHASES, Chain, FillOutside, ObliqueAxisTaps, Relabel, Stage, Warp
from resizecli.resample import filters, taps
from resizecli.resample.convention import convention_of
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.resampler import Resampler, Task, gathered, inputs_to_take
from resizecli.resample.values import Recoding, ValueSteps, filtered, kernel_type

_BYTES_PER_WEIGHT = 64  # while the table of phases is being built


@dataclass(frozen=True, eq=False)
class Oblique(Resampler):
    axes: tuple[int, ...]  # three, slowest first
    lengths: tuple[int, ...]  # of the output along them
    placement: Array  # 3x4, from an output's index along `axes` to its position in the input
    method: Method

    @property
    def copies(self) -> bool:
        return False

    def output_shape(self, shape: Shape) -> Shape:
        lengths = dict(zip(self.axes, self.lengths, strict=True))
        return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))

    def task(self, shape: Shape, region: Region, values: ValueSteps) -> Task:
        outputs = tuple(region[axis] for axis in self.axes)
        corners = np.array(list(product(*((span[0], span[-1]) for span in outputs), [1])))
        inputs: list[tuple[range, ...]] = [(span,) for span in region]
        axis_taps = []
        for axis, placement, weights in zip(self.axes, self.placement, self._weights, strict=True):
            length, count = shape[axis], weights.shape[1]
            positions = np.arange(-count, length + count + 1)
            # The kernel moves a position that lies outside to the edge. One spare sample covers rounding.
            ends = np.floor(np.clip(corners @ placement, 0, length - 1))
            near = (positions >= ends.min() - count // 2 - 1) & (positions <= ends.max() + count // 2 + 2)
            indices = taps.padded_indices(positions, length, self._padding)
            inputs[axis], indices[near] = gathered(indices[near], length, self._padding == "wrap")
            indices[~near] = 0
            presence = taps.presence(positions, length, self._padding)
            axis_taps.append(ObliqueAxisTaps(length, placement, indices, presence, weights))
        fill = 0.0 if isinstance(values.fill, tuple) else values.fill
        warp = Warp(self.axes, tuple(axis_taps), outputs, values.src, fill, self._padding == "exclude")
        return Task(tuple(inputs), Chain(self._stages(warp, values)))

    def _stages(self, warp: Warp, values: ValueSteps) -> list[Stage]:
        if self.method.labels:
            return [warp._replace(votes=True), Relabel(values.dst)]

        def filtering(src: DType, dst: DType, recoding: Recoding | None) -> list[Stage]:
            read, written = (recoding[0].dtype,) * 2 if recoding else (kernel_type(src), kernel_type(dst))
            # A vote among one sample is an exact copy.
            copies = read == written and all(weights.shape[1] == 1 for weights in self._weights)
            typed = warp._replace(dtype=written, votes=copies)
            return [recoding[0], typed, recoding[1]] if recoding else [typed]

        stages = filtered(values, filtering)
        # The warp fills with one number, and any later stage changes it.
        if values.fill is not None and (isinstance(values.fill, tuple) or not isinstance(stages[-1], Warp)):
            stages.append(FillOutside(warp, values.fill))
        return stages

    @property
    def _padding(self) -> str:
        return "exclude" if self.method.kernel == "area" else self.method.padding

    @cached_property
    def _filters(self) -> list[tuple[filters.Filter, float] | None]:
        """For each input axis, the filter and how far it is stretched, or None to take the nearest sample."""
        found: list[tuple[filters.Filter, float] | None] = []
        for placement in self.placement:
            coarseness = math.hypot(*placement[:3])
            stretch = coarseness if self.method.antialias and coarseness > 1 + 1e-4 else 1.0
            if self.method.kernel in NEAREST and stretch == 1:
                found.append(None)
            elif self.method.kernel == "area":
                found.append((_overlap(coarseness), 1.0))
            else:
                found.append((convention_of(self.method).filter(), stretch))
        return found

    @cached_property
    def _windows(self) -> list[int]:
        return [1 if f is None else 2 * math.ceil(math.ceil(2 * f[0].radius * f[1]) / 2) for f in self._filters]

    @cached_property
    def _weights(self) -> list[Array]:
        tables = []
        for stretched, window in zip(self._filters, self._windows, strict=True):
            weights = np.ones((WARP_PHASES + 1, 1))
            if stretched:
                filter, stretch = stretched
                distances = np.linspace(0, 1, WARP_PHASES + 1)[:, None] - np.arange(1 - window // 2, window // 2 + 1)
                weights = filter.weigh(distances / stretch)
                weights /= np.cumsum(weights, axis=1)[:, -1:]
            tables.append(weights)
        return tables

    def input_extent(self, shape: Shape, extent: Shape) -> Shape:
        needed = list(extent)
        spans = np.abs(self.placement[:, :3]) @ [extent[axis] - 1 for axis in self.axes]
        for axis, span, window in zip(self.axes, spans, self._windows, strict=True):
            needed[axis] = inputs_to_take(math.ceil(span) + window + 5, shape[axis])
        return tuple(needed)

    def reads_in_order(self, shape: Shape, extent: Shape) -> bool:
        return tuple(extent[axis] for axis in self.axes) == self.lengths

    def memory(self, shape: Shape, extent: Shape, values: ValueSteps, threads: int) -> int:
        inputs, outputs = math.prod(self.input_extent(shape, extent)), math.prod(extent)
        # Decoded samples are floats, and both they and interleaved channels are copied to be reordered.
        copied = FLOAT64.itemsize if values.encoding else values.dst.itemsize if self.axes[-1] < len(shape) - 1 else 0
        weights = sum(self._windows) * WARP_PHASES * _BYTES_PER_WEIGHT
        return values.memory(inputs, outputs) + 2 * copied * (inputs + outputs) + outputs + weights


def _overlap(extent: float) -> filters.Filter:
    """Return the filter that gives how much of an input lies under an output that is `extent` wide."""
    radius = (extent + 1) / 2
    return filters.Filter(lambda distance: np.clip(radius - np.abs(distance), 0, min(extent, 1)), radius)
