"""What AVIF's boxes say and neither Pillow nor imagecodecs passes on: depth, colour, cropping and timing."""

import struct
from io import BytesIO
from typing import BinaryIO

from resizecli.formats.binary import Box, boxes, damaged, find_boxes, unpack
from resizecli.imaging.image import Animation

_FOR_EVER = 2**64 - 1


def depth(file: BinaryIO) -> int:
    """The bits of each sample, from the AV1 configuration."""
    own = [data for kind, data in _primary_properties(file) if kind == b"av1C"]
    # A grid has no configuration of its own; its tiles come first.
    configurations = own or [box.read(file) for box in find_boxes(file, b"meta/iprp/ipco/av1C")]
    flags = configurations[0][2] if configurations else 0
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def code_points(file: BinaryIO) -> tuple[int, int] | None:
    for kind, data in _primary_properties(file):
        if kind == b"colr" and data.startswith(b"nclx"):
            primaries, transfer = struct.unpack_from(">HH", data, 4)
            return primaries or 2, transfer or 2  # 0 is reserved, and 2 is unspecified
    return None


def visible_area(file: BinaryIO, width: int, height: int) -> tuple[range, range]:
    """The rows and columns of the clean aperture. Like viewers, this ignores an impossible one."""
    for kind, data in _primary_properties(file):
        if kind == b"clap":
            terms = struct.unpack(">4IiIiI", data)
            across, down, right, below = (terms[at] / (terms[at + 1] or 1) for at in range(0, 8, 2))
            left, top = round(right + (width - across) / 2), round(below + (height - down) / 2)
            if 0 <= left < left + int(across) <= width and 0 <= top < top + int(down) <= height:
                return range(top, top + int(down)), range(left, left + int(across))
    return range(height), range(width)


def animation(file: BinaryIO, frames: int) -> Animation:
    track = next(find_boxes(file, b"moov/trak"))

    def contents(path: bytes) -> bytes:
        return next((box.read(file) for box in find_boxes(file, path, track)), b"")

    media, header, edits = contents(b"mdia/mdhd"), contents(b"tkhd"), contents(b"edts/elst")
    ticks_per_second = int.from_bytes(media[20:24] if media[0] else media[12:16])
    durations: list[float] = []
    for count, ticks in struct.iter_unpack(">II", contents(b"mdia/minf/stbl/stts")[8:]):
        durations += [1000 * ticks / ticks_per_second] * min(count, frames - len(durations))
    if len(durations) < frames:
        raise damaged("some of its frames have no duration")

    plays = 1 if edits else 0
    if edits and edits[3] & 1:  # it repeats, for as long as the track lasts
        total = header[28:36] if header[0] else header[20:24]
        once = int.from_bytes(edits[8:16] if edits[0] else edits[8:12])
        plays = -(-int.from_bytes(total) // once) if once and total.strip(b"\xff") else 0
    return Animation(tuple(durations), plays if plays < 2**31 else 0)


def finish_animation(file: BytesIO, plays: int) -> None:
    """Set the number of plays and clear the timestamps, in the version 1 headers that libavif writes."""
    once = int.from_bytes(next(find_boxes(file, b"moov/trak/edts/elst")).read(file)[8:16])
    total = (once * plays or _FOR_EVER).to_bytes(8)
    for path, duration_at in ((b"moov/mvhd", 24), (b"moov/trak/tkhd", 28), (b"moov/trak/mdia/mdhd", None)):
        for box in list(find_boxes(file, path)):
            file.getbuffer()[box.start + 4 : box.start + 20] = bytes(16)
            if duration_at:
                file.getbuffer()[box.start + duration_at : box.start + duration_at + 8] = total


def _primary_properties(file: BinaryIO) -> list[tuple[bytes, bytes]]:
    """Those of the main picture, and not of its alpha, thumbnail or gain map."""
    primary = [int.from_bytes(box.read(file)[4:]) for box in find_boxes(file, b"meta/pitm")]
    properties: list[Box] = []
    for container in find_boxes(file, b"meta/iprp/ipco"):
        properties += boxes(file, container.start, container.end)
    numbers: list[int] = []
    for box in find_boxes(file, b"meta/iprp/ipma"):
        table = BytesIO(box.read(file))
        version, wide, count = unpack(table, ">B2xBI")
        code, mask = ("H", 0x7FFF) if wide & 1 else ("B", 0x7F)
        for _ in range(count):
            item, links = unpack(table, ">IB" if version else ">HB")
            linked = unpack(table, f">{links}{code}")
            numbers += [link & mask for link in linked if item in primary]
    return [(box.kind, box.read(file)) for number, box in enumerate(properties, 1) if number in numbers]
