"""The words for arrays and their parts, which every layer shares."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Region = tuple[range, ...]  # a box of samples: one range of indices for each axis

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def extent_of(region: Region) -> Shape:
    return tuple(map(len, region))


def index_of(region: Region, within: Region | None = None) -> tuple[slice, ...]:
    """Return the slices that pick `region` out of the whole array, or out of an array that holds `within`."""
    if within is None:
        return tuple(slice(span.start, span.stop) for span in region)
    return tuple(
        slice(span.start - outer.start, span.stop - outer.start) for span, outer in zip(region, within, strict=True)
    )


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


def memory_order(array: Array) -> list[int]:
    """Return the axes, slowest first."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
