"""Choosing the quickest exact arithmetic for a table, and binding the table to its kernel."""

import math
from typing import Any

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import FRACTION_BITS, Taps
from resizecli.backends.table import Table

BYTE_LANES = 64
LANES = 32  # enough independent sums to hide the latency of adding
NARROW_LANES = 4


def largest_byte_sum(table: Table) -> float:
    """Return a bound on any partial sum of uint8 samples, with the half that rounding adds."""
    return 255 * float(np.abs(table.weights).sum(axis=1).max()) + 1


def fraction_bits(table: Table, largest_sum: float) -> int | None:
    """Return the power of two that makes every weight an int16 and keeps every sum an int32, if there is one."""
    largest = float(np.abs(table.weights).max())
    bits = min(15 - math.frexp(largest)[1], 31 - math.frexp(largest_sum)[1])
    scaled = table.weights * 2.0**bits
    return bits if bits >= 0 and (scaled == np.rint(scaled)).all() else None


def float32_margin(table: Table, largest_sum: float) -> int | None:
    """Return a bound on a float32 sum's error, in fixed-point units, or None if it is too wide to be of use.

    Rounding the weights, rounding the products, and each addition cost at most 2**-24 of the largest partial
    sum. One more such term covers their second-order effects and the float64 sum's own error.
    """
    error = (table.weights.shape[1] + 3) * 2.0**-24 * largest_sum
    fits_int32 = largest_sum < 2 ** (31 - FRACTION_BITS)
    return math.ceil(error * 2**FRACTION_BITS) + 1 if error < 2**-8 and fits_int32 else None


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
        largest_sum = largest_byte_sum(table) if has_shortcuts else math.inf
        quick: Array = table.weights
        margin = 0
        if table.is_copy and src == dst:
            self.kernel = native.address("weigh.copied", src.itemsize, lanes)
        elif has_shortcuts and native.is_x86() and (bits := fraction_bits(table, largest_sum)) is not None:
            self.kernel, margin = native.address("weigh.paired", lanes), bits
            quick = (table.weights * 2.0**margin).astype(np.int16)
            if quick.shape[1] % 2:
                quick = np.column_stack([quick, np.zeros_like(quick[:, 0])])
                offsets = np.column_stack([offsets, offsets[:, -1]])
        elif has_shortcuts and (bound := float32_margin(table, largest_sum)) is not None:
            self.kernel, margin = native.address("weigh.guarded", lanes), bound
            quick = (table.weights * 2.0**FRACTION_BITS).astype(np.float32)
        else:
            half_to_even &= dst.kind != "f"
            self.kernel = native.address("weigh.exact", src.name, dst.name, int(half_to_even), min(lanes, LANES))
        self._arrays = [np.ascontiguousarray(array) for array in (offsets, table.weights, quick)]
        offsets_at, weights_at, quick_at = (array.ctypes.data for array in self._arrays)
        self._record = np.array(Taps(offsets.shape[1], offsets_at, weights_at, quick_at, margin), np.int64)
        self.address = self._record.ctypes.data
