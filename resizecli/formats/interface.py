"""What a format's module is given, and what it gives back. `table.Format` lists its functions."""

from collections.abc import Callable, Iterable
from dataclasses import field
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from resizecli.arrays import Array, Region, Shape
from resizecli.frozen import record
from resizecli.messages import Note
from resizecli.metadata.privacy import Policy
from resizecli.sources.planner import Cutting
from resizecli.sources.source import Resources
from resizecli.steps.recipe import Recipe


@record()
class ReadOptions:
    auto_orient: bool = True
    labels: bool = False  # keep a palette's indices and the stored values of 1- to 4-bit greys
    array_rank: int = 2  # how many leading axes of a bare array are space
    axes: str | None = None  # a letter for each axis, as stored, in place of what the file says
    input_spacing: tuple[float | None, ...] | None = None  # in mm, x first, in place of what the file says
    series: str | None = None  # the name of one series, in a folder that holds several
    slices: tuple[Path, ...] = ()  # the files that are read as one volume, in order; with a series, those it is among
    slices_are_listed: bool = False  # the user has chosen each of them, so their names may have gaps


@record()
class WriteOptions:
    quality: int | None = None  # 1 to 100
    compression: int | None = None  # 0 (none) to 9 (smallest)
    pyramid: bool = False
    chunks: tuple[int | None, ...] | None = None  # one length for all axes, or X, Y and perhaps Z
    shards: tuple[int | None, ...] | None = None  # likewise; empty for none, and None for those of the input
    zarr_version: str | None = None  # that of OME-Zarr
    keep_metadata: bool = False
    strip: bool = False
    strip_location: bool = False
    in_place: bool = False  # the output replaces its input, so whatever it leaves out is lost for good
    recipe: Recipe = field(default_factory=Recipe)  # its filter makes the levels of a pyramid

    @property
    def policy(self) -> Policy:
        keeps_all = self.keep_metadata or self.in_place
        return Policy("nothing" if self.strip else "everything" if keeps_all else "listed", self.strip_location)

    @property
    def tiled(self) -> bool:
        return bool(self.pyramid or self.chunks)


class WritePlan(NamedTuple):
    """What writing an adapted image takes, as its format has it."""

    memory: int  # the peak of making the samples and encoding them
    disk: int
    may_be_sparse: bool = False  # so it may take far less disk
    is_shareable: bool = False  # it has several regions, and each is worth making in a process of its own


class Assignment(NamedTuple):
    """Regions of one of a store's arrays that are still to be made."""

    store: Path | str  # a folder, or a URL
    number: int  # the array's place in the store
    shape: Shape
    cutting: Cutting
    block: Shape  # the extent of the regions: one slab, or as many as fill whole files
    regions: Iterable[Region]
    facts: dict[str, Array]  # see `Resources.facts`; whoever makes the regions keeps them up to date


# Makes and writes the regions, tells of each that is on disk, and returns the notes on the whole array.
RegionMaker = Callable[[Assignment, Resources, Callable[[Region], object]], list[Note]]


class Folder(NamedTuple):
    """Where a store is built."""

    contents: Path | str  # a folder, or a URL in a bucket
    records: Path  # for the writer's notes on what is finished
    is_resumed: bool  # it has what a killed run of the same work had finished

    def absolute(self) -> "Folder":
        contents = self.contents.absolute() if isinstance(self.contents, Path) else self.contents
        return Folder(contents, self.records.absolute(), self.is_resumed)


class Destination(Protocol):
    """Where a writer puts an output. Nothing appears under `path` until the output is whole."""

    region_maker: RegionMaker | None  # set if other processes are to make a store's regions

    @property
    def path(self) -> Path: ...

    def open(self, name: str | None = None) -> BinaryIO:
        """Return a seekable file that becomes the output, or the file `name` beside it. Leave it open.

        Open a header before its data.
        """

    def open_folder(self, description: str) -> Folder:
        """Return the folder that becomes the output. `description` tells it from others of the same input."""

    def keep_image(self) -> None:
        """Leave the image that is there as it is, and change only its companions."""
