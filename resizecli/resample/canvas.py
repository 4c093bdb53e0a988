"""Another resampler's result, cropped or padded to a canvas. Only the part that shows is computed."""

import math

import numpy as np

from resizecli.arrays import Region, Shape, overlap
from resizecli.backends.stages import Chain, Fill, Pad, Stage
from resizecli.resample.resampler import Resampler, Work
from resizecli.resample.values import ValueSteps


class OnCanvas(Resampler):
    """`spans` has, for an axis, the outputs of `inner` that the canvas covers. It may reach past them."""

    def __init__(self, inner: Resampler, spans: dict[int, range]) -> None:
        self.inner, self.spans = inner, spans
        self.method, self.axes, self.voting_axes = inner.method, inner.axes, inner.voting_axes
        self.coarsest_step, self.inputs_per_output = inner.coarsest_step, inner.inputs_per_output
        self.follows_memory = inner.follows_memory
        self.output_lengths = inner.output_lengths | {axis: len(span) for axis, span in spans.items()}

    @property
    def copies(self) -> bool:
        return self.inner.copies

    def visible_part(self, shape: Shape) -> tuple[Resampler, Region]:
        inner, region = self.inner.visible_part(shape)
        return inner, overlap(region, tuple(self.spans.get(axis, span) for axis, span in enumerate(region)))

    def range_axes(self, rank: int) -> tuple[int, ...] | None:
        return self.inner.range_axes(rank)

    def work_for(self, shape: Shape, region: Region, values: ValueSteps) -> Work:
        shown, widths, all_outside = [], [], False
        for axis, (span, length) in enumerate(zip(region, self.inner.output_shape(shape), strict=True)):
            wanted = self.spans[axis][span.start : span.stop] if axis in self.spans else span
            # A region that lies wholly outside still takes the nearest edge, to repeat or to fill over.
            start = min(max(wanted.start, 0), length - 1)
            shown.append(range(start, max(min(wanted.stop, length), start + 1)))
            before = min(max(start - wanted.start, 0), len(wanted) - len(shown[-1]))
            widths.append((before, len(wanted) - len(shown[-1]) - before))
            all_outside |= start not in wanted
        work = self.inner.work_for(shape, tuple(shown), values)
        stages: list[Stage] = []
        if any(map(sum, widths)):
            stages.append(Pad(tuple(widths), values.fill))
        if all_outside and values.fill is not None:
            stages.append(Fill({0: np.ones(len(region[0]), bool)}, values.fill))
        return Work(work.inputs, Chain([work.chain, *stages])) if stages else work

    def _inner_extent(self, shape: Shape, extent: Shape) -> Shape:
        return tuple(map(min, extent, self.inner.output_shape(shape)))

    def input_extent(self, shape: Shape, extent: Shape) -> Shape:
        return self.inner.input_extent(shape, self._inner_extent(shape, extent))

    def reads_in_order(self, shape: Shape, extent: Shape) -> bool:
        # Padding asks for the first or last output again, which goes back if axes further in are cut too.
        inner, outer = self._inner_extent(shape, extent), self.output_shape(shape)
        is_cut = [part < length for part, length in zip(extent, outer, strict=True)]
        needed = self.inner.input_extent(shape, inner)
        repeats = any(is_cut[axis] and needed[axis] == 1 and any(is_cut[axis + 1 :]) for axis in self.spans)
        return not repeats and self.inner.reads_in_order(shape, inner)

    def memory(self, shape: Shape, extent: Shape, values: ValueSteps, threads: int) -> int:
        inner = self._inner_extent(shape, extent)
        return self.inner.memory(shape, inner, values, threads) + math.prod(inner) * values.dst.itemsize
