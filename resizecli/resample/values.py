"""The stages round the filter itself: changes of type, alpha, linear light, nodata and clamping."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from resizecli.arrays import FLOAT32, FLOAT64, UINT8, Array, DType, Region, Shape, extremes, index_of
from resizecli.backends import stages
from resizecli.backends.stages import Chain, Clamp, Convert, Marker, Pass, Recode, Stage, Table, Vote, Warp
from resizecli.frozen import record
from resizecli.messages import ResizeError

Recoding = tuple[Recode, Recode]

# Makes the stages that filter `src` into `dst`, between a decoding and an encoding if given. The first stage reads
# the kernel type of `src`, and the last writes the kernel type of `dst`.
Filtering = Callable[[DType, DType, Recoding | None], list[Stage]]

_PREMULTIPLIED_MODES = {2: ("LA", "La"), 4: ("RGBA", "RGBa")}  # Pillow's, by the number of channels


@record(eq=False)
class Ranges:
    """The least and the greatest value in each part of an array, shaped to broadcast over it."""

    low: Array
    high: Array

    @classmethod
    def along(cls, axes: tuple[int, ...], shape: Shape, parts: Iterable[tuple[Region, Array]]) -> "Ranges":
        """Find the ranges along `axes` of an array that comes in parts, passing over NaN."""
        low, high = np.full((2, *(1 if axis in axes else length for axis, length in enumerate(shape))), np.nan)
        for region, samples in parts:
            index = index_of(tuple(range(1) if axis in axes else span for axis, span in enumerate(region)))
            least, greatest = extremes(samples, axes)
            low[index], high[index] = np.fmin(low[index], least), np.fmax(high[index], greatest)
        return cls(low, high)

    def within(self, other: "Ranges | None") -> "Ranges":
        """Return what these ranges have in common with others."""
        return Ranges(np.fmax(self.low, other.low), np.fmin(self.high, other.high)) if other else self

    # Equal ranges let the files of a folder share a chain.
    def _key(self) -> tuple[Any, ...]:
        return self.low.shape, self.low.dtype, self.low.tobytes(), self.high.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class PixelEncoding(NamedTuple):
    """How to decode pixels so that their light is filtered: premultiplied by alpha, or linear.

    Channels are last, and integers become floats from 0 to 1.
    """

    channels: int
    alpha: bool
    linear: bool

    def recoding(self, src: DType, dst: DType) -> Recoding:
        """Return the stage that decodes `src` before filtering, and the one that encodes `dst` after it."""
        between = FLOAT32 if src.itemsize <= 2 or src == FLOAT32 else FLOAT64
        decode, encode = (_srgb_to_linear(np.iinfo(src).max), _linear_to_srgb()) if self.linear else (None, None)
        return (
            Recode("decode", between, self.channels, self.alpha, decode),
            Recode("encode", dst, self.channels, self.alpha, encode),
        )


# IEC 61966-2-1. Python's powers are the same on every CPU, and NumPy's are not.
@cache
def _srgb_to_linear(white: int) -> Array:
    values = (stored / white for stored in range(white + 1))
    return np.array([v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in values], np.float32)


@cache
def _linear_to_srgb() -> Array:
    values = ((knot / stages.CURVE_SEGMENTS) ** 2 for knot in range(stages.CURVE_SEGMENTS + 2))
    return np.array([v * 12.92 if v <= 0.0031308 else 1.055 * v ** (1 / 2.4) - 0.055 for v in values], np.float32)


class Nodata(NamedTuple):
    """The marker of the input, and what stands for it in the result."""

    marker: Marker
    written: Marker
    sums_to_one: bool  # as each output's weights do, except with zero padding or a custom kernel
    reserves_marker: bool = True  # no real output may equal `written`
    keeps_total: bool = False  # an output is the sum of its real inputs, and is missing only if it has none


class ValueSteps(NamedTuple):
    """What happens to values on the way through a resize. All of it is decided before any region is made."""

    src: DType
    dst: DType
    encoding: PixelEncoding | None = None
    premultiplies_bytes: bool = False  # in place of the encoding, multiply by alpha in 8 bits as Pillow does
    gain: float = 1
    ranges: Ranges | None = None  # of the input, to clamp to
    nodata: Nodata | None = None
    truncates: bool = False
    window: stages.Window | None = None  # in the input's stored values
    fill: stages.FillValue | None = 0.0  # for outputs outside the input; None repeats the edge
    balance: stages.Balance | None = None  # of a vote that keeps the labels' volumes

    @property
    def goes_through_float64(self) -> bool:
        encodes_another_type = self.encoding is not None and self.src != self.dst
        return self.gain != 1 or self.truncates or self.window is not None or encodes_another_type

    @property
    def needs_whole_pixels(self) -> bool:
        """Whether the channels along the last axis cannot be treated singly."""
        return isinstance(self.fill, tuple) or (self.encoding is not None and self.encoding.channels > 1)

    def windowed(self, value: float) -> float:
        return float(self.window(value)) if self.window else value

    def memory(self, inputs: int, outputs: int) -> int:
        """Return about how many bytes these steps hold beside so many input and output samples."""
        if self.nodata:  # masks and copies of the input, and the sums and shares of the outputs
            floats = (4 if self.encoding else 1) * inputs + 5 * outputs
            return floats * max(FLOAT64.itemsize, self.src.itemsize) + (3 + self.src.itemsize) * inputs
        if self.goes_through_float64:
            return (4 if self.window and self.window.curve else 2) * FLOAT64.itemsize * outputs
        if self.premultiplies_bytes or kernel_type(self.src) != self.src or kernel_type(self.dst) != self.dst:
            return 3 * (inputs * self.src.itemsize + outputs * self.dst.itemsize)
        return 0


def checked_type(dtype: Any) -> DType:
    """Return `dtype` in native byte order, if it is a type that can be resized."""
    try:
        checked: DType = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError) as error:
        raise ResizeError(f"{dtype!r} is not a data type") from error
    if checked.kind not in "biufc" or checked.itemsize > (16 if checked.kind == "c" else 8):
        raise ResizeError(f"cannot resize the type {checked}; use bool, an integer, a float or a complex type")
    return checked


def type_of_sums(dtype: DType) -> DType:
    """Return the float type that holds every value of `dtype`, and the fractions that sharing them makes."""
    return np.promote_types(dtype, FLOAT32)


@cache
def kernel_type(dtype: DType) -> DType:
    """Return the type that kernels see in place of `dtype`."""
    stand_ins = {"bool": "uint8", "float16": "float32", "complex64": "float32", "complex128": "float64"}
    return np.dtype(stand_ins.get(dtype.name, dtype.name))


def filtered(values: ValueSteps, filtering: Filtering) -> list[Stage]:
    """Return the stages of `filtering`, with the value steps round them. Filling is left to the caller."""
    if values.nodata:
        return [_skipping(values.nodata, values._replace(nodata=None), filtering)]
    src, dst, encoding = values.src, values.dst, values.encoding
    clamping: list[Stage] = []
    if values.ranges:
        low, high = values.ranges.low, values.ranges.high
        clamping.append(Clamp(low, high) if values.gain == 1 else Clamp(low * values.gain, high * values.gain))
    if values.window:
        return [*_in_kernel_types(src, FLOAT64, None, filtering), *clamping, values.window, Convert(dst)]
    chain: list[Stage]
    if encoding and values.premultiplies_bytes:
        straight, premultiplied = _PREMULTIPLIED_MODES[encoding.channels]
        multiplying, dividing = stages.ChangeMode(straight, premultiplied), stages.ChangeMode(premultiplied, straight)
        chain = [multiplying, *filtering(src, dst, None), dividing]
    elif values.goes_through_float64:
        chain, factor = _in_kernel_types(src, FLOAT64, encoding, filtering), values.gain
        if encoding and src.kind in "iu":
            # Integers come back as 0 to 1, and dividing by a faint alpha can throw them far past that.
            chain.append(Clamp(np.zeros(1), np.ones(1)))
            factor *= np.iinfo(src).max
        if factor != 1:
            chain.append(stages.Multiply(factor))
        chain += [stages.Truncate(), Convert(dst)] if values.truncates else [Convert(dst)]
    else:
        chain = _in_kernel_types(src, dst, encoding, filtering)
    return chain + clamping


def _skipping(nodata: Nodata, values: ValueSteps, filtering: Filtering) -> stages.SkipNodata:
    """Return the stage that filters with no weight on the marker."""

    def unfiltered(src: DType, dst: DType, recoding: Recoding | None) -> list[Stage]:
        return [recoding[1] if recoding else Convert(kernel_type(dst))]

    sums = _in_kernel_types(values.src, np.promote_types(values.src, FLOAT64), None, filtering)
    weigh = reach = filtering(UINT8, FLOAT64, None)
    decode = None
    if values.encoding:
        read = kernel_type(values.src)
        decode = Chain([Convert(read), values.encoding.recoding(read, read)[0]._replace(dtype=FLOAT64)])
        sums = filtering(FLOAT64, FLOAT64, None)
        weigh = sums if values.encoding.alpha else weigh
    finishes_alike = not (values.encoding or values.window) and (not values.ranges or values.ranges.low.size == 1)
    are_passes = values.src.kind != "c" and len(weigh) <= 3 and all(isinstance(stage, Pass) for stage in weigh)
    return stages.SkipNodata(
        nodata.marker,
        nodata.written,
        nodata.reserves_marker,
        plain=Chain(filtered(values, filtering)),
        reach=Chain(map(_unsigned, reach)),
        share=stages.RealShare(Chain(weigh), nodata.sums_to_one),
        decode=decode,
        sums=Chain(sums),
        finish=Chain(filtered(values._replace(premultiplies_bytes=False), unfiltered)),
        is_separable=are_passes and finishes_alike and nodata.sums_to_one,
        keeps_total=nodata.keeps_total,
    )


def voted(values: ValueSteps, vote: Vote | Warp, region: Region) -> list[Stage]:
    """Return the stages that make a region of labels by this vote."""
    counted = vote._replace(balance=values.balance.within(region)) if values.balance else vote
    if not values.nodata:
        return [counted, stages.Relabel(values.dst)]
    marker = values.nodata.marker
    weigh: list[Stage] = (
        passes(vote.tables, FLOAT64, FLOAT64) if isinstance(vote, Vote) else [vote._replace(dtype=FLOAT64, votes=False)]
    )
    ignoring = Chain([counted._replace(ignored=marker.value)])
    share = stages.RealShare(Chain(weigh), values.nodata.sums_to_one)
    return [stages.VoteAmongReal(marker, ignoring, Chain(map(_unsigned, weigh)), share), stages.Relabel(values.dst)]


def _unsigned(stage: Stage) -> Stage:
    """Return a filter's stage with the sizes of its weights, and with no weight outside the input."""
    match stage:
        case Pass(table=table):
            return stage._replace(table=Table(table.indices, np.abs(table.weights)))
        case stages.Correlate():
            return stage._replace(kernel=np.abs(stage.kernel), renormalises=False)
        case Warp():
            taps = tuple(axis._replace(weights=np.abs(axis.weights)) for axis in stage.taps)
            return stage._replace(taps=taps, fill=None if stage.fill is None else 0.0)
    return stage


def _in_kernel_types(src: DType, dst: DType, encoding: PixelEncoding | None, filtering: Filtering) -> list[Stage]:
    if dst.kind == "b" and src.kind != "b":
        raise ResizeError(f"{src} values cannot become bool; resize them, then compare with a threshold")
    if src.kind == "c" and dst.kind != "c":
        raise ResizeError(f"complex values cannot become {dst}")
    read, written = kernel_type(src), kernel_type(dst)
    chain = filtering(src, dst, encoding.recoding(read, written) if encoding else None)
    if src.kind == "c":
        return [stages.EachPart(Chain(chain), dst)]
    if dst.kind == "b":  # MATLAB filters logical input as 0 and 255.
        return [stages.Multiply(np.uint8(255)), *chain, stages.Threshold(128)]
    if read != src:
        chain.insert(0, Convert(read))
    if written != dst:
        chain.append(Convert(dst))
    return chain


def passes(
    tables: dict[int, Table], between: DType, dst: DType, half_to_even: bool = False, recoding: Recoding | None = None
) -> list[Stage]:
    """Return a pass for each table in turn. `between` is the type that one pass hands to the next."""
    if not tables:
        return [Convert(kernel_type(dst), half_to_even)]
    chain = [Pass(axis, table, between) for axis, table in tables.items()]
    if recoding:
        return [recoding[0], *chain, recoding[1]]
    return [*chain[:-1], chain[-1]._replace(dtype=kernel_type(dst), half_to_even=half_to_even)]


def applying(
    tables: dict[int, Table], src: DType, dst: DType, between: DType, half_to_even: bool = False
) -> list[Stage]:
    """Return the stages that apply ready-made tables to an array of any type."""
    return filtered(ValueSteps(src, dst), lambda _, dst, __: passes(tables, between, dst, half_to_even))
