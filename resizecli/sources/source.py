"""An array that is not read until a region of it is needed, and the views that show one in another way."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array, DType, Region, Shape, Turn, cut, extent_of, index_of, whole
from resizecli.messages import Listener
from resizecli.sources.planner import Cost, Cutting, CuttingSearch, Demand
from resizecli.threads import for_each, read_ahead

# Returns a region's samples in native byte order. The array may be a view of a cache, so it must not be changed.
Reader = Callable[[Region], Array]


def ignore(_: object) -> None:
    pass


class Resources(NamedTuple):
    """What reading may use, and whom it tells of what it finds."""

    threads: int = 1
    memory: int = 1 << 62
    note: Listener = ignore
    advance: Callable[[float], object] = ignore  # hears of each further share of a result that is done
    facts: dict[str, Array] | None = None  # about the whole image, shared by readers that each make a part of a result


USUAL_PIECE = 1 << 17  # values
UNLIMITED = Resources()
UNSEEN = "unseen"  # the fact that lists the labels which no finished region has


class Source(ABC):
    """A shape and type known from headers, and a way to get any region of the values."""

    copy_of: "Source | None" = None  # set if this source only passes on the samples of that one
    is_turned = False  # it gives a reader that takes views its samples in another order than C's
    _planned: tuple[object, Cutting] | None = None

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    @abstractmethod
    def cost(self, demand: Demand) -> Cost:
        """Estimate what meeting `demand` takes, without reading anything."""

    @abstractmethod
    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        """Start reading, and leave to `cleanup` what must happen at the end. The source itself keeps nothing of it."""

    @contextmanager
    def open(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        """Start reading. Leaving the block without an error checks whatever the file can only tell at its end."""
        with ExitStack() as cleanup:
            yield self.reader(demand, resources, cleanup)

    @property
    def original(self) -> "Source":
        """The first source that had these very samples."""
        return self.copy_of.original if self.copy_of else self

    def bytes_in(self, extent: Shape) -> int:
        return math.prod(extent) * self.dtype.itemsize

    def plan(self, resources: Resources, in_one_slab: bool = False, chunk: Shape = ()) -> Cutting:
        """Return the best cutting for a writer that takes one slab, or whole chunks, or else any slabs in order."""
        limits = resources.memory, resources.threads, in_one_slab, chunk
        if self._planned is None or self._planned[0] != limits:  # a job asks when it is checked, and again when it runs
            self._planned = limits, CuttingSearch(self.shape, self.dtype.itemsize, self.cost, *limits).search()
        return self._planned[1]

    def read(self, resources: Resources = UNLIMITED, takes_views: bool = False) -> Array:
        """Return all the samples as one array."""
        cutting = self.plan(resources, in_one_slab=True)
        demand = cutting.demand._replace(takes_views=True) if takes_views else cutting.demand
        with ExitStack() as cleanup:
            return self._slab(self.reader(demand, resources, cleanup), whole(self.shape), cutting, resources)

    def slabs(self, resources: Resources = UNLIMITED) -> Iterator[tuple[Region, Array]]:
        """Yield regions whose values follow one another in C order. Run it to its end, where files are checked."""
        cutting = self.plan(resources, in_one_slab=False)
        with self.open(cutting.demand, resources) as read:
            regions = cut(whole(self.shape), cutting.slab)
            slabs = ((region, self._slab(read, region, cutting, resources)) for region in regions)
            yield from read_ahead(slabs, 1 if cutting.slab == self.shape else resources.threads)

    def chunks(self, resources: Resources = UNLIMITED) -> Iterator[Array]:
        """Yield the samples of each slab."""
        return (samples for _, samples in self.slabs(resources))

    def pieces(self, shape: Shape, resources: Resources = UNLIMITED) -> Iterator[Array]:
        """Yield the values in C order as arrays of `shape`, such as planes."""
        return regrouped(self.chunks(resources), repeat(shape))

    def _slab(self, read: Reader, region: Region, cutting: Cutting, resources: Resources) -> Array:
        tile = cutting.demand.extent
        slab = read(region) if tile == cutting.slab else from_tiles(read, region, tile, self.dtype)
        if cutting.slab != self.shape:
            resources.advance(slab.nbytes / self.nbytes)
        return slab


def from_tiles(read: Reader, region: Region, tile: Shape, dtype: DType) -> Array:
    """Return a new array of a region's samples, which are read in parts of at most `tile`."""
    samples = np.empty(extent_of(region), dtype)
    for part in cut(region, tile):
        samples[index_of(part, region)] = read(part)
    return samples


def regrouped(chunks: Iterable[Array], shapes: Iterator[Shape]) -> Iterator[Array]:
    """Yield the values of `chunks`, in order, as one array for each of `shapes`."""
    filled = 0
    for chunk in chunks:
        flat = chunk.reshape(-1)
        while flat.size:
            if not filled:
                shape = next(shapes)
                size = math.prod(shape)
                piece = flat[:size] if flat.size >= size else np.empty(size, flat.dtype)
            count = min(size - filled, flat.size)
            if count < size:
                piece[filled : filled + count] = flat[:count]
            flat, filled = flat[count:], (filled + count) % size
            if not filled:
                yield piece.reshape(shape)


class View(Source):
    """A source that makes each of its regions from one region of `base`."""

    def __init__(self, base: Source, shape: Shape, dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.base, self.is_turned = base, base.is_turned

    def _base_demand(self, demand: Demand) -> Demand:
        return demand

    @abstractmethod
    def _memory(self, demand: Demand) -> int: ...

    @abstractmethod
    def _read(self, read_base: Reader, threads: int, region: Region) -> Array: ...

    def cost(self, demand: Demand) -> Cost:
        memory, work = self.base.cost(self._base_demand(demand))
        return Cost(memory + self._memory(demand), work + demand.regions * self.bytes_in(demand.extent))

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        return partial(self._read, self.base.reader(self._base_demand(demand), resources, cleanup), resources.threads)


class Rearranged(View):
    """`base` with its axes reordered and reversed.

    `order` names the base's axis for each new one, or None for a new axis of length 1. Axes that it leaves out must
    have the length 1. `reversed_axes` are axes of the base.
    """

    def __init__(self, base: Source, order: Sequence[int | None], reversed_axes: Collection[int] = ()) -> None:
        super().__init__(base, tuple(1 if axis is None else base.shape[axis] for axis in order), base.dtype)
        self._places = {axis: place for place, axis in enumerate(order) if axis is not None and base.shape[axis] > 1}
        self._reversed = tuple(axis for axis in reversed_axes if axis in self._places)
        self._moves = bool(self._reversed) or list(self._places) != sorted(self._places)
        self.is_turned |= self._moves

    def _base_demand(self, demand: Demand) -> Demand:
        parts = {axis: demand.extent[place] for axis, place in self._places.items()}
        cut_axes = [axis for axis, part in parts.items() if part < self.base.shape[axis]]
        in_order = demand.in_order and cut_axes == sorted(cut_axes) and not set(cut_axes) & set(self._reversed)
        extent = tuple(parts.get(axis, 1) for axis in range(len(self.base.shape)))
        return demand._replace(extent=extent, in_order=in_order)

    def _memory(self, demand: Demand) -> int:
        is_only_viewed = demand.takes_views and demand.extent == self.shape
        return self.bytes_in(demand.extent) if self._moves and not is_only_viewed else 0

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        read = super().reader(demand, resources, cleanup)
        if demand.takes_views or not self._moves:
            return read
        from resizecli.backends.cpu.turning import contiguous

        return lambda region: contiguous(read(region), resources.threads)

    def _read(self, read_base: Reader, threads: int, region: Region) -> Array:
        spans = list(whole(self.base.shape))
        for axis, place in self._places.items():
            span, length = region[place], self.base.shape[axis]
            spans[axis] = range(length - span.stop, length - span.start) if axis in self._reversed else span
        samples = read_base(tuple(spans))
        if self._moves:
            order = [axis for axis in range(samples.ndim) if axis not in self._places] + list(self._places)
            samples = np.flip(samples, self._reversed).transpose(order)
        return samples.reshape(extent_of(region))


class Cropped(View):
    """One region of `base`."""

    def __init__(self, base: Source, region: Region) -> None:
        super().__init__(base, extent_of(region), base.dtype)
        self._region = region

    def _memory(self, demand: Demand) -> int:
        # Its user makes it contiguous.
        return 0 if self.shape[1:] == self.base.shape[1:] else self.bytes_in(demand.extent)

    def _read(self, read_base: Reader, threads: int, region: Region) -> Array:
        return read_base(tuple(own[part] for own, part in zip(self._region, index_of(region), strict=True)))


class Mapped(View):
    """A function of each value of `base`, or of each pixel. Threads give it pieces that stay in their caches.

    With `channels`, the function takes all that lies beyond the first `rank` axes, and gives `channels` in its
    place. `working_bytes` is what it holds for each value that it is given, and `piece` is how many those should be.
    """

    def __init__(
        self,
        base: Source,
        function: Callable[[Array], Array],
        dtype: DTypeLike,
        *,
        rank: int | None = None,
        channels: Shape = (),
        working_bytes: int = 16,
        piece: int = USUAL_PIECE,
    ) -> None:
        self._rank = len(base.shape) if rank is None else rank
        super().__init__(base, base.shape[: self._rank] + channels, np.dtype(dtype))
        self._function, self._working_bytes, self._piece = function, working_bytes, piece

    def _base_demand(self, demand: Demand) -> Demand:
        return demand._replace(extent=demand.extent[: self._rank] + self.base.shape[self._rank :])

    def _memory(self, demand: Demand) -> int:
        pixels = math.prod(demand.extent[: self._rank])
        given, made = (pixels * math.prod(shape[self._rank :]) for shape in (self.base.shape, self.shape))
        return min(given, demand.threads * self._piece) * self._working_bytes + made * self.dtype.itemsize

    def _read(self, read_base: Reader, threads: int, region: Region) -> Array:
        grid, channels = region[: self._rank], self.shape[self._rank :]
        samples = read_base(grid + whole(self.base.shape[self._rank :]))
        turn = Turn.of(samples, self._rank)
        stored = turn.undone(samples)
        lengths = stored.shape[: self._rank]
        result = np.empty(lengths + channels, self.dtype)

        def convert(part: Region) -> None:
            result[index_of(part)] = np.reshape(self._function(stored[index_of(part)]), extent_of(part) + channels)

        pixels = max(1, self._piece // math.prod(stored.shape[self._rank :]))
        for_each(convert, list(cut(whole(lengths), _even_pieces(lengths, pixels))), threads)
        return turn.redone(result)[index_of(region, grid + whole(channels))]


def _even_pieces(shape: Shape, most: int) -> Shape:
    """Return an extent of at most so many samples, which cuts `shape` into equal runs in C order."""
    extent: Shape = ()
    for length in reversed(shape):
        extent = (-(-length // -(-length // most)), *extent)
        most = max(1, most // length)
    return extent
