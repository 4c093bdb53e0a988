"""The CUDA back end: one Triton kernel that applies a table with the CPU's arithmetic, and so gives its bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from resizecli.arrays import Shape
from resizecli.backends.stages import Pass, Stage
from resizecli.backends.table import Table
from resizecli.backends.torch import Step, TorchBackend

# A fused multiply-add rounds once where MATLAB rounds twice.
COMPILER_OPTIONS = {"enable_fp_fusion": False, "num_warps": 4}

_JUST_UNDER_HALF = tl.constexpr(math.nextafter(0.5, 0))

# A CUDA graph holds the addresses of the tables that it was captured with, so those are never freed.
_captured: set["_Weighing"] = set()


@triton.jit  # type: ignore[untyped-decorator]
def weigh(  # type: ignore[no-untyped-def]
    src,
    dst,
    indices,
    weights,
    items,
    inputs,
    outputs,
    width,
    taps,
    COPIES: tl.constexpr,
    HALF_TO_EVEN: tl.constexpr,
    OFFSET: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Make one tile of `dst` (items, outputs, width) from `src` (items, inputs, width).

    The tables have a row for each tap. Lanes always run along memory. If the width is wide, a tile's rows are outputs
    and its columns lie along the width. Otherwise its rows are items, and its columns are outputs times the width.
    """
    if WIDE:
        rows, columns = tl.cast(items, OFFSET) * outputs, width
    else:
        rows, columns = items, tl.cast(outputs, OFFSET) * width
    tile, tiles_across = tl.program_id(0).to(OFFSET), tl.cdiv(columns, COLUMNS)
    row = tile // tiles_across * ROWS + tl.arange(0, ROWS)[:, None]
    column = tile % tiles_across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    if WIDE:
        output = row % outputs
        line = src + (row // outputs * inputs * width + column)
    else:
        output = tl.minimum(column // width, outputs - 1)
        line = src + (row * inputs * width + column % width)

    if COPIES:
        result = tl.load(line + tl.load(indices + output).to(OFFSET) * width, inside)
    else:
        total = tl.zeros((ROWS, COLUMNS), tl.float64)
        for tap in tl.range(taps, loop_unroll_factor=UNROLL):
            entry = output + tl.cast(tap, OFFSET) * outputs
            samples = tl.load(line + tl.load(indices + entry).to(OFFSET) * width, inside)
            if samples.dtype.primitive_bitwidth < 32:
                samples = samples.to(tl.float32)
            total += samples.to(tl.float64) * tl.load(weights + entry)
        if dst.dtype.element_ty == tl.uint8:
            total = tl.where(total > 0, tl.where(total < 255, total, 255), 0)  # NaN becomes 0
            whole = (total + tl.full((), _JUST_UNDER_HALF, tl.float64)).to(tl.int32)
            if HALF_TO_EVEN:
                whole -= tl.where(whole.to(tl.float64) - total == 0.5, whole & 1, 0)
            result = whole
        elif dst.dtype.element_ty == tl.float64:
            result = total
        else:
            result = total.to(tl.float32)  # half floats are rounded from this, as on the CPU
    tl.store(dst + (row * columns + column), result.to(dst.dtype.element_ty), inside)


def tiling(items: int, outputs: int, width: int, taps: int) -> tuple[bool, int, int, int]:
    """Return the kernel's WIDE, ROWS, COLUMNS and UNROLL."""
    if width >= 32:
        columns = min(triton.next_power_of_2(width), 256)
        return True, 1024 // columns, columns, 4
    return False, 4, 128, 4


class TritonBackend(TorchBackend):
    """The torch back end, with its passes run by the kernel."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, torch.float64)

    def can_run(self, stage: Stage) -> bool:
        return super().can_run(stage) or (isinstance(stage, Pass) and stage.dtype == np.uint8)

    def weighing(self, axis: int, table: Table, dtype: torch.dtype, half_to_even: bool = False) -> Step:
        return _Weighing(self, axis, table, dtype, half_to_even)


class _Weighing:
    """A pass, with its table on the device."""

    def __init__(self, backend: TritonBackend, axis: int, table: Table, dtype: torch.dtype, half_to_even: bool) -> None:
        self._axis, self._is_copy, self._dtype, self._half_to_even = axis, table.is_copy, dtype, half_to_even
        self._tables = backend.stored(table.indices.T, torch.int32), backend.stored(table.weights.T, torch.float64)
        self._launches: dict[object, tuple[Callable[..., object], Shape, tuple[Any, ...]]] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        tensor = tensor.contiguous()
        key = tensor.shape, tensor.dtype, tensor.data_ptr() % 16  # all that Triton specialises a kernel on
        if (known := self._launches.get(key)) is None:
            return self._first_launch(key, tensor)
        launch, shape, arguments = known
        if torch.cuda.is_current_stream_capturing():
            _captured.add(self)
        result = tensor.new_empty(shape, dtype=self._dtype)
        launch(tensor, result, *arguments)
        return result

    def _first_launch(self, key: object, tensor: Tensor) -> Tensor:
        """Launch through Triton's look-up of kernels, which takes longer than a small pass, and keep what it finds."""
        before, (inputs, *after) = tensor.shape[: self._axis], tensor.shape[self._axis :]
        items, width, (taps, outputs) = math.prod(before), math.prod(after), self._tables[0].shape
        result = tensor.new_empty((*before, outputs, *after), dtype=self._dtype)
        is_wide, rows, columns, unroll = tiling(items, outputs, width, taps)
        extent = (items * outputs, width) if is_wide else (items, outputs * width)
        grid = triton.cdiv(extent[0], rows) * triton.cdiv(extent[1], columns), 1, 1
        offset = tl.int32 if max(tensor.numel(), result.numel(), taps * outputs) < 1 << 30 else tl.int64
        copies = self._is_copy and tensor.dtype == self._dtype
        constants = copies, self._half_to_even, offset, is_wide, rows, columns, unroll
        arguments = *self._tables, items, inputs, outputs, width, taps, *constants
        if kernel := weigh[grid](tensor, result, *arguments, **COMPILER_OPTIONS):  # the interpreter compiles nothing
            self._launches[key] = kernel[grid], result.shape, arguments
        return result
