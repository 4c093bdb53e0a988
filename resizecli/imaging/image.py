"""A picture, stack or volume: samples, and what they mean."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from resizecli.imaging.samples import Array, Samples

Colour = Literal["grey", "rgb", "cmyk"]

MOST_CHANNELS = 4  # a bare array with a longer third axis looks like a volume
UNNAMED_AXES = "the file does not say what its axes are"


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the samples are."""

    affine: Array  # 4x4, from the index (x, y, z, 1) to RAS millimetres, whatever the file's own space and unit
    placed: bool = True  # False when the file records only a spacing, and no origin or direction
    calibrated: str = "XYZ"  # the axes whose spacing the file records

    @property
    def spacing(self) -> dict[str, float]:
        lengths = np.linalg.norm(self.affine[:3, :3], axis=0)
        return {axis: float(lengths["XYZ".index(axis)]) for axis in self.calibrated}


@dataclass(frozen=True)
class Metadata:
    """What picture formats carry from one to another."""

    icc: bytes | None = None
    exif: bytes | None = None  # starting at the TIFF header
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    gamma: float | None = None  # as in PNG's gAMA: 0.45455 for a display gamma of 2.2
    chromaticities: tuple[float, ...] | None = None  # x and y of white, red, green and blue
    text: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Animation:
    durations: tuple[float, ...]  # milliseconds, one for each frame along T
    plays: int  # 0 is for ever


@dataclass(frozen=True, eq=False)
class Image:
    """Everything here but the values of `samples` comes from headers.

    `axes` has a letter for each axis of `samples`, slowest first, as the file stores them: X, Y and Z are space
    and get resized, S holds a pixel's colour and alpha and is last, T is time or frames, C is channels, and Q,
    which may repeat, is anything else. A picture is YX or YXS, and a NIfTI series is TZYX.
    """

    samples: Samples
    axes: str
    format: str  # the name of the format it was read from
    column_major: bool = False  # its users index it in reverse, as NIfTI's (x, y, z, t); S stays last
    pass_order: str = "YXZ"  # MATLAB's first, second and third dimension, which settle ties between passes

    colour: Colour | None = None  # set for pictures, whose type's range is black to white; None for measurements
    alpha: bool = False  # the last of S is straight (not premultiplied) alpha
    palette: Array | None = None  # (entries, 3 or 4) uint8, when the samples are indices kept as labels
    metadata: Metadata = field(default_factory=Metadata)
    animation: Animation | None = None
    lossless: bool = True  # False when the file's compression had already lost detail
    reduced: Callable[[int], Samples] | None = None  # a quicker, approximate decode at 1/2, 1/4 or 1/8 size

    geometry: Geometry | None = None
    labels: bool = False
    rescale: tuple[float, float] = (1.0, 0.0)  # slope and intercept, from stored values to real ones
    time_step: float | None = None  # seconds between samples along T

    # The reader's own record of the header, for the writer of the same format, and the 4x4 map from today's
    # (x, y, z, 1) index to that header's. The map is None once the grid is another file's (`--like`).
    header: Any = None
    index_map: Array | None = field(default_factory=lambda: np.eye(4))

    oddities: tuple[str, ...] = ()  # anything unusual in the header, for `info`
    notes: tuple[str, ...] = ()  # what the user must be told about this job, such as a loss

    @cached_property
    def size(self) -> dict[str, int]:
        """The length of each spatial axis, in the order X, Y, Z."""
        return {axis: self.samples.shape[self.axes.index(axis)] for axis in "XYZ" if axis in self.axes}

    @property
    def index_order(self) -> str:
        """The spatial axes, in the order that its users index them."""
        return "".join(axis for axis in self.axes[:: -1 if self.column_major else 1] if axis in "XYZ")

    def noting(self, note: str) -> "Image":
        return replace(self, notes=(*self.notes, note))
