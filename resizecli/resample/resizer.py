"""Grids and a method, turned into an operator for each data type."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.stages import Recode
from resizecli.kernels.table import Array, Table
from resizecli.resample.conventions import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.light import Light
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.operators import FLOAT32, FLOAT64, Operator, Separable, kernel_type


@dataclass(frozen=True, eq=False)
class Resizer:
    axes: tuple[int, ...]  # rows, columns, planes: the order that conventions speak of
    grids: tuple[Grid, ...]
    method: Method
    _operators: dict[object, Operator] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: operators hold addresses, which mean nothing in another process."""
        return resizer_for, (self.axes, self.grids, self.method)

    @cached_property
    def changing(self) -> dict[int, Grid]:
        """The grid of each axis that needs a pass."""
        filters_all = isinstance(self.method.kernel, CustomKernel)
        pairs = zip(self.axes, self.grids, strict=True)
        return {axis: grid for axis, grid in pairs if filters_all or not grid.is_identity}

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(len(self.changing[axis].kept) if axis in self.changing else n for axis, n in enumerate(shape))

    def window(self, axis: int) -> int:
        """About how many inputs an output uses along `axis`, known without building a table."""
        kernel, grid = self.method.kernel, self.changing[axis]
        if isinstance(kernel, CustomKernel):
            return kernel.shape[self.axes.index(axis)]
        stretch = max(1, abs(grid.step)) if self.method.antialias or kernel == "area" else 1
        return 1 if grid.is_shift else math.ceil(2 * convention_of(self.method).filter().radius * stretch) + 1

    @cached_property
    def tables(self) -> dict[int, Table]:
        """For each axis that changes, in the order of passes."""
        is_custom = isinstance(self.method.kernel, CustomKernel)
        order = range(len(self.axes)) if is_custom else convention_of(self.method).order(self.grids)
        return {self.axes[at]: self._table(at) for at in order if self.axes[at] in self.changing}

    @cached_property
    def outside(self) -> dict[int, Array]:
        masks = {axis: grid.outside()[grid.kept.start : grid.kept.stop] for axis, grid in self.changing.items()}
        return {axis: mask for axis, mask in masks.items() if mask.any() and self.method.fill is not None}

    @cached_property
    def linear_tables(self) -> dict[int, Table]:
        """`tables` with no weight on the outputs that are fill."""
        return {
            axis: Table(table.indices, table.weights * ~self.outside[axis][:, None]) if axis in self.outside else table
            for axis, table in self.tables.items()
        }

    @cached_property
    def copies(self) -> bool:
        return not isinstance(self.method.kernel, CustomKernel) and all(table.is_copy for table in self.tables.values())

    def operator(self, src: np.dtype[Any], dst: np.dtype[Any], light: Light | None = None) -> Operator:
        key = (src, dst, light)
        if key not in self._operators:
            operator = self._operator(src, dst, light)
            self._operators[key] = replace(operator, outside=self.outside, fill=self.method.fill or 0.0)
        return self._operators[key]

    def _table(self, at: int) -> Table:
        grid, kernel = self.grids[at], self.method.kernel
        computed = replace(grid, outputs=grid.outputs - grid.appended, appended=0)
        if isinstance(kernel, CustomKernel):
            from resizecli.resample.custom import reach

            table = reach(computed, kernel.shape[at], self.method.padding)
        elif grid.is_shift:
            table = Table.picking(np.clip(computed.positions(), 0, grid.inputs - 1))
        else:
            table = convention_of(self.method).table(computed, self.grids)
        if grid.bounded:  # outputs past the edge take the edge sample
            beyond = computed.outside()[:, None]
            edge = np.where(computed.positions() < 0, 0, grid.inputs - 1)[:, None]
            only_first = np.arange(table.weights.shape[1]) == 0
            table = Table(np.where(beyond, edge, table.indices), np.where(beyond, only_first, table.weights))
        return table[np.minimum(np.arange(grid.kept.start, grid.kept.stop), len(table) - 1)]

    def _operator(self, src: np.dtype[Any], dst: np.dtype[Any], light: Light | None) -> Operator:
        method, convention = self.method, convention_of(self.method)
        if (really := convention.method_for(src)) != method:
            return replace(self, method=really)._operator(src, dst, light)
        tables = self.tables
        if dst.kind == "b" and src.kind != "b" and not method.labels:
            raise ResizeError(f"{src} values cannot become bool; resize them, then compare with a threshold")
        read, written = kernel_type(src), kernel_type(dst)
        recoding = light.stages(read, written) if light else None
        if isinstance(method.kernel, CustomKernel):
            from resizecli.resample.custom import Correlation

            return Correlation(
                tables,
                dst,
                kernel=method.kernel.array,
                strides=tuple(round(grid.step) for grid in self.grids),
                renormalises=method.padding == "exclude",
                recoding=recoding,
            )
        if method.labels and not (self.copies and src == dst):
            from resizecli.resample.voting import Voting

            return Voting(tables, dst)

        between: np.dtype[Any] = FLOAT64
        if recoding:
            between = recoding[0].dtype
        elif self.copies:
            between = read
        elif written.kind == "f":
            between = FLOAT64 if FLOAT64 in (read, written) or method.match == "matlab-double" else FLOAT32
        elif src == dst and convention.rounds_each_pass(written):
            between = written
            tables = {
                axis: Table.picking(np.arange(len(table)))
                if convention.leaves_alone(self.changing[axis], written)
                else convention.for_type(table, written)
                for axis, table in tables.items()
            }
        elif src == dst and method.match == "matlab-double" and read.name in ("uint8", "uint16", "int16"):
            recoding = Recode("decode", FLOAT64), Recode("encode", written)  # im2double, and back
        half_to_even = convention.rounds_half_to_even(self.grids)
        return Separable(tables, dst, between=between, half_to_even=half_to_even, recoding=recoding)


_reused = lru_cache(maxsize=32)(Resizer)
_MOST_REUSED_SAMPLES = 1 << 16


def resizer_for(axes: tuple[int, ...], grids: tuple[Grid, ...], method: Method) -> Resizer:
    """Tables and schedules cost milliseconds and a folder's files mostly share them, so small ones are kept."""
    small = sum(grid.inputs + grid.outputs for grid in grids) <= _MOST_REUSED_SAMPLES
    return (_reused if small else Resizer)(axes, grids, method)
