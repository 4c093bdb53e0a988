"""WebP, still and animated."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.Image import DecompressionBombError
from PIL.WebPImagePlugin import WebPImageFile

from resizecli.arrays import Array
from resizecli.failures import MOST_FRAMES, check_count, counted, decoding
from resizecli.formats.binary import Box, length_of, unpack
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, pillow, reading
from resizecli.frozen import replace
from resizecli.messages import Listener, ResizeError, damaged, truncated
from resizecli.metadata import exif
from resizecli.metadata.carrying import trailer_of
from resizecli.model.raster import Animation, Block, Metadata, Picture, Raster
from resizecli.sources.source import Resources

_ABILITIES = fitting.Abilities("WebP", 16383, grey=False, alpha=True, frames=True, profile=True, exif_and_xmp=True)
_DEFAULT_QUALITY = 90
_DEFAULT_METHOD, _SLOWEST_METHOD = 4, 6
_FRAME_HEADER_BYTES = 16
_PICTURE_CHUNKS = (b"VP8X", b"ANIM", b"ANMF", b"ALPH", b"VP8 ", b"VP8L")
_FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}  # the bits of VP8X that announce these chunks


def read(path: Path, options: ReadOptions) -> Raster:
    # Pillow allocates the canvas on opening a file, so the header is read here.
    with path.open("rb") as file:
        end = 8 + unpack(file, "<4xI")[0]
        if end > length_of(file):
            raise truncated()
        chunks = list(counted(_chunks(file, 12, end), "frames and other chunks", MOST_FRAMES))
        frames = [chunk for chunk in chunks if chunk.kind == b"ANMF"]
        check_count(len(chunks) - len(frames), "chunks beside its frames")
        inner = (part for frame in frames for part in _chunks(file, frame.start + _FRAME_HEADER_BYTES, frame.end))
        kinds = {chunk.kind for chunk in (*chunks, *counted(inner, "chunks in its frames", 2 * MOST_FRAMES))}
        if not kinds & {b"VP8 ", b"VP8L"}:
            raise damaged("it has no pixels")
        width, height, alpha = _canvas(file, chunks[0])
        found = {each.kind: each.read(file) for each in chunks if each.kind in (b"ICCP", b"EXIF", b"XMP ", b"ANIM")}
        durations = tuple(float(int.from_bytes(frame.read(file, 15)[12:], "little")) for frame in frames)

    channels = 4 if alpha or (b"ALPH" in kinds and not frames) else 3
    plays = int.from_bytes(found.get(b"ANIM", b"")[4:6], "little")
    blocks = partial(_blocks, path, [each for each in chunks if each.kind not in (*_PICTURE_CHUNKS, *_FLAGS)], end)
    metadata = exif.metadata_of(found.get(b"ICCP"), found.get(b"EXIF"), found.get(b"XMP "), blocks=blocks)

    def decoded(_: Listener) -> Iterator[Array]:
        data = path.read_bytes()
        with decoding("the WebP data", 4 * width * height):
            if not frames:  # Pillow would limit the size.
                return iter([imagecodecs.webp_decode(data, hasalpha=channels == 4)])
            return pillow.decoded_frames(_open_animation(data), len(frames), "RGBA"[:channels], "the WebP data")

    # Lossless pixels and alpha are decoded whole before they are converted. Pillow keeps several canvases.
    working = width * height * (30 if frames else 5 if kinds & {b"VP8L", b"ALPH"} else 1) + end
    samples = reading.frames_source((height, width, channels), np.uint8, decoded, len(frames), working)
    picture = Picture(animation=Animation(durations, plays) if len(frames) > 1 else None)
    image = reading.image_of(samples, "webp", options, picture, metadata=metadata, lossless=b"VP8 " not in kinds)
    return reading.as_displayed(reading.with_marked_labels(image), options.auto_orient)


def _blocks(path: Path, chunks: list[Box], end: int) -> list[Block]:
    with path.open("rb") as file:
        blocks = [Block(f"its {each.name} chunk", _pack(each.kind, each.read(file)), "webp") for each in chunks]
    return blocks + trailer_of(path, end)


def _pack(kind: bytes, contents: bytes) -> bytes:
    return kind + len(contents).to_bytes(4, "little") + contents + bytes(len(contents) % 2)


def with_metadata(data: bytes, metadata: Metadata) -> bytes:
    file = BytesIO(data)
    chunks = [each for each in _chunks(file, 12, 8 + unpack(file, "<4xI")[0]) if each.kind in _PICTURE_CHUNKS]
    parts = [_pack(each.kind, each.read(file)) for each in chunks]
    given = zip(_FLAGS, (metadata.icc, metadata.exif, metadata.xmp), strict=True)
    new = {kind: _pack(kind, contents) for kind, contents in given if contents}
    if chunks[0].kind == b"VP8X":
        old = chunks[0].read(file)
        flags = old[0] & ~sum(_FLAGS.values()) | sum(map(_FLAGS.__getitem__, new))
        parts[0] = _pack(b"VP8X", bytes([flags]) + old[1:]) + new.pop(b"ICCP", b"")  # the profile precedes the pixels
    return _pack(b"RIFF", b"".join([b"WEBP", *parts, *new.values(), *(block.data for block in metadata.blocks())]))


def _open_animation(data: bytes) -> WebPImageFile:
    try:
        return WebPImageFile(BytesIO(data))
    except DecompressionBombError:
        raise ResizeError("Pillow does not read an animation with frames this large; save them singly") from None


def _chunks(file: BinaryIO, start: int, end: int) -> Iterator[Box]:
    while start + 8 <= end:
        file.seek(start)
        kind, length = unpack(file, "<4sI")
        if start + 8 + length > end:
            raise damaged("its chunks are out of step")
        yield Box(kind.replace(b"\0", b" "), start + 8, start + 8 + length)  # ImageMagick 6 ends XMP with a zero
        start += 8 + length + length % 2


def _canvas(file: BinaryIO, first: Box) -> tuple[int, int, bool]:
    """Return the width, the height and whether there is alpha, from the bit fields of RFC 9649."""
    if first.kind == b"VP8L":
        bits = int.from_bytes(first.read(file, 5), "little") >> 8
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, bool(bits >> 28 & 1)
    bits = int.from_bytes(first.read(file, 10), "little")
    if first.kind == b"VP8X":
        return (bits >> 32 & 0xFFFFFF) + 1, (bits >> 56) + 1, bool(bits & 0x10)
    return bits >> 48 & 0x3FFF, bits >> 64 & 0x3FFF, False


def _is_lossless(image: Raster, options: WriteOptions) -> bool:
    return options.quality is None and (image.lossless or image.labels)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    abilities = _ABILITIES if _is_lossless(image, options) else replace(_ABILITIES, lossy=True)
    return fitting.with_labels_marked(fitting.fitted(image, abilities, options), options)


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    one, every = fitting.pixel_counts(image)
    if image.picture.animation:
        return 10e6 + 50 * one + 12 * every
    if image.alpha or _is_lossless(image, options):
        return 46 * one
    return one * (32 if (options.quality or _DEFAULT_QUALITY) <= _DEFAULT_QUALITY else 38)  # a photo takes about 12


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    lossless, effort = _is_lossless(image, options), options.compression
    encoded = pillow.encoded(
        image,
        "WEBP",
        duration=fitting.whole_durations(image),
        loop=min(image.picture.animation.plays, 65535) if image.picture.animation else 0,
        background=(0, 0, 0, 0),
        lossless=lossless,
        exact=lossless,  # This keeps the colours of transparent pixels.
        quality=75 if lossless else options.quality or _DEFAULT_QUALITY,  # When lossless, it is an effort.
        method=_DEFAULT_METHOD if effort is None else round(effort * _SLOWEST_METHOD / 9),
    )
    has_blocks = image.metadata.blocks()
    destination.open().write(with_metadata(encoded.getvalue(), image.metadata) if has_blocks else encoded.getbuffer())
