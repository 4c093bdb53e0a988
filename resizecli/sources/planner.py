"""Choosing how to cut a result into regions, so that it is made quickly and within the memory budget.

A result is handed over in slabs, which follow one another in C order. A slab is made as one region where that is
cheap, and is otherwise put together from smaller tiles. The planner asks the source what each cutting would cost.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from resizecli.arrays import Shape, count_of

_SMALL_BYTES = 16 << 20  # a job that takes less is not worth cutting
_REGION_WORK = 2 << 20  # setting up a region takes about as long as filtering so many bytes
_LEAST_REGION_WORK = 16 << 10
_LARGE_WORK = 1 << 30  # any larger job weighs memory as this one does, so that memory does not grow with the job
_CROWDING_REPEATS = 16  # the budget's second half, kept for other jobs and the compiler, is worth so many times the job
_PATIENCE = 3  # halvings without a gain before the search ends
_ACCEPTABLE_REPEATS = 2  # how many times the least work plain slabs may take before tiles are tried


class Demand(NamedTuple):
    """How a source will be read."""

    extent: Shape  # no region is larger along any axis
    regions: int = 1
    in_order: bool = True  # they move forward through the source, in C order
    threads: int = 1
    spills: bool = False  # stored samples are first copied to a temporary file, which suits these regions


class Cost(NamedTuple):
    memory: int  # bytes held at once, with the region that is returned
    work: float  # bytes handled, over all regions


class Cutting(NamedTuple):
    slab: Shape
    demand: Demand
    memory: int
    work: float


def plan_cutting(
    shape: Shape, itemsize: int, cost: Callable[[Demand], Cost], budget: int, threads: int, in_one_slab: bool
) -> Cutting:
    """Return the best cutting within `budget`, or the one that needs the least memory if none fits."""

    def priced(slab: Shape, tile: Shape, spills: bool = False) -> Cutting:
        slabs = count_of(shape, slab)
        demand = Demand(tile, slabs * count_of(slab, tile), True, threads, spills)
        memory, work = cost(demand)
        # While one slab is put together, the writer has the one before it and perhaps a copy of that.
        held = (tile != slab) + 2 * (slabs > 1)
        return Cutting(slab, demand, memory + held * math.prod(slab) * itemsize, work + demand.regions * _REGION_WORK)

    def rank(cutting: Cutting) -> tuple[int, float]:
        crowding = max(0, 2 * cutting.memory / max(budget, 1) - 1)
        holding = cutting.memory * max(1, uncut.work / _LARGE_WORK)  # fresh pages are slow, and leave less to overlap
        effort = cutting.work + holding + _CROWDING_REPEATS * crowding * uncut.work
        return max(cutting.memory, budget), effort

    def best_of(cuttings: Iterable[Cutting], best: Cutting) -> Cutting:
        since_best = 0
        for cutting in cuttings:
            if cutting.demand.regions > most_regions or (since_best == _PATIENCE and best.memory <= budget // 2):
                break
            best, since_best = (cutting, 0) if rank(cutting) < rank(best) else (best, since_best + 1)
        return best

    uncut = priced(shape, shape)
    if uncut.memory <= min(_SMALL_BYTES, budget):
        return uncut
    most_regions = 64 + uncut.work / _LEAST_REGION_WORK
    best = best_of((priced(shape if in_one_slab else part, part) for part in thinner(shape)), uncut)
    if best.memory <= budget // 2 and best.work <= _ACCEPTABLE_REPEATS * uncut.work:
        return best
    found = [best]
    for spills in (False, True):
        for slab in [shape] if in_one_slab else [shape, *thinner(shape)]:
            first = priced(slab, slab, spills)
            if first.demand.regions > most_regions:
                break
            found.append(best_of((priced(slab, tile, spills) for tile in squarer(slab)), first))
    return min(found, key=rank)


def thinner(extent: Shape) -> Iterator[Shape]:
    """Halve the slowest axis again and again, and then the next, which keeps the parts in C order."""
    for axis, length in enumerate(extent):
        while length > 1:
            length = -(-length // 2)
            yield (1,) * axis + (length, *extent[axis + 1 :])


def squarer(extent: Shape) -> Iterator[Shape]:
    """Halve the longest axis again and again."""
    while (longest := max(extent)) > 1:
        axis = extent.index(longest)
        extent = (*extent[:axis], -(-longest // 2), *extent[axis + 1 :])
        yield extent
