"""Choosing how to cut a result into regions, so that it is made quickly and within the memory budget.

A result is handed to its writer in slabs. A slab is made as one region where that is cheap, and is otherwise put
together from smaller tiles. The writer's unit decides which slabs are tried: a file takes any that follow one another
in C order, and a store takes blocks of whole chunks. The planner asks the source what each cutting would cost.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from resizecli.arrays import Shape, count_of

_SMALL_BYTES = 16 << 20  # a job that takes less is not worth cutting
_REGION_WORK = 2 << 20  # setting up a region takes about as long as filtering so many bytes
_LEAST_REGION_WORK = 16 << 10
_LARGE_WORK = 1 << 30  # any larger job weighs memory as this one does, so that memory does not grow with the job
_CROWDING_REPEATS = 16  # the budget's second half, kept for other jobs and the compiler, is worth so many times the job
_PATIENCE = 3  # halvings without a gain before the search ends
_ACCEPTABLE_REPEATS = 2  # how many times the least work plain slabs may take before tiles are tried

_LARGEST_BLOCK_BYTES = 32 << 20
_MOST_CHUNKS = 1024  # in a block, since each takes some memory while it waits to be written
_AMPLE_BYTES = 160 << 20  # more memory saves a store little decoding, so a large budget is not used up
_AMPLE_BYTES_PER_THREAD = 8 << 20
_TILES_OF_A_BLOCK = (1, 2, 4, 8, 16)
_TILES_OF_A_LAYER = (4, 16, 64)


class Demand(NamedTuple):
    """How a source will be read."""

    extent: Shape  # no region is larger along any axis
    regions: int = 1
    in_order: bool = True  # they move forward through the source, in C order
    threads: int = 1
    spills: bool = False  # stored samples are first copied to a temporary file, which suits these regions
    takes_views: bool = False  # the reader works in the order of memory, so turned samples need not be copied


class Cost(NamedTuple):
    memory: int  # bytes held at once, with the region that is returned
    work: float  # bytes handled, over all regions


class Cutting(NamedTuple):
    slab: Shape
    demand: Demand
    memory: int
    work: float


_Series = Iterator[Cutting]  # whose regions become ever smaller


class CuttingSearch:
    """The search for one result's cutting."""

    def __init__(
        self,
        shape: Shape,
        itemsize: int,
        cost: Callable[[Demand], Cost],
        budget: int,
        threads: int,
        in_one_slab: bool,  # the writer's unit is the whole result
        chunk: Shape,  # the unit of a store; empty for a file
    ) -> None:
        self.shape, self.itemsize, self.cost, self.budget = shape, itemsize, cost, budget
        self.threads, self.in_one_slab, self.chunk = threads, in_one_slab, chunk

    def search(self) -> Cutting:
        """Return the best cutting within the budget, or the one that needs the least memory if none fits."""
        self._uncut = self._priced(self.shape, self.shape)
        if not self.chunk and self._uncut.memory <= min(_SMALL_BYTES, self.budget):
            return self._uncut
        self._most_regions = math.inf if self.chunk else 64 + self._uncut.work / _LEAST_REGION_WORK
        self._ample = _AMPLE_BYTES + self.threads * _AMPLE_BYTES_PER_THREAD
        found = map(self._best_of, self._series_for_store() if self.chunk else self._series_for_file())
        self._best = next(found)  # what is proposed next depends on the best so far
        for cutting in found:
            self._best = min(self._best, cutting, key=self._rank)
        return self._best

    def _best_of(self, series: _Series) -> Cutting:
        best, since_best = next(series), 0
        for cutting in series:
            has_stalled = since_best == _PATIENCE and best.memory <= self.budget // 2
            if has_stalled or cutting.demand.regions > self._most_regions:
                break
            best, since_best = (cutting, 0) if self._rank(cutting) < self._rank(best) else (best, since_best + 1)
        return best

    def _priced(self, slab: Shape, tile: Shape, spills: bool = False) -> Cutting:
        slabs = count_of(self.shape, slab)
        demand = Demand(tile, slabs * count_of(slab, tile), True, self.threads, spills)
        memory, work = self.cost(demand)
        # While one slab is put together, the writer has the one before it and perhaps a copy of that. A store always
        # counts all three, since it copies even a single tile, and holds the encoded chunks.
        held = 3 if self.chunk else (tile != slab) + 2 * (slabs > 1)
        memory += held * math.prod(slab) * self.itemsize
        return Cutting(slab, demand, memory, work + demand.regions * _REGION_WORK)

    def _rank(self, cutting: Cutting) -> tuple[int, bool, float]:
        """Put first what fits the budget, and among those what takes the least effort."""
        needed, least_work = max(cutting.memory, self.budget), self._uncut.work
        if self.chunk:  # A store spills only as a last resort, since the temporary file is as large as the input.
            return needed, cutting.demand.spills, cutting.work * max(1, cutting.memory / self._ample) ** 2
        crowding = max(0, 2 * cutting.memory / max(self.budget, 1) - 1)
        holding = cutting.memory * max(1, least_work / _LARGE_WORK)  # fresh pages are slow, and leave less to overlap
        return needed, False, cutting.work + holding + _CROWDING_REPEATS * crowding * least_work

    def _series_for_file(self) -> Iterator[_Series]:
        """Propose plain slabs, and unless one of those will do, slabs of tiles without and with a spill."""
        parts = [self.shape, *thinner(self.shape)]
        yield (self._priced(self.shape if self.in_one_slab else part, part) for part in parts)
        if self._best.memory <= self.budget // 2 and self._best.work <= _ACCEPTABLE_REPEATS * self._uncut.work:
            return
        for spills, slab in product((False, True), [self.shape] if self.in_one_slab else parts):
            if count_of(self.shape, slab) <= self._most_regions:
                yield (self._priced(slab, tile, spills) for tile in (slab, *squarer(slab)))

    def _series_for_store(self) -> Iterator[_Series]:
        """Propose blocks of chunks, and while the best of them takes much memory, a layer and then spills."""
        blocks = dict.fromkeys([*self._blocks(evenly=False), *self._blocks(evenly=True)])
        yield from (self._in_tiles(block, _TILES_OF_A_BLOCK) for block in blocks)
        if self._best.memory > min(self._ample, self.budget) and len(self.chunk) > 2:
            # The input may be read in whole planes. It can take less to hold a layer of the result than those under it.
            yield self._in_tiles(self._layer, [min(count, self.chunk[-3]) for count in _TILES_OF_A_LAYER])
        if self._best.memory > self.budget:
            yield from (self._in_tiles(block, _TILES_OF_A_BLOCK, spills=True) for block in blocks)

    @property
    def _layer(self) -> Shape:
        """Whole planes, one chunk deep."""
        return (*self.chunk[:-2], *self.shape[-2:])

    def _blocks(self, evenly: bool) -> Iterator[Shape]:
        """Yield ever larger blocks, doubling the last axis that can grow, or else the shortest across their path."""
        block = self.chunk
        yield block
        while axes := _cut_axes(self.shape, block):
            axis = min(reversed(axes[-3:-1] or axes), key=block.__getitem__) if evenly else axes[-1]
            block = _with_length(block, axis, min(2 * block[axis], self.shape[axis]))
            if math.prod(block) * self.itemsize > _LARGEST_BLOCK_BYTES or count_of(block, self.chunk) > _MOST_CHUNKS:
                return
            yield block

    def _in_tiles(self, block: Shape, counts: Iterable[int], spills: bool = False) -> _Series:
        """Cut a block into so many tiles, along the axis that blocks move on, so that a source's cache serves both."""
        for count in counts:
            if block in (self.shape, self._layer):
                axis = next((axis for axis, length in enumerate(block) if length >= count), 0)
            else:
                axis = moving_axis(self.shape, block)
            yield self._priced(block, _with_length(block, axis, -(-block[axis] // count)), spills)


def _cut_axes(shape: Shape, extent: Shape) -> list[int]:
    """Return the axes along which regions of `extent` do not span `shape`."""
    return [axis for axis, length in enumerate(shape) if extent[axis] < length]


def moving_axis(shape: Shape, extent: Shape) -> int:
    """Return the axis along which one region of `extent` follows another."""
    return max(_cut_axes(shape, extent), default=0)


def _with_length(extent: Shape, axis: int, length: int) -> Shape:
    return (*extent[:axis], length, *extent[axis + 1 :])


def thinner(extent: Shape) -> Iterator[Shape]:
    """Halve the slowest axis again and again, and then the next, which keeps the parts in C order."""
    for axis, length in enumerate(extent):
        while length > 1:
            length = -(-length // 2)
            yield (1,) * axis + (length, *extent[axis + 1 :])


def squarer(extent: Shape) -> Iterator[Shape]:
    """Halve the longest axis again and again."""
    while (longest := max(extent)) > 1:
        extent = _with_length(extent, extent.index(longest), -(-longest // 2))
        yield extent
