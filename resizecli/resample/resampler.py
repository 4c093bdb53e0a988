"""What the separable and the oblique resampler have in common: an output region asks for the inputs it needs."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array, Region, Shape
from resizecli.backends.stages import Chain
from resizecli.resample.method import Method
from resizecli.resample.values import ValueSteps

_NEARLY_ALL = 0.9  # of an axis: taking all of it then costs less than copying out a part


class Task(NamedTuple):
    """How to make one region of the output."""

    inputs: tuple[tuple[range, ...], ...]  # for each axis, the ranges of the input to lay end to end
    chain: Chain  # from that array to the region


class Resampler(ABC):
    """Plans the regions of one resize. `shape` is that of the input, and `extent` that of an output region."""

    method: Method

    @property
    @abstractmethod
    def copies(self) -> bool:
        """Whether every output is a copy of one input."""

    @abstractmethod
    def output_shape(self, shape: Shape) -> Shape: ...

    @abstractmethod
    def task(self, shape: Shape, region: Region, values: ValueSteps) -> Task: ...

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
