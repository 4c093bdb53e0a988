"""JPEG 2000, as a JP2 file or a bare codestream."""

import math
import struct
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.failures import counted, decoding, encoding
from resizecli.formats import companions
from resizecli.formats.binary import Box, boxes, find_boxes, length_of, pack_box, take, unpack, unpack_start
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, jpeg_segments, reading
from resizecli.formats.pictures.reading import dots_per_inch
from resizecli.frozen import replace
from resizecli.messages import Listener, ResizeError, damaged
from resizecli.model.raster import Block, Colour, Metadata, OfOldGrid, Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Decoded
from resizecli.steps import pixels

_CODESTREAM = fitting.Abilities("J2K", 2**31 - 1, sixteen_bits=True, measurements=True, alpha=True)
_JP2 = replace(_CODESTREAM, name="JP2", profile=True, exif_and_xmp=True, iptc=True, dpi=True)
_XMP, _EXIF = bytes.fromhex("be7acfcb97a942e89c71999491e3afac"), b"JpgTiffExif->JP2"
_IPTC = bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
_ENCODERS = (b"Created by", b"Creator: ", b"Kakadu", b"Kdu-")  # how the comments that they write themselves start
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_GML = b"gml.data"  # the label with which GMLJP2's box begins
_PICTURE_BOXES = (b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jp2c")
_START, _CODING_STYLE, _COMMENT, _TILE = b"\xff\x4f", 0xFF52, 0xFF64, 0xFF90
_ENUMERATED, _PROFILE, _UNKNOWN_METHOD = 1, 2, 255
_CMYK, _KNOWN_SPACES = 12, (12, 16, 17, 18)  # then sRGB, grey and sYCC
_HALVED_CHROMA = ([1, 1, 2, 2, 2, 2], [1, 1, 2, 1, 2, 1])  # each channel's steps along x and y
_LEAST_TILE_BYTES = 14  # its two markers, beside a packet for each channel
_DEFAULT_QUALITY = 80
_COLOURS = {"grey": 1, "rgb": 3, "cmyk": 4}
_OPACITY = 1  # the type of a channel


class _Layout(NamedTuple):
    width: int
    height: int
    channels: int
    depth: int
    signed: bool
    reversible: bool
    is_subsampled: bool
    transforms_colours: bool  # the codec itself takes RGB to luma and chroma, and back


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        if take(file, 2) == _START:
            codestream = Box(b"jp2c", 0, length_of(file))
            layout, metadata, space, colour_boxes = _read_layout(file, codestream), Metadata(), None, []
            places, declares_alpha = [], False
        else:
            codestream, colour_boxes = _codestream(file), list(find_boxes(file, b"jp2h/colr"))
            layout, metadata, space = _read_jp2(file, codestream, colour_boxes)
            places, declares_alpha = _place_boxes(file), layout.channels > 1 and _declares_alpha(file)
    metadata = replace(metadata, blocks=partial(_blocks, path))
    is_map = bool(places) or "world" in dict(companions.found_beside(path))
    channels = layout.channels
    colour: Colour = "cmyk" if space == _CMYK else "rgb" if channels > 2 else "grey"
    if space not in (None, *_KNOWN_SPACES):
        raise ResizeError(f"its colour space (number {space}) is not supported; convert it to RGB first")
    is_picture = not layout.signed and layout.depth <= 16 and channels <= 4 + (colour == "cmyk")
    itemsize = 1 if layout.depth <= 8 else 2 if layout.depth <= 16 else 4
    dtype = np.dtype(f"{'i' if layout.signed else 'u'}{itemsize}")

    def load(resources: Resources) -> Array:
        data = bytearray(path.read_bytes())
        check_end(data, resources.note, codestream)
        for box in colour_boxes:
            if box.start < box.end and data[box.start] != _ENUMERATED:
                data[box.start] = _UNKNOWN_METHOD  # or the codec converts to sRGB, unasked
        array = decode(data, (layout.height, layout.width, channels), resources.threads)
        if options.labels or not is_picture or (is_map and not declares_alpha):
            return array
        spread = pixels.rescaled(array, 2**layout.depth - 1, np.iinfo(dtype).max)
        return np.dstack([array[..., :-1], spread[..., -1]]) if is_map else spread

    memory = layout.height * layout.width * channels * (4 + itemsize) + 3 * path.stat().st_size
    samples = Decoded(reading.shape_for(layout.height, layout.width, channels), dtype, load, memory)
    image = reading.image_of(samples, "jpeg2000", options, metadata=metadata, lossless=layout.reversible)
    image = replace(image, colour=colour if is_picture else None, alpha=is_picture and channels > _COLOURS[colour])
    if is_map and image.alpha and not declares_alpha:  # the last band is a measurement, such as infrared
        visible = None if colour == "grey" else (colour, tuple(range(_COLOURS[colour])))
        image = replace(image, colour=None, alpha=False).with_picture(visible_bands=visible)
    if is_map and is_picture and layout.depth % 8:  # its values do not reach the type's white
        white = 2**layout.depth - 1
        image = replace(image, colour=None) if channels == 1 else image.with_measurement(window=(0, white))
    if places:
        from resizecli.formats.pictures import geojp2

        image = geojp2.with_place(image, places)
    return reading.as_displayed(reading.with_marked_labels(image), options.auto_orient)


def _declares_alpha(file: BinaryIO) -> bool:
    """Tell whether the list of channels ends with one that is opacity."""
    return any(int.from_bytes(box.read(file)[-4:-2]) == _OPACITY for box in find_boxes(file, b"jp2h/cdef"))


def _place_boxes(file: BinaryIO) -> list[bytes]:
    """Return GeoJP2's TIFF and then GMLJP2's box, as far as the file has them. GDAL too prefers the first."""
    found = [box.read(file) for kind in (b"uuid", b"asoc") for box in list(find_boxes(file, kind))]
    return [data.removeprefix(_GEOTIFF) for data in found if _holds_place(data)]


def _holds_place(box: bytes) -> bool:
    return box.startswith(_GEOTIFF) or _GML in box[:32]


def shape_of(data: bytes) -> tuple[int, int, int]:
    """Return the rows, columns and channels that a codestream or a JP2 file claims."""
    file = BytesIO(data)
    file.seek(0 if data.startswith(_START) else _codestream(file).start)
    right, bottom, left, top, channels = unpack(file, ">8x4I16xH")
    return bottom - top, right - left, channels


def bare_layout(data: bytes) -> _Layout | None:
    """Return what a bare codestream says of its samples, or None for a JP2 file, which names its colours."""
    return _read_layout(BytesIO(data), Box(b"jp2c", 0, len(data))) if data.startswith(_START) else None


def check_end(data: bytes | bytearray, note: Listener, codestream: Box | None = None) -> None:
    """Refuse a stream whose end has been zeroed. OpenJPEG only warns that the end marker is missing."""
    _, start, end = codestream or (b"", 0, len(data))
    if data.rfind(jpeg_segments.END, start, end) < 0:
        if data.endswith(bytes(jpeg_segments.LONG_RUN), start, end):
            raise damaged("its JPEG 2000 data ends in zeros")
        note(jpeg_segments.IRREGULAR)


def decode(data: bytes | bytearray, shape: tuple[int, int, int], threads: int = 1) -> Array:
    with decoding("the JPEG 2000 data", math.prod(shape)):
        return imagecodecs.jpeg2k_decode(data, planar=False, numthreads=threads)


def _codestream(file: BinaryIO) -> Box:
    codestream = next(find_boxes(file, b"jp2c"), None)
    if codestream is None:
        raise damaged("it has no pixels")
    return codestream


def _read_layout(file: BinaryIO, codestream: Box) -> _Layout:
    file.seek(codestream.start)
    right, bottom, left, top, tile_width, tile_height, channels = unpack(file, ">8x6I8xH")
    if right <= left or bottom <= top or not (channels and tile_width and tile_height):
        raise damaged("its header gives an impossible size")
    # OpenJPEG takes kilobytes for each tile and channel that is claimed, before it looks for them.
    tiles = -(-(right - left) // tile_width) * -(-(bottom - top) // tile_height)
    if tiles * (_LEAST_TILE_BYTES + channels) > codestream.end - codestream.start:
        raise damaged("its header claims more tiles than it holds")
    kinds = unpack(file, f"{3 * channels}B")  # for each channel, its bits and its steps along x and y
    bits, steps = kinds[0], [step for at, step in enumerate(kinds) if at % 3]
    if set(kinds[::3]) != {bits}:
        raise ResizeError("its channels differ in depth, which is not supported; convert it to TIFF first")
    # OpenJPEG prints its complaint about any other.
    if set(steps) != {1} and steps not in _HALVED_CHROMA:
        raise ResizeError("its channels are subsampled in a way that is not supported; convert it to RGB first")
    file.seek(codestream.start + len(_START))
    segments = counted(_main_segments(file), "segments")
    style = next((data for marker, data in segments if marker == _CODING_STYLE), b"")
    transform, wavelet = unpack_start(style, "8xB4xB")
    depth, signed = (bits & 0x7F) + 1, bits > 0x7F
    return _Layout(right - left, bottom - top, channels, depth, signed, wavelet == 1, max(steps) > 1, transform > 0)


def _main_segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and all the bytes of each segment before the first tile."""
    while (start := unpack(file, ">HH"))[0] != _TILE:
        yield start[0], struct.pack(">HH", *start) + take(file, start[1] - 2)


def _read_jp2(file: BinaryIO, codestream: Box, colour_boxes: list[Box]) -> tuple[_Layout, Metadata, int | None]:
    layout = _read_layout(file, codestream)
    for box in find_boxes(file, b"jp2h/pclr"):
        channels, bits = unpack_start(box.read(file), ">2xBB")
        layout = layout._replace(channels=channels, depth=(bits & 0x7F) + 1, signed=bits > 0x7F)

    colour = colour_boxes[0].read(file) if colour_boxes else b""
    icc = colour[3:] if colour[:1] in (b"\2", b"\3") else None
    space = int.from_bytes(colour[3:7]) if colour[:1] == b"\1" else _CMYK if colour[19:23] == b"CMYK" else None
    extras = {data[:16]: data[16:] for data in (box.read(file) for box in find_boxes(file, b"uuid"))}
    dpi = None
    for box in (*find_boxes(file, b"jp2h/res /resd"), *find_boxes(file, b"jp2h/res /resc")):
        y, y_divisor, x, x_divisor, y_power, x_power = unpack_start(box.read(file), ">4Hbb")
        if x and y and x_divisor and y_divisor:
            dpi = dots_per_inch(x / x_divisor * 10.0**x_power), dots_per_inch(y / y_divisor * 10.0**y_power)
    exif = extras.get(_EXIF, b"").removeprefix(b"Exif\0\0")
    return layout, Metadata(icc, exif or None, extras.get(_XMP), dpi, iptc=extras.get(_IPTC)), space or None


def _blocks(path: Path) -> list[Block]:
    with path.open("rb") as file:
        is_bare = take(file, 2) == _START
        file.seek(2 + (0 if is_bare else _codestream(file).start))
        comments = [data for marker, data in counted(_main_segments(file), "segments") if marker == _COMMENT]
        others = [] if is_bare else [box for box in boxes(file, 0, length_of(file)) if box.kind not in _PICTURE_BOXES]
        found = [(box, box.read(file)) for box in others]
    return [Block("its comment", data, None) for data in comments if not data[6:].startswith(_ENCODERS)] + [
        Block(OfOldGrid("its map coordinates"), data, None)
        if _holds_place(data)
        else Block(f"its {box.name} box", pack_box(box.kind, data), "jpeg2000")
        for box, data in found
        if not data.startswith((_EXIF, _XMP, _IPTC))
    ]


def with_metadata(data: bytes, metadata: Metadata) -> bytes:
    if data.startswith(_START):
        return _without_comments(data)
    file = BytesIO(data)
    parts = [(box.kind, box.read(file)) for box in list(boxes(file, 0, len(data))) if box.kind in _PICTURE_BOXES]
    return b"".join(
        _metadata_boxes(metadata) + pack_box(kind, _without_comments(part)) if kind == b"jp2c" else pack_box(kind, part)
        for kind, part in parts
    )


def _without_comments(codestream: bytes) -> bytes:
    file = BytesIO(codestream)
    parts = [take(file, 2), *(data for marker, data in counted(_main_segments(file), "segments") if marker != _COMMENT)]
    return b"".join([*parts, codestream[file.tell() - 4 :]])


def _is_lossless(image: Raster, options: WriteOptions) -> bool:
    return options.quality in (None, 100) and (image.lossless or image.labels or options.quality == 100)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    abilities = replace(_JP2 if suffix == ".jp2" else _CODESTREAM, lossy=not _is_lossless(image, options))
    # A map's second or fourth band is kept, and is not declared to be alpha.
    has_bands = image.is_map and image.channels in (2, 4) and not (image.colour or image.alpha)
    image = with_place_in_box(image) if suffix == ".jp2" else image
    image = fitting.fitted(image.with_picture(visible_bands=None) if has_bands else image, abilities, options)
    image = replace(image, alpha=False) if has_bands else image
    if image.samples.nbytes >= 1 << 32:
        raise ResizeError("the JPEG 2000 encoder takes at most 4 GB; use .tif")
    return fitting.with_labels_marked(image, options) if abilities.exif_and_xmp else image


def with_place_in_box(image: Raster) -> Raster:
    """Move a map's coordinates from its header to a GeoJP2 box."""
    if not (image.header and image.header.is_map):
        return image
    from resizecli.formats.pictures import geojp2

    image, tiff = geojp2.without_place(image)
    box = [Block("its map coordinates", pack_box(b"uuid", _GEOTIFF + tiff), "jpeg2000")] if tiff else []
    return image.with_metadata(blocks=partial(tuple, [*image.metadata.blocks(), *box]))


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    return 9 * math.prod(image.samples.shape) + 3 * image.samples.nbytes


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    array, lossless = np.ascontiguousarray(image.samples.read()), _is_lossless(image, options)
    boxed = destination.path.name.lower().endswith(".jp2")
    decibels = 20 + (options.quality or _DEFAULT_QUALITY) * 3 // 10
    with encoding(array.nbytes):
        encoded = imagecodecs.jpeg2k_encode(
            array,
            None if lossless else decibels,
            codecformat="JP2" if boxed else "J2K",
            colorspace="SRGB" if image.colour == "rgb" else "GRAY",
            planar=False,
            reversible=lossless,
            out=array.nbytes * 3 // 2 + 4096,  # noise grows
        )
    destination.open().write(_described(bytes(encoded), image) if boxed else encoded)


def _described(encoded: bytes, image: Raster) -> bytes:
    file, metadata = BytesIO(encoded), image.metadata
    header = next(find_boxes(file, b"jp2h"))
    contents = header.read(file)
    if metadata.icc:
        old = pack_box(b"colr", next(find_boxes(file, b"colr", header)).read(file))
        contents = contents.replace(old, pack_box(b"colr", bytes([_PROFILE, 0, 0]) + metadata.icc))
    if image.alpha and not any(find_boxes(file, b"cdef", header)):
        colours = [number for at in range(image.channels - 1) for number in (at, 0, at + 1)]
        channels = image.channels, *colours, image.channels - 1, _OPACITY, 0
        contents += pack_box(b"cdef", struct.pack(f">{len(channels)}H", *channels))
    if metadata.dpi:
        (x, x_power), (y, y_power) = (_scientific(dpi / 0.0254) for dpi in metadata.dpi)
        contents += pack_box(b"res ", pack_box(b"resc", struct.pack(">4Hbb", y, 1, x, 1, y_power, x_power)))
    parts = encoded[: header.start - 8], pack_box(b"jp2h", contents), _metadata_boxes(metadata), encoded[header.end :]
    return b"".join(parts)


def _metadata_boxes(metadata: Metadata) -> bytes:
    given = {_EXIF: metadata.exif, _XMP: metadata.xmp, _IPTC: metadata.iptc}
    known = [pack_box(b"uuid", name + data) for name, data in given.items() if data]
    return b"".join([*known, *(block.data for block in metadata.blocks())])


def _scientific(value: float) -> tuple[int, int]:
    """Return a value as a number of 16 bits and a power of ten."""
    power = max(0, math.ceil(math.log10(value / 65535)))  # Pillow misreads a negative one
    return round(value / 10.0**power), power
