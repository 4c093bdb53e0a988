"""PNG and APNG. libpng decodes and encodes every picture; a frame is handed to it as a PNG of its own."""

import math
import os
import struct
from collections.abc import Iterator
from dataclasses import field
from fractions import Fraction
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from resizecli import threads
from resizecli.arrays import Array, DType
from resizecli.formats import companions
from resizecli.formats.binary import unpack_start
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, png_stream, reading
from resizecli.formats.pictures.png_stream import END, GREY, IHDR, INDEXED, SIGNATURE, Chunk, PngHeader, pack
from resizecli.frozen import record, replace
from resizecli.messages import Listener, Note, ResizeError, damaged
from resizecli.metadata.carrying import trailer_of
from resizecli.model.raster import Animation, Metadata, Picture, Raster
from resizecli.sources.source import Resources, Source
from resizecli.sources.stored import Decoded

_ABILITIES = fitting.Abilities(
    "PNG",
    longest_side=1_000_000,  # libpng's limit
    sixteen_bits=True,
    measurements=True,
    alpha=True,
    palette=True,
    frames=True,
    profile=True,
    gamma=True,
    exif_and_xmp=True,
    iptc=True,
    text=True,
    dpi=True,
    nodata=True,
)
_CRITICAL = {b"IHDR", b"PLTE", b"IDAT"}
_DISPOSALS: tuple[reading.Disposal, ...] = ("keep", "clear", "restore")
_FRAME_CONTROL = struct.Struct(">IIIIIHHBB")
_AFTER_IHDR = len(SIGNATURE) + 12 + IHDR.size
_NO_METADATA = Metadata()


@record()
class _Frame(reading.Patch):
    chunks: list[Chunk] = field(default_factory=list)


def read(path: Path, options: ReadOptions) -> Raster:
    with open(name := str(path), "rb") as file:
        chunks, file_bytes = png_stream.walk(file), os.fstat(file.fileno()).st_size
        kinds = [chunk.kind for chunk in chunks]
        header = _read_header(file, chunks, kinds)
        frames, plays = _read_frames(file, chunks, header) if b"acTL" in kinds else ([], 1)
        if _CRITICAL.issuperset(kinds):
            metadata, notes = Metadata(blocks=partial(trailer_of, path, chunks[-1].end + len(END))), list[Note]()
        else:
            from resizecli.formats.pictures import png_metadata

            header, metadata, notes = png_metadata.read(path, file, chunks, header)

    if header.transparency and not frames and _has_marker_for_key(path, header):
        header = replace(header, transparency=b"", nodata=float(int.from_bytes(header.transparency)))
    labels, is_indexed = header.is_labels or options.labels, header.colour_type == INDEXED
    keeps_values = labels and header.colour_type in (GREY, INDEXED) and len(frames) < 2

    def load(resources: Resources) -> Array:
        with open(name, "rb") as file:
            decode = _stored_values if keeps_values else PngHeader.decode
            return decode(header, file, [chunk for chunk in chunks if chunk.kind == b"IDAT"], resources.note)

    channels, dtype = 1 if keeps_values else header.channels, np.dtype(np.uint16 if header.depth == 16 else np.uint8)
    if frames and not keeps_values:
        samples = _composited(path, header, frames, dtype)
    else:
        shape = reading.shape_for(header.height, header.width, channels)
        nbytes = header.height * header.width * channels * dtype.itemsize
        working = nbytes + 3 * file_bytes if keeps_values else file_bytes  # Stored values are unpacked from greys.
        samples = Decoded(shape, dtype, load, nbytes + (_frame_memory(frames, nbytes) if frames else working))
    picture = Picture(
        palette=_palette(header) if is_indexed and keeps_values else None,
        from_palette=is_indexed and not keeps_values,
        animation=Animation(tuple(frame.duration for frame in frames), plays) if len(frames) > 1 else None,
    )
    image = reading.image_of(
        samples,
        "png",
        options,
        picture,
        metadata=metadata,
        labels=labels,
        nodata=header.nodata,
        header=header,
        notes=tuple(notes),
    )
    if header.densities:
        image = reading.with_pixel_aspect(image, *header.densities)
    return reading.as_displayed(image, options.auto_orient)


def _has_marker_for_key(path: Path, header: PngHeader) -> bool:
    """Tell whether this is a grey map, whose transparency key is where GDAL puts the nodata marker."""
    is_grey = header.colour_type == GREY and header.depth >= 8
    return is_grey and any(kind in ("world", "aux") for kind, _ in companions.found_beside(path))


def _read_header(file: BinaryIO, chunks: list[Chunk], kinds: list[bytes]) -> PngHeader:
    if b"IDAT" not in kinds or kinds[0] != b"IHDR" or chunks[0].length != IHDR.size:
        raise damaged("it has no PNG header or no pixels")
    width, height, depth, colour_type, compression, filtering, interlace = IHDR.unpack(chunks[0].read(file))
    if colour_type not in png_stream.CHANNELS or depth not in (1, 2, 4, 8, 16) or compression or filtering:
        raise damaged("its header gives an impossible kind of pixel")
    if max(width, height) > _ABILITIES.longest_side:
        raise ResizeError(f"libpng reads no side longer than {_ABILITIES.longest_side:,} pixels; convert it to TIFF")
    critical = [kind for kind in kinds[1 : kinds.index(b"IDAT")] if kind[:1].isupper()]
    if critical not in ([], [b"PLTE"]):
        raise damaged("a chunk that its pixels depend on is unknown or repeated")
    palette = chunks[kinds.index(b"PLTE")].read(file) if critical else b""
    if colour_type == INDEXED and (not palette or len(palette) % 3):
        raise damaged("its palette is missing or cut short")
    return PngHeader(width, height, depth, colour_type, interlace, palette)


def _read_frames(file: BinaryIO, chunks: list[Chunk], header: PngHeader) -> tuple[list[_Frame], int]:
    count, plays = unpack_start(next(chunk for chunk in chunks if chunk.kind == b"acTL").read(file), ">II")
    frames: list[_Frame] = []
    for chunk in chunks:
        if chunk.kind == b"fcTL":
            fields = unpack_start(chunk.read(file), _FRAME_CONTROL.format)
            _, width, height, left, top, delay, per_second, disposal, blends = fields
            if left + width > header.width or top + height > header.height or disposal >= len(_DISPOSALS):
                raise damaged("a frame does not fit its picture")
            duration = 1000 * delay / (per_second or 100)
            frames.append(_Frame(left, top, width, height, bool(blends), _DISPOSALS[disposal], duration))
        elif chunk.kind in (b"IDAT", b"fdAT") and frames:
            frames[-1].chunks.append(chunk)
    if len(frames) != count or not all(frame.chunks for frame in frames):
        raise damaged("some of its frames are missing")
    return frames, plays


def _composited(path: Path, header: PngHeader, frames: list[_Frame], dtype: DType) -> Source:
    channels = header.channels
    if channels % 2:
        frames = [replace(frame, blends=False) for frame in frames]
        channels += reading.can_show_through(frames, header.width, header.height)
    canvas = header.height, header.width, channels

    def layers(note: Listener) -> Iterator[tuple[_Frame, Array]]:
        with path.open("rb") as file:
            for frame in frames:
                own_header = replace(header, width=frame.width, height=frame.height)
                pixels = np.atleast_3d(own_header.decode(file, frame.chunks, note))
                if pixels.shape[2] < channels:
                    pixels = np.dstack([pixels, np.full_like(pixels[..., 0], np.iinfo(dtype).max)])
                yield frame, pixels

    working = _frame_memory(frames, math.prod(canvas) * dtype.itemsize)
    return reading.frames_source(
        canvas, dtype, lambda note: reading.composite(layers(note), canvas), len(frames), working
    )


def _frame_memory(frames: list[_Frame], nbytes: int) -> int:
    """A frame has a canvas, a patch and what lay under it, beside its compressed pixels."""
    return 4 * nbytes + 3 * max(sum(chunk.length for chunk in frame.chunks) for frame in frames)


def _stored_values(header: PngHeader, file: BinaryIO, chunks: list[Chunk], note: Listener) -> Array:
    greys = replace(header, colour_type=GREY, palette=b"", transparency=b"").decode(file, chunks, note)
    return greys // (255 // (2**header.depth - 1)) if header.depth < 8 else greys


def _palette(header: PngHeader) -> Array:
    colours = np.frombuffer(header.palette, np.uint8).reshape(-1, 3)
    if not header.transparency:
        return colours
    return np.column_stack([colours, np.frombuffer(header.transparency.ljust(len(colours), b"\xff"), np.uint8)])


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    return fitting.fitted(image, _ABILITIES, options)


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    one, every = fitting.pixel_counts(image)
    # The whole file is held, and noise does not compress. So are the frames that other threads work on, and copies.
    return 1.1 * image.samples.nbytes * (one / every * (6 + threads) if image.picture.animation else 1)


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    pixels, palette, animation = image.samples.read(), image.picture.palette, image.picture.animation
    encode = partial(png_stream.encode, compression=options.compression, indexed=palette is not None)
    frames = threads.ordered_map(encode, pixels, resources.threads) if animation else iter([encode(pixels)])
    first = next(frames)
    ihdr = bytearray(first[_AFTER_IHDR - 4 - IHDR.size : _AFTER_IHDR - 4])
    if palette is not None:
        ihdr[9] = INDEXED  # libpng took the indices for greys.

    file = destination.open()
    file.write(SIGNATURE + pack(b"IHDR", bytes(ihdr)))
    if image.metadata != _NO_METADATA or image.metadata.blocks() or image.labels or image.nodata is not None:
        from resizecli.formats.pictures import png_metadata

        file.writelines(png_metadata.packed(image, marks_labels=image.labels and not options.strip))
    if palette is not None:
        file.writelines(_pack_palette(palette, int(pixels.max()) + 1))
    file.writelines(_pack_animation(image, animation, chain([first], frames)) if animation else [first[_AFTER_IHDR:]])


def _pack_animation(image: Raster, animation: Animation, frames: Iterator[memoryview]) -> Iterator[bytes]:
    yield pack(b"acTL", struct.pack(">II", len(animation.durations), animation.plays))
    for index, (frame, duration) in enumerate(zip(map(BytesIO, frames), animation.durations, strict=True)):
        chunks = [chunk for chunk in png_stream.walk(frame) if chunk.kind == b"IDAT"]
        stream = png_stream.compressed_pixels(frame, chunks)
        # Controls and data are numbered in one sequence, which leaves out the first frame's data.
        yield _pack_frame_control(max(0, 2 * index - 1), image, duration)
        yield pack(b"fdAT", (2 * index).to_bytes(4) + stream) if index else pack(b"IDAT", stream)
    yield END


def _pack_palette(palette: Array, least_entries: int) -> Iterator[bytes]:
    yield pack(b"PLTE", palette[:256, :3].tobytes().ljust(3 * least_entries, b"\0"))
    if palette.shape[1] == 4:
        yield pack(b"tRNS", palette[:256, 3].tobytes())


def _pack_frame_control(sequence: int, image: Raster, milliseconds: float) -> bytes:
    seconds = min(milliseconds / 1000, 65535)
    delay = Fraction(seconds).limit_denominator(int(65535 / max(seconds, 1)))
    fields = (sequence, image.size["X"], image.size["Y"], 0, 0, delay.numerator, delay.denominator, 0, 0)
    return pack(b"fcTL", _FRAME_CONTROL.pack(*fields))
