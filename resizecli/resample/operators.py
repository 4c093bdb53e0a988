"""Tables applied to arrays of any type and memory layout."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.program import Program
from resizecli.kernels.stages import Pass, Recode, Stage
from resizecli.kernels.table import Array, Table, memory_order

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ONE_ROW = Table.picking(np.zeros(1))
_MOST_PROGRAMS = 16


def checked_type(dtype: Any) -> np.dtype[Any]:
    try:
        checked: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError) as error:
        raise ResizeError(f"{dtype!r} is not a data type") from error
    if checked.kind not in "biufc" or checked.itemsize > (16 if checked.kind == "c" else 8):
        raise ResizeError(f"cannot resize the type {checked}; use bool, an integer, a float or a complex type")
    return checked


@cache
def kernel_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that kernels see in place of `dtype`."""
    stand_ins = {"bool": "uint8", "float16": "float32", "complex64": "float32", "complex128": "float64"}
    return np.dtype(stand_ins.get(dtype.name, dtype.name))


def converted(array: Array, dtype: np.dtype[Any], half_to_even: bool = False) -> Array:
    """A new array of `dtype`, rounded and saturated as the kernels do."""
    if dtype.kind not in "iu" or np.can_cast(array.dtype, dtype):
        return array.astype(dtype)
    if array.dtype.kind in "iu":
        source, target = np.iinfo(array.dtype), np.iinfo(dtype)
        return array.clip(max(source.min, target.min), min(source.max, target.max)).astype(dtype)
    return pointwise(array, Pass(0, _ONE_ROW, dtype, half_to_even))


def pointwise(array: Array, stage: Stage) -> Array:
    """Run a stage that keeps the shape."""
    row = np.ascontiguousarray(array, kernel_type(array.dtype)).reshape(1, -1)
    stages: list[Stage] = [stage] if isinstance(stage, Pass) else [Pass(0, _ONE_ROW, row.dtype), stage]
    return Program(stages, row.shape, row.dtype, 1)(row).reshape(array.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    """A resize with a table for each axis that changes, in the order of their passes."""

    tables: dict[int, Table]
    dtype: np.dtype[Any]  # of the result
    outside: dict[int, Array] = field(default_factory=dict)  # for an axis, which outputs get `fill`
    fill: float = 0.0
    limits: tuple[Array, Array] | None = field(default=None, kw_only=True)  # to clamp results to, before filling

    def __call__(self, array: Array, threads: int) -> Array:
        if not array.size:
            shape = [len(self.tables[axis]) if axis in self.tables else n for axis, n in enumerate(array.shape)]
            return np.zeros(shape, self.dtype)
        result = self._resize(array.astype(array.dtype.newbyteorder("="), copy=False), threads)
        if self.limits is not None:
            np.clip(result, *self.limits, out=result)
        for axis, mask in self.outside.items():
            result[(slice(None),) * axis + (mask,)] = converted(np.array([self.fill]), self.dtype)[0]
        return result

    def restricted(self, axis: int, outputs: slice, indices: Array) -> Self:
        """Some outputs along `axis`, for an input that holds just the planes they need, at `indices`."""
        tables = {**self.tables, axis: Table(indices, self.tables[axis].weights[outputs])}
        outside = {other: mask[outputs] if other == axis else mask for other, mask in self.outside.items()}
        return replace(self, tables=tables, outside=outside)

    def _resize(self, array: Array, threads: int) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Linear(Operator):
    """An operator whose outputs are weighted sums, which kernels take in a few types only."""

    recoding: tuple[Recode, Recode] | None = field(default=None, kw_only=True)  # before weighing, and after

    def _resize(self, array: Array, threads: int) -> Array:
        if array.dtype.kind == "c":
            if self.dtype.kind != "c":
                raise ResizeError(f"complex values cannot become {self.dtype}")
            real, imaginary = self._sum(array.real, threads), self._sum(array.imag, threads)
            result = real.astype(self.dtype)
            result.imag = imaginary
            return result
        if array.dtype == bool and self.dtype == bool:  # as MATLAB treats logical input
            return self._sum(array * np.uint8(255), threads) > 128
        summed = self._sum(array.astype(kernel_type(array.dtype), copy=False), threads)
        return summed.astype(self.dtype, copy=False)

    def _sum(self, array: Array, threads: int) -> Array:
        """A new array of the kernel type of `dtype`."""
        if self.recoding:
            decode, encode = self.recoding
            return pointwise(self._weigh(pointwise(array, decode), decode.dtype, threads), encode)
        return self._weigh(array, kernel_type(self.dtype), threads)

    def _weigh(self, array: Array, dtype: np.dtype[Any], threads: int) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Separable(Linear):
    between: np.dtype[Any] = FLOAT64  # the type between passes
    half_to_even: bool = False
    _programs: dict[object, Program] = field(default_factory=dict, init=False)

    def _sum(self, array: Array, threads: int) -> Array:
        """Recoding runs band by band with the passes, so there is no decoded copy of the whole."""
        if not self.tables:
            return converted(array, kernel_type(self.dtype), self.half_to_even)
        # Work in the order of memory, so that a Fortran-ordered or transposed array needs no copy.
        keeps_order = array.flags.c_contiguous or (self.recoding and self.recoding[0].channels > 1)
        order = tuple(range(array.ndim) if keeps_order else memory_order(array))
        stored = np.ascontiguousarray(array.transpose(order))
        key = (stored.shape, stored.dtype, order, threads)
        if (program := self._programs.get(key)) is None:
            if len(self._programs) >= _MOST_PROGRAMS:  # every length of a batch has its own
                self._programs.clear()
            program = self._programs[key] = Program(self._stages(order), stored.shape, stored.dtype, threads)
        return program(stored).transpose([order.index(axis) for axis in range(array.ndim)])

    def _stages(self, order: tuple[int, ...]) -> list[Stage]:
        passes = [Pass(order.index(axis), table, self.between) for axis, table in self.tables.items()]
        if self.recoding:
            return [self.recoding[0], *passes, self.recoding[1]]
        return [
            *passes[:-1],
            replace(passes[-1], dtype=kernel_type(self.dtype), half_to_even=self.half_to_even),
        ]
