"""Tap tables, and the choice of the quickest exact arithmetic for one."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resizecli.kernels import native
from resizecli.kernels.records import FRACTION_BITS, Taps

Array = NDArray[Any]

BYTE_LANES = 64
LANES = 32  # enough independent sums to hide the latency of adding
NARROW_LANES = 4


@dataclass(frozen=True, eq=False)
class Table:
    """Output i is the sum, left to right, of weights[i, t] * input[indices[i, t]]."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64]

    @classmethod
    def picking(cls, indices: Array) -> "Table":
        return cls(indices.astype(np.int64)[:, None], np.ones((len(indices), 1)))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: Any) -> "Table":
        return Table(self.indices[part], self.weights[part])

    @cached_property
    def is_copy(self) -> bool:
        return self.weights.shape[1] == 1 and bool((self.weights == 1).all())

    @cached_property
    def largest_byte_sum(self) -> float:
        """A bound on any partial sum of uint8 samples, with the half that rounding adds."""
        return 255 * float(np.abs(self.weights).sum(axis=1).max()) + 1

    @cached_property
    def fraction_bits(self) -> int | None:
        """The power of two that makes every weight an int16, and keeps every sum an int32, if there is one."""
        largest = float(np.abs(self.weights).max())
        bits = min(15 - math.frexp(largest)[1], 31 - math.frexp(self.largest_byte_sum)[1])
        scaled = self.weights * 2.0**bits
        return bits if bits >= 0 and (scaled == np.rint(scaled)).all() else None

    @cached_property
    def float32_margin(self) -> int | None:
        """A bound on a float32 sum's error, in fixed-point units; None if it is too wide to be of use.

        Rounding the weights, rounding the products, and each addition cost at most 2**-24 of the largest partial
        sum. One more such term covers their second-order effects and the float64 sum's own error.
        """
        error = (self.weights.shape[1] + 3) * 2.0**-24 * self.largest_byte_sum
        fits_int32 = self.largest_byte_sum < 2 ** (31 - FRACTION_BITS)
        return math.ceil(error * 2**FRACTION_BITS) + 1 if error < 2**-8 and fits_int32 else None


def memory_order(array: Array) -> list[int]:
    """The axes, slowest first."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def lanes_for(src: np.dtype[Any], dst: np.dtype[Any]) -> int:
    return BYTE_LANES if src == dst == np.uint8 else LANES


class BoundTable:
    """A table, the kernel that applies it to rows of `width` samples, and the memory that kernel reads."""

    def __init__(
        self,
        table: Table,
        offsets: Array,
        width: int,
        src: np.dtype[Any],
        dst: np.dtype[Any],
        half_to_even: bool,
    ) -> None:
        lanes = next(count for count in (lanes_for(src, dst), NARROW_LANES, 1) if count <= width)
        has_shortcuts = lanes == BYTE_LANES and not half_to_even
        quick: Array = table.weights
        margin = 0
        if table.is_copy and src == dst:
            self.kernel = native.address("weigh.copied", src.itemsize, lanes)
        elif has_shortcuts and native.is_x86() and table.fraction_bits is not None:
            self.kernel, margin = native.address("weigh.paired", lanes), table.fraction_bits
            quick = (table.weights * 2.0**margin).astype(np.int16)
            if quick.shape[1] % 2:
                quick = np.column_stack([quick, np.zeros_like(quick[:, 0])])
                offsets = np.column_stack([offsets, offsets[:, -1]])
        elif has_shortcuts and table.float32_margin is not None:
            self.kernel, margin = native.address("weigh.guarded", lanes), table.float32_margin
            quick = (table.weights * 2.0**FRACTION_BITS).astype(np.float32)
        else:
            half_to_even &= dst.kind != "f"
            self.kernel = native.address("weigh.exact", src.name, dst.name, int(half_to_even), min(lanes, LANES))
        self._arrays = [np.ascontiguousarray(array) for array in (offsets, table.weights, quick)]
        offsets_at, weights_at, quick_at = (array.ctypes.data for array in self._arrays)
        self._record = np.array(Taps(offsets.shape[1], offsets_at, weights_at, quick_at, margin), np.int64)
        self.address = self._record.ctypes.data
