"""Label maps: each output takes the label with the greatest filter weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.table import Array, Table, memory_order
from resizecli.kernels.windows import vote
from resizecli.resample.operators import Operator


@dataclass(frozen=True, eq=False)
class Voting(Operator):
    def _resize(self, array: Array, threads: int) -> Array:
        if len(self.tables) > 3 or array.dtype.kind == "c":
            raise ResizeError("a label map holds real numbers, and is resized along at most three axes")
        # The three fastest axes in memory are voted on together, so all resized axes must be among them.
        by_speed = memory_order(array)
        fits = set(self.tables) <= set(by_speed[-3:])
        order = by_speed if fits else sorted(by_speed, key=lambda axis: axis in self.tables)
        stored = np.ascontiguousarray(array.transpose(order))
        tables = [self.tables.get(axis) or Table.picking(np.arange(array.shape[axis])) for axis in order[-3:]]
        return relabelled(vote(stored, tables, threads).transpose(np.argsort(order)), self.dtype)


def relabelled(labels: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        result = labels.astype(dtype, copy=False)
    if result is not labels and not np.array_equal(result, labels, equal_nan=labels.dtype.kind == "f"):
        raise ResizeError(f"some labels do not fit {dtype}; choose a wider type")
    return result
