"""Choosing the quickest exact arithmetic for a table, and binding the table to its kernel."""

import math
from functools import cache
from typing import Any

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import FRACTION_BITS, Taps, address_of, integers
from resizecli.backends.table import Table

BYTE_LANES = 64
LANES = 32  # enough independent sums to hide the latency of adding
NARROW_LANES = 4

_BYTE = np.dtype(np.uint8)


def _largest_byte_sum(magnitudes: Array) -> float:
    """Return a bound on any partial sum of uint8 samples, with the half that rounding adds."""
    return 255 * float(magnitudes.sum(axis=1).max()) + 1


def _whole_rows(weights: Array, fraction_bits: int) -> Array:
    """Return which outputs have only weights that are binary fractions of so many bits."""
    scaled = weights * 2.0**fraction_bits
    return np.asarray((scaled == np.rint(scaled)).all(axis=1))


def _float32_margins(table: Table, largest_sum: float, may_be_exact: bool) -> Array | None:
    """Return a bound on each float32 sum's error, in fixed-point units, or None if they are too wide to be of use.

    Rounding the weights, rounding the products, and each addition cost at most 2**-24 of the largest partial
    sum. One more such term covers their second-order effects and the float64 sum's own error. Short binary
    fractions, such as a box's quarters, are summed with no error at all.
    """
    error = (table.weights.shape[1] + 3) * 2.0**-24 * largest_sum
    if error >= 2**-8 or largest_sum >= 2 ** (31 - FRACTION_BITS):
        return None
    margins = np.full(len(table), math.ceil(error * 2**FRACTION_BITS) + 1, np.int32)
    if may_be_exact:
        margins[_whole_rows(table.weights, min(FRACTION_BITS, 24 - math.frexp(largest_sum)[1]))] = 0
    return margins


def _has_exact_products(table: Table, src: np.dtype[Any]) -> bool:
    """Tell whether every product fits float64, so that fusing it with the addition changes nothing."""
    fits_float32 = src.itemsize <= 2 or src == np.float32
    return fits_float32 and bool((table.weights == table.weights.astype(np.float32)).all())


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
        elif lanes == BYTE_LANES and not half_to_even and (quick := self._for_bytes(table)):
            self.kernel = native.address(quick[0], lanes)
        else:
            variant = (int(half_to_even and dst.kind != "f"), min(lanes, LANES))
            fuses = lanes >= LANES and _has_exact_products(table, src)
            self.kernel = native.address("weigh.exact", _name(src), _name(dst), *variant, int(fuses))
        self._record = integers(Taps(*taps, *quick[1:]) if quick else Taps(*taps))
        self.address = address_of(self._record)

    def _keep(self, array: Array) -> int:
        """Return the address of an array in C order, which lives as long as this does."""
        self._arrays.append(np.ascontiguousarray(array))
        return self._arrays[-1].ctypes.data

    def _for_bytes(self, table: Table) -> tuple[str, int, int] | None:
        """Return a kernel for uint8 that is quicker than float64, with its weights and margins, if one is exact."""
        magnitudes = np.abs(table.weights)
        largest_sum = _largest_byte_sum(magnitudes)
        # The most fraction bits that keep every weight an int16, and every sum an int32.
        bits = min(15 - math.frexp(magnitudes.max())[1], 31 - math.frexp(largest_sum)[1])
        whole = _whole_rows(table.weights, bits)
        if bits >= 0 and whole.all() and native.is_x86():
            weights = np.zeros((len(table), -(-table.weights.shape[1] // 2) * 2), np.int16)
            weights[:, : table.weights.shape[1]] = table.weights * 2.0**bits
            return "weigh.paired", self._keep(weights), bits
        if (margins := _float32_margins(table, largest_sum, bool(whole.any()))) is None:
            return None
        return "weigh.guarded", self._keep(table.weights.astype(np.float32, order="C")), self._keep(margins)


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to spell it
