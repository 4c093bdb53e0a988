"""A picture, stack or volume: samples, and what they mean."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import cached_property, record, replace
from resizecli.messages import Note, Part
from resizecli.metadata.privacy import Policy
from resizecli.model.space import Geometry, OnMap, Space, compose
from resizecli.sources.source import Rearranged, Source


class AxesGuess(NamedTuple):
    """Says that an image's axes are only a guess, and how else they could be read."""

    as_volume: str  # this and the next are likely values of --axes, for the message that asks for one
    as_pictures: str
    settled_by: int | None  # a target with so many values leaves no doubt

    @classmethod
    def of_array(cls, shape: Sequence[int], space: str, settled_by: int | None) -> "AxesGuess":
        """Return the guess for an array of three or more axes. `space` is the order of a volume's letters."""
        volume, pictures = (f"{space}C", "YXC") if shape[-1] < shape[0] else (f"C{space}", "CYX")
        return cls(volume.rjust(len(shape), "Q") if shape[3:] else space, pictures.rjust(len(shape), "Q"), settled_by)


Bounds = tuple[float, float]  # the least and the greatest real value that a quantity can have

NOT_NEGATIVE: Bounds = (0, math.inf)
AIR = -1000.0  # in Hounsfield units

_COUNTING_MODALITIES = ("PT", "NM", "RTDOSE")  # activities and doses


def bounds_of_modality(modality: str) -> Bounds | None:
    """Return the bounds of the values of a DICOM modality, if it has any."""
    return NOT_NEGATIVE if modality.strip().upper() in _COUNTING_MODALITIES else None


Kind = Literal["bvec", "bval", "bids", "world", "projection", "aux", "mask", "overviews"]


class Companion(NamedTuple):
    """A file beside an image that is a part of it, such as its gradients or its world file."""

    kind: Kind
    name: str
    data: bytes | None = None  # a mask's is made only when it is written, and overviews are never written
    is_unchanged: bool = False  # the input's own file of this kind is true of the output too


class Mask(NamedTuple):
    """Which pixels of an image hold data. It stays as it is while the image is turned or cropped."""

    samples: Source  # uint8 with the axes ZYX, and 0 where there is no data
    to_mask: Array  # from the image's index (x, y, z, 1) to the mask's own
    is_internal: bool = False  # it lies inside the image's file


Colour = Literal["grey", "rgb", "cmyk"]
AxisLayout = Sequence[tuple[str, int | None]]  # for each new axis, its letter and its old place, or None if it is new

WHITE_IS_ZERO = "white-is-zero"  # the code of the warning that the lowest values are meant to be shown white
MOST_CHANNELS = 4  # a bare array with a longer third axis looks like a volume

_UNMOVED = np.eye(4)
_UNMOVED.flags.writeable = False


class Block(NamedTuple):
    """A part of a file that we do not interpret, such as a maker's own segment, as the file stores it."""

    name: str  # for messages
    data: bytes
    format: str | None  # the one format that can hold it, if we can write it there
    has_pictures: bool = False  # it holds or lists further pictures, which fit only the old compressed picture


class OfOldGrid(str):
    """The name of metadata that tells only of the old grid, so that nothing else is lost when it is dropped."""


UNREAD = Block(OfOldGrid("metadata that could not be read"), b"", None)  # It may hold a location.


@record()
class Metadata:
    """What picture formats carry from one to another."""

    icc: bytes | None = None
    exif: bytes | None = None  # starting at the TIFF header
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    has_new_dpi: bool = False  # it was the target of a resize, and so is true of the result
    gamma: float | None = None  # as in PNG's gAMA: 0.45455 for a display gamma of 2.2
    chromaticities: tuple[float, ...] | None = None  # x and y of white, red, green and blue
    text: Mapping[str, str] = field(default_factory=dict)
    extended_xmp: bytes | None = None  # a JPEG's second packet, which is joined to the first before any writing
    iptc: bytes | None = None  # in the IIM format
    blocks: Callable[[], Sequence[Block]] = field(default=tuple, compare=False)  # read only if they are to be kept
    size: tuple[int, int] | None = field(default=None, compare=False)  # the stored picture's, which EXIF counts in


@record()
class Animation:
    durations: tuple[float, ...]  # milliseconds, one for each frame along T
    plays: int  # 0 is for ever


class Level(NamedTuple):
    """A smaller copy of an image, which is quicker to read: a level of its pyramid, or a JPEG's reduced decode."""

    factors: Mapping[str, float]  # by spatial axis, how many of the image's samples each of its own spans
    samples: Callable[[], Source]  # with the image's axes
    starts: Callable[[], Mapping[str, float]] = dict  # by axis, how far into its first sample the image begins


CHANNEL_NAMES = "the channels' names and colours"  # in lists of what a format alone holds


class Channel(NamedTuple):
    """What a microscope's file says of one channel along C."""

    name: str | None = None
    colour: int | None = None  # as 0xRRGGBB


def window_between(low: float, high: float) -> tuple[float, float] | None:
    """Return a header's window, or None if its ends make none."""
    return (float(low), float(high)) if -np.inf < low < high < np.inf else None


class FormatHeader:
    """A reader's own record of a header, for the writer of the same format. Each format has its own subclass."""

    @property
    def format_only_metadata(self) -> Sequence[str]:
        """The names of what other formats cannot hold."""
        return ()

    @property
    def named_channels(self) -> Sequence[Channel]:
        """The names and colours of the channels, which other formats may hold too. Empty if there are none."""
        return ()

    @property
    def is_map(self) -> bool:
        """Whether it holds what only a map's header does, such as coordinates on the earth."""
        return False

    def keeping(self, policy: Policy) -> "FormatHeader":
        """Return the header with only what the policy keeps. Each header that holds text must override this."""
        return self

    def without_location(self) -> "FormatHeader":
        """Return the header without any GPS data or place names, or this very header if it has none."""
        return self

    def made_true(self, image: "Raster") -> tuple["FormatHeader", Sequence[str]]:
        """Return the header with whatever counts samples made true for `image`, and the names of what had to go.

        `image.to_input` says where the new samples lie among those that the header was written for.
        """
        return self, ()

    def notes_on_move(self, image: "Raster") -> Sequence[Note]:
        """Return what must be told now that `image` is on another grid, such as that its vectors were not turned."""
        return ()

    def windowed(self) -> "FormatHeader":
        """Return the header without what it says of the real values, such as their unit and their display range."""
        return self


class Stored(NamedTuple):
    """An image as its file gave it, by which a writer tells what a job has changed."""

    image: "Raster"
    path: str
    is_overruled: bool  # options said how to read it, such as what its axes are
    is_edited: bool = False  # its copy gets other metadata


class Picture(NamedTuple):
    """What only pictures have."""

    premultiplied: bool = False  # the colours are already multiplied by alpha, and so are filtered as they are
    visible_bands: tuple[Colour, tuple[int, ...]] | None = None  # if S has more, such as infrared: colours, then alpha
    palette: Array | None = None  # (entries, 3 or 4) uint8, when the samples are indices kept as labels
    from_palette: bool = False  # the colours were looked up in a palette, as those of a mask may be
    is_stretched: bool = False  # the stored numbers were scaled so that the greatest is white, as a mask's may be
    animation: Animation | None = None


class Measurement(NamedTuple):
    """What only scans, maps and other measurements have."""

    rescale: tuple[float, float] = (1.0, 0.0)  # slope and intercept, from stored values to real ones
    padding_value: float | None = None  # a stored value that the header says lies outside the scan
    padding_limit: float | None = None  # the other end of a range of padding values, if the header gives one
    bounds: Bounds | None = None  # of the real values, if they are a quantity that has them
    outside: float | None = None  # the real value of what lies round the image, if that is known
    window: tuple[float, float] | None = None  # the real values that viewers are to show as black and as white
    window_curve: Callable[[Array], Array] | None = None  # from unscaled samples to 0..1, if the window is not straight
    white_is_zero: bool = False  # the lowest values are meant to be shown white
    time_step: float | None = None  # seconds between samples along T
    shear: Literal["gantry", "cell"] | None = None  # what oblique axes mean: a tilted scanner, or a crystal's cell
    forms_disagree: bool = False  # the file gives two places, and the geometry is the first
    is_orientation_assumed: bool = False  # the file names no directions


_PLAIN_PICTURE, _PLAIN_MEASUREMENT = Picture(), Measurement()


@record(eq=False)
class Raster:
    """An image inside the package. Everything but the values of `samples` comes from headers.

    `axes` has a letter for each axis of `samples`, slowest first, as the file stores them: X, Y and Z are space
    and get resized, S holds a pixel's colour and alpha and is last, T is time or frames, C is channels, and Q,
    which may repeat, is anything else. A picture is YX or YXS, and a NIfTI series is TZYX.
    """

    samples: Source
    axes: str
    format: str  # the name of the format it was read from
    column_major: bool = False  # its users index it in reverse, as NIfTI's (x, y, z, t); S stays last
    pass_order: str = "YXZ"  # MATLAB's first, second and third dimension, which settle ties between passes
    bare: bool = False  # it is a plain array, whose leading axes were only assumed to be space
    guess: AxesGuess | None = None  # set while neither the file nor the user has said which axes are space

    colour: Colour | None = None  # set for pictures, whose type's range is black to white; None for measurements
    alpha: bool = False  # the last of S is alpha
    labels: bool = False
    nodata: float | None = None  # the stored value, perhaps NaN, that marks samples with no weight
    mask: Mask | None = None  # which pixels hold data
    picture: Picture = _PLAIN_PICTURE
    measurement: Measurement = _PLAIN_MEASUREMENT
    windowed: Callable[[], Source] | None = None  # repeats the last resize through the window, for an 8-bit format

    geometry: Geometry | None = None
    on_map: OnMap | None = None  # of the file's own grid, which `to_input` leads to
    lossless: bool = True  # False when the file's compression had already lost detail
    levels: tuple[Level, ...] = ()  # for --draft and previews
    further_pages: tuple["Raster", ...] = ()  # of a document whose pages differ, and so are resized one by one
    is_scene: bool = False  # it is one of a file's unlike scenes, the later of which are the first's further pages
    metadata: Metadata = field(default_factory=Metadata)
    header: FormatHeader | None = None
    companions: tuple[Companion, ...] = ()  # the input's, and once the image is adapted, the output's
    stored: Stored | None = None  # once the image is adapted, this is set only if the file can be copied
    to_input: Array = field(default_factory=lambda: _UNMOVED)  # from the index (x, y, z, 1) to the file's own
    on_reference_grid: bool = False  # the geometry is another file's, and owes nothing to `header`

    header_warnings: tuple[Note, ...] = ()  # anything unusual in the header, for `info`
    notes: tuple[Note, ...] = ()  # what the user must be told about this job, such as a loss

    @cached_property
    def size(self) -> dict[str, int]:
        """The length of each spatial axis, in the order X, Y, Z."""
        return {axis: self.samples.shape[self.axes.index(axis)] for axis in "XYZ" if axis in self.axes}

    @property
    def size_as_text(self) -> str:
        return "x".join(map(str, self.size.values()))

    def index_map_to(self, original: "Raster") -> Array:
        """Return `to_input` for the axes that this image and its `original` have: 3x3, or 4x4 if either has a z."""
        kept = [0, 1, 2, 3] if "Z" in self.size or "Z" in original.size else [0, 1, 3]
        return self.to_input[np.ix_(kept, kept)] + 0.0  # adding makes any negative zero plain

    @property
    def space(self) -> Space:
        return Space(self.size, self.geometry)

    @property
    def channels(self) -> int:
        """The number of samples in a pixel."""
        return self.samples.shape[-1] if self.axes.endswith("S") else 1

    @property
    def named_channels(self) -> Sequence[Channel]:
        """The channels along C, or none if the header says nothing of them or no longer fits them."""
        named = self.header.named_channels if self.header and self.channels == 1 else ()
        count = math.prod(self.samples.shape[at] for at, axis in enumerate(self.axes) if axis == "C")
        return named if len(named) == count and set(named) != {Channel()} else ()

    @property
    def is_map(self) -> bool:
        """Whether its header or a world file says that it is a map."""
        has_world_file = any(each.kind == "world" for each in self.companions)
        return has_world_file or bool(self.header and self.header.is_map)

    @property
    def hides_labels(self) -> bool:
        """Whether it must be read again to give the numbers that its file stores."""
        return self.picture.from_palette or self.picture.is_stretched

    @property
    def user_order(self) -> list[int]:
        """The places of the axes, in the order that the format's users index them."""
        places = list(range(len(self.axes)))
        return sorted(places, key=lambda at: (self.axes[at] == "S", -at)) if self.column_major else places

    @property
    def index_order(self) -> str:
        """The letters of the spatial axes, in the order that the format's users index them."""
        return "".join(self.axes[at] for at in self.user_order if self.axes[at] in "XYZ")

    def with_metadata(self, **changes: Any) -> "Raster":
        return replace(self, metadata=replace(self.metadata, **changes))

    def with_picture(self, **changes: Any) -> "Raster":
        return replace(self, picture=self.picture._replace(**changes))

    def with_measurement(self, **changes: Any) -> "Raster":
        return replace(self, measurement=self.measurement._replace(**changes))

    def noting(self, code: str, *parts: Part) -> "Raster":
        """Return the image with a further note."""
        return replace(self, notes=(*self.notes, Note(code, *parts)))

    def without_notes(self, *codes: str) -> "Raster":
        """Return the image without the notes and warnings of these kinds."""
        return replace(
            self,
            notes=tuple(note for note in self.notes if note.code not in codes),
            header_warnings=tuple(note for note in self.header_warnings if note.code not in codes),
        )

    def moved(self, index_map: Array, **changes: Any) -> "Raster":
        """Return the image with its position updated, and any other changes.

        `index_map` takes a new index (x, y, z, 1) to the old one.
        """
        geometry = self.geometry and self.geometry.moved(index_map)
        to_input = index_map + 0.0 if self.to_input is _UNMOVED else compose(self.to_input, index_map)
        if self.mask:
            changes.setdefault("mask", self.mask._replace(to_mask=compose(self.mask.to_mask, index_map)))
        return replace(self, geometry=geometry, to_input=to_input, **changes)

    def axis_layout(self, places: Sequence[int]) -> list[tuple[str, int | None]]:
        """Return the axes at these places, as `arranged` takes them."""
        return [(self.axes[at], at) for at in places]

    def arranged(self, layout: AxisLayout, reversed_axes: Collection[int] = ()) -> "Raster":
        """Return the image with its samples in another order. Axes that `layout` leaves out must have the length 1."""
        axes, order = "".join(letter for letter, _ in layout), [at for _, at in layout]
        if order == list(range(len(self.axes))) and not reversed_axes:
            return self if axes == self.axes else replace(self, axes=axes)
        image = self.through(lambda samples: Rearranged(samples, order, reversed_axes))
        was = {letter: self.axes[at] for letter, at in layout if at is not None}

        def renamed(by_axis: Mapping[str, float]) -> dict[str, float]:
            return {new: by_axis[old] for new, old in was.items() if old in by_axis}

        def starts(level: Level) -> dict[str, float]:
            found = dict(level.starts())
            for at in reversed_axes:  # A level may reach past the image's end, which is now its start.
                covered = self.samples.shape[at] / level.factors.get(self.axes[at], 1)
                found[self.axes[at]] = level.samples().shape[at] - covered - found.get(self.axes[at], 0)
            return renamed(found)

        pairs = zip(self.levels, image.levels, strict=True)
        levels = [Level(renamed(old.factors), new.samples, partial(starts, old)) for old, new in pairs]
        return replace(image, axes=axes, levels=tuple(levels))

    def through(self, view: Callable[[Source], Source]) -> "Raster":
        """Return the image with its samples, and those of its levels, seen through `view`."""

        def viewed(level: Level) -> Level:
            return level._replace(samples=lambda: view(level.samples()))

        return replace(self, samples=view(self.samples), levels=tuple(map(viewed, self.levels)))
