"""Strided correlation with a kernel that need not be separable."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from resizecli.kernels.correlate import correlate
from resizecli.kernels.table import Array, Table
from resizecli.resample import taps
from resizecli.resample.grid import Grid
from resizecli.resample.operators import FLOAT64, Linear, Separable, converted


def reach(grid: Grid, length: int, padding: str) -> Table:
    """The inputs under each output's `length` taps. Weights are 1, or 0 where the padding has no sample."""
    stride = round(grid.step)
    positions = np.arange(grid.outputs)[:, None] * stride + np.arange(length) - (length - stride) // 2
    return Table(taps.padded_indices(positions, grid.inputs, padding), taps.presence(positions, grid.inputs, padding))


def shifts(kernel: Array, grids: tuple[Grid, ...]) -> list[float]:
    """How far the kernel's centre of mass lies from each output's place, in input samples."""
    total = kernel.sum()
    result = []
    for axis, (grid, length) in enumerate(zip(grids, kernel.shape, strict=True)):
        profile = np.moveaxis(kernel, axis, 0).reshape(length, -1).sum(axis=1)
        centre = (profile * np.arange(length)).sum() / total if abs(total) > 1e-9 else (length - 1) / 2
        result.append(float(centre - (length - round(grid.step)) // 2 - grid.offset))
    return result


@dataclass(frozen=True, eq=False)
class Correlation(Linear):
    """`tables` come from `reach`, in the order of the kernel's axes."""

    kernel: Array = field(kw_only=True)
    strides: tuple[int, ...] = field(kw_only=True)
    renormalises: bool = field(kw_only=True)

    def _weigh(self, array: Array, dtype: np.dtype[Any], threads: int) -> Array:
        if not self.renormalises:
            return correlate(array, self.tables, self.kernel, self.strides, dtype, threads)
        summed = correlate(array, self.tables, self.kernel, self.strides, FLOAT64, threads)
        summed *= self.gain(array.ndim)
        return converted(summed, dtype)

    def gain(self, rank: int) -> Array:
        """What makes up for the taps that `exclude` drops, shaped to multiply the result."""
        present: Any = self.kernel
        for table in self.tables.values():  # each contracts the first axis left, and adds a last one
            present = sum(np.multiply.outer(present[tap], table.weights[:, tap]) for tap in range(len(present)))
        gain: Array = np.divide(self.kernel.sum(), present, out=np.ones_like(present), where=present != 0)
        return np.moveaxis(gain.reshape(gain.shape + (1,) * (rank - gain.ndim)), range(gain.ndim), list(self.tables))

    def terms(self) -> list[dict[int, Table]]:
        """Separable resizes that add up to this one, before `gain`: one for each line of the kernel."""
        *outer, (last_axis, last) = self.tables.items()
        return [
            {
                **{axis: table[:, tap : tap + 1] for (axis, table), tap in zip(outer, line, strict=True)},
                last_axis: Table(last.indices, last.weights * self.kernel[line]),
            }
            for line in product(*map(range, self.kernel.shape[:-1]))
        ]

    def adjoint(self, gradient: Array, shape: tuple[int, ...], threads: int) -> Array:
        weighted = gradient * self.gain(gradient.ndim) if self.renormalises else gradient
        total = np.zeros(shape, np.result_type(gradient, FLOAT64))
        for term in self.terms():
            tables = {axis: taps.transposed(table, shape[axis]) for axis, table in term.items()}
            total += Separable(tables, total.dtype)(weighted, threads)
        return total


def sums_to_one(kernel: Array) -> bool:
    return math.isclose(kernel.sum(), 1, abs_tol=1e-4)
