"""What the separable and the oblique resampler have in common: an output region asks for the inputs it needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array, Region, Shape, whole
from resizecli.backends.stages import Chain
from resizecli.messages import ResizeError
from resizecli.resample.convention import convention_named
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.values import Ranges, ValueSteps

SHRINKS_FROM = 1 + 1e-4  # inputs for each output; headers hold spacings as float32

# Votes and oblique grids take the product of their windows. So many taps in all take from seconds to minutes.
MUCH_WORK = 3e10
_MOST_TAPS_PER_SAMPLE = 100_000

_NEARLY_ALL = 0.9  # of an axis: taking all of it then costs less than copying out a part
_WITHOUT_OVERSHOOT = {*NEAREST, "linear", "box", "area", "gaussian"}

Inputs = tuple[tuple[range, ...], ...]  # for each axis, the ranges of the input to lay end to end


class Work(NamedTuple):
    """How to make one region of the output."""

    inputs: Inputs
    chain: Chain  # from that array to the region


class Coverage(NamedTuple):
    """How much of each input lies under some outputs. An input's weight is the product of those along each axis."""

    stretches: dict[int, list[tuple[range, int]]]  # for an axis, its inputs and their weights; other axes weigh 1
    per_output: float  # the weight that fills one output
    is_exact: bool  # otherwise it includes inputs that lie under no output

    def along(self, axis: int, inputs: range) -> Iterator[tuple[range, int]]:
        for span, weight in self.stretches.get(axis, [(inputs, 1)]):
            if shared := range(max(span.start, inputs.start), min(span.stop, inputs.stop)):
                yield shared, weight


class Resampler(ABC):
    """Plans the regions of one resize. `shape` is that of the input, and `extent` that of an output region."""

    method: Method
    axes: tuple[int, ...]  # those that are resized
    output_lengths: dict[int, int]  # by axis; the others keep their lengths
    voting_axes: tuple[int, ...]  # those along which labels vote
    coarsest_step: float  # how many inputs apart the outputs lie, along the axis that shrinks most
    inputs_per_output: float  # the volume of an output, in inputs
    follows_memory = False  # its stages work in the order of memory, and need no copy of a turned input

    @property
    @abstractmethod
    def copies(self) -> bool:
        """Whether every output is a copy of one input."""

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(map(self.output_lengths.get, range(len(shape)), shape))

    @abstractmethod
    def work_for(self, shape: Shape, region: Region, values: ValueSteps) -> Work: ...

    @property
    def balances(self) -> bool:
        """Whether it needs `ValueSteps.balance`. A turn or a shift wears thin labels away, as shrinking does."""
        if not self.method.keeps_volumes or self.copies:
            return False
        return self.coarsest_step > SHRINKS_FROM or self.inputs_per_output > 1 / SHRINKS_FROM**3

    def visible_part(self, shape: Shape) -> tuple["Resampler", Region]:
        """Return the resampler that computes outputs, and the box of them that is neither cropped off nor fill."""
        return self, whole(self.output_shape(shape))

    def coverage(self, shape: Shape, region: Region) -> Coverage:
        """Return what lies under the `visible_part`. Without a grid for each axis, all inputs count."""
        return Coverage({}, self.inputs_per_output, is_exact=False)

    def range_axes(self, rank: int) -> tuple[int, ...] | None:
        """Return the axes along which the input has one range that results are clipped to, or None for no clip."""
        method, clips = self.method, convention_named(self.method.match).clips_to_range_of
        if not clips or method.labels:
            return None
        stays_in_range = method.padding != "zero" and _WITHOUT_OVERSHOOT.issuperset(method.all_kernels)
        if stays_in_range or self.copies:
            return None
        if clips == "image":
            return tuple(range(rank))
        return tuple(axis for place, axis in enumerate(self.axes) if not self._picks_along(place))

    def ranges_in(self, region: Region, ranges: Ranges) -> Ranges:
        """Return the ranges of the inputs that each output of a region comes from."""
        for axis, span in enumerate(region):
            if ranges.low.shape[axis] > 1:
                ranges = Ranges(*(ends.take(self._origins(axis, span), axis) for ends in (ranges.low, ranges.high)))
        return ranges

    def _picks_along(self, place: int) -> bool:
        """Return whether each slice across `axes[place]` is made from one slice of the input."""
        return False

    def _origins(self, axis: int, outputs: range) -> Array:
        """Return the input that each output comes from, along an axis that is not filtered."""
        return np.array(outputs)

    def _with_rounding(self, values: ValueSteps) -> ValueSteps:
        """Return the steps with the convention's own way of making integers."""
        truncates = convention_named(self.method.match).truncates and values.dst.kind in "iu"
        if truncates and not (self.method.labels or values.encoding or (self.copies and values.src.kind != "f")):
            return values._replace(truncates=True)
        return values

    # The rest are estimates for the planner, which build no tables.

    @abstractmethod
    def input_extent(self, shape: Shape, extent: Shape) -> Shape:
        """Return the most input that a region can need."""

    @abstractmethod
    def reads_in_order(self, shape: Shape, extent: Shape) -> bool:
        """Return whether regions that are made in C order ask for their inputs in C order too."""

    @abstractmethod
    def memory(self, shape: Shape, extent: Shape, values: ValueSteps, threads: int) -> int:
        """Return about how many bytes making a region takes, beside its input and its result."""


def check_work(outputs: float, window: float, samples: int) -> None:
    """Refuse outputs that each visit a whole `window`, if that dwarfs the `samples` that are read and written."""
    if outputs * window > max(MUCH_WORK, _MOST_TAPS_PER_SAMPLE * samples):
        raise ResizeError(
            f"each of {outputs:,.0f} outputs would visit {window:,.0f} samples, which takes too long; "
            "use a narrower kernel or a smaller sigma"
        )


def inputs_to_take(needed: int, length: int) -> int:
    return length if needed > _NEARLY_ALL * length else needed


def gathered(indices: Array, length: int, wraps: bool) -> tuple[tuple[range, ...], Array]:
    """Return ranges that hold all of `indices`, and where each index lies once they are laid end to end."""
    start, stop = int(indices.min()), int(indices.max()) + 1
    if wraps and stop - start > 1:
        # A window that wraps round takes the two ends of the axis, and nothing between them.
        used = np.unique(indices)
        widest = int(np.diff(used).argmax())
        gap = range(int(used[widest]) + 1, int(used[widest + 1]))
        if len(gap) > length - stop + start:
            return (range(start, gap.start), range(gap.stop, stop)), indices - start - len(gap) * (indices >= gap.stop)
    if inputs_to_take(stop - start, length) == length:
        return (range(length),), indices
    return (range(start, stop),), indices - start
