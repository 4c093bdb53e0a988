"""Grids and a method, turned into an operator for each data type."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.stages import Recode
from resizecli.kernels.table import Array, Table
from resizecli.resample import taps
from resizecli.resample.conventions import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.operators import FLOAT32, FLOAT64, Operator, Separable, checked_fill, kernel_type


class Light(NamedTuple):
    """How a picture's pixels, with their channels last, become the values that are filtered."""

    channels: int
    alpha: bool
    curves: "Curves | None" = None


@dataclass(frozen=True, eq=False)
class Curves:
    decode: Array
    encode: Array


@dataclass(frozen=True, eq=False)
class Resizer:
    axes: tuple[int, ...]  # rows, columns, planes: the order that conventions speak of
    grids: tuple[Grid, ...]
    method: Method
    _operators: dict[object, Operator] = field(default_factory=dict, init=False)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        lengths = {axis: grid.outputs for axis, grid in zip(self.axes, self.grids, strict=True)}
        return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))

    @cached_property
    def tables(self) -> dict[int, Table]:
        """For each axis that changes, in the order of passes."""
        kernel = self.method.kernel
        if isinstance(kernel, CustomKernel):
            from resizecli.resample.custom import reach

            lengths = zip(self.axes, self.grids, kernel.shape, strict=True)
            return {axis: reach(grid, length, self.method.padding) for axis, grid, length in lengths}
        order = convention_of(self.method).order(self.grids)
        return {self.axes[at]: self._table(self.grids[at]) for at in order if not self.grids[at].is_identity}

    @cached_property
    def outside(self) -> dict[int, Array]:
        masks = {axis: grid.outside() for axis, grid in zip(self.axes, self.grids, strict=True)}
        return {axis: mask for axis, mask in masks.items() if mask.any() and self.method.fill is not None}

    @cached_property
    def linear_tables(self) -> dict[int, Table]:
        """`tables` with no weight on the outputs that are fill."""
        return {
            axis: Table(table.indices, table.weights * ~self.outside[axis][:, None]) if axis in self.outside else table
            for axis, table in self.tables.items()
        }

    def operator(self, src: np.dtype[Any], dst: np.dtype[Any], light: Light | None = None) -> Operator:
        key = (src, dst, light)
        if key not in self._operators:
            fill = checked_fill(self.method.fill or 0.0, dst) if self.outside else 0.0
            self._operators[key] = replace(self._operator(src, dst, light), outside=self.outside, fill=fill)
        return self._operators[key]

    def _table(self, grid: Grid) -> Table:
        computed = replace(grid, outputs=grid.outputs - grid.appended, appended=0)
        if grid.is_shift:
            table = Table.picking(np.clip(computed.positions(), 0, grid.inputs - 1))
        else:
            table = convention_of(self.method).table(computed, self.grids)
        beyond = computed.outside()
        if beyond.any():  # they take the edge sample
            edge = np.clip(computed.positions(), 0, grid.inputs - 1).round().astype(np.int64)[:, None]
            only_first = np.arange(table.weights.shape[1]) == 0
            table = Table(
                np.where(beyond[:, None], edge, table.indices), np.where(beyond[:, None], only_first, table.weights)
            )
        return table[np.minimum(np.arange(grid.outputs), len(table) - 1)] if grid.appended else table

    def _operator(self, src: np.dtype[Any], dst: np.dtype[Any], light: Light | None) -> Operator:
        method, tables = self.method, self.tables
        if dst.kind == "b" and src.kind != "b" and not method.labels:
            raise ResizeError(f"{src} values cannot become bool; resize them, then compare with a threshold")
        if isinstance(method.kernel, CustomKernel):
            from resizecli.resample.custom import Correlation

            strides = tuple(round(grid.step) for grid in self.grids)
            renormalises = method.padding == "exclude"
            return Correlation(tables, dst, kernel=method.kernel.array, strides=strides, renormalises=renormalises)
        copies = all(table.is_copy for table in tables.values())
        if method.labels and not (copies and src == dst):
            from resizecli.resample.voting import Voting

            return Voting(tables, dst)

        convention = convention_of(method)
        read, written = kernel_type(src), kernel_type(dst)
        exact = Separable(tables, dst, between=FLOAT64, half_to_even=convention.half_to_even)
        if copies:
            return replace(exact, between=read)
        if light:
            between = FLOAT32 if max(read.itemsize, written.itemsize) <= 2 or read == FLOAT32 else FLOAT64
            decode, encode = (light.curves.decode, light.curves.encode) if light.curves else (None, None)
            first = Recode("decode", between, light.channels, light.alpha, decode)
            return replace(exact, between=between, recoding=(first, replace(first, direction="encode", dtype=written, curve=encode)))
        if written.kind == "f":
            return replace(exact, between=FLOAT64 if FLOAT64 in (read, written) else FLOAT32)
        if src == dst and convention.rounds_each_pass(written):
            return replace(exact, tables={axis: convention.for_type(table, written) for axis, table in tables.items()}, between=written)
        if src == dst and method.match == "matlab-double" and read.name in ("uint8", "uint16", "int16"):
            return replace(exact, recoding=(Recode("decode", FLOAT64), Recode("encode", written)))  # im2double and back
        return exact


# Tables and schedules cost milliseconds, and a folder's files mostly share them.
cached_resizer = lru_cache(maxsize=32)(Resizer)
