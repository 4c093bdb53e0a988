"""Each library's way of resizing: sizes, positions, taps, the order of passes, and rounding.

Checked against MATLAB R2024b, Pillow 13.0, torch 2.13 (CPU), OpenCV 5.1 and onnx 1.24. Grids come in the order
rows, columns, planes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from resizecli.kernels.table import Array, Table
from resizecli.resample import filters, taps
from resizecli.resample.grid import Grid
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.taps import Window

Scale = float | Fraction

_FILTERS = {
    "linear": filters.LINEAR,
    "box": filters.BOX,
    "nearest": filters.BOX,
    "nearest-exact": filters.BOX,
    "area": filters.BOX,
    "hamming": filters.HAMMING,
    **{f"lanczos{lobes}": filters.lanczos(lobes) for lobes in (2, 3, 4)},
}


class Matlab:
    """The other conventions say how they differ from this one."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def length(self, inputs: int, scale: Scale) -> int:
        return math.ceil(inputs * scale)

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if self.method.align_corners:
            return Grid.corners_aligned(inputs, outputs)
        return Grid.of_scale(inputs, outputs, scale)

    def adjusted(self, grids: Sequence[Grid]) -> Sequence[Grid]:
        """With any rule that looks at all axes."""
        return grids

    def cubic(self) -> filters.Filter:
        return filters.MATLAB_CUBIC

    def filter(self) -> filters.Filter:
        kernel = str(self.method.kernel)
        if kernel == "gaussian":
            return filters.gaussian(self.method.sigma)
        return self.cubic() if kernel == "cubic" else _FILTERS[kernel]

    def table(self, grid: Grid, grids: Sequence[Grid]) -> Table:
        if self.method.kernel == "area":
            return self.area(grid, grids)
        return taps.to_table(self.window(grid, grids), grid.inputs, self.method.padding)

    def window(self, grid: Grid, grids: Sequence[Grid]) -> Window:
        return taps.matlab_window(grid, self.filter(), self.method.antialias)

    def area(self, grid: Grid, grids: Sequence[Grid]) -> Table:
        return taps.to_table(_overlaps(grid), grid.inputs, "exclude")

    def method_for(self, dtype: np.dtype[Any]) -> Method:
        """The method that the library really uses on this type."""
        return self.method

    def leaves_alone(self, grid: Grid, dtype: np.dtype[Any]) -> bool:
        """Whether this type skips a pass that others get."""
        return False

    def for_type(self, table: Table, dtype: np.dtype[Any]) -> Table:
        return table

    def order(self, grids: Sequence[Grid]) -> list[int]:
        return sorted(range(len(grids)), key=lambda axis: grids[axis].scale)

    def rounds_each_pass(self, dtype: np.dtype[Any]) -> bool:
        return self.method.match != "matlab-double"

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        return False

    def true_offset(self, grid: Grid) -> float:
        """Where the first output really comes from, for geometry."""
        return grid.offset


class _Library(Matlab):
    """What Pillow, torch, OpenCV and ONNX share."""

    nearest_floors = False

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if self.method.align_corners:
            return Grid.corners_aligned(inputs, outputs)
        return Grid.of_step(inputs, outputs, inputs / outputs if from_size else 1 / scale)

    def cubic(self) -> filters.Filter:
        return filters.cubic(-0.75)

    def window(self, grid: Grid, grids: Sequence[Grid]) -> Window:
        if self.method.kernel in NEAREST:
            picked = self.nearest(grid, grids) if grid.edges_meet else np.floor(grid.positions() + 0.5)
            return taps.picking(np.clip(picked, 0, grid.inputs - 1))
        centres = (np.arange(grid.outputs) + 0.5) * grid.step if grid.edges_meet else grid.positions() + 0.5
        return taps.pillow_window(centres, self.filter(), self.stretch(grid) if self.method.antialias else 1)

    def stretch(self, grid: Grid) -> float:
        return max(abs(grid.step), 1) if grid.scale < 1 else 1

    def nearest(self, grid: Grid, grids: Sequence[Grid]) -> Array:
        return _floor((np.arange(grid.outputs) + 0.5) * grid.step)

    def order(self, grids: Sequence[Grid]) -> list[int]:
        return list(reversed(range(len(grids))))

    def true_offset(self, grid: Grid) -> float:
        if self.nearest_floors and self.method.kernel == "nearest" and grid.edges_meet:
            return float(np.mean(self.nearest(grid, [grid]) - np.arange(grid.outputs) * grid.step))
        return grid.offset


class Pillow(_Library):
    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        return super().grid(inputs, outputs, scale, from_size=True)  # it can only be given a size

    def cubic(self) -> filters.Filter:
        return filters.cubic(-0.5)

    def nearest(self, grid: Grid, grids: Sequence[Grid]) -> Array:
        return _running_nearest(grid) if self.method.kernel == "nearest" else super().nearest(grid, grids)

    def method_for(self, dtype: np.dtype[Any]) -> Method:
        """16-bit pictures go through its generic transform, which multiplies where the other types add."""
        multiplies = self.method.kernel == "nearest" and dtype == np.uint16
        return replace(self.method, kernel="nearest-exact") if multiplies else self.method

    def for_type(self, table: Table, dtype: np.dtype[Any]) -> Table:
        return taps.fixed_point(table, 22) if dtype == np.uint8 else table

    def order(self, grids: Sequence[Grid]) -> list[int]:
        lost = [grid.inputs - grid.outputs for grid in grids]
        return [0, 1] if len(grids) == 2 and lost[0] > max(0, 2 * lost[1]) else super().order(grids)


class Torch(_Library):
    nearest_floors = True

    def length(self, inputs: int, scale: Scale) -> int:
        return math.floor(inputs * scale)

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

    def leaves_alone(self, grid: Grid, dtype: np.dtype[Any]) -> bool:
        from_scale = grid.edges_meet and not (grid.bounded or grid.appended or grid.crop)
        return self.method.kernel == "cubic" and dtype == np.uint8 and grid.inputs == grid.outputs and from_scale

    def cubic(self) -> filters.Filter:
        return filters.cubic(-0.5 if self.method.antialias else -0.75)

    def nearest(self, grid: Grid, grids: Sequence[Grid]) -> Array:
        index, step = np.arange(grid.outputs), np.float32(grid.step)
        if self.method.kernel == "nearest":
            return _floor(index.astype(np.float32) * step)
        centres = (index + 0.5) * float(step)
        if not _is_small_picture(grids):
            centres = (centres - 0.5).astype(np.float32).astype(float) + 0.5
        return _floor(centres.astype(np.float32))

    def area(self, grid: Grid, grids: Sequence[Grid]) -> Table:
        if not grid.edges_meet or grid.step != grid.inputs / grid.outputs:
            return super().area(grid, grids)
        edges = np.arange(grid.outputs + 1)[:, None] * grid.inputs
        positions = edges[:-1] // grid.outputs + np.arange(taps.window_length(grid.step / 2))
        inside = positions < -(-edges[1:] // grid.outputs)
        return taps.to_table(Window(positions, inside.astype(float)), grid.inputs, "exclude")

    def for_type(self, table: Table, dtype: np.dtype[Any]) -> Table:
        if not self.rounds_each_pass(dtype) or table.is_copy:
            return table
        # The most fraction bits that keep the largest weight an int16.
        table = taps.merged(table)
        largest = table.weights.max()
        return taps.fixed_point(
            table, next((bits for bits in range(22) if 0.5 + largest * 2 ** (bits + 1) >= 2**15), 22)
        )

    def rounds_each_pass(self, dtype: np.dtype[Any]) -> bool:
        return dtype == np.uint8 and self.method.kernel != "area"


class OpenCV(_Library):
    nearest_floors = True

    def length(self, inputs: int, scale: Scale) -> int:
        return round(inputs * scale)

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        if self.method.kernel == "nearest-exact":  # it looks only at the sizes
            return super().grid(inputs, outputs, scale, from_size=True)
        return Matlab.grid(self, inputs, outputs, outputs / inputs if from_size else scale, from_size)

    def adjusted(self, grids: Sequence[Grid]) -> Sequence[Grid]:
        unchanged = all(grid.inputs == grid.outputs for grid in grids)
        return [Grid.of_step(grid.inputs, grid.outputs, 1.0) for grid in grids] if unchanged else grids

    def nearest(self, grid: Grid, grids: Sequence[Grid]) -> Array:
        if self.method.kernel == "nearest-exact":
            return _running_nearest(grid)
        return _floor(np.arange(grid.outputs) * grid.step)

    def area(self, grid: Grid, grids: Sequence[Grid]) -> Table:
        if not grid.edges_meet:
            return super().area(grid, grids)
        if all(other.step >= 1 for other in grids):
            positions, overlaps = _overlaps(grid)
            overlaps *= positions < grid.inputs
            shares = np.where(overlaps > 1e-3, overlaps, 0) / overlaps.sum(axis=1, keepdims=True)
            return taps.to_table(Window(positions, shares), grid.inputs, "replicate", normalise=False)
        index = np.arange(grid.outputs)
        first = np.floor(index * grid.step)
        second_share = np.maximum(((index + 1) - (first + 1) * grid.scale).astype(np.float32), 0) % 1
        shares = np.column_stack([1 - second_share, second_share]).astype(float)
        return taps.to_table(Window(first.astype(np.int64)[:, None] + (0, 1), shares), grid.inputs, "replicate")

    def rounds_each_pass(self, dtype: np.dtype[Any]) -> bool:
        return False

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        """Its fixed-point code, for linear and for an exact halving by area, rounds half up."""
        halves = self.method.kernel == "area" and all(grid.step == 2 for grid in grids)
        return not halves and self.method.kernel != "linear"


class Onnx(_Library):
    def length(self, inputs: int, scale: Scale) -> int:
        return math.floor(inputs * (scale if isinstance(scale, Fraction) else float(np.float32(scale))))

    def grid(self, inputs: int, outputs: int, scale: float, from_size: bool) -> Grid:
        scale = outputs / inputs if from_size else float(np.float32(scale))
        return replace(Matlab.grid(self, inputs, outputs, scale, from_size), scale=scale)

    def stretch(self, grid: Grid) -> float:
        """Aligning the corners changes the step, but not the filter's width."""
        return max(1 / grid.scale, 1)

    def window(self, grid: Grid, grids: Sequence[Grid]) -> Window:
        if self.method.kernel != "nearest":
            return super().window(grid, grids)
        index = np.arange(grid.outputs)
        positions = (index + 0.5) / grid.scale - 0.5 if grid.edges_meet else grid.positions()
        if self.method.align_corners and grid.outputs > 1:
            positions = index * (grid.inputs - 1) / (grid.outputs - 1)
        return taps.picking(np.clip(np.ceil(positions - 0.5), 0, grid.inputs - 1))

    def order(self, grids: Sequence[Grid]) -> list[int]:
        return list(range(len(grids)))

    def rounds_each_pass(self, dtype: np.dtype[Any]) -> bool:
        return False

    def rounds_half_to_even(self, grids: Sequence[Grid]) -> bool:
        return True


def _is_small_picture(grids: Sequence[Grid]) -> bool:
    """For these torch has another nearest kernel, which differs at ties and in ignoring the scale."""
    return len(grids) == 2 and grids[0].outputs + grids[1].outputs <= 128


def _floor(positions: Array) -> Array:
    return np.floor(positions).astype(np.int64)


def _running_nearest(grid: Grid) -> Array:
    """Positions as a running sum, whose rounding errors decide the ties."""
    return _floor(np.cumsum([grid.step * 0.5] + [grid.step] * (grid.outputs - 1)))


def _overlaps(grid: Grid) -> Window:
    """How much of each input lies under each output."""
    extent = abs(grid.step) or 1.0
    starts = grid.positions()[:, None] + 0.5 - extent / 2
    positions = np.floor(starts) + np.arange(taps.window_length(extent / 2))
    lengths = np.minimum(positions + 1, starts + extent) - np.maximum(positions, starts)
    return Window(positions.astype(np.int64), np.maximum(lengths, 0))


_CONVENTIONS: dict[str, type[Matlab]] = {"pillow": Pillow, "torch": Torch, "opencv": OpenCV, "onnx": Onnx}


def convention_of(method: Method) -> Matlab:
    return _CONVENTIONS.get(method.match, Matlab)(method)
