"""Running the kernel that turns class scores into labels."""

import math
from itertools import product

import numpy as np

from resizecli.arrays import Array, memory_order
from resizecli.backends.cpu import native
from resizecli.backends.stages import Argmax
from resizecli.threads import for_each

_COLUMNS = 1 << 14  # a block of so many keeps its best scores in the cache


def argmax(stage: Argmax, scores: Array, threads: int) -> Array:
    order = list(memory_order(scores))
    stored, at = np.ascontiguousarray(scores.transpose(order)), order.index(stage.axis)
    winners = np.empty((*stored.shape[:at], 1, *stored.shape[at + 1 :]), np.uint32)
    blocks = stored.reshape(math.prod(stored.shape[:at]), stored.shape[at], -1)
    groups, classes, stride = blocks.shape
    kernel = native.function(7, "argmax.columns", "uint8" if blocks.dtype == bool else blocks.dtype.name, stage.halves)
    groups_per_task = max(1, _COLUMNS // stride)

    def task(start: tuple[int, int]) -> None:
        group, column = start
        best, count = np.empty(min(_COLUMNS, stride - column), blocks.dtype), min(groups_per_task, groups - group)
        src = blocks.ctypes.data + (group * classes * stride + column) * blocks.itemsize
        dst = winners.ctypes.data + (group * stride + column) * winners.itemsize
        kernel(src, dst, count, classes, stride, len(best), best.ctypes.data)

    for_each(task, list(product(range(0, groups, groups_per_task), range(0, stride, _COLUMNS))), threads)
    return winners.transpose(np.argsort(order)).squeeze(stage.axis).astype(stage.dtype)
