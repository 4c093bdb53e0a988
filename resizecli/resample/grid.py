"""Where outputs sit along one axis."""

from fractions import Fraction

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.stages import EDGE_TOLERANCE
from resizecli.frozen import record

Scale = float | Fraction


@record()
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
        """Make a grid on which the outer edges of the first input and the first output meet."""
        return cls(inputs, outputs, 1 / scale, 0.5 * (1 / scale) - 0.5, scale)

    @classmethod
    def of_step(cls, inputs: int, outputs: int, step: float) -> "Grid":
        return cls(inputs, outputs, step, 0.5 * step - 0.5, 1 / step)

    @classmethod
    def corners_aligned(cls, inputs: int, outputs: int) -> "Grid":
        if inputs == 1 or outputs == 1:  # A single sample has no second corner.
            return cls(inputs, outputs, inputs / outputs if inputs > 1 else 0.0, 0.0, 1.0)
        return cls(inputs, outputs, (inputs - 1) / (outputs - 1), 0.0, (outputs - 1) / (inputs - 1))

    @classmethod
    def centred(cls, inputs: int, outputs: int, scale: float) -> "Grid":
        """Make a grid on which the middles of the inputs and of the outputs meet."""
        if scale == outputs / inputs:
            return cls.of_scale(inputs, outputs, scale)
        return cls(inputs, outputs, 1 / scale, ((inputs - 1) - (outputs - 1) / scale) / 2, scale)

    @property
    def edges_meet(self) -> bool:
        return self.offset == 0.5 * self.step - 0.5

    @property
    def is_shift(self) -> bool:
        """Whether every output lies exactly on an input."""
        return abs(self.step) == 1 and self.offset == round(self.offset)

    @property
    def is_identity(self) -> bool:
        return (self.outputs, self.step, self.offset, self.appended, self.crop) == (self.inputs, 1, 0, 0, None)

    @property
    def kept(self) -> range:
        return self.crop or range(self.outputs)

    def positions(self, index: Array) -> Array:
        """Return the input position of each output in `index`."""
        return (index + 0.5) * self.step - 0.5 if self.edges_meet else self.offset + index * self.step

    def outside(self, index: Array) -> Array:
        """Return which of the outputs in `index` are fill."""
        mask: Array = index >= self.outputs - self.appended
        if self.bounded:
            mask |= np.abs(self.positions(index) - (self.inputs - 1) / 2) > self.inputs / 2 + EDGE_TOLERANCE
        return mask


@record()
class UnevenGrid(Grid):
    """Evenly spaced outputs among inputs that are not. `step` is the most inputs that lie between two outputs."""

    sites: tuple[float, ...] = ()  # where each input lies, in the outputs' indices

    edges_meet = is_shift = is_identity = False

    @classmethod
    def among(cls, sites: Array, outputs: int) -> "UnevenGrid":
        step = 1 / float(np.diff(sites).min())
        return cls(len(sites), outputs, step, 0.0, 1 / step, sites=tuple(sites.tolist()))

    def positions(self, index: Array) -> Array:
        sites = np.array(self.sites)
        before = np.clip(np.searchsorted(sites, index) - 1, 0, self.inputs - 2)
        fraction = np.clip((index - sites[before]) / (sites[before + 1] - sites[before]), 0, 1)
        # An output that lies on an input, but for rounding, is a copy of it.
        positions: Array = before + np.round(fraction, 9)
        return positions
