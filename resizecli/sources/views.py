"""Sources that show another source in a different way: rearranged, cropped, or changed value by value."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array, DType, Region, Shape, extent_of, index_of, whole
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Reader, Resources, Source


class View(Source):
    """A source that makes each of its regions from one region of `base`."""

    def __init__(self, base: Source, shape: Shape, dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.base = base

    @abstractmethod
    def _base_demand(self, demand: Demand) -> Demand: ...

    @abstractmethod
    def _memory(self, extent: Shape) -> int: ...

    @abstractmethod
    def _read(self, read_base: Reader, region: Region) -> Array: ...

    def cost(self, demand: Demand) -> Cost:
        memory, work = self.base.cost(self._base_demand(demand))
        return Cost(memory + self._memory(demand.extent), work + demand.regions * self.bytes_in(demand.extent))

    @contextmanager
    def open(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        with self.base.open(self._base_demand(demand), resources) as read_base:
            yield lambda region: self._read(read_base, region)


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

    def _base_demand(self, demand: Demand) -> Demand:
        parts = {axis: demand.extent[place] for axis, place in self._places.items()}
        cut_axes = [axis for axis, part in parts.items() if part < self.base.shape[axis]]
        in_order = demand.in_order and cut_axes == sorted(cut_axes) and not set(cut_axes) & set(self._reversed)
        extent = tuple(parts.get(axis, 1) for axis in range(len(self.base.shape)))
        return demand._replace(extent=extent, in_order=in_order)

    def _memory(self, extent: Shape) -> int:
        return self.bytes_in(extent) if self._moves else 0

    def _read(self, read_base: Reader, region: Region) -> Array:
        spans = list(whole(self.base.shape))
        for axis, place in self._places.items():
            span, length = region[place], self.base.shape[axis]
            spans[axis] = range(length - span.stop, length - span.start) if axis in self._reversed else span
        samples = read_base(tuple(spans))
        if self._moves:
            order = [axis for axis in range(samples.ndim) if axis not in self._places] + list(self._places)
            if order[-1] == samples.ndim - 1 not in self._reversed and samples.strides[-1] == samples.itemsize:
                # NumPy moves whole pixels several times faster than their samples one by one.
                samples = samples.view(f"V{samples.shape[-1] * samples.itemsize}")
            samples = np.ascontiguousarray(np.flip(samples, self._reversed).transpose(order)).view(self.dtype)
        return samples.reshape(extent_of(region))


class Cropped(View):
    """One region of `base`."""

    def __init__(self, base: Source, region: Region) -> None:
        super().__init__(base, extent_of(region), base.dtype)
        self._region = region

    def _base_demand(self, demand: Demand) -> Demand:
        return demand

    def _memory(self, extent: Shape) -> int:
        return 0 if self.shape[1:] == self.base.shape[1:] else self.bytes_in(extent)  # its user makes it contiguous

    def _read(self, read_base: Reader, region: Region) -> Array:
        return read_base(tuple(own[part] for own, part in zip(self._region, index_of(region), strict=True)))


class Mapped(View):
    """A function of each value of `base`, or of each pixel.

    With `channels`, the function takes all that lies beyond the first `rank` axes, and gives `channels` in its
    place. `working_bytes` is what it holds for each value that it is given.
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
    ) -> None:
        self._rank = len(base.shape) if rank is None else rank
        super().__init__(base, base.shape[: self._rank] + channels, np.dtype(dtype))
        self._function, self._working_bytes = function, working_bytes

    def _base_demand(self, demand: Demand) -> Demand:
        return demand._replace(extent=demand.extent[: self._rank] + self.base.shape[self._rank :])

    def _memory(self, extent: Shape) -> int:
        given, made = (math.prod(extent[: self._rank] + shape[self._rank :]) for shape in (self.base.shape, self.shape))
        return given * self._working_bytes + made * self.dtype.itemsize

    def _read(self, read_base: Reader, region: Region) -> Array:
        grid = region[: self._rank]
        result = np.asarray(self._function(read_base(grid + whole(self.base.shape[self._rank :]))), self.dtype)
        pixels = grid + whole(self.shape[self._rank :])
        return result.reshape(extent_of(pixels))[index_of(region, pixels)]
