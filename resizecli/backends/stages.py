"""The stages of a resize, with their tap tables and their markers of missing samples.

They are plain data, so that any back end can run them. They lie between the mathematics and the loops.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resizecli.arrays import Array, DType, Region
from resizecli.frozen import record

WARP_PHASES = 1024  # a warp's weights are tabulated at this many positions between two samples
CURVE_SEGMENTS = 4096  # the number of straight pieces in an encoding curve
EDGE_TOLERANCE = 1e-3  # in samples; headers hold positions as float32
BEFORE_TRUNCATING = 1 + 1e-11  # This factor keeps a number whole that rounding errors left a little short.

# Huge markers, such as the least float32, are printed to six digits and often pass through float32 on their way.
_HUGE = 1e19
_SIX_DIGITS = 1e-5

FillValue = float | tuple[float, ...]  # a tuple has a value for each channel, along the last axis


@record(eq=False)
class Table:
    """Output i is the sum, left to right, of weights[i, t] * input[indices[i, t]]."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64]

    @classmethod
    def picking(cls, indices: Array) -> "Table":
        """Make the table that copies the inputs at `indices`."""
        return cls(indices.astype(np.int64)[:, None], np.ones((len(indices), 1)))

    @classmethod
    def of_matrix(cls, dense: Array) -> "Table":
        """Make the table in which every output has one tap on each input."""
        return cls(np.tile(np.arange(dense.shape[1]), (len(dense), 1)), dense)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: Any) -> "Table":
        return Table(self.indices[part], self.weights[part])

    @property
    def is_copy(self) -> bool:
        return self.weights.shape[1] == 1 and bool((self.weights == 1).all())

    def matrix(self, inputs: int) -> Array:
        """Return the dense matrix of outputs by inputs."""
        dense = np.zeros((len(self), inputs))
        np.add.at(dense, (np.arange(len(self))[:, None], self.indices), self.weights)
        return dense


def held(value: float, dtype: DType) -> float | None:
    """Return the value of `dtype` that a marker stands for, or None if the type has none. Integers are exact."""
    if dtype.kind == "b":
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (float(value).is_integer() and limits.min <= value <= float(limits.max)):
            return None
        return min(int(value), limits.max)  # A float rounds the greatest 64-bit integer up.
    if not math.isfinite(value):
        return value
    greatest = float(np.finfo(dtype).max)
    if math.isclose(abs(value), greatest, rel_tol=_SIX_DIGITS):
        return math.copysign(greatest, value)
    return float(np.finfo(dtype).dtype.type(value)) if abs(value) < greatest else None


def nearest_held(value: float, dtype: DType) -> float:
    """Return the marker of `dtype` that is nearest to `value`. For NaN, that is an integer type's least value."""
    if (same := held(value, dtype)) is not None:
        return same
    if dtype.kind not in "iu":
        return math.copysign(float(np.finfo(dtype).max), value)
    limits = np.iinfo(dtype)
    return limits.min if math.isnan(value) else round(min(max(value, limits.min), limits.max))


class Marker(NamedTuple):
    """A value that means no data. It is one that the samples' type holds."""

    value: float
    spares_alpha: bool = False  # the last channel is alpha, which is always real

    @property
    def is_huge(self) -> bool:
        """Whether floats that agree with it to six digits are the marker too."""
        return _HUGE < abs(self.value) < math.inf

    def is_in(self, samples: Array) -> bool:
        """Tell whether any sample is missing."""
        if samples.dtype.kind == "f" and math.isnan(self.value) and not self.spares_alpha:
            return bool(np.isnan(samples.min()))  # It makes no array, and so is several times quicker.
        return bool(self.found_in(samples).any())

    def found_in(self, samples: Array) -> Array:
        """Return which samples are missing: those that are the marker, and NaN."""
        found = self._equal_in(samples)
        if samples.dtype.kind == "f" and not math.isnan(self.value):
            found |= Marker(math.nan, self.spares_alpha)._equal_in(samples)
        return found

    def unusable_in(self, samples: Array) -> Array:
        """Return which samples a filter must skip: the missing ones, and infinities, which it would turn into NaN."""
        if samples.dtype.kind != "f":
            return self.found_in(samples)
        found = ~np.isfinite(samples)
        if self.spares_alpha:
            found[..., -1] = False
        return found | self._equal_in(samples) if math.isfinite(self.value) else found

    def _equal_in(self, samples: Array) -> Array:
        if math.isnan(self.value):
            found = np.isnan(samples)
        elif samples.dtype.kind == "f" and self.is_huge:
            greatest = float(np.finfo(samples.dtype).max)
            ends = (min(abs(self.value) * factor, greatest) for factor in (1 - _SIX_DIGITS, 1 + _SIX_DIGITS))
            low, high = sorted(math.copysign(end, self.value) for end in ends)
            found = (samples >= low) & (samples <= high)
        else:
            found = samples == self.value
        if hasattr(samples, "mask"):  # An image with a validity mask gives masked arrays.
            found = np.asarray(found) | samples.mask
        if self.spares_alpha:
            found[..., -1] = False
        return np.asarray(found)

    def keep_clear(self, samples: Array) -> None:
        """Move the samples that equal the marker one step towards zero, or up from zero, in place."""
        if math.isnan(self.value) or not (found := self._equal_in(samples)).any():
            return
        if samples.dtype.kind in "iu":
            samples[found] = self.value - 1 if self.value > 0 else self.value + 1
        elif self.value == 0:
            samples[found] = np.finfo(samples.dtype).smallest_normal  # many programs take smaller ones for zero
        elif self.is_huge:
            samples[found] = self.value * (1 - 2 * _SIX_DIGITS)
        else:
            samples[found] = np.nextafter(samples.real.dtype.type(self.value), 0)


class Chain:
    """Stages in the order that they run. The result is a new array. A chain may be a stage of another."""

    def __init__(self, stages: Iterable["Stage"]) -> None:
        self.stages = tuple(stages)


class Pass(NamedTuple):
    """Apply a table along one axis, and store the result as `dtype`."""

    axis: int
    table: Table
    dtype: DType
    half_to_even: bool = False
    truncates: bool = False  # it does the work of a `Truncate` that followed it


class Recode(NamedTuple):
    """Decode stored pixels to values of 0 to 1, premultiplied and perhaps linear, or encode such values again."""

    direction: Literal["decode", "encode"]
    dtype: DType
    channels: int = 1  # they lie side by side, on the last axis
    alpha: bool = False
    curve: Array | None = None


class Balance(NamedTuple):
    """A bias for each label, which a vote adds to its weight wherever it has any. With no labels, the nearest wins.

    Each index along the axes that are not `axes` is a map with labels of its own. For each, `maps` says where those
    start and stop, where its biases start, and from which rank on its labels share one bias.
    """

    axes: tuple[int, ...]
    labels: Array  # each map's, as sorted bit patterns
    ranks: Array  # of each label in its map
    maps: Array
    biases: Array
    outputs: Region = ()  # those that are being made, since their places break ties

    def within(self, outputs: Region) -> "Balance":
        index = (slice(None) if at in self.axes else slice(span.start, span.stop) for at, span in enumerate(outputs))
        return self._replace(maps=self.maps[*index], outputs=outputs)


class Vote(NamedTuple):
    """Give each output the label with the greatest weight in its window. There is a table for up to three axes."""

    tables: dict[int, Table]
    ignored: float | None = None  # a label that gets no votes
    balance: Balance | None = None


class Correlate(NamedTuple):
    """Correlate with a kernel that need not be separable, at every `strides`-th position.

    `footprints` has a table for each of the kernel's axes, in their order. It lists the inputs under each output's
    taps, with a weight of 1, or of 0 where the padding holds no sample.
    """

    footprints: dict[int, Table]
    kernel: Array
    strides: tuple[int, ...]
    renormalises: bool
    dtype: DType

    def gain(self, rank: int) -> Array:
        """Return the factors that make up for missing taps, shaped to multiply a result of `rank` axes."""
        present: Any = self.kernel
        for table in self.footprints.values():  # Each sums over the first axis that is left, and adds a last one.
            present = sum(np.multiply.outer(present[tap], table.weights[:, tap]) for tap in range(len(present)))
        gain: Array = np.divide(self.kernel.sum(), present, out=np.ones_like(present), where=present != 0)
        gain = gain.reshape(gain.shape + (1,) * (rank - gain.ndim))
        return np.moveaxis(gain, range(len(self.footprints)), list(self.footprints))

    def terms(self) -> list[dict[int, Table]]:
        """Return separable resizes that add up to this one before `gain`: one for each line of the kernel."""
        *outer, (last_axis, last) = self.footprints.items()
        return [
            {
                **{axis: table[:, tap : tap + 1] for (axis, table), tap in zip(outer, line, strict=True)},
                last_axis: Table(last.indices, last.weights * self.kernel[line]),
            }
            for line in product(*map(range, self.kernel.shape[:-1]))
        ]


class ObliqueAxisTaps(NamedTuple):
    """How a warp samples one axis of its input."""

    length: int  # of the whole input, of which the array may be only a region
    placement: Array  # an output's position is the first three values times its index, plus the fourth
    indices: Array  # where the array holds each position from -taps to length + taps
    presence: Array  # for the same positions: 0 where the padding holds no sample, and otherwise 1
    weights: Array  # a row of taps for each of WARP_PHASES + 1 fractional positions


class Warp(NamedTuple):
    """Resample three axes through an affine map, so that each output has a window of its own."""

    axes: tuple[int, ...]
    taps: tuple[ObliqueAxisTaps, ...]
    outputs: tuple[range, ...]
    dtype: DType
    fill: float | None  # for outputs that lie outside the input; None repeats the edge
    renormalises: bool = False
    votes: bool = False
    ignored: float | None = None  # a label that gets no votes
    balance: Balance | None = None
    truncates: bool = False  # as in a pass


class Convert(NamedTuple):
    """Change the type, rounding and saturating for integers."""

    dtype: DType
    half_to_even: bool = False


class Relabel(NamedTuple):
    """Change the type of labels, and refuse if that would change any of them."""

    dtype: DType


class Argmax(NamedTuple):
    """Replace an axis of scores with the place of the highest. With `halves`, scores are compared as float16."""

    axis: int
    halves: bool
    dtype: DType


class Multiply(NamedTuple):
    factor: float | np.generic


class Threshold(NamedTuple):
    """Make the values above `level` true, and the others false."""

    level: int


class ChangeMode(NamedTuple):
    """Convert 8-bit pixels between two of Pillow's modes, with Pillow's own rounding."""

    old: str
    new: str


class EachPart(NamedTuple):
    """Run a chain on the real parts and on the imaginary parts, and join the results as `dtype`."""

    chain: Chain
    dtype: DType


class RealShare(NamedTuple):
    """How to find the share of each output's weight that lies on real samples."""

    weigh: Chain  # filters a mask into float64
    sums_to_one: bool  # otherwise each output's whole weight must be found too


class SkipNodata(NamedTuple):
    """Filter with no weight on marked samples. An output is marked if under half of its weight is real.

    An output that no marked sample reaches comes from `plain`. Any other is its sum over its real share.
    Infinite samples get no weight either, and a marked output that is mostly made of them is infinite too.
    """

    marker: Marker
    written: Marker  # in the result
    reserves_marker: bool  # no real output may equal `written`
    plain: Chain
    reach: Chain  # filters a mask with the sizes of the weights, so that negative lobes cannot cancel
    share: RealShare
    decode: Chain | None  # to premultiplied or linear float64 values
    sums: Chain  # filters the values into float64
    finish: Chain  # from those to the result
    is_separable: bool  # `sums` is up to three passes that sum to one, and `finish` treats every output alike
    keeps_total: bool  # in place of all that, `plain` adds up the real samples, and an output with none is marked


class VoteAmongReal(NamedTuple):
    """Run a vote that ignores the marker, and then mark the outputs with under half of their weight real."""

    marker: Marker
    vote: Chain
    reach: Chain
    share: RealShare


class Window(NamedTuple):
    """Spread the values from `black` to `white` over 0 to 255, without clipping or rounding."""

    black: float
    white: float
    curve: Callable[[Any], Any] | None = None  # what the values go through first

    def __call__(self, values: Any) -> Any:
        values = self.curve(values) if self.curve else values
        return (values - self.black) * 255 / (self.white - self.black)


class Pad(NamedTuple):
    """Add so many samples before and after each axis. A value of None repeats the edge."""

    widths: tuple[tuple[int, int], ...]
    value: FillValue | None


# The stages below change their input, so none of them is the first of a chain.


class Clamp(NamedTuple):
    """Keep values between two limits, which may have a value for each channel."""

    low: Array
    high: Array


class Truncate(NamedTuple):
    """Drop the fractions of floats."""


class Fill(NamedTuple):
    """Set the outputs that a mask picks along any of its axes."""

    masks: dict[int, Array]
    value: FillValue


class FillOutside(NamedTuple):
    """Set the outputs that lie outside the input of `warp`."""

    warp: Warp
    value: FillValue


Stage = (
    Pass | Recode | Vote | Correlate | Warp | SkipNodata | VoteAmongReal
    | Convert | Relabel | Argmax | Multiply | Threshold | ChangeMode | EachPart | Window | Pad | Chain
    | Clamp | Truncate | Fill | FillOutside
)  # fmt: skip
