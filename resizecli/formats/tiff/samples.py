"""A TIFF's samples as a source, which decodes only the strips or tiles that a region needs."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFrame, TiffPage

from resizecli.arrays import Array, Region, Shape, cut, extent_of, index_of
from resizecli.failures import decoding, hearing_warnings
from resizecli.formats.tiff import geo, tags
from resizecli.formats.tiff.codecs import BEYOND_LIBTIFF, JPEG, Codec, Extent, decodes_whole_page
from resizecli.formats.tiff.display import Display
from resizecli.formats.tiff.layout import SLIDES, Layout, Opener, Run
from resizecli.messages import Note, ResizeError, damaged, truncated
from resizecli.sources.source import Resources, Source
from resizecli.sources.stored import CHUNK_BYTES, Chunked, Filler, Streamed
from resizecli.threads import for_each

_LEAST_SHARED_BYTES = 4096  # smaller segments take less time to decode than threads take to change over
_FLIPPED_BY_LIBTIFF = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # the axes, by orientation
_SPARSE = Note("absent-data", "the file leaves out some of its tiles, so their samples are 0")


def planes_source(opener: Opener, layout: Layout, displays: Mapping[int, Display], shape: Shape) -> Source:
    """Return the source for a file in which each page is a plane. `displays` are by the offset of a keyframe."""
    first = layout.keyframe
    shown, codec, file_bytes = displays[first.offset], Codec(first), first.parent.filehandle.size
    rows, columns = 1 if codec.has_plain_rows else codec.extent[1], codec.extent[2]
    memory = 0 if codec.has_plain_rows else _segment_memory(codec, shown, file_bytes)
    if decodes_whole_page(first):
        rows, columns = first.imagelength, first.imagewidth
        memory = 2 * file_bytes + 8 * rows * columns
    depth = (first.imagedepth,) if first.imagedepth > 1 else ()
    plane = (*depth, rows, columns, shown.samples) if shown.samples > 1 else (*depth, rows, columns)
    pages = shape[: -len(plane)]
    chunk = tuple(map(min, (1,) * len(pages) + plane, shape))
    return Chunked(shape, shown.dtype, chunk, partial(_filler, opener, displays, pages, (rows, columns)), memory)


def _segment_memory(codec: Codec, shown: Display, file_bytes: int) -> int:
    """Return what decoding one strip or tile takes."""
    decoded = math.prod(codec.extent) * codec.samples * codec.dtype.itemsize
    compressed = min(file_bytes, codec.nbytes * 3 // 2)  # LZW makes noise larger
    # JPEG 2000 and its like hold each sample in 32 bits.
    working = 4 * decoded if codec.is_picture and codec.page.compression not in JPEG else 0
    return compressed + working + decoded * (3 if shown.steps else 1)


@contextmanager
def _filler(
    opener: Opener, displays: Mapping[int, Display], pages: Shape, unit: Shape, resources: Resources
) -> Iterator[Filler]:
    with opener() as layout:
        places = [(run, skipped) for run in layout.runs for skipped in range(run.count)]
        numbers = np.arange(len(places)).reshape(pages)
        has_depth = layout.keyframe.imagedepth > 1

        def fill(region: Region, into: Array) -> None:
            area = region[len(pages) + has_depth :][:2]
            wanted = numbers[index_of(region[: len(pages)])]
            for index in product(*map(range, wanted.shape)):
                run, skipped = places[wanted[index]]
                # As (depth, rows, columns, samples), whichever of those the image has.
                plane = into[index] if has_depth else into[index][np.newaxis]
                plane = plane if plane.ndim == 4 else plane[..., np.newaxis]
                _fill_plane(run, skipped, displays[run.keyframe.offset], area, unit, resources, plane)

        yield fill


def _fill_plane(
    run: Run, skipped: int, shown: Display, area: Region, unit: Shape, resources: Resources, into: Array
) -> None:
    page = run.keyframe
    if not shown.steps:
        stored = np.moveaxis(into, -1, 0)[..., np.newaxis] if page.shaped[0] > 1 else into[np.newaxis]
        PageReader(run.page, area, resources, skipped).read(stored)
        return
    # The stored samples are converted a few segments at a time, so that they are never all held.
    count = max(resources.threads, CHUNK_BYTES // (math.prod(unit) * into.shape[-1] * into.itemsize))
    across = min(count, math.ceil(len(area[1]) / unit[1]))
    planes, depth, _, _, interleaved = page.shaped
    for part in cut(area, (unit[0] * (count // across), unit[1] * across)):
        stored = np.empty((planes, depth, *extent_of(part), interleaved), page.dtype)
        PageReader(run.page, part, resources, skipped).read(stored)
        target = into[:, *index_of(part, area)]
        target[...] = shown(np.moveaxis(stored, 0, -1).reshape(-1, page.samplesperpixel)).reshape(target.shape)


def array_source(opener: Opener, layout: Layout, shape: Shape) -> Source:
    """Return the source for an array whose pages mean nothing, and only hold its values in order."""
    first = layout.keyframe
    assert first.dtype is not None

    def pages(resources: Resources) -> Iterator[Array]:
        with opener() as layout:
            for run in layout.runs:
                area = range(run.keyframe.imagelength), range(run.keyframe.imagewidth)
                for skipped in range(run.count):
                    stored = np.empty(run.keyframe.shaped, run.keyframe.dtype)
                    PageReader(run.page, area, resources, skipped).read(stored)
                    yield stored

    return Streamed(shape, first.dtype, pages, memory=3 * first.nbytes)


class _Segment(NamedTuple):
    number: int
    offset: int
    length: int
    plane: int
    corner: Extent
    extent: Extent  # of the part that lies within the page


class PageReader:
    """Reads a rectangle of a page from the strips or tiles that overlap it.

    `skipped` counts whole pages of samples past this one, in a stack that has a single directory.
    Readers that share an open file must not overlap in time.
    """

    def __init__(self, page: TiffPage | TiffFrame, area: Region, resources: Resources, skipped: int = 0) -> None:
        assert page.keyframe is not None
        self.page, self.keyframe, self.resources = page, page.keyframe, resources
        self.rows, self.columns = area
        self.shift = skipped * self.keyframe.nbytes
        self.file, self.lock = page.parent.filehandle, threading.Lock()
        self.codec = Codec(page.keyframe, resources.note)
        self.segments = list(self._overlapping(self.rows, self.columns))

    def read(self, into: Array) -> None:
        """Fill an array of (separate samples, depth, rows, columns, interleaved samples)."""
        self._check_absent_segments()
        if decodes_whole_page(self.keyframe):
            pixels = self._through_libtiff()
            into[...] = pixels.swapaxes(0, -1) if len(into) > 1 else pixels
        else:
            is_shared = self.keyframe.compression != COMPRESSION.NONE and self.codec.nbytes >= _LEAST_SHARED_BYTES
            threads = self.resources.threads if is_shared else 1
            for_each(lambda segment: self._place(segment, into), self.segments, threads)

    def _check_absent_segments(self) -> None:
        """Refuse strips or tiles that have no data, unless the file leaves them out on purpose."""
        offsets, lengths = self.page.dataoffsets, self.page.databytecounts
        # A page is read as one run of bytes if the first page is one, whatever its own list says.
        if self.page is not self.keyframe and self.codec.is_contiguous and any(offsets) and 0 in offsets + lengths[1:]:
            raise _lacks_data(self.keyframe)
        absent = [(each.offset, each.length) for each in self.segments if not (each.offset and each.length)]
        if not absent:
            return
        # Scanners give the length 0 to what they have not scanned. GDAL gives it the offset 0 too.
        if self._is_slide() and not any(length for _, length in absent):
            return
        is_gdals = geo.is_gdals(self.keyframe) or "GDAL_NODATA" in self.page.parent.pages.first.tags
        if any(map(any, absent)) or not (is_gdals or self.keyframe.is_tiled):
            raise _lacks_data(self.keyframe)
        if not is_gdals:
            self.resources.note(_SPARSE)

    def _is_slide(self) -> bool:
        return self.keyframe.is_tiled and not self.page.parent.pages.first.flags.isdisjoint(SLIDES)

    def _absent_value(self) -> float:
        """Return white for what a scanner left out of a slide in colour, or else the nodata marker, or else 0."""
        dtype, is_colour = self.codec.dtype, self.keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        if self._is_slide() and is_colour and dtype.kind == "u":
            return np.iinfo(dtype).max
        return geo.nodata(self.page.parent.pages.first, dtype) or 0  # an overview may lack the tag

    def _through_libtiff(self) -> Array:
        from imagecodecs import tiff_decode

        page = self.keyframe
        # libtiff would premultiply the picture, cut it to 8 bits, or give green for a codec that it lacks.
        is_old_jpeg = page.compression == COMPRESSION.OJPEG
        is_simple = page.samplesperpixel in (1, 3) and (page.bitspersample, page.imagedepth) == (8, 1)
        has_subsampled_planes = page.shaped[0] > 1 and page.subsampling not in (None, (1, 1))
        if not is_simple or has_subsampled_planes or page.compression in BEYOND_LIBTIFF:
            raise ResizeError("this kind of YCbCr is not supported; export the picture as RGB")
        for segment in () if is_old_jpeg else self._overlapping(range(page.imagelength), range(page.imagewidth)):
            if segment.offset and segment.length:  # libtiff would pass over a bad one
                self.codec.check_ycbcr(self._bytes(segment.offset, segment.length), segment.number, segment.extent)
        data = self._bytes(0, self.file.size)
        with decoding(f"the {self.codec.name} data", page.nbytes), hearing_warnings("imagecodecs") as warnings:
            if is_old_jpeg:  # only this way of reading stops at an error
                tiff_decode(data, self.page.index)
            rgba: Array = tiff_decode(data, self.page.index, asrgb=True, verbose=True)
        if any(warning.startswith(("Corrupt JPEG", "Premature end")) for warning in warnings):
            raise damaged("its JPEG data is corrupt")
        stored = np.flip(rgba, _FLIPPED_BY_LIBTIFF.get(tags.orientation(page), ()))[..., : page.samplesperpixel]
        return stored[None, None, self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]

    def _overlapping(self, rows: range, columns: range) -> Iterator[_Segment]:
        planes, *whole, _ = self.keyframe.shaped
        deep, high, wide = self.codec.extent
        layers, down, across = (-(-length // step) for length, step in zip(whole, self.codec.extent, strict=True))
        offsets, lengths = self.page.dataoffsets, self.page.databytecounts
        for plane, z, y, x in product(
            range(planes),
            range(layers),
            range(rows.start // high, -(-rows.stop // high)),
            range(columns.start // wide, -(-columns.stop // wide)),
        ):
            number = ((plane * layers + z) * down + y) * across + x
            if not self.codec.is_contiguous:
                offset, length = offsets[number], lengths[number]
            elif offsets[0]:
                offset, length = offsets[0] + self.shift + number * self.codec.nbytes, self.codec.nbytes
            else:
                offset = length = 0
            extent = min(deep, whole[0] - z * deep), min(high, whole[1] - y * high), min(wide, whole[2] - x * wide)
            yield _Segment(number, offset, length, plane, (z * deep, y * high, x * wide), extent)

    def _place(self, segment: _Segment, result: Array) -> None:
        (z, y, x), (depth, height, width) = segment.corner, segment.extent
        rows, result_rows = _overlap(y, height, self.rows)
        columns, result_columns = _overlap(x, width, self.columns)
        target = result[segment.plane, z : z + depth, result_rows, result_columns]
        if not segment.offset or not segment.length:  # a sparse file leaves it out
            target[...] = self._absent_value()
        elif self.codec.has_plain_rows:
            self._read_rows(segment, rows, columns, target)
        else:
            decoded = self.codec.decode(self._bytes(segment.offset, segment.length), segment.number, segment.extent)
            target[...] = decoded[:depth, rows, columns]

    def _read_rows(self, segment: _Segment, rows: slice, columns: slice, target: Array) -> None:
        """Seek to the rows that are wanted of an uncompressed segment, which may be the whole page."""
        _, height, width = self.codec.stored_extent(segment.length, segment.extent)
        row_bytes = self.codec.row_bytes(width)
        step = math.ceil(CHUNK_BYTES / row_bytes)
        for z, layer in enumerate(target):
            start = segment.offset + (z * height + rows.start) * row_bytes
            if self.codec.is_verbatim and layer.shape[1] == width and layer.flags.c_contiguous:
                self._read_into(start, layer)
                continue
            for top in range(0, len(layer), step):
                band = layer[top : top + step]
                data = self._bytes(start + top * row_bytes, len(band) * row_bytes)
                band[...] = self.codec.unpack(self.codec.in_bit_order(data), (1, len(band), width))[0, :, columns]

    def _bytes(self, offset: int, count: int) -> bytes:
        with self.lock:
            self.file.seek(offset)
            data = self.file.read(count)
        if len(data) < count:
            raise truncated()
        return data

    def _read_into(self, offset: int, array: Array) -> None:
        with self.lock:
            self.file.seek(offset)
            if self.file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:  # type: ignore[arg-type]
                raise truncated()


def _lacks_data(page: TiffPage) -> ResizeError:
    return damaged(f"a {'tile' if page.is_tiled else 'strip'} has no data, as when writing was interrupted")


def _overlap(start: int, length: int, wanted: range) -> tuple[slice, slice]:
    """Return what a segment and the rectangle share along one axis, counted from the start of each."""
    first, stop = max(start, wanted.start), min(start + length, wanted.stop)
    return slice(first - start, stop - start), slice(first - wanted.start, stop - wanted.start)
