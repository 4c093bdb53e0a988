"""The source that a resize gives: each of its regions asks the input for the region that it needs.

Facts about the whole input, such as its range, are gathered region by region before any of the result is made.

A region that decided for itself would make the bytes depend on the cutting.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import accumulate, chain, pairwise, product

import numpy as np

from resizecli import threads
from resizecli.arrays import Array, Region, Shape, Turn, cut, extremes, index_of, range_of, whole
from resizecli.backends.cpu import native
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Marker
from resizecli.resample.resampler import Inputs, Resampler
from resizecli.resample.values import Ranges, ValueSteps
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import UNLIMITED, Reader, Resources, Source

Rule = Callable[[ValueSteps, "Statistics"], ValueSteps]  # completes the value steps with what only the samples tell
Watcher = Callable[["Statistics"], AbstractContextManager[Callable[[Array], None]]]  # sees each region of a result

_SLOW_TO_READ = 4 << 20  # bytes
_TURNED_COPY_WORK = 3  # for each byte, beside 1 for filtering it


class Resampled(Source):
    """`base` through a resampler and some value steps, which `rules` complete in turn at each reading.

    `costliest` is the most that the rules can make of the steps.
    """

    def __init__(
        self,
        base: Source,
        resampler: Resampler,
        steps: ValueSteps,
        rules: Sequence[Rule] = (),
        costliest: ValueSteps | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        super().__init__(resampler.output_shape(base.shape), steps.dst)
        self._base, self._resampler, self._steps, self._rules, self._watcher = base, resampler, steps, rules, watcher
        self._costliest = costliest or steps
        self._rank = len(self.shape) - self._costliest.needs_whole_pixels  # the axes that regions may cut
        self._channels = whole(self.shape[self._rank :])
        # Where the result is the smaller, it is turned in place of the input.
        self._takes_views = base.is_turned and resampler.follows_memory and self.nbytes <= base.nbytes
        self._base_demands: dict[Demand, Demand] = {}

    def _whole_pixels(self, extent: Shape) -> Shape:
        return extent[: self._rank] + self.shape[self._rank :]

    def _base_demand(self, demand: Demand) -> Demand:
        if known := self._base_demands.get(demand):
            return known
        extent = self._whole_pixels(demand.extent)
        known = self._base_demands[demand] = demand._replace(
            extent=self._resampler.input_extent(self._base.shape, extent),
            in_order=demand.in_order and self._resampler.reads_in_order(self._base.shape, extent),
            takes_views=self._takes_views,
        )
        return known

    def cost(self, demand: Demand) -> Cost:
        extent, needed = self._whole_pixels(demand.extent), self._base_demand(demand)
        memory, work = self._base.cost(needed)
        inputs, outputs = self._base.bytes_in(needed.extent), self.bytes_in(extent)
        memory += outputs + self._resampler.memory(self._base.shape, extent, self._costliest, demand.threads)
        if self._resampler.balances:
            from resizecli.backends.cpu.windows import poll_memory

            memory += poll_memory(extent, demand.threads)
        if self._takes_views:  # A part of a turned input is seldom one piece of memory, and so is copied.
            memory, work = memory + outputs, work + _TURNED_COPY_WORK * demand.regions * inputs * (demand.regions > 1)
        wraps = self._resampler.method.padding == "wrap" and needed.extent != self._base.shape
        if wraps or not _is_contiguous(needed.extent, self._base.shape):
            memory += inputs
        return Cost(memory, work + demand.regions * (inputs + outputs))

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        resampler, shape, steps = self._resampler, self._base.shape, self._steps
        needed = self._base_demand(demand)
        if resources.threads > 1 and self._base.nbytes > _SLOW_TO_READ and not native.is_in_use():
            threads.start(native.prepare)
        without_facts = resources if resources.facts is None else resources._replace(facts=None)
        read_base = self._base.reader(needed, without_facts, cleanup)
        marker = steps.nodata and steps.nodata.marker
        statistics = Statistics(lambda: map(read_base, cut(whole(shape), needed.extent)), marker, resources)
        for rule in self._rules:
            steps = rule(steps, statistics)
        if (axes := resampler.range_axes(len(shape))) is not None and steps.src.kind not in "bc":
            steps = steps._replace(ranges=statistics.ranges_along(axes, shape, needed.extent).within(steps.ranges))
        if resampler.method.keeps_volumes and resampler.balances and steps.src.kind != "c":
            from resizecli.steps.balance import balance_of

            extent, read_inputs = self._whole_pixels(demand.extent), partial(gather, read_base)
            balance = balance_of(resampler, shape, steps, read_inputs, extent, statistics.facts, resources)
            steps = steps._replace(balance=balance)
        watch = cleanup.enter_context(self._watcher(statistics)) if self._watcher else None

        def read(region: Region) -> Array:
            pixels = region[: self._rank] + self._channels
            work = resampler.work_for(shape, pixels, steps)
            result = run(work.chain, gather(read_base, work.inputs), resources.threads)
            if watch:
                watch(result)
            if self._takes_views:
                from resizecli.backends.cpu.turning import contiguous

                result = contiguous(result, resources.threads)
            return result if region == pixels else result[index_of(region, pixels)]

        return read


def gather(read: Reader, inputs: Inputs) -> Array:
    """Read some ranges along each axis, and lay them end to end."""
    if max(map(len, inputs)) == 1:
        return read(tuple(chain(*inputs)))
    edges = [[0, *accumulate(map(len, spans))] for spans in inputs]
    places = product(*([slice(*ends) for ends in pairwise(axis)] for axis in edges))
    joined = None
    for region, place in zip(product(*inputs), places, strict=True):
        part = read(region)
        if joined is None:
            joined = np.empty([axis[-1] for axis in edges], part.dtype)
        if hasattr(part, "mask"):  # the image has a validity mask
            joined = np.ma.asarray(joined)
        joined[place] = part
    assert joined is not None
    return joined


def _is_contiguous(extent: Shape, shape: Shape) -> bool:
    """Return whether a region of `extent` is one piece of memory in an array of `shape`."""
    last_cut = max((axis for axis, length in enumerate(shape) if extent[axis] < length), default=0)
    return math.prod(extent[:last_cut]) == 1


def _fact(find: Callable[["Statistics"], Array]) -> property:
    """Make a property that keeps what a method finds in `facts`, under its name."""

    def known(self: "Statistics") -> Array:
        if find.__name__ not in self.facts:
            self.facts[find.__name__] = find(self)
        return self.facts[find.__name__]

    return property(known)


class Statistics:
    """Each fact costs a pass over the samples, and only when it is asked for and is not among `facts` already.

    Samples that are the `marker` count for nothing.
    """

    def __init__(
        self, regions: Callable[[], Iterator[Array]], marker: Marker | None = None, resources: Resources = UNLIMITED
    ) -> None:
        self._regions, self._marker = regions, marker
        self.facts = {} if resources.facts is None else resources.facts
        self.note = resources.note  # tells the user what follows from a fact

    def _real_regions(self) -> Iterator[Array]:
        """Yield the samples, with NaN for the marker."""
        for samples in self._regions():
            yield np.where(self._marker.found_in(samples), np.nan, samples) if self._marker else samples

    @_fact
    def range(self) -> Array:
        """The least and the greatest value, passing over NaN."""
        return range_of(np.array([range_of(samples) for samples in self._real_regions()]))

    @_fact
    def finite_range(self) -> Array:
        """The least and the greatest finite value, or zeros if there is none."""
        finite = (part[np.isfinite(part)] if part.dtype.kind == "f" else part for part in self._real_regions())
        ends = [range_of(samples) for samples in finite if samples.size]
        return range_of(np.array(ends) if ends else np.zeros(1))

    @_fact
    def ranges_with_alpha(self) -> Array:
        """The range of the colours and the range of alpha, which is the last channel."""
        ends = np.array([extremes(pixels, range(pixels.ndim - 1)) for pixels in self._real_regions()])
        return np.array([range_of(ends[..., :-1]), range_of(ends[..., -1])])

    def ranges_along(self, axes: tuple[int, ...], shape: Shape, extent: Shape) -> Ranges:
        """Return the ranges along some axes of an image of `shape`, whose regions have this `extent`."""
        if "ranges_along" not in self.facts:
            found = Ranges.along(axes, shape, zip(cut(whole(shape), extent), self._real_regions(), strict=True))
            self.facts["ranges_along"] = np.array([found.low, found.high])
        return Ranges(*self.facts["ranges_along"])

    @_fact
    def is_opaque(self) -> Array:
        return np.array(all(map(_is_opaque, self._regions())))

    @_fact
    def labels(self) -> Array:
        """The values that occur. NaN is no label."""
        found = np.unique(np.concatenate([distinct(samples) for samples in self._regions()]))
        found = found[found == found]
        return np.asarray(found[~self._marker.found_in(found)] if self._marker else found)


def distinct(labels: Array) -> Array:
    flat = labels.ravel(order="K")
    changes = flat[1:][np.flatnonzero(flat[1:] != flat[:-1])]  # The starts of runs are far fewer to sort.
    return np.unique(np.concatenate([flat[:1], changes]))


def _is_opaque(pixels: Array) -> bool:
    if pixels.dtype.kind != "u" or pixels[..., ::16, ::16, -1].min() < np.iinfo(pixels.dtype).max:
        return False
    pixels = Turn.of(pixels, pixels.ndim - 1).undone(pixels)
    if pixels.flags.c_contiguous and pixels.shape[-1] in (2, 4) and pixels.itemsize <= 2:
        # Taking whole pixels at a time is a vector loop.
        packed = pixels.view(f"u{pixels.shape[-1] * pixels.itemsize}").reshape(-1)
        pixels = np.bitwise_and.reduce(packed, keepdims=True).view(pixels.dtype)
    return bool(pixels[..., -1].min() == np.iinfo(pixels.dtype).max)
