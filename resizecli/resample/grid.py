"""Where outputs sit along one axis. The same two numbers build its taps and update its geometry."""

from dataclasses import dataclass

import numpy as np

from resizecli.kernels.records import EDGE_TOLERANCE
from resizecli.kernels.table import Array


@dataclass(frozen=True)
class Grid:
    """Output i sits at the input position `offset + i * step`, where input j sits at j."""

    inputs: int
    outputs: int
    step: float
    offset: float
    scale: float  # outputs per input, exactly as given: it sets the filter's width and the order of passes
    appended: int = 0  # how many of the outputs, at the end, are fill
    bounded: bool = False  # outputs that lie past the input's outer edges are fill
    crop: range | None = None  # set when only these outputs are wanted, or the array is longer than `inputs`

    @classmethod
    def of_scale(cls, inputs: int, outputs: int, scale: float) -> "Grid":
        """The outer edges of the first samples meet."""
        return cls(inputs, outputs, 1 / scale, 0.5 * (1 / scale) - 0.5, scale)

    @classmethod
    def of_step(cls, inputs: int, outputs: int, step: float) -> "Grid":
        return cls(inputs, outputs, step, 0.5 * step - 0.5, 1 / step)

    @classmethod
    def corners_aligned(cls, inputs: int, outputs: int) -> "Grid":
        if inputs == 1 or outputs == 1:  # no second corner
            return cls(inputs, outputs, inputs / outputs if inputs > 1 else 0.0, 0.0, 1.0)
        return cls(inputs, outputs, (inputs - 1) / (outputs - 1), 0.0, (outputs - 1) / (inputs - 1))

    @classmethod
    def centred(cls, inputs: int, outputs: int, scale: float) -> "Grid":
        """The middles meet."""
        if scale == outputs / inputs:
            return cls.of_scale(inputs, outputs, scale)
        return cls(inputs, outputs, 1 / scale, ((inputs - 1) - (outputs - 1) / scale) / 2, scale)

    @property
    def edges_meet(self) -> bool:
        return self.offset == 0.5 * self.step - 0.5

    @property
    def is_shift(self) -> bool:
        """Every output is an input."""
        return abs(self.step) == 1 and self.offset == round(self.offset)

    @property
    def is_identity(self) -> bool:
        return (self.outputs, self.step, self.offset, self.appended, self.crop) == (
            self.inputs,
            1,
            0,
            0,
            None,
        )

    @property
    def kept(self) -> range:
        return self.crop or range(self.outputs)

    def positions(self) -> Array:
        index = np.arange(self.outputs)
        return (index + 0.5) * self.step - 0.5 if self.edges_meet else self.offset + index * self.step

    def outside(self) -> Array:
        """Which outputs are fill."""
        mask: Array = np.arange(self.outputs) >= self.outputs - self.appended
        if self.bounded:
            mask |= np.abs(self.positions() - (self.inputs - 1) / 2) > self.inputs / 2 + EDGE_TOLERANCE
        return mask
