"""Checking a JPEG's Huffman codes, which for lossless JPEG also decodes it.

JPEG has no checksum. But a decoder that has lost step meets a bad code, or reaches the next marker too soon or too
late.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from io import BytesIO
from itertools import product
from typing import NamedTuple

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.formats.binary import damaged, truncated
from resizecli.formats.pictures import jpeg_segments
from resizecli.formats.pictures.jpeg_damage import corrupt, without_strays
from resizecli.formats.pictures.jpeg_segments import Frame, Scan

_LONGEST_CODE, _SHORT_CODE = 16, 10
_ANY_BIT = b"\2" + bytes(17)  # a table of two codes, each of one bit
_AC = 0x10  # in a table's name
_MARGIN = 512  # bytes that the kernel may read beyond the data: more than the codes of one block


class _Stop(NamedTuple):
    """Where a walk stopped."""

    bit: int  # after the last whole block
    units: int
    bad_code: int  # its bit, or else -1
    overran: int

    @property
    def byte(self) -> int:
        return -(-self.bit // 8)


def check(data: bytes, frame: Frame) -> None:
    """Refuse a corrupt stream."""
    _check_scans(data, frame, jpeg_segments.scans(data), has_trailer=False)


def _check_scans(data: bytes, frame: Frame, scans: list[Scan], has_trailer: bool) -> None:
    history: dict[int, Array] = {}
    finished: set[tuple[int, int]] = set()  # the channels and coefficients that have their last bit
    for scan in scans:
        if not scan.approximation & 15:
            finished.update(product(scan.channels, range(scan.start, scan.end + 1)))
        walker = _Walker(frame, scan, completes_picture=len(finished) == 64 * frame.channels)
        values = history.setdefault(scan.channels[0], walker.room()) if scan.first_ac else walker.room()
        walker.check(data, values, has_trailer and scan is scans[-1])


def without_trailer(data: bytes, frame: Frame) -> bytes | None:
    """Return a sound stream, if this one has all its blocks and then something else in place of its end marker."""
    finished: set[tuple[int, int]] = set()
    scans = []
    for scan, marker in jpeg_segments.scans_and_markers(data):
        if not scan.approximation & 15:
            band = range(scan.start, scan.end + 1) if frame.is_progressive else range(64)
            finished.update(product(scan.channels, band))
        scans.append(scan)
        if len(finished) == 64 * frame.channels:
            end = scan.pieces[-1].stop
            after_segment = end + 2 + int.from_bytes(data[end + 2 : end + 4])
            if marker == jpeg_segments.END[1] or (marker and data.startswith(jpeg_segments.END, after_segment)):
                return None
            _check_scans(data, frame, scans, has_trailer=True)
            return data[:end] + jpeg_segments.END
    return None


def decode_lossless(data: bytes, frame: Frame) -> Array:
    """The samples of a lossless stream that is not subsampled, as they are stored.

    The check has nearly decoded them already, and libjpeg rejects the unused symbols in some encoders' tables.
    """
    planes: dict[int, Array] = {}
    for scan in jpeg_segments.scans(data):
        rows, odd = divmod(scan.restart_interval or frame.height * frame.width, frame.width)
        predictor, shift, count = scan.start, scan.approximation & 15, len(scan.channels)
        if odd or not 1 <= predictor <= 7 or shift >= frame.depth:
            raise _bad_header()
        walker = _Walker(frame, scan)
        samples = walker.room().reshape(frame.height, frame.width, count)
        walker.check(data, samples.reshape(-1, count))
        predict, middle = native.function(6, "huffman.predict"), 1 << (frame.depth - shift - 1)
        for top in range(0, frame.height, rows):
            band = samples[top : top + rows]
            predict(band.ctypes.data, len(band), frame.width * count, count, predictor, middle)
        samples <<= shift
        planes.update(zip(scan.channels, np.moveaxis(samples, -1, 0), strict=True))
    if len(planes) < frame.channels:
        raise truncated()
    pixels = planes[0] if frame.channels == 1 else np.dstack([planes[each] for each in sorted(planes)])
    return pixels.astype(np.uint8) if frame.depth <= 8 else pixels


class _Walker:
    """Passes over the codes of one scan."""

    def __init__(self, frame: Frame, scan: Scan, completes_picture: bool = False) -> None:
        self.scan, self.completes_picture = scan, completes_picture
        self.units, counts = frame.layout(scan.channels)
        self.kind, self.band = "sequential", (1, 63)  # whatever the header says, which some phones leave zero
        if frame.is_lossless:
            self.kind = "lossless"
        elif scan.first_ac:
            if not scan.start <= scan.end <= 63 or len(scan.channels) > 1:
                raise _bad_header()
            self.kind, self.band = "refining" if scan.approximation >> 4 else "first", (scan.start, scan.end)
        elif frame.is_progressive:
            self.band = (1, 0)
        definitions = _standard_definitions() | dict(_definitions(scan.huffman_tables))
        self.tables = []
        for selector, count in zip(scan.selectors, counts, strict=True):
            dc, ac = definitions.get(selector >> 4, b""), definitions.get(_AC | selector & 15, b"")
            if frame.is_progressive and scan.approximation >> 4:
                dc = _ANY_BIT
            self.tables += [_lookup(dc, largest=16), _lookup(ac, largest=255)] * count
        self.blocks = sum(counts)
        self.addresses = np.array([table.ctypes.data for table in self.tables], np.int64)

    def room(self) -> Array:
        """For what the kernel keeps of each unit."""
        if self.kind == "lossless":
            return np.zeros((self.units, self.blocks), np.uint16)
        return np.zeros((self.units, 1 if self.scan.first_ac else 0), np.int64)

    def check(self, data: bytes, values: Array, has_trailer: bool = False) -> None:
        interval = self.scan.restart_interval or self.units
        if len(self.scan.pieces) * interval < self.units:
            raise truncated()
        for number, piece in enumerate(self.scan.pieces):
            codes = _unstuffed(np.frombuffer(data, np.uint8)[piece])
            part = values[number * interval : (number + 1) * interval]
            stop = self._walk(codes, 0, part)
            if stop.units < len(part):
                raise corrupt() if 0 <= stop.bad_code <= 8 * len(codes) - _LONGEST_CODE else truncated()
            if has_trailer and (number + 1) * interval >= self.units:
                # What follows a short scan decodes to blocks too, but seldom to ones that end as an encoder's do.
                is_filler = len(set(codes[max(stop.byte - 8, 0) : stop.byte + 8].tolist())) == 1
                if stop.overran or is_filler or not _is_padded(codes, stop.bit):
                    raise truncated()
                return
            if without_strays(codes[stop.byte :].tobytes()) and not self._is_all_stray(codes, stop):
                raise corrupt()

    def _is_all_stray(self, codes: Array, stop: _Stop) -> bool:
        """Whether the many bytes that are left over were added to sound data, and are not the rest of corrupt data."""
        if stop.overran or not _is_padded(codes, stop.bit):
            return False
        if self.scan.first_ac:
            # Its codes depend on the block, so the walk cannot go on. But a refining scan that is out of step soon
            # overruns, and the data of a scan that has lost its header leaves the picture incomplete.
            return self.kind == "refining" and self.completes_picture
        # A decoder soon finds its step again. So the rest of corrupt data is whole blocks, up to the marker.
        spare = np.zeros((4096, self.blocks), np.uint16)
        while (stop := self._walk(codes, stop.bit, spare)).units == len(spare):
            pass
        return stop.byte < len(codes) or not _is_padded(codes, stop.bit)

    def _walk(self, codes: Array, start: int, values: Array) -> _Stop:
        state = np.array(_Stop(start, 0, -1, 0), np.int64)
        data, end = codes.ctypes.data, 8 * len(codes)
        tables, kernel = self.addresses.ctypes.data, native.function(9, "huffman.walk", self.kind)
        kernel(data, end, len(values), self.blocks, tables, *self.band, values.ctypes.data, state.ctypes.data)
        return _Stop(*state.tolist())


def _unstuffed(piece: Array) -> Array:
    """The bytes of the codes alone, in an array that has a margin behind it."""
    codes, count = np.zeros(len(piece) + _MARGIN, np.uint8), np.zeros(1, np.int64)
    native.function(4, "huffman.unstuff")(piece.ctypes.data, codes.ctypes.data, len(piece), count.ctypes.data)
    return codes[: count[0]]


def _is_padded(codes: Array, bit: int) -> bool:
    """Whether the rest of the byte is ones, as an encoder leaves it."""
    rest = (1 << -bit % 8) - 1
    return not rest or int(codes[bit // 8]) & rest == rest


def _definitions(tables: bytes) -> Iterator[tuple[int, bytes]]:
    """Each table's name, and its 16 counts of codes followed by their symbols."""
    file = BytesIO(tables)
    while name := file.read(1):
        counts = file.read(_LONGEST_CODE)
        yield name[0], counts + file.read(sum(counts))


@cache
def _standard_definitions() -> dict[int, bytes]:
    """The tables that Motion JPEG leaves out."""
    sample = imagecodecs.jpeg_encode(np.zeros((8, 8, 3), np.uint8), optimize=False)
    return dict(_definitions(jpeg_segments.scans(bytes(sample))[0].huffman_tables))


@lru_cache(16)
def _lookup(definition: bytes, largest: int) -> Array:
    """A table as the kernel reads it. A symbol above `largest` counts as a bad code."""
    counts, symbols = definition[:_LONGEST_CODE], definition[_LONGEST_CODE:]
    lengths = [length for length, count in enumerate(counts, 1) for _ in range(count)]
    parts = []
    for bits in (_SHORT_CODE, _LONGEST_CODE):
        entries, start = np.zeros(1 << bits, "<u2"), 0
        for length, symbol in zip(lengths, symbols, strict=False):
            stop = start + (len(entries) >> length)
            if stop > len(entries):
                raise _bad_header()
            if symbol <= largest:
                entries[start:stop] = (length + (symbol & 15)) << 8 | symbol
            start = stop
        parts.append(entries)
    return np.concatenate(parts)


def _bad_header() -> Exception:
    return damaged("its JPEG header is impossible")
