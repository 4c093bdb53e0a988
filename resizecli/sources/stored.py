"""Sources that hold or decode samples. Each class is one kind of access: whole, in order, or at random.

The kind of access is a class and not a field of a format, because one format has several: a .nii is flat, and a
.nii.gz is a stream. A stream that must be read out of order is held in memory, or else unpacked once to a temporary
file, so that it is not decoded again for each region.
"""

import math
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array, DType, Region, Shape, covering, extent_of, index_of, overlap, rounded_out
from resizecli.messages import ResizeError, damaged, truncated
from resizecli.sources.flat_files import Spill, read_region, work
from resizecli.sources.planner import Cost, Demand, moving_axis
from resizecli.sources.source import UNLIMITED, Reader, Resources, Source
from resizecli.threads import read_ahead

Filler = Callable[[Region, Array], None]  # puts a region's samples into an array of its shape

CHUNK_BYTES = 4 << 20  # a good size for the chunks of a stream

_DECODING_WORK = 2  # for each byte, beside 1 for filtering it
_MOST_AHEAD = 32 << 20


class InMemory(Source):
    """An array that the caller already holds."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, array.dtype.newbyteorder("="))
        self._array = array

    def cost(self, demand: Demand) -> Cost:
        return Cost(0 if self._array.dtype.isnative else self.bytes_in(demand.extent), 0)

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        return lambda region: self._array[index_of(region)].astype(self.dtype, copy=False)

    def read(self, resources: Resources = UNLIMITED, takes_views: bool = False) -> Array:
        return self._array.astype(self.dtype, copy=False)


class Decoded(Source):
    """Samples that a codec gives only all at once.

    `memory` is what `decode` holds at its peak, with the samples.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike, decode: Callable[[Resources], Array], memory: float) -> None:
        super().__init__(shape, np.dtype(dtype))
        self._decode, self._memory = decode, int(memory)

    def cost(self, demand: Demand) -> Cost:
        return Cost(self._memory, _DECODING_WORK * self.nbytes)

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        array = self._decode(resources)
        if array.dtype != self.dtype or array.size != math.prod(self.shape):
            raise _disagrees()
        array = array.reshape(self.shape)
        return lambda region: array[index_of(region)]


class _Spillable(Source):
    """A source that is slow to read in some orders. A demand may then have it read once into a temporary file."""

    @abstractmethod
    def _direct_cost(self, demand: Demand) -> Cost: ...

    @abstractmethod
    def _open_directly(self, demand: Demand, resources: Resources) -> AbstractContextManager[Reader]: ...

    def cost(self, demand: Demand) -> Cost:
        if not demand.spills:
            return self._direct_cost(demand)
        spill = Spill(self.shape, self.dtype, demand)
        return spill.cost(self._direct_cost(spill.filling))

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        if not demand.spills:
            return cleanup.enter_context(self._open_directly(demand, resources))
        spill = Spill(self.shape, self.dtype, demand)
        return spill.reader(self._open_directly(spill.filling, resources), cleanup)


class Streamed(_Spillable):
    """Samples that come only in order, as from a compressed stream.

    Each call of `chunks` starts at the beginning, and yields arrays of any shape whose values in C order make up
    the whole. `memory` is what it holds beside a chunk of a few megabytes.
    """

    def __init__(
        self, shape: Shape, dtype: DTypeLike, chunks: Callable[[Resources], Iterator[Array]], memory: float = 0
    ) -> None:
        super().__init__(shape, np.dtype(dtype))
        self._chunks, self._memory = chunks, int(memory)

    def _direct_cost(self, demand: Demand) -> Cost:
        held = covering(demand.extent, self._unit(demand), self.shape)
        cached = self.bytes_in(held) * (1 if held == self.shape else 2)
        return Cost(self._memory + cached + 2 * self._bytes_ahead(demand), _DECODING_WORK * self.nbytes)

    def _bytes_ahead(self, demand: Demand) -> int:
        """Return how much is decoded on another thread while a region is being worked on."""
        return min(self.bytes_in(demand.extent), _MOST_AHEAD) if demand.threads > 1 and demand.regions > 1 else 0

    def _unit(self, demand: Demand) -> Shape:
        """Return what must be held at once: a plane across the slowest axis that regions span, or everything."""
        if not demand.in_order:
            return self.shape
        slowest = next((axis for axis, length in enumerate(demand.extent) if length > 1), len(self.shape) - 1)
        return (1,) * (slowest + 1) + self.shape[slowest + 1 :]

    @contextmanager
    def _open_directly(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        def start() -> Generator[Array, None, None]:
            groups = _grouped(self._checked_chunks(resources), self._bytes_ahead(demand))
            with closing(groups), closing(read_ahead(groups, resources.threads)) as ahead:
                for group in ahead:
                    while group:
                        yield group.popleft()

        stream = _Stream(start, self.shape)
        with closing(stream):
            yield ChunkCache(stream.fill, self._unit(demand), self.shape, self.dtype).read
            stream.finish()

    def _checked_chunks(self, resources: Resources) -> Iterator[Array]:
        remaining = math.prod(self.shape)
        for chunk in self._chunks(resources):
            remaining -= chunk.size
            if chunk.dtype != self.dtype or remaining < 0:
                raise _disagrees()
            yield chunk
        if remaining:
            raise truncated()


def _grouped(chunks: Iterator[Array], nbytes: int) -> Generator[deque[Array], None, None]:
    group, size = deque[Array](), 0
    for chunk in chunks:
        group.append(chunk)
        if (size := size + chunk.nbytes) >= nbytes:
            yield group
            group, size = deque(), 0
    yield group


class _Stream:
    """A place in a stream of chunks. Going back starts the stream again."""

    def __init__(self, start: Callable[[], Generator[Array, None, None]], shape: Shape) -> None:
        self._start, self._shape = start, shape
        self._rewind()

    def _rewind(self) -> None:
        self._chunks, self._chunk, self._chunk_start = self._start(), np.empty(0), 0

    def fill(self, region: Region, into: Array) -> None:
        position = int(np.ravel_multi_index([span.start for span in region], self._shape))
        if position < self._chunk_start:
            self.close()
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
        """Read to the end, where the checksum is."""
        for _ in self._chunks:
            pass

    def close(self) -> None:
        self._chunks.close()


class Chunked(_Spillable):
    """Samples in chunks, such as tiles or slices, that are decoded singly and in any order.

    `opener` gives a function that fills an array with a region of whole chunks.
    `memory` is what that function holds on each thread.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: DTypeLike,
        chunk: Shape,
        opener: Callable[[Resources], AbstractContextManager[Filler]],
        memory: float = 0,
    ) -> None:
        super().__init__(shape, np.dtype(dtype))
        self._chunk, self._opener, self._memory = chunk, opener, int(memory)

    def _direct_cost(self, demand: Demand) -> Cost:
        held = covering(demand.extent, self._chunk, self.shape)
        busy = min(demand.threads, math.ceil(math.prod(held) / math.prod(self._chunk)))
        memory = self._memory * busy + self.bytes_in(held) * (1 if held == self.shape else 2)
        # Along the axis that regions move on, the cache saves decoding a chunk twice.
        moving = moving_axis(self.shape, demand.extent)
        decoded = self.bytes_in(held) * demand.extent[moving] / held[moving]
        return Cost(memory, _DECODING_WORK * (self.nbytes if held == self.shape else demand.regions * decoded))

    @contextmanager
    def _open_directly(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        with self._opener(resources) as fill:
            yield ChunkCache(fill, self._chunk, self.shape, self.dtype).read


class Flat(_Spillable):
    """Samples that a file stores uncompressed in C order, from `offset` on. `stored` has the file's byte order."""

    def __init__(self, shape: Shape, stored: DType, opener: Callable[[], BinaryIO], offset: int) -> None:
        super().__init__(shape, stored.newbyteorder("="))
        self._stored, self._opener, self._offset = stored, opener, offset

    def _direct_cost(self, demand: Demand) -> Cost:
        return Cost(self.bytes_in(demand.extent), demand.regions * work(self.shape, self.dtype, demand.extent))

    @contextmanager
    def _open_directly(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        with self._opener() as file:
            yield partial(read_region, file, self._offset, self.shape, self._stored)


def _disagrees() -> ResizeError:
    return damaged("the data does not agree with its header")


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
    """Holds the chunks that cover the last region, so that those which it shares with the next are decoded once."""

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
            self._forget()  # The part that the cache lacks is not made of whole chunks.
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
