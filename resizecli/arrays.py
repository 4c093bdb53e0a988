"""The words for arrays and their parts, which every layer shares."""

import math
from collections.abc import Collection, Iterator
from itertools import product
from operator import attrgetter, sub
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Region = tuple[range, ...]  # a box of samples: one range of indices for each axis

UINT8, FLOAT32, FLOAT64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)

_START, _STOP = attrgetter("start"), attrgetter("stop")


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def extent_of(region: Region) -> Shape:
    return tuple(map(len, region))


def index_of(region: Region, within: Region | None = None) -> tuple[slice, ...]:
    """Return the slices that pick `region` out of the whole array, or out of an array that holds `within`."""
    starts, stops = map(_START, region), map(_STOP, region)
    if within is None:
        return tuple(map(slice, starts, stops))
    origin = tuple(map(_START, within))
    return tuple(map(slice, map(sub, starts, origin), map(sub, stops, origin)))


def cut(region: Region, extent: Shape) -> Iterator[Region]:
    """Cut `region` into parts of at most `extent`, in C order."""
    starts = [span[::length] for span, length in zip(region, extent, strict=True)]
    for corner in product(*starts):
        yield tuple(
            range(start, min(start + length, span.stop))
            for start, length, span in zip(corner, extent, region, strict=True)
        )


def count_of(shape: Shape, extent: Shape) -> int:
    """Return how many parts of at most `extent` make up `shape`."""
    return math.prod(-(-length // part) for length, part in zip(shape, extent, strict=True))


def covering(extent: Shape, chunk: Shape, shape: Shape) -> Shape:
    """Return the largest block of whole chunks that a region of `extent` can touch."""
    return tuple(
        min(length, (-(-(part - 1) // unit) + 1) * unit)
        for part, unit, length in zip(extent, chunk, shape, strict=True)
    )


def rounded_out(region: Region, chunk: Shape, shape: Shape) -> Region:
    """Return the block of whole chunks that covers `region`."""
    return tuple(
        range(span.start // unit * unit, min(-(-span.stop // unit) * unit, length))
        for span, unit, length in zip(region, chunk, shape, strict=True)
    )


def overlap(first: Region, second: Region) -> Region:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def memory_order(array: Array) -> list[int]:
    """Return the axes, slowest first."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


class Turn(NamedTuple):
    """How a view shows its memory: which axes run backwards, and all the axes, slowest first."""

    reversed_axes: tuple[int, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, array: Array, rank: int) -> "Turn":
        """Find the turn of the first `rank` axes. Any others stay as they are."""
        if array.flags.c_contiguous:
            return cls((), tuple(range(rank)))
        order = tuple(axis for axis in memory_order(array) if axis < rank)
        return cls(tuple(axis for axis in order if array.strides[axis] < 0), order)

    def undone(self, view: Array) -> Array:
        return np.flip(view, self.reversed_axes).transpose(*self.order, *range(len(self.order), view.ndim))

    def redone(self, stored: Array) -> Array:
        own_order = map(self.order.index, range(len(self.order)))
        return np.flip(stored.transpose(*own_order, *range(len(self.order), stored.ndim)), self.reversed_axes)


def range_of(samples: Array) -> Array:
    """Return the least and the greatest value, passing over NaN."""
    return np.array([np.fmin.reduce(samples, None), np.fmax.reduce(samples, None)])


def extremes(samples: Array, axes: Collection[int]) -> list[Array]:
    """Return the least and the greatest values along some axes, which keep a length of 1. NaN is passed over."""
    ends = [samples, samples]
    for axis in filter(axes.__contains__, memory_order(samples)):  # NumPy is quick only while the rows are long.
        ends = [extreme.reduce(end, axis, keepdims=True) for extreme, end in zip((np.fmin, np.fmax), ends, strict=True)]
    return ends
