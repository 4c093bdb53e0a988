"""What a convention decides: defaults, sizes, positions, taps, the order of passes, and rounding.

The answers here are those that most libraries give, and each file in `conventions/` overrides the ones where its
library differs. Grids come in the order rows, columns, planes. `index` is an array of the outputs that are wanted.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Table
from resizecli.resample import filters, taps
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.taps import Sweep, Window

_FILTERS = {
    "linear": filters.LINEAR,
    "box": filters.BOX,
    "nearest": filters.BOX,
    "nearest-exact": filters.BOX,
    "area": filters.BOX,
    "sum": filters.BOX,
    "hamming": filters.HAMMING,
    **{f"lanczos{lobes}": filters.lanczos(lobes) for lobes in (2, 3, 4, 5)},
    "mitchell": filters.MITCHELL,
}
_ENOUGH_FOR_A_MEAN = 1 << 22  # outputs; a mistyped size must not take gigabytes before it is refused


ClipScope = Literal["image", "channel"] | None


class Offer(NamedTuple):
    """Kernels that a library has, with the values of antialias and of align_corners that they take."""

    kernels: tuple[str, ...]
    antialias: tuple[bool, ...] = (False,)
    align_corners: tuple[bool, ...] = (False,)


class Convention:
    offers: tuple[Offer, ...] = ()  # what `identify` tries
    precedence = 100  # when several conventions reproduce a file, `identify` names the lowest first
    integers_within_one = False  # we match its integer results only to within one level

    variant_of: str | None = None  # `identify` lists it only where its result differs from this convention's

    kernel, label_kernel, padding = "cubic", "linear", "replicate"  # the defaults
    cubic_kernel = "cubic"  # what it means by cubic
    cubic_filter = filters.cubic(-0.75)
    rounded_length: Callable[[Scale], int] = staticmethod(math.ceil)  # of a length times a scale
    takes_only_sizes = False  # a scale gives it a size, from which the step follows
    antialiases = False  # by default
    aligns_corners = False  # always
    squares_axes = False  # a new spacing also takes the shear out of the axes
    can_antialias_nearest = False
    takes_custom_kernels = False
    premultiplies: Literal["as floats", "as bytes"] | None = None  # None filters alpha like any other channel
    manages_colour = True  # changing channels applies profiles and flattens alpha, rather than dropping both
    reads_bytes = False  # asked for RGB or grey, its reader keeps only the high byte of 16 bits
    clips_deep_grey = False  # or of plain grey, all that is over 255 becomes 255
    works_in_float64 = False  # it converts integers to doubles from 0 to 1, and back at the end
    truncates = False  # it drops the fraction of an integer result
    clips_to_range_of: ClipScope = None  # with nearest across slices, each is a channel
    nearest_floors = False  # its nearest takes the sample before each output's leading edge

    def __init__(self, method: Method) -> None:
        self.method = method

    @classmethod
    def default_padding(cls, kernel: str, antialias: bool) -> str:
        return cls.padding

    @classmethod
    def default_antialias(cls, kernel: str, labels: bool) -> bool:
        return cls.antialiases and kernel not in NEAREST

    @staticmethod
    def grey(rgb: Array) -> Array:
        """Return the grey of each row of red, green and blue. The weights are those of MATLAB's rgb2gray."""
        grey = 0.298936021293775 * rgb[:, 0] + 0.587043074451121 * rgb[:, 1] + 0.114020904255103 * rgb[:, 2]
        return np.asarray(grey if rgb.dtype.kind == "f" else np.floor(grey + 0.5))

    def length(self, inputs: int, scale: Scale) -> int:
        """Return the number of outputs for a scale."""
        return self.rounded_length(inputs * scale)

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if self.method.align_corners:
            return Grid.corners_aligned(inputs, outputs)
        return Grid.of_step(inputs, outputs, inputs / outputs if from_size or self.takes_only_sizes else 1 / scale)

    def grid_of_scale(self, inputs: int, outputs: int, scale: float) -> Grid:
        """Return the grid of a library that keeps the scale rather than its inverse, which differs in the last bit."""
        if self.method.align_corners:
            return Grid.corners_aligned(inputs, outputs)
        return Grid.of_scale(inputs, outputs, scale)

    def respaced(self, inputs: int, old: float, new: float) -> Grid:
        """Return the grid for a new spacing. Without a library's rule, the spacing is exact and the middle stays."""
        scale = old / new
        # A sum would lose whatever its outputs did not reach.
        outputs = max(1, math.ceil(inputs * scale * (1 - 1e-7)) if self.method.sums else round(inputs * scale))
        fits_exactly = math.isclose(scale, outputs / inputs, rel_tol=1e-7)
        return Grid.centred(inputs, outputs, outputs / inputs if fits_exactly else scale)

    def for_spacings(self, old: Sequence[float], new: Sequence[float]) -> Method:
        """Return the method that the library uses between these spacings of a volume's x, y and z."""
        return self.method

    def copies(self, grid: Grid, grids: Sequence[Grid]) -> bool:
        """Return whether the outputs along an axis are copies of inputs, whatever the kernel."""
        return grid.is_shift

    def adjusted(self, grids: Sequence[Grid]) -> Sequence[Grid]:
        """Apply any rule that looks at all axes together."""
        return grids

    def filter(self) -> filters.Filter:
        kernel = str(self.method.kernel)
        if kernel == "gaussian":
            return filters.gaussian(self.method.sigma)
        if order := filters.SPLINE_ORDERS.get(kernel):
            if not self.method.prefilter:
                return filters.spline_basis(order)
            return filters.interpolating_spline(order, self.method.labels, self.method.single_precision)
        return self.cubic_filter if kernel == "cubic" else _FILTERS[kernel]

    def widened_filter(self, grid: Grid) -> filters.Filter:
        """Return about what each output is filtered with, by distances in input samples."""
        stretch = max(1, abs(grid.step)) if self.method.kernel in ("area", "sum") else 1
        filter = self.filter().stretched(max(stretch, self.stretch(grid) * self.method.antialias))
        taps.window_length(filter.radius)  # This refuses an absurd radius.
        return filter

    def window_length(self, grid: Grid) -> int:
        """Return about how many inputs one output uses, without building anything."""
        return math.ceil(2 * self.widened_filter(grid).radius) + 1

    def table(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        if self.method.kernel == "area":
            return self.area(grid, grids, index)
        if self.method.kernel == "sum":
            return taps.to_table(taps.overlaps(grid, index), grid.inputs, "exclude", normalise=False)
        return taps.to_table(self.window(grid, grids, index), grid.inputs, self.method.padding)

    def window(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Window | Sweep:
        if self.method.kernel in NEAREST:
            picked = self.nearest(grid, grids, index) if grid.edges_meet else np.floor(grid.positions(index) + 0.5)
            return taps.picking(np.clip(picked, 0, grid.inputs - 1))
        centres = (index + 0.5) * grid.step if grid.edges_meet else grid.positions(index) + 0.5
        return Sweep(centres, self.filter(), self.stretch(grid) if self.method.antialias else 1)

    def stretch(self, grid: Grid) -> float:
        """Return how much antialiasing widens the filter."""
        return max(abs(grid.step), 1) if grid.scale < 1 else 1

    def blur(self, step: float) -> Array | None:
        """Return the weights of a blur that antialiases in place of widening the filter, if the library has one."""
        return None

    def nearest(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Array:
        """Return the input that each output copies."""
        return np.floor((index + 0.5) * grid.step)

    def area(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        return taps.to_table(taps.overlaps(grid, index), grid.inputs, "exclude")

    def order(self, grids: Sequence[Grid]) -> list[int]:
        """Return the places of the grids in the order of their passes."""
        return list(reversed(range(len(grids))))

    def method_for(self, dtype: DType) -> Method:
        """Return the method that the library really uses on this type."""
        return self.method

    def skips_pass(self, grid: Grid, dtype: DType) -> bool:
        """Return whether this type skips a pass that other types get."""
        return False

    def rounds_each_pass(self, dtype: DType) -> bool:
        """Return whether integers of this type are rounded between passes, and not only at the end."""
        return False

    def weight_bits(self, dtype: DType, pieces: Iterable[Table]) -> int | None:
        """Return the fraction bits of its fixed-point weights for the table that `pieces` make up, or None."""
        return None

    def fixed_point(self, table: Table, bits: int) -> Table:
        return taps.fixed_point(table, bits)

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        return False

    def true_offset(self, grid: Grid) -> float:
        """Return the input position that the first output really comes from."""
        if self.nearest_floors and self.method.kernel == "nearest" and grid.edges_meet:
            index = np.arange(min(grid.outputs, _ENOUGH_FOR_A_MEAN))
            return float(np.mean(self.nearest(grid, [grid], index) - index * grid.step))
        return grid.offset


def fixed_point_grey(rgb: Array, weights: tuple[int, int, int]) -> Array:
    """Weigh red, green and blue by integers that add up to a power of two, rounding integers half up."""
    if rgb.dtype.kind == "f":
        return np.asarray(rgb[:, 0] * 0.299 + rgb[:, 1] * 0.587 + rgb[:, 2] * 0.114)
    total = sum(rgb[:, channel] * np.int64(weight) for channel, weight in enumerate(weights))
    return np.asarray((total + sum(weights) // 2) // sum(weights))


def running_nearest(grid: Grid, index: Array) -> Array:
    """Pick inputs by a running sum of steps, whose rounding errors decide the ties."""
    steps = np.full(index[-1] + 1, grid.step)
    steps[0] *= 0.5
    return np.asarray(np.floor(np.cumsum(steps, out=steps)[index]))


@cache
def convention_named(name: str) -> type[Convention]:
    entry: type[Convention] = import_module(f"{__package__}.conventions.{name.replace('-', '_')}").CONVENTION
    return entry


def convention_of(method: Method) -> Convention:
    return convention_named(method.match)(method)
