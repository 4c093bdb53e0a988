"""Resampling through any affine map, with the same filters as along parallel axes."""

import math
import operator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from resizecli.arrays import FLOAT64, Array, DType, Region, Shape
from resizecli.backends.stages import (
    WARP_PHASES,
    Chain,
    FillOutside,
    ObliqueAxisTaps,
    Pass,
    Stage,
    Table,
    Truncate,
    Warp,
)
from resizecli.frozen import cached_property
from resizecli.resample import filters, taps
from resizecli.resample.convention import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.resampler import (
    MUCH_WORK,
    SHRINKS_FROM,
    Resampler,
    Work,
    check_work,
    gathered,
    inputs_to_take,
)
from resizecli.resample.values import Recoding, ValueSteps, filtered, kernel_type, voted

_BYTES_PER_WEIGHT = 64  # while the table of phases is being built
_PARALLEL = 1e-4  # the slope between planes that float32 headers can leave
# A window is wide if it has over so many taps, and spans over so many steps between outputs or lengths of its axis.
_WIDE_TAPS, _WIDE_STEPS, _WIDE_LENGTHS = 44, 32, 8
_MOST_TAPS = 4096  # each takes a table of all the phases


class _AxisFilter(NamedTuple):
    filter: filters.Filter | None  # None takes the nearest sample
    stretch: float = 1.0
    prefilter: Array | None = None  # weights that run along the axis first, to blur or to make a spline's coefficients
    wide: filters.Filter | None = None  # it too runs along the axis first; for labels, it gives each input's weight

    @property
    def window(self) -> int:
        return 2 * math.ceil(math.ceil(2 * self.filter.radius * self.stretch) / 2) if self.filter else 1

    @property
    def footprint(self) -> int:
        if self.wide:
            return self.window + math.ceil(2 * self.wide.radius) + 2
        return self.window + (0 if self.prefilter is None else len(self.prefilter))

    def first_pass(self, length: int, padding: str, positions: Array) -> Table:
        if self.wide:
            return taps.blurring(self.wide, length, padding, positions)
        assert self.prefilter is not None
        return taps.sliding(self.prefilter, length, "replicate" if padding == "exclude" else padding, positions)


@dataclass(eq=False)
class Oblique(Resampler):
    axes: tuple[int, ...]  # three, slowest first
    lengths: tuple[int, ...]  # of the output along them
    placement: Array  # 3x4, from an output's index along `axes` to its position in the input
    method: Method
    # Where output planes are parallel to the slices, a shift between them needs no antialiasing.
    in_planes: bool = False
    wide: tuple[int, ...] = (0, 0, 0)  # the input's length along each axis whose window is too wide to visit

    copies = False

    def __post_init__(self) -> None:
        steps = np.abs(self.placement[:, :3])
        for axis, row in enumerate(steps if self.in_planes else ()):
            if np.count_nonzero(row > _PARALLEL * row.max()) == 1:
                steps[np.arange(3) != axis, row.argmax()] = 0
        self._coarsenesses = [math.hypot(*row) for row in steps]  # how far apart the outputs lie along each input axis
        self.coarsest_step, self.voting_axes = max(self._coarsenesses), self.axes
        self.output_lengths = dict(zip(self.axes, self.lengths, strict=True))
        x, y, z = self.placement[:, :3]
        self.inputs_per_output = float(abs((np.cross(x, y) * z).sum()))

    def within_bounds(self, shape: Shape, repeats_edge: bool) -> "Oblique":
        """Return the resampler for an input of `shape`, with its wide windows narrowed if they would take long."""
        inputs, outputs = [shape[axis] for axis in self.axes], math.prod(self.lengths)
        steps = self._coarsenesses
        made = float(outputs)
        if not repeats_edge:  # those outside the input are only filled
            made = min(made, math.prod(map(operator.add, inputs, steps)) / self.inputs_per_output)
        widths = [2 * _widened_filter(self.method.along(place), step).radius for place, step in enumerate(steps)]
        if max(widths) <= _MOST_TAPS and made * self._taps_per_output <= MUCH_WORK:
            return self
        is_wide = map(_is_wide, map(self.method.along, range(3)), widths, steps, inputs)
        bounded = replace(self, wide=tuple(map(operator.mul, inputs, is_wide)))
        check_work(made, bounded._taps_per_output, math.prod(inputs) + outputs)
        return bounded

    @property
    def _taps_per_output(self) -> int:
        return math.prod(own.window for own in self._filters)

    def work_for(self, shape: Shape, region: Region, values: ValueSteps) -> Work:
        outputs = tuple(region[axis] for axis in self.axes)
        corners = np.array(list(product(*((span[0], span[-1]) for span in outputs), [1])))
        inputs: list[tuple[range, ...]] = [(span,) for span in region]
        axis_taps, prefilters = [], {}
        for axis, placement, weights, own in zip(self.axes, self.placement, self._weights, self._filters, strict=True):
            length, count = shape[axis], weights.shape[1]
            positions = np.arange(-count, length + count + 1)
            # The kernel moves a position that lies outside to the edge. One spare sample covers rounding.
            ends = np.floor(np.clip(corners @ placement, 0, length - 1))
            near = (positions >= ends.min() - count // 2 - 1) & (positions <= ends.max() + count // 2 + 2)
            indices, presence = np.zeros_like(positions), taps.presence(positions, length, self.method.edge_rule)
            if own.wide and self.method.labels:
                shares = taps.blurring(own.wide, length, self.method.edge_rule, np.array([(length - 1) / 2]))
                inputs[axis], indices = (range(length),), positions.clip(0, length - 1)
                presence = shares.weights[0, indices] * count * (positions == indices)
            elif own.prefilter is None and not own.wide:
                padded = taps.padded_indices(positions[near], length, self.method.edge_rule)
                inputs[axis], indices[near] = gathered(padded, length, self.method.edge_rule == "wrap")
            else:  # there is a coefficient for each position, also beyond the edges
                table = own.first_pass(length, self.method.edge_rule, positions[near])
                inputs[axis], gathered_indices = gathered(table.indices, length, self.method.edge_rule == "wrap")
                prefilters[axis] = Table(gathered_indices, table.weights)
                indices[near], presence[:] = np.arange(len(table)), 1
            axis_taps.append(ObliqueAxisTaps(length, placement, indices, presence, weights))
        if values.ranges:
            values = values._replace(ranges=self.ranges_in(region, values.ranges))
        fill = 0.0 if isinstance(values.fill, tuple) else values.fill
        warp = Warp(self.axes, tuple(axis_taps), outputs, values.src, fill, self.method.edge_rule == "exclude")
        if self.method.labels:
            return Work(tuple(inputs), Chain(voted(values, warp._replace(votes=True), region)))
        return Work(tuple(inputs), Chain(self._stages(warp, prefilters, self._with_rounding(values))))

    def _stages(self, warp: Warp, prefilters: dict[int, Table], values: ValueSteps) -> list[Stage]:
        def filtering(src: DType, dst: DType, recoding: Recoding | None) -> list[Stage]:
            read, written = (recoding[0].dtype,) * 2 if recoding else (kernel_type(src), kernel_type(dst))
            # A vote among one sample is an exact copy.
            copies = read == written and all(own.footprint == 1 for own in self._filters)
            between = read if recoding else FLOAT64
            stages: list[Stage] = [Pass(axis, table, between) for axis, table in prefilters.items()]
            stages.append(warp._replace(dtype=written, votes=copies))
            return [recoding[0], *stages, recoding[1]] if recoding else stages

        stages = filtered(values, filtering)
        # The warp fills with one number, and any later stage changes it, unless it only drops a fraction.
        last, fill = stages[-1], values.fill
        if len(stages) > 2 and isinstance(stages[-2], Truncate) and not isinstance(fill, tuple) and not (fill or 0) % 1:
            last = stages[-3]
        if values.fill is not None and (isinstance(fill, tuple) or not isinstance(last, Warp)):
            stages.append(FillOutside(warp, values.fill))
        return stages

    @cached_property
    def _filters(self) -> list[_AxisFilter]:
        return list(map(_axis_filter, map(self.method.along, range(3)), self._coarsenesses, self.wide))

    @cached_property
    def _weights(self) -> list[Array]:
        tables = []
        for own in self._filters:
            weights, half = np.ones((WARP_PHASES + 1, 1)), own.window // 2
            if own.filter:
                distances = np.linspace(0, 1, WARP_PHASES + 1)[:, None] - np.arange(1 - half, half + 1)
                weights = own.filter.weigh(distances / own.stretch)
                weights /= np.cumsum(weights, axis=1)[:, -1:]
            tables.append(weights)
        return tables

    def input_extent(self, shape: Shape, extent: Shape) -> Shape:
        needed = list(extent)
        spans = np.abs(self.placement[:, :3]) @ [extent[axis] - 1 for axis in self.axes]
        for axis, span, own in zip(self.axes, spans, self._filters, strict=True):
            needed[axis] = inputs_to_take(math.ceil(span) + own.footprint + 5, shape[axis])
        return tuple(needed)

    def reads_in_order(self, shape: Shape, extent: Shape) -> bool:
        return tuple(extent[axis] for axis in self.axes) == self.lengths

    def memory(self, shape: Shape, extent: Shape, values: ValueSteps, threads: int) -> int:
        needed = self.input_extent(shape, extent)
        inputs, outputs = math.prod(needed), math.prod(extent)
        # Decoded samples are floats, and both they and interleaved channels are copied to be reordered.
        copied = FLOAT64.itemsize if values.encoding else values.dst.itemsize if self.axes[-1] < len(shape) - 1 else 0
        weights = sum(own.window for own in self._filters) * WARP_PHASES * _BYTES_PER_WEIGHT
        for axis, own in zip(self.axes, self._filters, strict=True):
            if own.wide:
                weights += (needed[axis] * min(own.footprint, shape[axis]) + taps.UNFOLDED_TAPS) * _BYTES_PER_WEIGHT
        if any(own.prefilter is not None or (own.wide and not self.method.labels) for own in self._filters):
            # Coefficients reach a little past the input, and two passes of them are held at once.
            coefficients = math.prod(length + 8 * (axis in self.axes) for axis, length in enumerate(needed))
            weights += 2 * FLOAT64.itemsize * coefficients
        return self._with_rounding(values).memory(inputs, outputs) + 2 * copied * (inputs + outputs) + outputs + weights


def _axis_filter(method: Method, coarseness: float, wide_length: int) -> _AxisFilter:
    """Return how to sample an input axis, along which the outputs lie `coarseness` samples apart."""
    if wide_length:
        return _narrowed(method, coarseness, wide_length)
    convention, order = convention_of(method), filters.SPLINE_ORDERS.get(str(method.kernel))
    stretch = coarseness if method.antialias and coarseness > SHRINKS_FROM else 1.0
    blur = convention.blur(stretch) if stretch > 1 and not method.labels else None
    if blur is not None:
        stretch = 1.0
    if method.kernel in NEAREST and stretch == 1:
        return _AxisFilter(None, 1.0, blur)
    if method.kernel == "area":
        return _AxisFilter(filters.overlap(coarseness), 1.0, blur)
    filter = convention.filter()
    if not order or method.labels:
        return _AxisFilter(filter, stretch, blur)
    # A spline's whole window is far too large in three dimensions, so both the prefilter and any blur go first.
    if stretch > 1:
        radius = taps.window_length(filter.radius * stretch) // 2
        blur = filter.weigh(np.arange(-radius, radius + 1) / stretch)
    prefilter = filters.spline_prefilter(order)
    weights = prefilter if blur is None else filters.convolved(prefilter, blur)
    return _AxisFilter(filters.spline_basis(order), 1.0, weights)


def _widened_filter(method: Method, coarseness: float) -> filters.Filter:
    return convention_of(method).widened_filter(Grid.of_step(1, 1, max(coarseness, 1)))


def _is_wide(method: Method, width: float, coarseness: float, length: int) -> bool:
    if method.labels:  # they cannot be blurred first
        return width > max(_WIDE_TAPS, _WIDE_LENGTHS * length)
    if method.kernel in filters.SPLINE_ORDERS:  # its weights go first in any case
        return width > max(_MOST_TAPS, _WIDE_LENGTHS * length)
    return width > max(_WIDE_TAPS, min(_WIDE_STEPS * coarseness, _WIDE_LENGTHS * length))


def _narrowed(method: Method, coarseness: float, length: int) -> _AxisFilter:
    """Return how to sample an axis with a few taps, though its filter is wide."""
    wide = _widened_filter(method, coarseness)
    if method.labels:  # a flat window holds the whole axis, wherever the output lies
        return _AxisFilter(filters.Filter(np.ones_like, length + 1), wide=wide)
    return _AxisFilter(filters.cubic(-0.5), wide=wide)  # the filter leaves so little detail that this loses none
