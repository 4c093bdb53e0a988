"""A PNG stream, alone or in a container: its chunks, its header, and decoding and encoding its pixels with libpng."""

import struct
import zlib
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.failures import MOST_FRAMES, check_count, decoding, encoding, hearing_warnings
from resizecli.formats.binary import take, unpack
from resizecli.frozen import record
from resizecli.messages import Listener, Note, damaged
from resizecli.model.raster import FormatHeader, Raster

SIGNATURE, END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xae\x42\x60\x82"
IHDR = struct.Struct(">IIBBBBB")
GREY, INDEXED = 0, 3
CHANNELS = {GREY: 1, 2: 3, INDEXED: 3, 4: 2, 6: 4}  # by the colour type

_OF_FRAMES = (b"IDAT", b"fdAT", b"fcTL")
_TINY = 100  # A picture may have any number of chunks of pixels that are longer than this.
_IRREGULAR = Note("irregular-data", "the PNG data is followed by stray bytes, but is whole")

_FILTER, _STRATEGY = imagecodecs.PNG.FILTER, imagecodecs.PNG.STRATEGY
_Setting = tuple[int, int, int]  # level, filter, strategy

_SHORTCUTS = (  # quickest first
    (1, _FILTER.PAETH, _STRATEGY.RLE),
    (3, _FILTER.PAETH, _STRATEGY.FILTERED),
    (3, _FILTER.ALL, _STRATEGY.FILTERED),
)
# Pillow's default. libpng would often pick the average filter for smoothed text, and hide its repeats.
_THOROUGH = (6, _FILTER.ALL & ~_FILTER.AVG, _STRATEGY.FILTERED)
# Some builds of libpng use zlib-ng, which searches as well as zlib only from this level up. At level 6 it leaves
# flat pictures up to half as large again. Photos gain little from the longer search.
_FLAT_LEVEL = 7
_BAND_ROWS, _BAND_SPACING, _FEWEST_BANDS = 6, 150, 4
_SMALL = 1 << 17  # bytes. Deflate sees much of such a picture at once, and so repeats that a trial misses.
_TOLERANCE = 1.03
# Rows that shrink to this share, or that a shortcut leaves this much larger, are from a drawing. It has
# distant repeats too, which a trial does not see.
_FLAT, _REPETITIVE = 1 / 6, 1.15


class Chunk(NamedTuple):
    kind: bytes
    start: int  # of its contents
    length: int
    end: int  # after its checksum

    def read(self, file: BinaryIO) -> bytes:
        data = self.read_if_sound(file)
        if data is None:
            raise damaged(f"the checksum of its {self.kind.decode()} chunk is wrong")
        return data

    def read_if_sound(self, file: BinaryIO) -> bytes | None:
        file.seek(self.start)
        data = take(file, self.length)
        return data if unpack(file, ">I") == (zlib.crc32(data, zlib.crc32(self.kind)),) else None


def walk(file: BinaryIO) -> list[Chunk]:
    """Return the chunks before the one that ends the file."""
    chunks: list[Chunk] = []
    start, tiny, others = len(SIGNATURE), 0, 0
    while True:
        file.seek(start)
        length, kind = unpack(file, ">I4s")
        if kind == b"IEND":
            return chunks
        if not kind.isalpha():
            raise damaged("its chunks are out of step")
        if kind not in _OF_FRAMES:
            check_count(others := others + 1, "chunks beside its pixels")
        elif length <= _TINY:
            check_count(tiny := tiny + 1, "tiny chunks of pixels", 2 * MOST_FRAMES)
        chunks.append(Chunk(kind, start + 8, length, start + length + 12))
        start = chunks[-1].end


def pack(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)


def without_metadata(data: bytes) -> bytes:
    chunks = (each for each in walk(BytesIO(data)) if each.kind[:1].isupper())
    return SIGNATURE + b"".join(data[chunk.start - 8 : chunk.end] for chunk in chunks) + END


@record()
class PngHeader(FormatHeader):
    width: int
    height: int
    depth: int
    colour_type: int
    interlace: int
    palette: bytes
    # The rest come from ancillary chunks.
    transparency: bytes = b""
    srgb_intent: bytes = b""
    densities: tuple[int, ...] = ()  # across and down, if they give only a pixel's shape
    is_labels: bool = False
    nodata: float | None = None
    outdated: tuple[str, ...] = ()

    def made_true(self, image: Raster) -> tuple["PngHeader", tuple[str, ...]]:
        return self, self.outdated

    @property
    def channels(self) -> int:
        count = CHANNELS[self.colour_type]
        return count + (count % 2 if self.transparency else 0)

    def decode(self, file: BinaryIO, chunks: list[Chunk], note: Listener) -> Array:
        """Decode these chunks of pixels. libpng gets no others, as it would inflate all the text again."""
        ihdr = IHDR.pack(self.width, self.height, self.depth, self.colour_type, 0, 0, self.interlace)
        start = SIGNATURE + pack(b"IHDR", ihdr)
        for kind, table in ((b"PLTE", self.palette), (b"tRNS", self.transparency)):
            start += pack(kind, table) if table else b""
        if {chunk.kind for chunk in chunks} == {b"IDAT"}:
            first = file.seek(chunks[0].start - 8)  # at its length and kind
            data = np.empty(len(start) + chunks[-1].end - first + len(END), np.uint8)
            data[: len(start)], data[-len(END) :] = np.frombuffer(start, np.uint8), np.frombuffer(END, np.uint8)
            file.readinto(data[len(start) : -len(END)])  # type: ignore[attr-defined]
        else:
            data = np.frombuffer(start + pack(b"IDAT", compressed_pixels(file, chunks)) + END, np.uint8)
        return decode(data, self.width * self.height * self.channels, note)


def compressed_pixels(file: BinaryIO, chunks: list[Chunk]) -> bytes:
    return b"".join(chunk.read(file)[4 if chunk.kind == b"fdAT" else 0 :] for chunk in chunks)


def decode(data: Any, nbytes: int, note: Listener) -> Array:
    """Decode the PNG in any buffer. It has `nbytes` of samples."""
    with heeding_warnings(note), decoding("the PNG data", nbytes):
        return imagecodecs.png_decode(data)


class heeding_warnings(hearing_warnings):
    """Turn libpng's warnings about the pixels into a note or a refusal. Those about metadata do no harm."""

    def __init__(self, note: Listener) -> None:
        self._library, self._note = "imagecodecs", note

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        for warning in self._heard if error is None else ():
            _, is_about_pixels, cause = warning.partition("IDAT: ")
            if cause == "Extra compressed data":  # It comes after the checksum, which was right.
                self._note(_IRREGULAR)
            elif is_about_pixels:
                raise damaged(f"the PNG data cannot be read ({cause})")


def encode(pixels: Array, compression: int | None, indexed: bool) -> memoryview:
    """Return a PNG file with no metadata."""
    pixels = np.ascontiguousarray(pixels)
    with encoding(pixels.nbytes):
        if indexed or compression == 0:  # Differences between indices mean nothing.
            level = _FLAT_LEVEL if compression is None else compression
            return _encode(pixels, (level, _FILTER.NONE, _STRATEGY.DEFAULT))
        return _encode(pixels, _quickest_setting(pixels) if compression is None else (compression, *_THOROUGH[1:]))


def _quickest_setting(pixels: Array) -> _Setting:
    """Return the quickest setting that is about as small as the thorough one.

    In a photograph deflate finds almost no repeats, so run-length coding is as small and several times quicker.
    In drawings and text the repeats are everything. A trial on a few rows tells which this is.
    """
    height = len(pixels)
    bands = max(_FEWEST_BANDS, height // _BAND_SPACING)
    if height < 2 * bands * _BAND_ROWS or pixels.nbytes < _SMALL:
        return _THOROUGH
    middles = (2 * np.arange(bands) + 1) * height // (2 * bands)
    trial = pixels[(middles[:, np.newaxis] + np.arange(_BAND_ROWS) - _BAND_ROWS // 2).ravel()]
    thorough = len(_encode(trial, _THOROUGH))
    if thorough < _FLAT * trial.nbytes:
        return _FLAT_LEVEL, *_THOROUGH[1:]
    for setting in _SHORTCUTS:
        size = len(_encode(trial, setting))
        if size > _REPETITIVE * thorough:
            break
        if size <= _TOLERANCE * thorough:
            return setting
    return _THOROUGH


def _encode(pixels: Array, setting: _Setting) -> memoryview:
    level, filter, strategy = setting
    # The codec's own estimate of the room leaves out the filter byte of each row.
    # Given a buffer, it returns the part that it used and makes no copy.
    room = np.empty((pixels.nbytes + len(pixels)) * 9 // 8 + 1024, np.uint8).data
    encoded = imagecodecs.png_encode(pixels, level, filter=filter, strategy=strategy, out=room)  # type: ignore[arg-type]
    return memoryview(encoded)
