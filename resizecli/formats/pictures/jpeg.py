"""JPEG. Of a file that holds several pictures (MPO, or a photo with a gain map), the first is the photo."""

import os
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.failures import encoding
from resizecli.formats.binary import length_of
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, jpeg_metadata, jpeg_segments, jpeg_stream, reading
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.metadata.carrying import LOST_VIDEO, announces_video
from resizecli.model.raster import Colour, Level, Raster
from resizecli.sources.source import Resources, Source
from resizecli.sources.stored import Decoded
from resizecli.steps import pixels

_ABILITIES = fitting.Abilities(
    "JPEG", 65500, cmyk=True, profile=True, exif_and_xmp=True, iptc=True, dpi=True, lossy=True
)
_COLOURS: dict[int, Colour] = {1: "grey", 3: "rgb", 4: "cmyk"}
_BASELINE = (0xC0, 0xC1)
_MORE = Note("pictures-dropped", "only the main photo is kept, not the gain map or view behind it")
_DEFAULT_QUALITY = 90
_FULL_CHROMA_FROM = 91
_LARGEST_REDUCTION = 8
_SAMSUNG_VIDEO = b"\x30\x0a"


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        segments, file_bytes = list(jpeg_segments.until_scan(file)), os.fstat(file.fileno()).st_size
        metadata = jpeg_metadata.read_metadata(segments, path)
        has_video = metadata.exif is not None and _has_samsung_video(file, metadata.exif)
    frame = jpeg_segments.read_frame(segments)
    depth, height, width, channels = frame.depth, frame.height, frame.width, frame.channels
    if channels not in _COLOURS:
        raise ResizeError(f"a JPEG with {channels} channels is not supported; convert it to grey, RGB or CMYK")
    dtype = np.dtype(np.uint8 if depth <= 8 else np.uint16)
    lossless, nbytes = frame.is_lossless, height * width * channels * dtype.itemsize
    # A progressive file's coefficients are all held until its last scan, and deep samples are spread in a copy.
    working = file_bytes + (0 if frame.marker in _BASELINE and depth == 8 else 2 * nbytes)

    def as_inks(array: Array) -> Array:
        return np.invert(array, out=array) if channels == 4 else array  # Adobe stores them inverted

    def load(resources: Resources) -> Array:
        array = jpeg_stream.decode(path.read_bytes(), resources.note)
        return as_inks(array if options.labels else pixels.rescaled(array, 2**depth - 1, 256**dtype.itemsize - 1))

    def reduced(factor: int) -> Source:
        def load_reduced(resources: Resources) -> Array:
            return as_inks(jpeg_stream.decode_reduced(path.read_bytes(), factor, resources.note))

        shape = reading.shape_for(-(-height // factor), -(-width // factor), channels)
        return Decoded(shape, dtype, load_reduced, 3.5 * nbytes / factor**2 + working)

    reducible = depth == 8 and not lossless and min(height, width) >= _LARGEST_REDUCTION
    image = reading.image_of(
        Decoded(reading.shape_for(height, width, channels), dtype, load, nbytes + working),
        "jpeg",
        options,
        colour=_COLOURS[channels],
        alpha=False,
        metadata=metadata,
        lossless=lossless,
        levels=tuple(Level({"X": by, "Y": by}, partial(reduced, by)) for by in (2, 4, 8) if reducible),
        notes=(_MORE,) if jpeg_metadata.lists_other_pictures(segments) else (),
    )
    if has_video and not announces_video(metadata.xmp or b""):
        image = replace(image, notes=(*image.notes, LOST_VIDEO))
    image = reading.with_pixel_aspect(image, *jpeg_metadata.pixel_aspect(segments))
    return reading.as_displayed(image, options.auto_orient)


def _has_samsung_video(file: BinaryIO, exif_data: bytes) -> bool:
    """Tell whether the directory that Samsung's phones put last in a file lists a motion photo's video."""
    if b"samsung" not in exif_data[:1024].lower():
        return False
    file.seek(max(length_of(file) - 1024, 0))
    _, found, directory = file.read().rpartition(b"SEFH")
    kinds = (directory[at : at + 2] for at in range(10, len(directory), 12))
    return bool(found) and directory.endswith(b"SEFT") and _SAMSUNG_VIDEO in kinds


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    image = fitting.fitted(image, _ABILITIES, options)
    metadata = image.metadata
    if len(metadata.icc or b"") > jpeg_metadata.LONGEST_ICC:
        raise ResizeError("its colour profile is too long for JPEG; add ", option("strip", True), ", or use .png")
    if len(metadata.exif or b"") > jpeg_metadata.LONGEST_EXIF:
        image = image.with_metadata(exif=None).noting("metadata-dropped", "the EXIF is too long to keep in JPEG")
    if len(metadata.iptc or b"") > jpeg_metadata.LONGEST_IPTC:
        image = image.with_metadata(iptc=None).noting("metadata-dropped", "the IPTC is too long to keep in JPEG")
    return image


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    # The whole file is held. This is its size for black and white noise, which compresses worst.
    quality = options.quality or _DEFAULT_QUALITY
    file_bytes = image.samples.nbytes * (1 if quality <= 90 else 1.25 if quality <= 95 else 1.9)
    if image.colour == "rgb":
        return file_bytes * (0.85 if quality >= _FULL_CHROMA_FROM else 0.4)
    return file_bytes + (image.samples.nbytes if image.colour == "cmyk" else 0)  # inks are inverted in a copy


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    array = np.ascontiguousarray(image.samples.read())
    quality = options.quality or _DEFAULT_QUALITY
    cmyk = image.colour == "cmyk"
    subsampling = "444" if quality >= _FULL_CHROMA_FROM else "420"
    # libjpeg-turbo's bound for any picture. Unused room takes no memory, and without it the file would be copied.
    room: Any = np.empty(2 * (len(array) + 16) * (array.shape[1] + 16) * image.channels + 2048, np.uint8).data
    with encoding(array.nbytes):
        if cmyk:
            encoded = imagecodecs.jpeg_encode(~array, quality, colorspace="CMYK", outcolorspace="CMYK", out=room)
        else:
            encoded = imagecodecs.jpeg_encode(array, quality, subsampling=subsampling, out=room)
    # libjpeg's own JFIF segment, which CMYK may not have, gives way to one with our resolution.
    body = 2 if cmyk else 4 + int.from_bytes(encoded[4:6])
    metadata, trailer = jpeg_metadata.pack(image.metadata, jfif=not cmyk)
    destination.open().writelines([encoded[:2], metadata, memoryview(encoded)[body:], trailer])


with_metadata = jpeg_metadata.with_metadata
