"""Resizing slab by slab, with the same results as all at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from resizecli.imaging.samples import Array, Samples
from resizecli.resample.operators import Operator
from resizecli.resample.resizer import Resizer
from resizecli.threads import read_ahead

SLAB_BYTES = 16 << 20
_OTHER_BYTES = 200 << 20  # the program, the codecs and the kernels' own buffers
_SLABS_HELD = 3  # one being resized, one being read, and the one before it, whose last planes it reuses
_WINDOWS_PER_SLAB = 4  # planes that two slabs share are filtered twice


@dataclass(frozen=True)
class Slabs:
    """A slab is `items` whole items, which are everything from the outermost resized axis inward, or else the
    planes that `outputs` of that axis's outputs need."""

    axis: int
    items: int
    outputs: int
    memory: int


def plan_slabs(samples: Samples, resizer: Resizer, dtype: np.dtype[Any], budget: int) -> Slabs:
    axis = min(resizer.changing)
    grid, shape = resizer.changing[axis], resizer.output_shape(samples.shape)
    src_plane = math.prod(samples.shape[axis + 1 :]) * samples.dtype.itemsize
    dst_plane = math.prod(shape[axis + 1 :]) * dtype.itemsize
    window, step = resizer.window(axis), abs(grid.step)

    def memory(outputs: int) -> int:
        return _SLABS_HELD * (
            min(math.ceil((outputs - 1) * step) + window, grid.inputs) * src_plane + outputs * dst_plane
        )

    item_bytes = samples.shape[axis] * src_plane + shape[axis] * dst_plane
    all_items = math.prod(shape[:axis])
    # Going backwards means reading from the start for each slab, so there should be few.
    backwards = grid.step < 0 or (resizer.method.padding == "wrap" and all_items > 1)
    held = min(all_items, _SLABS_HELD)
    budget = max(min(budget // 2, budget - _OTHER_BYTES), budget // 8)
    if item_bytes * held <= budget and (backwards or item_bytes <= SLAB_BYTES):
        items = max(1, min(all_items, min(SLAB_BYTES, budget // _SLABS_HELD) // item_bytes))
        return Slabs(axis, items, shape[axis], held * items * item_bytes)
    per_output = step * src_plane + dst_plane
    wanted = shape[axis] if backwards else max(SLAB_BYTES / per_output, _WINDOWS_PER_SLAB * window / max(step, 1))
    affordable = (budget - memory(1)) / (_SLABS_HELD * per_output) + 1
    outputs = max(1, int(min(wanted, affordable, shape[axis])))
    return Slabs(axis, 0, outputs, memory(outputs))


def streamed(samples: Samples, operator: Operator, slabs: Slabs, threads: int) -> Iterator[Array]:
    cut = _whole_items if slabs.items else _planes
    for part, slab in read_ahead(cut(samples, operator, slabs), threads):
        yield part(slab, threads)


def _whole_items(samples: Samples, operator: Operator, slabs: Slabs) -> Iterator[tuple[Operator, Array]]:
    item, reader = samples.shape[slabs.axis :], _Reader(samples.checked_chunks)
    count = math.prod(samples.shape[: slabs.axis])
    for first in range(0, count, slabs.items):
        batch = (1,) * (slabs.axis - 1) + (min(slabs.items, count - first),) if slabs.axis else ()
        slab = np.empty(batch + item, samples.dtype)
        reader.read(first * math.prod(item), slab)
        yield operator, slab
    reader.finish()


def _planes(samples: Samples, operator: Operator, slabs: Slabs) -> Iterator[tuple[Operator, Array]]:
    axis, reader = slabs.axis, _Reader(samples.checked_chunks)
    length, plane, indices = samples.shape[axis], samples.shape[axis + 1 :], operator.tables[axis].indices
    for item in range(math.prod(samples.shape[:axis])):
        held, previous = np.empty(0, np.int64), np.empty((0, *plane), samples.dtype)
        for first in range(0, len(indices), slabs.outputs):
            outputs = slice(first, first + slabs.outputs)
            needed, slots = np.unique(indices[outputs], return_inverse=True)
            slab = np.empty((len(needed), *plane), samples.dtype)
            reused = np.isin(needed, held)
            for slot in np.flatnonzero(reused):  # one by one, as gathering them would make another copy
                slab[slot] = previous[np.searchsorted(held, needed[slot])]
            fresh = np.flatnonzero(~reused)
            for run in np.split(fresh, np.flatnonzero(np.diff(needed[fresh]) > 1) + 1) if len(fresh) else ():
                reader.read((item * length + int(needed[run[0]])) * math.prod(plane), slab[run[0] : run[-1] + 1])
            part = operator.restricted(axis, outputs, slots.reshape(-1, indices.shape[1]))
            yield part, slab.reshape((1,) * axis + slab.shape)
            held, previous = needed, slab
    reader.finish()


class _Reader:
    """Random access to chunks. Going back starts them again."""

    def __init__(self, chunks: Callable[[], Iterator[Array]]) -> None:
        self._restart = chunks
        self._rewind()

    def _rewind(self) -> None:
        self._chunks, self._chunk, self._chunk_start = self._restart(), np.empty(0), 0

    def read(self, position: int, into: Array) -> None:
        if position < self._chunk_start:
            self._rewind()
        unfilled = into.reshape(-1)
        while unfilled.size:
            values = self._chunk[position - self._chunk_start :][: unfilled.size]
            unfilled[: values.size] = values
            unfilled, position = unfilled[values.size :], position + values.size
            if unfilled.size:
                self._chunk_start += self._chunk.size
                self._chunk = next(self._chunks).reshape(-1)

    def finish(self) -> None:
        """Checksums come last."""
        for _ in self._chunks:
            pass
