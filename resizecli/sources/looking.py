"""Decoding samples once for several readers: for a look before the job, and for each of the job's outputs."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from operator import itemgetter

from resizecli.arrays import Array, Region, Shape, count_of, cut, whole
from resizecli.messages import Note
from resizecli.sources.planner import Cost, Demand, squarer, thinner
from resizecli.sources.source import Reader, Resources, Source
from resizecli.sources.stored import CHUNK_BYTES, InMemory, Streamed

_SMALLEST_BLOCK = 1 << 16  # samples


class Slot(Source):
    """Passes on the samples that it holds. If a look has had to decode them all, the next reader gets those."""

    def __init__(self, base: Source) -> None:
        super().__init__(base.shape, base.dtype)
        self.hold(base)

    def hold(self, base: Source) -> None:
        """Take other samples of the same shape and type, so that whatever reads this one now reads those."""
        self._base, self.copy_of, self.is_turned = base, base, base.is_turned
        self._decoded: tuple[Array, list[Note]] | None = None

    def release(self) -> None:
        self._decoded = None

    def cost(self, demand: Demand) -> Cost:
        return self._base.cost(demand)

    def for_looking(self, resources: Resources) -> Source:
        """Return the samples, in memory if any reader of them would decode and hold them all."""
        if self._decoded:
            return InMemory(self._decoded[0])
        least, whole_work = self.cost(Demand((1,) * len(self.shape))), self.cost(Demand(self.shape)).work
        if least.work < whole_work or least.memory + CHUNK_BYTES < self.nbytes:
            return self._base
        notes: list[Note] = []
        demand = Demand(self.shape, threads=resources.threads)
        with self._base.open(demand, resources._replace(note=notes.append)) as read:
            samples = read(whole(self.shape))
        self._decoded = samples, notes
        return InMemory(samples)

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        decoded, self._decoded = self._decoded, None
        if decoded is None:
            return self._base.reader(demand, resources, cleanup)
        for note in decoded[1]:
            resources.note(note)
        return InMemory(decoded[0]).reader(demand, resources, cleanup)


def least_memory(source: Source) -> int:
    """Return what it takes to read any sample at all."""
    return source.cost(Demand((1,) * len(source.shape))).memory


def blocks(source: Source, resources: Resources, extent: Shape | None = None) -> Iterator[Array]:
    """Yield all the samples, in blocks of an `extent` that by default depends on neither the memory nor the threads."""
    return map(itemgetter(1), regions(source, resources, extent))


def regions(source: Source, resources: Resources, extent: Shape | None = None) -> Iterator[tuple[Region, Array]]:
    """Yield each of the `blocks` with its place."""
    demand = (Demand(extent) if extent else _cheapest_demand(source))._replace(threads=resources.threads)
    with source.open(demand, Resources(resources.threads, resources.memory)) as read:
        for region in cut(whole(source.shape), demand.extent):
            yield region, read(region)


def _cheapest_demand(source: Source) -> Demand:
    """Choose among slabs and cubes that take little more memory than the least."""
    if source.nbytes <= CHUNK_BYTES:
        return Demand(source.shape)
    rounded = tuple(1 << (length - 1).bit_length() for length in source.shape)  # Chunks are mostly powers of two.
    costs: dict[Demand, Cost] = {}
    for halves, in_order in ((thinner(rounded), True), (squarer(rounded), False)):
        for half in halves:
            extent = tuple(map(min, half, source.shape))
            if source.bytes_in(extent) <= CHUNK_BYTES or not in_order:
                demand = Demand(extent, count_of(source.shape, extent), in_order)
                costs.setdefault(demand, source.cost(demand))
            if costs and math.prod(extent) <= _SMALLEST_BLOCK:
                break
    allowed = 2 * min(cost.memory for cost in costs.values()) + CHUNK_BYTES
    return min((demand for demand, cost in costs.items() if cost.memory <= allowed), key=lambda each: costs[each].work)


class Shared(Source):
    """Holds all of `base` from the first time that it is read until it is released.

    The samples are kept in memory if they take at most half of the budget in `resources`, and otherwise in a
    temporary file. Readers take turns, and each hears the notes that turned up in decoding.
    """

    def __init__(self, base: Source, resources: Resources) -> None:
        super().__init__(base.shape, base.dtype)
        self._base, self._cleanup, self.copy_of = base, ExitStack(), base
        self.is_turned = base.is_turned
        self._notes: list[Note] = []
        self._resources = resources._replace(memory=resources.memory // 2, note=self._notes.append)
        self._in_memory = base.plan(self._resources, in_one_slab=True).memory <= self._resources.memory
        self._loading = base.plan(self._resources, self._in_memory).memory
        self._stream = Streamed(self.shape, self.dtype, lambda _: base.chunks(self._resources))
        self._read: Reader | None = None

    def cost(self, demand: Demand) -> Cost:
        if self._in_memory:
            return Cost(self._loading, 0)
        memory, work = self._stream.cost(demand._replace(spills=True))
        return Cost(max(self._loading, memory), work)  # loading ends before any region is made

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        if self._read is None:
            held = InMemory(self._base.read(self._resources, demand.takes_views)) if self._in_memory else self._stream
            self._read = held.reader(demand._replace(spills=True), self._resources, self._cleanup)
        for note in self._notes:
            resources.note(note)
        return self._read

    def release(self) -> None:
        self._read = None
        self._notes.clear()
        self._cleanup.close()
