"""JPEG's marker segments: the metadata in them, and whether they are all there."""

import re
import struct
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import BinaryIO, NamedTuple

from resizecli.formats.binary import damaged, decode_text, take, truncated
from resizecli.model import exif
from resizecli.model.raster import Metadata

Segment = tuple[int, bytes]

START, END = b"\xff\xd8", b"\xff\xd9"
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF, 0xF7}  # F7 is JPEG-LS
_HUFFMAN_TABLES, _END, _SCAN, _RESTART_INTERVAL, _COMMENT = 0xC4, 0xD9, 0xDA, 0xDD, 0xFE
_APP0, _APP1, _APP2, _APP13, _APP14 = 0xE0, 0xE1, 0xE2, 0xED, 0xEE
_ADOBE_RGB = b"Adobe\0\x64" + bytes(5)
_JFIF, _EXIF, _ICC = b"JFIF\0", b"Exif\0\0", b"ICC_PROFILE\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_PHOTOSHOP, _IPTC = b"Photoshop 3.0\0", b"8BIM\x04\x04\0\0"
_LONGEST = 65533
LONGEST_EXIF, LONGEST_XMP = _LONGEST - len(_EXIF), _LONGEST - len(_XMP)
_ICC_PART = _LONGEST - len(_ICC) - 2
LONGEST_ICC = 255 * _ICC_PART

_MARKER_IN_SCAN = re.compile(rb"\xff[^\0\xff]")


class Frame(NamedTuple):
    """What a stream's header says of its picture."""

    marker: int
    depth: int
    height: int
    width: int
    channels: int
    sampling: bytes  # of each channel: along x in the high four bits, and along y in the low
    names: bytes  # of each channel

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
        """The number of units in a scan of `channels`, and how many blocks of each channel a unit has."""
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
        frame = read_frame(list(until_scan(file)))
        _last_header = data[: file.tell()], frame
    return frame


def declared_rgb(data: bytes) -> bytes:
    """The stream with a header that makes libjpeg leave three channels as they are stored."""
    segments, rest = _split_header(data)
    others = [segment for segment in segments if segment[0] not in (_APP0, _APP14)]
    return START + _packed([(_APP14, _ADOBE_RGB), *others]) + rest


def _split_header(data: bytes) -> tuple[list[Segment], memoryview]:
    file = BytesIO(data)
    return list(until_scan(file)), memoryview(data)[file.tell() :]


def until_scan(file: BinaryIO) -> Iterator[Segment]:
    """The segments up to the next scan's data, or to the end of the picture."""
    marker = 0
    while marker not in (_SCAN, _END):
        previous, marker = take(file, 2)
        while previous != 0xFF or marker == 0xFF:  # decoders pass over the stray bytes that some cameras leave here
            previous, marker = marker, take(file, 1)[0]
        if marker == _END:
            yield marker, b""
        elif marker and not 0xD0 <= marker <= 0xD8:
            yield marker, take(file, int.from_bytes(take(file, 2)) - 2)


def scans(data: bytes) -> list[Scan]:
    """The scans of the first picture."""
    found = []
    for scan, marker in scans_and_markers(data):
        if marker is None:
            raise truncated()
        if marker < 0xC0 or 0xD0 <= marker <= 0xD8:
            raise damaged("its compressed data is out of step")
        found.append(scan)
    return found


def scans_and_markers(data: bytes) -> Iterator[tuple[Scan, int | None]]:
    """Each scan with the marker that ends it, whatever that is, or with None if it runs to the end of the data."""
    file = BytesIO(data)
    segments: list[Segment] = []
    while True:
        segments += until_scan(file)
        if segments[-1][0] != _SCAN:
            return
        start, pieces = file.tell(), []
        for count, match in enumerate(_MARKER_IN_SCAN.finditer(data, start)):
            # Any number of FF bytes may come before a marker.
            pieces.append(slice(start, start + len(data[start : match.start()].rstrip(b"\xff"))))
            start = match.end()
            if match[0][1] != 0xD0 + count % 8:  # the next restart marker
                file.seek(match.start())
                yield _read_scan(segments, pieces), match[0][1]
                break
        else:
            yield _read_scan(segments, [*pieces, slice(start, start + len(data[start:].rstrip(b"\xff")))]), None
            return


def _read_scan(segments: list[Segment], pieces: list[slice]) -> Scan:
    """The scan whose header is the last of `segments`."""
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
    tables = b"".join(_contents(segments, _HUFFMAN_TABLES, b""))
    interval = int.from_bytes(dict(segments).get(_RESTART_INTERVAL, b""))
    first_ac = start if frame.is_progressive else 0
    return Scan(channels, header[2:-3:2], start, end, approximation, first_ac, tables, interval, pieces)


def read_metadata(segments: list[Segment]) -> Metadata:
    exif_data = next(iter(_contents(segments, _APP1, _EXIF)), None)
    dpi = None
    for jfif in _contents(segments, _APP0, _JFIF):
        unit, x, y = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
        if unit in (1, 2) and x and y:
            dpi = (float(x), float(y)) if unit == 1 else (x * 2.54, y * 2.54)
    comment = "\n".join(decode_text(text.rstrip(b"\0")) for text in _contents(segments, _COMMENT, b""))
    return Metadata(
        icc=b"".join(part[2:] for part in sorted(_contents(segments, _APP2, _ICC))) or None,
        exif=exif_data,
        xmp=next(iter(_contents(segments, _APP1, _XMP)), None),
        dpi=dpi or exif.dpi(exif_data or b""),
        text={"Comment": comment} if comment else {},
    )


def pixel_aspect(segments: list[Segment]) -> tuple[int, ...]:
    """JFIF's densities, when they have no unit and so only give a ratio."""
    jfif = next(iter(_contents(segments, _APP0, _JFIF)), b"")
    return struct.unpack_from(">HH", jfif, 3) if len(jfif) >= 7 and not jfif[2] else (1, 1)


def private_segments(segments: list[Segment]) -> list[Segment]:
    """What only another JPEG can carry: extended XMP, and IPTC without the thumbnail stored beside it."""
    kept = [(_APP1, _EXTENDED_XMP + part) for part in _contents(segments, _APP1, _EXTENDED_XMP)]
    _, found, rest = b"".join(_contents(segments, _APP13, _PHOTOSHOP)).partition(_IPTC)
    iptc = _iptc_segment(rest[4 : 4 + int.from_bytes(rest[:4])])
    return [*kept, iptc] if found and len(iptc[1]) <= _LONGEST else kept


def _iptc_segment(datasets: bytes) -> Segment:
    return _APP13, _PHOTOSHOP + _IPTC + len(datasets).to_bytes(4) + datasets + bytes(len(datasets) % 2)


def with_extended_xmp(private: list[Segment], edit: Callable[[bytes], bytes]) -> list[Segment]:
    """Return private segments with their extended XMP edited. If that changes nothing, they come back as they are."""
    # A part follows the packet's name of 32 bytes, its whole length and the part's own offset.
    name_end = len(_EXTENDED_XMP) + 32
    parts = sorted(data for marker, data in private if marker == _APP1)
    old = b"".join(part[name_end + 8 :] for part in parts)
    if not old or (new := edit(old)) == old:
        return private
    room, start = _LONGEST - name_end - 8, parts[0][:name_end] + len(new).to_bytes(4)
    edited = [(_APP1, start + at.to_bytes(4) + new[at : at + room]) for at in range(0, len(new), room)]
    return edited + [segment for segment in private if segment[0] != _APP1]


def without_location(private: list[Segment]) -> list[Segment]:
    """Return private segments without GPS data or place names. If they have none, they come back as they are."""
    from resizecli.model import location

    private, cleaned = with_extended_xmp(private, location.xmp_without_location), {}
    for block in _contents(private, _APP13, _PHOTOSHOP + _IPTC):
        datasets = location.iptc_without_location(block[4 : 4 + int.from_bytes(block[:4])])
        cleaned[_PHOTOSHOP + _IPTC + block] = _iptc_segment(datasets)
    return [cleaned.get(data, (marker, data)) for marker, data in private]


def pack_metadata(metadata: Metadata, private: list[Segment], jfif: bool) -> bytes:
    segments: list[Segment] = []
    if jfif:
        x, y = (min(max(round(value), 1), 65535) for value in metadata.dpi or (1, 1))
        segments.append((_APP0, _JFIF + struct.pack(">BBBHH2x", 1, 1, bool(metadata.dpi), x, y)))
    elif metadata.dpi and not metadata.exif:
        segments.append((_APP1, _EXIF + exif.holding_dpi(metadata.dpi)))
    if metadata.exif:
        segments.append((_APP1, _EXIF + metadata.exif))
    if metadata.xmp:
        segments.append((_APP1, _XMP + metadata.xmp))
    segments += private
    parts = _split(metadata.icc or b"", _ICC_PART)
    segments += [(_APP2, _ICC + bytes([number, len(parts)]) + part) for number, part in enumerate(parts, 1)]
    comment = metadata.text.get("Comment", "").encode(errors="replace")
    segments += [(_COMMENT, part) for part in _split(comment, _LONGEST)]
    return _packed(segments)


def _packed(segments: list[Segment]) -> bytes:
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)


def _contents(segments: list[Segment], marker: int, name: bytes) -> list[bytes]:
    return [data[len(name) :] for kind, data in segments if kind == marker and data.startswith(name)]


def _split(data: bytes, length: int) -> list[bytes]:
    return [data[start : start + length] for start in range(0, len(data), length)]
