"""JPEG. Of a file that holds several pictures (MPO, or a photo with a gain map), the first is the photo."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np

from resizecli.errors import ResizeError
from resizecli.formats import jpeg_segments, jpeg_stream
from resizecli.formats.atomic import Destination
from resizecli.formats.libraries import encoding
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging import picture, pixels
from resizecli.imaging.image import Colour, Image
from resizecli.imaging.samples import Array, Samples

_ABILITIES = picture.Abilities("JPEG", 65500, cmyk=True, profile=True, exif_and_xmp=True, lossy=True)
_COLOURS: dict[int, Colour] = {1: "grey", 3: "rgb", 4: "cmyk"}
_DEFAULT_QUALITY = 90
_FULL_CHROMA_FROM = 91
_LARGEST_REDUCTION = 8


def read(path: Path, options: ReadOptions) -> Image:
    with path.open("rb") as file:
        segments = list(jpeg_segments.until_scan(file))
    frame = jpeg_segments.read_frame(segments)
    depth, height, width, channels = frame.depth, frame.height, frame.width, frame.channels
    if channels not in _COLOURS:
        raise ResizeError(f"a JPEG with {channels} channels is not supported; convert it to grey, RGB or CMYK")
    dtype = np.dtype(np.uint8 if depth <= 8 else np.uint16)
    lossless = frame.is_lossless

    def as_inks(array: Array) -> Array:
        return np.invert(array, out=array) if channels == 4 else array  # Adobe stores them inverted

    def load() -> Array:
        array = jpeg_stream.decode(path.read_bytes())
        return as_inks(array if options.labels else pixels.rescaled(array, 2**depth - 1, 256**dtype.itemsize - 1))

    def reduced(factor: int) -> Samples:
        shape = picture.shape_for(-(-height // factor), -(-width // factor), channels)
        return Samples.deferred(shape, dtype, lambda: as_inks(jpeg_stream.decode_reduced(path.read_bytes(), factor)))

    reducible = depth == 8 and not lossless and min(height, width) >= _LARGEST_REDUCTION
    has_more = any(data.startswith(b"MPF\0") for _, data in segments)
    image = Image(
        Samples.deferred(picture.shape_for(height, width, channels), dtype, load),
        picture.axes_for(channels),
        "jpeg",
        colour=_COLOURS[channels],
        metadata=jpeg_segments.read_metadata(segments),
        lossless=lossless,
        reduced=reduced if reducible else None,
        labels=options.labels,
        header=jpeg_segments.private_segments(segments),
        notes=("only the main photo is kept, not the gain map, preview or view behind it",) * has_more,
    )
    return picture.as_displayed(image, options.auto_orient)


def adapt(image: Image, suffix: str, options: WriteOptions) -> Image:
    image = picture.fitted(image, _ABILITIES, options.strip)
    metadata = image.metadata
    if len(metadata.icc or b"") > jpeg_segments.LONGEST_ICC:
        raise ResizeError("its colour profile is too long for JPEG; add --strip, or use .png")
    if len(metadata.exif or b"") > jpeg_segments.LONGEST_EXIF:
        metadata, image = replace(metadata, exif=None), image.noting("the EXIF is too long to keep in JPEG")
    if len(metadata.xmp or b"") > jpeg_segments.LONGEST_XMP:
        metadata, image = replace(metadata, xmp=None), image.noting("the XMP is too long to keep in JPEG")
    return replace(image, metadata=metadata)


def write(image: Image, destination: Destination, options: WriteOptions) -> None:
    array = np.ascontiguousarray(image.samples.read())
    quality = options.quality or _DEFAULT_QUALITY
    cmyk = image.colour == "cmyk"
    subsampling = "444" if quality >= _FULL_CHROMA_FROM else "420"
    with encoding(array.nbytes):
        if cmyk:
            encoded = imagecodecs.jpeg8_encode(~array, quality, colorspace="CMYK", outcolorspace="CMYK")
        else:
            encoded = imagecodecs.jpeg8_encode(array, quality, subsampling=subsampling)
    # libjpeg's own JFIF segment, which CMYK may not have, gives way to one with our resolution.
    body = 2 if cmyk else 4 + int.from_bytes(encoded[4:6])
    private = image.header if image.format == "jpeg" and image.header and not options.strip else []
    metadata = jpeg_segments.pack_metadata(image.metadata, private, jfif=not cmyk)
    destination.open().writelines([encoded[:2], metadata, memoryview(encoded)[body:]])
