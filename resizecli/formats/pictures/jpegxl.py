"""JPEG XL. imagecodecs codes the pixels; the container's boxes and the description of the colours are ours."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.failures import MOST_METADATA_BYTES, decoding, encoding
from resizecli.formats.binary import Box, boxes, length_of, pack_box, take
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, jpegxl_header, libjxl, reading
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.metadata import exif, profiles
from resizecli.model.raster import UNREAD, Animation, Block, Metadata, Picture, Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Decoded
from resizecli.steps import colour, pixels
from resizecli.steps.orientation import recorded_orientation

_LONGEST_SIDE = 1 << 18  # this and the next are the limits of level 5, which every decoder takes
_MOST_PIXELS = 1 << 28
_FIRST_FRAME = Note("frames-dropped", "on this system, only the first frame of a JPEG XL animation is read")
_LOSSLESS = fitting.Abilities(
    "JPEG XL",
    _LONGEST_SIDE,
    sixteen_bits=True,
    measurements=True,
    alpha=True,
    frames=libjxl.IS_CALLABLE,
    profile=True,
    exif_and_xmp=True,
)
# The lossy encoder converts the colours, and imagecodecs cannot tell it of a profile.
_LOSSY = replace(_LOSSLESS, name="lossy JPEG XL", measurements=False, profile=False, lossy=True)
_DEFAULT_QUALITY, _DEFAULT_EFFORT = 90, 5
_CODESTREAM = b"\xff\x0a"
_PICTURE_BOXES, _METADATA_BOXES = (b"JXL ", b"ftyp", b"jxll", b"jxlc", b"jxlp"), (b"Exif", b"xml ")
_ABOUT_OLD_PIXELS = (b"jbrd", b"jxli")  # how to restore the JPEG that it was made from, and an index of its frames


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        parts = _boxes(file)
        header = jpegxl_header.parse(_codestream(file, parts, jpegxl_header.LONGEST))
        found = _metadata_boxes(file, parts)
    if header.depth > 16 and not header.is_float:
        raise ResizeError(f"integers of {header.depth} bits are not read from JPEG XL; convert it with djxl")
    channels = (1 if header.grey else 3) + header.alpha
    itemsize = 1 if header.depth <= 8 else 2 if header.depth <= 16 else 4
    dtype = np.dtype(f"f{max(itemsize, 2)}" if header.is_float else f"u{itemsize}")
    ticks = libjxl.frame_ticks(path.read_bytes()) if header.tick and libjxl.IS_CALLABLE else [0]
    animation = Animation(tuple(each * header.tick for each in ticks), header.plays) if len(ticks) > 1 else None
    shape, count = reading.shape_for(header.height, header.width, channels, len(ticks)), header.height * header.width

    def load(resources: Resources) -> Array:
        with decoding("the JPEG XL data", 4 * count * channels * len(ticks)):
            array: Array = imagecodecs.jpegxl_decode(
                path.read_bytes(), None if animation else 0, keeporientation=True, numthreads=resources.threads
            )
        if array.dtype.kind == "u" and not options.labels:
            array = pixels.rescaled(array, 2**header.depth - 1, 256**itemsize - 1)
        return pixels.unpremultiplied(array) if header.is_premultiplied else array

    if header.code_points:
        icc = profiles.from_code_points(*header.code_points, grey=header.grey)
    else:
        icc = libjxl.profile_of(path.read_bytes())
    exif_data = found.get(b"Exif") or b""
    exif_data = exif_data[4 + int.from_bytes(exif_data[:4]) :]  # It starts with an offset.
    others = [box for box in parts if box.kind not in (*_PICTURE_BOXES, *_METADATA_BOXES)]
    blocks = partial(_blocks, path, others, None in found.values())
    metadata = exif.metadata_of(icc, exif_data, found.get(b"xml "), blocks=blocks)
    # Frames that refer to others, and some lossless ones, are held whole as 32-bit planes.
    per_pixel = len(ticks) * channels * 2 * dtype.itemsize + (24 if animation else 12) * max(channels, 3)
    memory = count * per_pixel + 2 * path.stat().st_size + 20e6
    samples, picture = Decoded(shape, dtype, load, memory), Picture(animation=animation)
    lossless = not header.is_xyb and not any(box.kind == b"jbrd" for box in parts)  # That box marks a repacked JPEG.
    image = reading.image_of(samples, "jpegxl", options, picture, metadata=metadata, lossless=lossless)
    if not icc and not header.code_points:
        image = image.noting("metadata-dropped", "its colour profile needs a newer imagecodecs, so colours may shift")
    if None in found.values():
        image = image.noting("metadata-dropped", "damaged or too long, and so left out: its compressed EXIF or XMP")
    if header.tick and not libjxl.IS_CALLABLE:
        image = replace(image, notes=(*image.notes, _FIRST_FRAME))
    if any(box.kind == b"jhgm" for box in parts):
        image = image.noting("pictures-dropped", "only the main photo is kept, not its gain map")
    return reading.turned_by_container(reading.with_marked_labels(image), header.orientation, options.auto_orient)


def _boxes(file: BinaryIO) -> list[Box]:
    """Return a container's boxes. A bare codestream counts as one."""
    file.seek(0)
    is_bare = take(file, 2) == _CODESTREAM
    return [Box(b"jxlc", 0, length_of(file))] if is_bare else list(boxes(file, 0, length_of(file)))


def _codestream(file: BinaryIO, parts: list[Box], most: int) -> bytes:
    """Return up to `most` bytes of the codestream, which may be in several boxes that each start with their number."""
    data = bytearray()
    for box in parts:
        if box.kind in (b"jxlc", b"jxlp"):
            start = box.start + (4 if box.kind == b"jxlp" else 0)
            data += Box(box.kind, start, min(box.end, start + most - len(data))).read(file)
    return bytes(data)


def _metadata_boxes(file: BinaryIO, parts: list[Box]) -> dict[bytes, bytes | None]:
    """Return the first box of each kind of metadata, or None for one that cannot be inflated."""
    found: dict[bytes, bytes | None] = {}
    for box in parts:
        if box.kind in _METADATA_BOXES:
            found.setdefault(box.kind, box.read(file))
        elif box.kind == b"brob" and (data := box.read(file))[:4] in _METADATA_BOXES and data[:4] not in found:
            found[data[:4]] = _inflated(data[4:])
    return found


def _inflated(data: bytes) -> bytes | None:
    try:
        inflated = imagecodecs.brotli_decode(data, out=MOST_METADATA_BYTES + 1)
    except imagecodecs.BrotliError:
        return None
    return bytes(inflated) if len(inflated) <= MOST_METADATA_BYTES else None


def _blocks(path: Path, parts: list[Box], has_unread: bool) -> list[Block]:
    with path.open("rb") as file:
        found = [(box, box.read(file)) for box in parts if box.kind not in _ABOUT_OLD_PIXELS]
    return [UNREAD] * has_unread + [
        Block(f"its {box.name} box", pack_box(box.kind, data), "jpegxl", has_pictures=box.kind == b"jhgm")
        for box, data in found
        if not (box.kind == b"brob" and data[:4] in _METADATA_BOXES)
    ]


def with_metadata(data: bytes, metadata: Metadata) -> bytes:
    return b"".join(_contained(*_codestream_and_level(data), metadata))


def _codestream_and_level(data: bytes) -> tuple[bytes, list[bytes]]:
    file = BytesIO(data)
    parts = _boxes(file)
    level = [pack_box(box.kind, box.read(file)) for box in parts if box.kind == b"jxll"]
    return _codestream(file, parts, len(data)), level


def _is_lossless(image: Raster, options: WriteOptions) -> bool:
    if options.quality is not None:
        return options.quality == 100
    return image.lossless or image.labels or image.samples.dtype.kind == "f"


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    if image.format == "jpegxl" and _FIRST_FRAME in image.notes:
        cause = f"{_FIRST_FRAME}, so the others would be lost"
        raise ResizeError(f"{cause}; convert it to APNG with djxl, or take that frame with ", option("format", "png"))
    abilities = replace(_LOSSLESS, floats=image.samples.dtype.itemsize <= 4) if _is_lossless(image, options) else _LOSSY
    image = fitting.fitted(image, abilities, options)
    if image.size["X"] * image.size["Y"] > _MOST_PIXELS:
        raise ResizeError(f"JPEG XL readers may take at most {_MOST_PIXELS} pixels; use .tif or .png")
    return fitting.with_labels_marked(image, options)


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    effort = options.compression or _DEFAULT_EFFORT
    encoded = 3 * image.samples.nbytes if image.picture.animation else 0
    return 60e6 + encoded + fitting.pixel_counts(image)[0] * (100 if effort <= 5 else 150 if effort <= 7 else 450)


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    array, quality = image.samples.read(), None if _is_lossless(image, options) else options.quality or _DEFAULT_QUALITY
    effort = _DEFAULT_EFFORT if options.compression is None else max(options.compression, 1)
    icc = image.metadata.icc if colour.differs_from_srgb(image) else None  # decoders refuse a damaged profile
    orientation = recorded_orientation(image.metadata)
    if image.picture.animation:
        with encoding(array.nbytes):
            encoded = libjxl.encode_animation(
                array.reshape(*array.shape[:3], -1),
                fitting.whole_durations(image),
                image.picture.animation.plays,
                icc=icc,
                orientation=orientation if 1 <= orientation <= 8 else 1,
                quality=quality,
                effort=effort,
            )
        codestream, level = _codestream_and_level(encoded)
    else:
        if quality and array.dtype == np.uint16:  # imagecodecs declares 16 bits to be linear light
            light = np.rint(profiles.srgb_light(np.arange(65536) / 65535) * 65535).astype(np.uint16)
            array = pixels.map_colours(image, light.take, image.channels - image.alpha).samples.read()
        with encoding(array.nbytes):
            still = imagecodecs.jpegxl_encode(
                array, quality, lossless=not quality, effort=effort, planar=False, numthreads=1
            )
        codestream, level = _codestream_and_level(bytes(still))
        codestream = jpegxl_header.relabelled(codestream, icc, orientation)
    destination.open().writelines(_contained(codestream, level, image.metadata))


def _contained(codestream: bytes, level: list[bytes], metadata: Metadata) -> Iterator[bytes]:
    """Yield the file: the bare codestream, unless something must go beside it."""
    beside = list(level)
    if metadata.exif:
        beside.append(pack_box(b"Exif", bytes(4) + metadata.exif))
    if metadata.xmp:
        beside.append(pack_box(b"xml ", metadata.xmp))
    beside += [block.data for block in metadata.blocks()]
    if beside:
        yield from (pack_box(b"JXL ", b"\r\n\x87\n"), pack_box(b"ftyp", b"jxl \0\0\0\0jxl "), *beside)
        yield (8 + len(codestream) if len(codestream) < 2**32 - 8 else 0).to_bytes(4) + b"jxlc"  # 0 is "to the end"
    yield codestream
