"""AVIF. Pillow handles 8 bits, metadata and animation; imagecodecs handles 10 and 12 bits."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from resizecli.arrays import Array
from resizecli.failures import decoding, encoding
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import avif_boxes, fitting, pillow, reading
from resizecli.frozen import record, replace
from resizecli.messages import Listener, ResizeError
from resizecli.metadata import exif, profiles
from resizecli.model.raster import FormatHeader, Picture, Raster
from resizecli.sources.source import Resources
from resizecli.steps import pixels
from resizecli.steps.orientation import upright

_LONGEST_SIDE = 32768  # this and the next are the limits of libavif's decoder
_MOST_PIXELS = 16384 * 16384
_EIGHT_BIT = fitting.Abilities(
    "AVIF", _LONGEST_SIDE, alpha=True, frames=True, profile=True, exif_and_xmp=True, lossy=True
)
_DEEP = fitting.Abilities("10- or 12-bit AVIF", _LONGEST_SIDE, sixteen_bits=True, alpha=True, lossy=True)
_DEFAULT_QUALITY = 80
_FULL_CHROMA_FROM = 91
_SPEED = 6
_SRGB = (1, 13)


@record()
class AvifHeader(FormatHeader):
    depth: int


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        avif_boxes.check_table_lengths(file)
        file.seek(0)
        with decoding("its header"), AvifImageFile(file) as source:
            size, frames, mode, info = source.size, source.n_frames, source.mode, source.info
        avif_boxes.check_stream_sizes(file)
        depth, code_points = avif_boxes.depth(file), avif_boxes.code_points(file)
        rows, columns = avif_boxes.visible_area(file, *size)
        aspect = avif_boxes.pixel_aspect(file)
        animation = avif_boxes.animation(file, frames) if frames > 1 else None
        has_more = avif_boxes.has_other_pictures(file)
    channels = len(mode)

    def decoded(_: Listener) -> Iterator[Array]:
        data = path.read_bytes()
        if depth > 8:
            whole = _deep_frames(data, depth, frames, size, channels)
        else:
            with decoding("its header"):
                whole = pillow.decoded_frames(AvifImageFile(BytesIO(data)), frames, mode, "the AV1 data")
        return (frame[rows.start : rows.stop, columns.start : columns.stop] for frame in whole)

    icc = info.get("icc_profile")
    if code_points and not icc:
        icc = profiles.from_code_points(*code_points, grey=channels < 3)
    metadata = exif.metadata_of(icc, info.get("exif"), info.get("xmp"), blocks=partial(avif_boxes.blocks, path))
    # The decoder of deep frames gives them all at once.
    per_pixel = 16 if frames == 1 else 45 + (8 * frames if depth > 8 else 0)
    working = size[0] * size[1] * per_pixel + 2 * path.stat().st_size
    dtype, picture = np.uint16 if depth > 8 else np.uint8, Picture(animation=animation)
    samples = reading.frames_source((len(rows), len(columns), channels), dtype, decoded, frames, working)
    header = AvifHeader(depth)
    image = reading.image_of(samples, "avif", options, picture, metadata=metadata, lossless=False, header=header)
    if has_more:
        image = image.noting("pictures-dropped", "only the main photo is kept, not its gain map, depth map or others")
    image = reading.noting_pixel_aspect(image, *aspect)
    # Only the container's rotation and mirroring count, and Pillow has put them in the EXIF tag.
    return upright(image, (exif.orientation(metadata.exif or b"") or 1) if options.auto_orient else 0)


def _deep_frames(data: bytes, depth: int, count: int, size: tuple[int, int], channels: int) -> Iterator[Array]:
    with decoding("the AV1 data", 4 * count * size[0] * size[1]):
        frames = imagecodecs.avif_decode(data).reshape(count, size[1], size[0], -1)
    for frame in frames:
        if frame.shape[2] == 2 and channels == 4:  # Pillow announces grey with alpha as RGBA
            frame = frame[..., [0, 0, 0, 1]]
        yield pixels.rescaled(frame, 2**depth - 1, 65535)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    abilities = _EIGHT_BIT
    if image.samples.dtype == np.uint16 and not image.picture.animation:
        abilities = replace(_DEEP, profile=profiles.code_points(image.metadata.icc) is not None)
        if image.format not in ("avif", "heif"):  # those have at most 12 bits
            image = image.noting("depth-scaled", "16 bits are scaled to 12 for AVIF")
    elif image.picture.animation:
        abilities = replace(abilities, name="animated AVIF")
    # The encoder takes grey with alpha as RGBA.
    image = fitting.fitted(image, replace(abilities, grey=not image.alpha), options)
    if image.size["X"] * image.size["Y"] > _MOST_PIXELS:
        raise ResizeError(f"AVIF readers take at most {_MOST_PIXELS} pixels; use .tif or .png")
    return image


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    one, every = fitting.pixel_counts(image)
    full_chroma = image.alpha or (options.quality or _DEFAULT_QUALITY) >= _FULL_CHROMA_FROM
    if image.picture.animation:
        return 30e6 + one * (480 if full_chroma else 270) + 8 * every
    return 45e6 + one * (45 if image.samples.dtype == np.uint16 else 35 if full_chroma else 25)


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    # One thread, as the encoder's output depends on their number.
    quality = options.quality or _DEFAULT_QUALITY
    blocks = [block.data for block in image.metadata.blocks()]
    if image.samples.dtype == np.uint16:
        destination.open().writelines([_encode_deep(image, quality), *blocks])
        return
    encoded = pillow.encoded(
        image,
        "AVIF",
        duration=[max(duration, 1) for duration in fitting.whole_durations(image)],
        quality=quality,
        subsampling="4:0:0" if image.channels == 1 else "4:4:4" if quality >= _FULL_CHROMA_FROM else "4:2:0",
        speed=_SPEED,
        max_threads=1,
    )
    if image.picture.animation:
        avif_boxes.finish_animation(encoded, image.picture.animation.plays)
    destination.open().writelines([encoded.getbuffer(), *blocks])


with_metadata = avif_boxes.with_metadata


def _encode_deep(image: Raster, quality: int) -> bytes | bytearray:
    depth = 10 if image.header == AvifHeader(10) else 12
    primaries, transfer = profiles.code_points(image.metadata.icc) or _SRGB
    array = pixels.rescaled(np.atleast_3d(image.samples.read()), 65535, 2**depth - 1)
    with encoding(array.nbytes):
        return imagecodecs.avif_encode(
            array, quality, speed=_SPEED, bitspersample=depth, primaries=primaries, transfer=transfer, numthreads=1
        )
