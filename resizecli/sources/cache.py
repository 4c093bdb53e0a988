"""Keeping the chunks that one region shares with the next, so that each is decoded once."""

import math
import weakref
from collections.abc import Callable

import numpy as np

from resizecli.arrays import Array, DType, Region, Shape, extent_of, index_of

Filler = Callable[[Region, Array], None]  # puts a region's samples into an array of its shape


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


class _ReusedMemory:
    """Gives the memory of an array out again once nothing views it, since fresh pages cost as much as decoding."""

    def __init__(self) -> None:
        self._lent: list[tuple[Array, weakref.ref[Array]]] = []

    def array(self, shape: Shape, dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        in_use = [(memory, user) for memory, user in self._lent if user() is not None]
        memory = next((memory for memory, user in self._lent if user() is None and memory.size >= size), None)
        self._lent = in_use
        if memory is None:
            memory = np.empty(size, np.uint8)
        # Every view leads back to this array, because what it stands on is not an array.
        array = np.frombuffer(memory.data[:size], dtype)
        self._lent.append((memory, weakref.ref(array)))
        return array.reshape(shape)


class ChunkCache:
    """Holds the chunks that cover the last region."""

    def __init__(self, fill: Filler, chunk: Shape, shape: Shape, dtype: DType) -> None:
        self._fill, self._chunk, self._shape, self._dtype = fill, chunk, shape, dtype
        self._memory = _ReusedMemory()
        self._forget()

    def _forget(self) -> None:
        self._held: Region = (range(0),) * len(self._shape)
        self._samples: Array = np.empty(0)

    def read(self, region: Region) -> Array:
        if overlap(region, self._held) != region:
            self._hold(self._block_for(region))
        return self._samples[index_of(region, self._held)]

    def _block_for(self, region: Region) -> Region:
        """Return the whole chunks that cover the region, less any part that it has moved on from."""
        block = rounded_out(region, self._chunk, self._shape)
        shared = overlap(block, self._held)
        moved = [axis for axis, span in enumerate(block) if shared[axis] != span]
        if len(moved) == 1 and region[moved[0]].start in self._held[moved[0]]:
            (axis,) = moved
            return (*block[:axis], range(region[axis].start, block[axis].stop), *block[axis + 1 :])
        if any(span.start % unit for span, unit in zip(self._held, self._chunk, strict=True)):
            self._forget()  # what it lacks is not whole chunks
        return block

    def _hold(self, block: Region) -> None:
        shared = overlap(block, self._held)
        moved = [axis for axis, span in enumerate(block) if shared[axis] != span]
        reuses = len(moved) == 1 and all(shared)
        if not reuses:
            self._forget()
        samples, missing = self._memory.array(extent_of(block), self._dtype), [block]
        if reuses:
            (axis,) = moved
            samples[index_of(shared, block)] = self._samples[index_of(shared, self._held)]
            self._forget()
            ends = range(block[axis].start, shared[axis].start), range(shared[axis].stop, block[axis].stop)
            missing = [(*block[:axis], span, *block[axis + 1 :]) for span in ends if span]
        for part in missing:
            self._fill(part, samples[index_of(part, block)])
        self._held, self._samples = block, samples


def overlap(first: Region, second: Region) -> Region:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
