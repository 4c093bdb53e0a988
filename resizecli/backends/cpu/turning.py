"""Copying a turned or reversed view into C order.

A turned photo is filtered in the order in which it is stored, with the tables and the order of passes that the upright
picture would get. Only the smaller result is turned.
"""

import math

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import Memory
from resizecli.threads import for_each

_FEW_BYTES = 1 << 18  # NumPy copies so many sooner than a kernel is loaded
_LARGEST_PIXEL = 16  # bytes; NumPy is as quick with longer runs
_TASK_BYTES = 1 << 20


def contiguous(view: Array, threads: int = 1) -> Array:
    """Return the samples in C order. NumPy takes ten times as long over a picture that is turned on its side."""
    if view.flags.c_contiguous:
        return view
    pixels = view
    if view.strides[-1] == view.itemsize:
        pixels = view.view(f"V{view.shape[-1] * view.itemsize}")[..., 0]
    if view.nbytes < _FEW_BYTES or pixels.itemsize > _LARGEST_PIXEL or pixels.ndim < 2:
        return np.ascontiguousarray(view)
    result = np.empty(pixels.shape, pixels.dtype)
    # Each plane holds the axis that is quickest in the result, and the one that is quickest in the view.
    rows = min(range(pixels.ndim - 1), key=lambda axis: (pixels.shape[axis] == 1, abs(pixels.strides[axis])))
    src, dst = (np.moveaxis(array, rows, -2) for array in (pixels, result))
    memory, (height, width) = Memory(), src.shape[-2:]
    starts = np.stack([_starts_of_planes(src), _starts_of_planes(dst)], axis=1)
    layout, at = memory([height, width, *src.strides[-2:], dst.strides[-2]]), memory(starts)
    kernel = native.function(3, "transpose.planes", pixels.itemsize)
    step = max(1, _TASK_BYTES // (height * width * pixels.itemsize))
    tasks = range(0, len(starts), step)
    for_each(lambda first: kernel(layout, at + 16 * first, min(step, len(starts) - first)), tasks, threads)
    return result.view(view.dtype).reshape(view.shape)


def _starts_of_planes(array: Array) -> Array:
    steps = (np.arange(length) * stride for length, stride in zip(array.shape[:-2], array.strides, strict=False))
    return np.reshape(sum(np.ix_(*steps), array.ctypes.data), math.prod(array.shape[:-2]))
