"""The quick way to filter large 8-bit RGBA pictures with premultiplied alpha. `loops/blend.py` says why it is exact."""

import math
from collections.abc import Sequence

import numpy as np

from resizecli.arrays import FLOAT32, UINT8, Array, DType, Shape
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import BLENDED_COLUMNS, BLENDED_ROWS, Blend, Memory, Taps
from resizecli.backends.stages import Pass, Recode, Table
from resizecli.threads import for_each

_FEWEST_PIXELS = 1 << 16  # of a picture that repays compiling the kernel
_MOST_TAPS = 64  # with more, so many sums are in doubt that nothing is gained
_ROWS_PER_TASK = 8 * BLENDED_ROWS


def can_blend(stages: Sequence[Pass | Recode], shape: Shape, dtype: DType) -> bool:
    match stages:
        case [Recode(channels=4, alpha=True, curve=None), Pass() as first, Pass() as second, Recode() as encode]:
            has_types = (dtype, first.dtype, second.dtype, encode.dtype) == (UINT8, FLOAT32, FLOAT32, UINT8)
            is_large = shape[-2] >= BLENDED_COLUMNS and shape[-3] * shape[-2] >= _FEWEST_PIXELS
            is_narrow = max(each.table.weights.shape[1] for each in (first, second)) <= _MOST_TAPS
            return (
                has_types and is_large and is_narrow and {first.axis, second.axis} == {len(shape) - 3, len(shape) - 2}
            )
    return False


class Blending:
    """Like a `Program`, for the stages that `can_blend` accepts."""

    def __init__(self, stages: Sequence[Pass | Recode], shape: Shape, threads: int) -> None:
        first, second = (stage for stage in stages if isinstance(stage, Pass))
        down, across = (stage.table for stage in sorted((first, second), key=lambda stage: stage.axis))
        self._shape, self._threads, self._memory = (*shape[:-3], len(down), len(across), 4), threads, Memory()
        taps, width = (down.weights.shape[1], across.weights.shape[1]), shape[-2]
        # Each addition, each weight and each rounding of the exact way costs at most 2**-24 of the largest partial sum.
        error = (sum(taps) + 12) * float(np.abs(down.weights).sum(axis=1).max()) * 2.0**-24
        encode = native.address("recode.encode", "float32", "uint8", 4, 1, 0)
        tables = self._bound(down, 4 * width), self._bound(across, 4)
        self._record = self._memory(
            Blend(*tables, first.axis < second.axis, width, len(across), math.ceil(error * 2**32), encode)
        )
        self._scratch_bytes = 128 + width * (16 * BLENDED_ROWS + 8) + taps[0] * BLENDED_ROWS * (8 + 4 * BLENDED_ROWS)

    def _bound(self, table: Table, stride: int) -> int:
        keep = self._memory
        arrays = table.indices * stride, table.weights, table.weights.astype(np.float32)
        return keep(Taps(table.weights.shape[1], *map(keep, arrays)))

    def __call__(self, array: Array) -> Array:
        result, kernel = np.empty(self._shape, np.uint8), native.function(6, "blend.rows")
        pictures, results = (each.reshape(-1, *each.shape[-3:]) for each in (array, result))
        height = self._shape[-3]

        def make(task: tuple[int, int]) -> None:
            (item, first), scratch = task, np.empty(self._scratch_bytes, np.uint8)
            addresses = pictures[item].ctypes.data, results[item].ctypes.data
            aligned = -(-scratch.ctypes.data // 64) * 64
            kernel(self._record, *addresses, first, min(first + _ROWS_PER_TASK, height), aligned)

        tasks = [(item, first) for item in range(len(pictures)) for first in range(0, height, _ROWS_PER_TASK)]
        for_each(make, tasks, self._threads)
        return result
