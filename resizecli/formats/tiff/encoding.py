"""Cutting samples into strips or tiles, and encoding those on threads."""

import math
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import chain, cycle, islice
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from resizecli.arrays import Array, Region, Shape, extent_of, index_of, whole
from resizecli.formats.interface import WriteOptions
from resizecli.formats.pictures.jpeg_segments import END, START, packed, until_scan
from resizecli.messages import UsageError, option
from resizecli.model.raster import Raster
from resizecli.sources import flat_files
from resizecli.sources.planner import Demand
from resizecli.sources.source import Reader, Resources, Source, View, regrouped
from resizecli.sources.stored import Flat
from resizecli.threads import ordered_map

# Deflate is the one compression that every reader has. There is no predictor: ImageJ would ignore it.
_LEVEL = 4
_FULL_CHROMA_FROM = 91
_STRIP_BYTES = 256 << 10
_TASK_BYTES = 2 << 20  # a thread takes so much at once, since one small tile is not worth changing over for
_TILE, _TILE_STEP, _LARGEST_TILE = 256, 16, 32768
_PADDED_UP_TO = 1024  # a larger tile is cut down to the image
_CLASSIC_BYTES = (1 << 32) - (64 << 20)  # with room for metadata
_JPEG_TABLES = (0xDB, 0xC4)  # quantisation and Huffman
_JFIF = 0xE0  # A TIFF has no use for this segment.


class Encoder(NamedTuple):
    encode: Callable[[Array], bytes]
    tags: dict[str, Any]  # as tifffile's keywords


class Tiled(View):
    """`base` with its axes of rows and columns, `at` and the next, turned into four: two of tiles and two within them.

    So C order goes tile by tile, and the planner can cut a row of tiles that would not fit in memory. Tiles that
    reach past the image repeat its edge, which compresses well and leaves no ringing in a JPEG.
    """

    def __init__(self, base: Source, at: int, tile: tuple[int, int]) -> None:
        counts = (-(-length // side) for length, side in zip(base.shape[at:], tile, strict=False))
        super().__init__(base, (*base.shape[:at], *counts, *tile, *base.shape[at + 2 :]), base.dtype)
        self._at, self._tile = at, tile
        self.tile_shape = self.shape[at + 2 :]

    def _base_demand(self, demand: Demand) -> Demand:
        return demand._replace(extent=tuple(map(len, self._base_region(whole(demand.extent)))))

    def _memory(self, demand: Demand) -> int:
        return self.bytes_in(self._whole_tiles(demand.extent))

    def _whole_tiles(self, extent: Shape) -> Shape:
        return extent[: self._at + 2] + self.tile_shape

    def _base_region(self, region: Region) -> Region:
        at, shape = self._at, self.base.shape
        area = (
            range(span.start * side, min(span.stop * side, length))
            for span, side, length in zip(region[at:], self._tile, shape[at:], strict=False)
        )
        return (*region[:at], *area, *whole(shape[at + 2 :]))

    def _read(self, read_base: Reader, threads: int, region: Region) -> Array:
        samples, (height, width) = read_base(self._base_region(region)), self._tile
        tiles = np.empty(self._whole_tiles(extent_of(region)), self.dtype)
        pages = (slice(None),) * self._at
        for row, column in np.ndindex(tiles.shape[self._at : self._at + 2]):
            tile = tiles[*pages, row, column]
            part = samples[*pages, row * height : (row + 1) * height, column * width : (column + 1) * width]
            if part.shape != tile.shape:
                part = np.pad(part, [(0, lacking) for lacking in np.subtract(tile.shape, part.shape)], "edge")
            tile[...] = part
        return tiles[*pages, :, :, *index_of(region[self._at + 2 :])]


class Recorded(View):
    """`base`, with each region that is read also written to its place in `file`."""

    def __init__(self, base: Source, file: BinaryIO) -> None:
        super().__init__(base, base.shape, base.dtype)
        self._file = file

    def recording(self) -> Source:
        """Return the samples in the file. Call it once they have all been read."""
        self._file.flush()
        return Flat(self.shape, self.dtype, lambda: open(self._file.fileno(), "rb", closefd=False), 0)

    def _base_demand(self, demand: Demand) -> Demand:
        return demand

    def _memory(self, demand: Demand) -> int:
        return 0

    def _read(self, read_base: Reader, threads: int, region: Region) -> Array:
        samples = read_base(region)
        flat_files.write_region(self._file, 0, self.shape, region, samples)
        return samples


def tile_of(image: Raster, options: WriteOptions) -> tuple[int, int] | None:
    """Return the rows and columns of a tile, or None for strips. Tiles are flat, so a length for z is not used."""
    if not options.tiled:
        return None
    given = options.chunks or (_TILE,)
    sides = {axis: given[at % len(given)] or _TILE for at, axis in enumerate("XY")}
    if any(side % _TILE_STEP or side > _LARGEST_TILE for side in sides.values()):
        rule = f" must be a multiple of {_TILE_STEP} for a TIFF, up to {_LARGEST_TILE}; try "
        raise UsageError(option("chunks"), rule, option("chunks", _TILE))
    rows, columns = (
        min(sides[axis], max(_PADDED_UP_TO, -(-image.size[axis] // _TILE_STEP) * _TILE_STEP)) for axis in "YX"
    )
    return rows, columns


def is_big(image: Raster, options: WriteOptions) -> bool:
    """Tell whether the file might pass 4 GiB."""
    return sum(_most_bytes(page, options) for page in (image, *image.further_pages)) > _CLASSIC_BYTES


def _most_bytes(image: Raster, options: WriteOptions) -> float:
    """Deflate can add a little to noise, and each page has a directory."""
    pages = math.prod(image.samples.shape[: -3 if image.axes.endswith("S") else -2])
    nbytes = image.samples.nbytes * 1.01 + pages * 512
    if tile := tile_of(image, options):
        padded = math.prod(-(-image.size[axis] // side) * side for axis, side in zip("YX", tile, strict=True))
        nbytes *= padded / (image.size["X"] * image.size["Y"])
    # Levels add a third, or as much again if the image is one tile high.
    return nbytes * (2 if options.pyramid else 1)


def encoder_for(image: Raster, options: WriteOptions) -> Encoder:
    if options.quality:
        return _jpeg(options.quality, tile_of(image, options) or (), image.channels)
    level = _LEVEL if options.compression is None else options.compression

    def encode(samples: Array) -> bytes:
        stored = samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()
        return bytes(imagecodecs.deflate_encode(stored, level)) if level else stored

    return Encoder(encode, {"compression": "zlib" if level else None})


def _jpeg(quality: int, tile: tuple[int, ...], channels: int) -> Encoder:
    """Make an encoder whose tiles leave out the tables. They would be most of a blank tile, so the page holds them."""
    subsampling = (1, 1) if quality >= _FULL_CHROMA_FROM or channels == 1 else (2, 2)

    def whole_jpeg(pixels: Array) -> bytes:
        return bytes(imagecodecs.jpeg_encode(pixels, quality, subsampling=subsampling, optimize=False))

    # The header depends only on the size and the quality, so it is the same for every tile.
    blank = BytesIO(whole_jpeg(np.zeros((*tile, channels), np.uint8)))
    header, length = list(until_scan(blank)), blank.tell()
    tables = START + packed([each for each in header if each[0] in _JPEG_TABLES]) + END
    own = START + packed([each for each in header if each[0] not in (*_JPEG_TABLES, _JFIF)])
    tags = {"compression": "jpeg", "jpegtables": tables} | ({"subsampling": subsampling} if channels > 1 else {})
    return Encoder(lambda pixels: own + whole_jpeg(pixels)[length:], tags)


def strips(samples: Source, at: int, encoder: Encoder, resources: Resources) -> tuple[int, Iterator[bytes]]:
    """Return the rows in a strip, and the bytes of each strip. `at` is the axis of rows."""
    height, row = samples.shape[at], math.prod(samples.shape[at + 1 :])
    rows = min(height, max(1, _STRIP_BYTES // (row * samples.dtype.itemsize)))
    shapes = cycle([(min(rows, height - top), row) for top in range(0, height, rows)])
    threads = resources.threads if encoder.tags["compression"] else 1
    encoded = ordered_map(encoder.encode, regrouped(samples.chunks(resources), shapes), threads)
    return rows, chain(encoded)  # tifffile would close a bare generator after the last strip


class Tiling:
    """The tiles of an image, which threads encode a few at a time. `at` is the axis of rows."""

    def __init__(self, samples: Source, at: int, tile: tuple[int, int], resources: Resources) -> None:
        self._tiled = tiled = Tiled(samples, at, tile)
        held, tile_bytes = 2 * (resources.threads + 1), tiled.bytes_in(tiled.tile_shape)
        self._tiles_in_a_task = max(1, min(_TASK_BYTES, resources.memory // (8 * held)) // tile_bytes)
        # The tasks that wait for a thread, and their results, take so many bytes.
        self._waiting = min(held * self._tiles_in_a_task * tile_bytes, 2 * tiled.nbytes)
        self._left = resources._replace(memory=resources.memory - self._waiting)

    def memory(self) -> int:
        return self._waiting + self._tiled.plan(self._left).memory

    def encoded(self, encoder: Encoder) -> Iterator[bytes]:
        pieces = self._tiled.pieces(self._tiled.tile_shape, self._left)
        tasks = iter(lambda: list(islice(pieces, self._tiles_in_a_task)), [])
        return chain.from_iterable(ordered_map(lambda task: list(map(encoder.encode, task)), tasks, self._left.threads))
