"""JPEG's marker segments: the frame, the scans, and whether they are all there."""

import os
import re
import struct
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO, NamedTuple

from resizecli.failures import MOST_PARTS, check_count
from resizecli.formats.binary import take
from resizecli.messages import Note, damaged, truncated

Segment = tuple[int, bytes]

START, END = b"\xff\xd8", b"\xff\xd9"
IRREGULAR = Note("irregular-data", "the JPEG data has stray bytes, no end marker or an odd header, but seems whole")
LONG_RUN = 32  # So many equal bytes in a row may be a lost sector.

_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF, 0xF7}  # F7 is JPEG-LS
_HUFFMAN_TABLES, _END, _SCAN, _RESTART_INTERVAL = 0xC4, 0xD9, 0xDA, 0xDD
_APP0, _APP14 = 0xE0, 0xEE
_ADOBE_RGB = b"Adobe\0\x64" + bytes(5)

_MARKER_IN_SCAN = re.compile(rb"\xff[^\0\xff]")
_MARKER_OF_SEGMENT = re.compile(rb"\xff[^\0\xff\xd0-\xd8]")
_USUAL_MARKERS = {*range(0xC0, 0xD0), *range(0xDA, 0xFF)}  # each has a length
_MOST_SCANS = 500  # as libjpeg-turbo advises, since each takes a pass over the picture and only a few bytes


class Frame(NamedTuple):
    """What a stream's header says of its picture."""

    marker: int
    depth: int
    height: int
    width: int
    channels: int
    sampling: bytes  # of each channel: along x in the high four bits, and along y in the low
    names: bytes  # of each channel
    header_bytes: int = 0  # up to the first scan's data, if `frame_of` has counted them

    @property
    def is_progressive(self) -> bool:
        return self.marker in (0xC2, 0xCA)

    @property
    def is_lossless(self) -> bool:
        return self.marker in (0xC3, 0xCB)

    @property
    def is_arithmetic(self) -> bool:
        return self.marker > 0xC8

    @property
    def nbytes(self) -> int:
        return self.height * self.width * self.channels * (1 if self.depth <= 8 else 2)

    @property
    def unit(self) -> tuple[int, int]:
        """The rows and columns that are coded together, in a scan of all channels."""
        side = 1 if self.is_lossless else 8
        if self.channels == 1:
            return side, side
        return side * max(each & 15 for each in self.sampling), side * max(each >> 4 for each in self.sampling)

    def layout(self, channels: list[int]) -> tuple[int, list[int]]:
        """Return the number of units in a scan of `channels`, and how many blocks of each channel a unit has."""
        if len(self.sampling) != self.channels or not all(each & 15 and each >> 4 for each in self.sampling):
            raise damaged("its JPEG subsampling is impossible")
        factors = [(self.sampling[each] & 15, self.sampling[each] >> 4) for each in channels]
        down, across = factors[0] if len(channels) == 1 and self.channels > 1 else (1, 1)
        units = -(-self.height * down // self.unit[0]) * -(-self.width * across // self.unit[1])
        return units, [1] if len(channels) == 1 else [rows * columns for rows, columns in factors]


class Scan(NamedTuple):
    """One pass over the picture."""

    channels: list[int]
    selectors: bytes  # of each channel's tables: DC in the high four bits, and AC in the low
    start: int  # the first coefficient, or the predictor of a lossless scan
    end: int
    approximation: int  # the previous shift in the high four bits, and this one in the low
    first_ac: int  # the first coefficient of a progressive scan, or else 0
    huffman_tables: bytes  # all that are defined so far
    restart_interval: int  # in units
    follows_stray_bytes: bool
    pieces: list[slice]  # of the stream: the compressed data between its restart markers


def read_frame(segments: list[Segment]) -> Frame:
    marker, header = next((each for each in segments if each[0] in _FRAME_MARKERS), (0, b""))
    if len(header) < 9 or not 2 <= header[0] <= 16:
        raise damaged("it has no JPEG frame header")
    depth, height, width, channels = struct.unpack_from(">BHHB", header)
    return Frame(marker, depth, height, width, channels, header[7::3], header[6::3])


_last_header: tuple[bytes, Frame | None] = (b"", None)


def frame_of(data: bytes) -> Frame:
    # A slide's tiles all have one header, which takes a third as long to parse as a tile takes to decode.
    global _last_header
    header, frame = _last_header
    if frame is None or not data.startswith(header):
        file = BytesIO(data)
        frame = read_frame(list(until_scan(file)))._replace(header_bytes=file.tell())
        _last_header = data[: file.tell()], frame
    return frame


def declared_rgb(data: bytes) -> bytes:
    """Return the stream with a header that makes libjpeg leave three channels as they are stored."""
    file = BytesIO(data)
    others = [segment for segment in until_scan(file) if segment[0] not in (_APP0, _APP14)]
    return START + packed([(_APP14, _ADOBE_RGB), *others]) + memoryview(data)[file.tell() :]


def until_scan(file: BinaryIO) -> Iterator[Segment]:
    """Yield the segments up to the next scan's data, or to the end of the picture."""
    for _ in range(MOST_PARTS):
        start = file.read(4)
        if len(start) == 4 and start[0] == 0xFF and start[1] in _USUAL_MARKERS:
            marker, length = start[1], start[2] << 8 | start[3]
        else:
            file.seek(-len(start), os.SEEK_CUR)
            marker = _next_marker(file)
            length = 2 if marker == _END else int.from_bytes(take(file, 2))
        yield marker, take(file, length - 2)
        if marker in (_SCAN, _END):
            return
    check_count(MOST_PARTS + 1, "segments")


def _next_marker(file: BinaryIO) -> int:
    """Read up to the next segment. Like decoders, this passes over the stray bytes that some cameras leave."""
    data = take(file, 2).removeprefix(START) or take(file, 2)
    while not (found := _MARKER_OF_SEGMENT.search(data)):
        data = data[-1:] + take(file, 1) + file.read(1024)
    file.seek(found.end() - len(data), os.SEEK_CUR)
    return found[0][1]


def check_scan_count(data: bytes) -> None:
    if data.count(bytes([0xFF, _SCAN])) > _MOST_SCANS:  # Those in metadata or after the picture are no scans.
        for _, marker in scans(data):
            if marker == _END:
                return


def check_marker(marker: int | None) -> None:
    """Refuse a stream in which this marker, or none, ends a scan that is not the last."""
    if marker is None:
        raise truncated()
    if marker < 0xC0 or 0xD0 <= marker <= 0xD8:
        raise damaged("its compressed data is out of step")


def ends_after(data: bytes, scan: Scan, marker: int | None) -> bool:
    """Tell whether the end marker follows a scan, at once or after one more segment."""
    end = scan.pieces[-1].stop
    return marker == _END or data.startswith(END, end + 2 + int.from_bytes(data[end + 2 : end + 4]))


def scans(data: bytes) -> Iterator[tuple[Scan, int | None]]:
    """Yield each scan with the marker that ends it, whatever that is, or None if it runs to the end of the data."""
    file = BytesIO(data)
    segments: list[Segment] = []
    scan_count = 0
    while True:
        before, new = file.tell(), list(until_scan(file))
        segments += new
        if segments[-1][0] != _SCAN:
            return
        check_count(len(segments), "segments")
        check_count(scan_count := scan_count + 1, "scans", _MOST_SCANS)
        frame = read_frame(segments)
        side = 1 if frame.is_lossless else 8
        most_restarts = (frame.height // side + 8) * (frame.width // side + 8)
        start, pieces, needed = file.tell(), [], packed(new).replace(b"\xff", b"")
        # FF bytes are not counted, as any number of them may come before a marker.
        has_strays = len(data[before:start].removeprefix(START).replace(b"\xff", b"")) > len(needed)
        for count, match in enumerate(_MARKER_IN_SCAN.finditer(data, start)):
            # Any number of FF bytes may come before a marker.
            pieces.append(slice(start, start + len(data[start : match.start()].rstrip(b"\xff"))))
            start = match.end()
            if match[0][1] != 0xD0 + count % 8 or count > most_restarts:  # the next restart marker
                file.seek(match.start())
                yield _read_scan(segments, has_strays, pieces), match[0][1]
                break
        else:
            pieces.append(slice(start, start + len(data[start:].rstrip(b"\xff"))))
            yield _read_scan(segments, has_strays, pieces), None
            return


def _read_scan(segments: list[Segment], has_strays: bool, pieces: list[slice]) -> Scan:
    """Return the scan whose header is the last of `segments`."""
    frame, header = read_frame(segments), segments[-1][1]
    unused = list(enumerate(frame.names[: frame.channels]))  # some writers give every channel the same name
    channels = []
    for name in header[1:-3:2]:
        if match := next((each for each in unused if each[1] == name), None):
            unused.remove(match)
            channels.append(match[0])
    if not channels or len(channels) != header[0] or len(header) != 2 * len(channels) + 4:
        raise damaged("its JPEG scan header is impossible")
    start, end, approximation = header[-3:]
    tables = b"".join(contents(segments, _HUFFMAN_TABLES, b""))
    interval = int.from_bytes(dict(segments).get(_RESTART_INTERVAL, b""))
    first_ac = start if frame.is_progressive else 0
    return Scan(channels, header[2:-3:2], start, end, approximation, first_ac, tables, interval, has_strays, pieces)


def packed(segments: list[Segment]) -> bytes:
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)


def contents(segments: list[Segment], marker: int, name: bytes) -> list[bytes]:
    return [data[len(name) :] for kind, data in segments if kind == marker and data.startswith(name)]
