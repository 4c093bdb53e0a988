"""Choosing the quickest exact arithmetic for a table, and binding the table to its kernel."""

import math
from functools import cache
from typing import Any

import numpy as np

from resizecli.arrays import FLOAT64, Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import FRACTION_BITS, DigitRow, Taps, address_of, integers
from resizecli.backends.table import Table

BYTE_LANES = 64
LANES = 32  # enough independent sums to hide the latency of adding
NARROW_LANES = 4
_FEWEST_SHARED_TAPS = 10
_MOST_PAIRED_TAPS = 128

_BYTE = np.dtype(np.uint8)


def _float32_margin(table: Table) -> int | None:
    """Return a bound on a float32 sum's error, in fixed-point units, or None if it is too wide to be of use.

    Rounding the weights, rounding the products, and each addition cost at most 2**-24 of the largest partial
    sum. One more such term covers their second-order effects and the float64 sum's own error.
    """
    largest_sum = 255 * float(np.abs(table.weights).sum(axis=1).max()) + 1
    error = (table.weights.shape[1] + 3) * 2.0**-24 * largest_sum
    fits_int32 = largest_sum < 2 ** (31 - FRACTION_BITS)
    return math.ceil(error * 2**FRACTION_BITS) + 1 if error < 2**-8 and fits_int32 else None


def _has_exact_products(table: Table, src: np.dtype[Any]) -> bool:
    """Tell whether every product fits float64, so that fusing it with the addition changes nothing."""
    fits_float32 = src.itemsize <= 2 or src == np.float32
    return fits_float32 and bool((table.weights == table.weights.astype(np.float32)).all())


def shares_rows(table: Table) -> bool:
    """Tell whether the windows are so long that it pays to make two outputs at a time."""
    return int(table.weights.shape[1]) >= _FEWEST_SHARED_TAPS


def lanes_for(src: np.dtype[Any], dst: np.dtype[Any]) -> int:
    return BYTE_LANES if src == dst == _BYTE else LANES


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
        lanes = lanes_for(src, dst)
        if width < lanes:
            lanes = NARROW_LANES if width >= NARROW_LANES else 1
        self._arrays: list[Array] = []
        taps = (offsets.shape[1], self._keep(offsets), self._keep(table.weights))
        quick = None
        if table.is_copy and src == dst:
            self.kernel = native.address("weigh.copied", src.itemsize, lanes)
        elif lanes == BYTE_LANES and not half_to_even and (quick := self._for_bytes(table, taps[2])):
            self.kernel = quick[0]
        else:
            types = (_name(src), _name(dst), int(half_to_even and dst.kind != "f"))
            fuses = lanes >= LANES and _has_exact_products(table, src)
            if lanes >= LANES and not fuses and src != FLOAT64 and shares_rows(table):
                self.kernel = native.address("weigh.exact_twins", *types)
            else:
                self.kernel = native.address("weigh.exact", *types, min(lanes, LANES), int(fuses))
        self._record = integers(Taps(*taps, *quick[1:]) if quick else Taps(*taps))
        self.address = address_of(self._record)

    def _keep(self, array: Array) -> int:
        """Return the address of an array in C order, which lives as long as this does."""
        self._arrays.append(np.ascontiguousarray(array))
        return self._arrays[-1].ctypes.data

    def _for_bytes(self, table: Table, weights_at: int) -> tuple[int, int, int] | None:
        """Return a kernel for uint8 that is quicker than float64, with its weights and margin, if one is exact."""
        outputs, taps = table.weights.shape
        if taps <= _MOST_PAIRED_TAPS and native.pairs_bytes():
            # Room for two results, the scratch of one output, and the rows.
            memory = np.empty(3 + taps + outputs * (len(DigitRow._fields) + taps + 1), np.int64)
            found = self._keep(memory)
            rows = found + 8 * (3 + taps)
            native.function(6, "digits.table")(weights_at, outputs, taps, rows, found + 16, found)
            digits, is_exact = memory[:2].tolist()
            if digits:
                return native.address("weigh.paired", digits, is_exact), rows, 0
        if (margin := _float32_margin(table)) is None:
            return None
        return native.address("weigh.guarded", BYTE_LANES), self._keep(table.weights.astype(np.float32)), margin


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to spell it
