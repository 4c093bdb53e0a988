"""The metadata in a JPEG's marker segments, and whatever follows its picture."""

import re
import struct
from functools import partial
from io import BytesIO
from pathlib import Path

from resizecli.failures import PastLimitError, check_count
from resizecli.formats.pictures.jpeg_segments import END, START, Segment, contents, packed, until_scan
from resizecli.messages import ResizeError
from resizecli.metadata import exif, iptc
from resizecli.model.raster import Block, Metadata, OfOldGrid

_APP0, _APP1, _APP2, _APP13, _APP14, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE, 0xDA
_JFIF, _EXIF, _ICC, _PICTURES = b"JFIF\0", b"Exif\0\0", b"ICC_PROFILE\0", b"MPF\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_PHOTOSHOP, _ADOBE = b"Photoshop 3.0\0", b"Adobe"
_ABOUT_PICTURES = (_PICTURES, b"urn:iso:std:iso:ts:21496", b"AROT\0")  # the list of pictures, and of gain maps
_LONGEST = 65533
LONGEST_EXIF, LONGEST_IPTC = _LONGEST - len(_EXIF), _LONGEST - len(_PHOTOSHOP) - 14
_ICC_PART = _LONGEST - len(_ICC) - 2
LONGEST_ICC = 255 * _ICC_PART
_XMP_PART_START = 40  # a part of extended XMP follows the packet's name, its whole length and the part's own offset
_PICTURE_LIST, _PREVIEW = 0xB002, 1  # a tag, and a class of pictures, of CIPA DC-007
_TRAILER = "the data after the picture"
_END_OF_SCAN = rb"\xff[^\0\xff\xd0-\xd7]"


def read_metadata(segments: list[Segment], path: Path) -> Metadata:
    dpi = None
    for jfif in contents(segments, _APP0, _JFIF):
        unit, x, y = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
        if unit in (1, 2) and x and y:
            dpi = (float(x), float(y)) if unit == 1 else (x * 2.54, y * 2.54)
    if max(segments)[0] <= _APP0:  # A dataset's pictures mostly have no other metadata.
        return Metadata(dpi=dpi, blocks=partial(_blocks, path))
    exif_data = next(iter(contents(segments, _APP1, _EXIF)), None)
    comment = b"\n".join(text.rstrip(b"\0") for text in contents(segments, _COMMENT, b"") if _is_text(text)).decode()
    xmp = next(iter(contents(segments, _APP1, _XMP)), None)
    parts = sorted(contents(segments, _APP1, _EXTENDED_XMP))
    extension = b"".join(part[_XMP_PART_START:] for part in parts if part[:32] == parts[0][:32]) or None
    return Metadata(
        icc=b"".join(part[2:] for part in sorted(contents(segments, _APP2, _ICC))) or None,
        exif=exif_data,
        xmp=xmp or extension,
        extended_xmp=xmp and extension,
        iptc=iptc.in_resources(b"".join(contents(segments, _APP13, _PHOTOSHOP))),
        dpi=dpi or exif.dpi(exif_data or b""),
        text={"Comment": comment} if comment else {},
        blocks=partial(_blocks, path),
    )


def pixel_aspect(segments: list[Segment]) -> tuple[int, ...]:
    """Return JFIF's densities, when they have no unit and so only give a ratio."""
    jfif = next(iter(contents(segments, _APP0, _JFIF)), b"")
    return struct.unpack_from(">HH", jfif, 3) if len(jfif) >= 7 and not jfif[2] else (1, 1)


def lists_other_pictures(segments: list[Segment]) -> bool:
    """Tell whether a gain map or another view follows the picture. A camera's preview of it does not count."""
    for listing in contents(segments, _APP2, _PICTURES):
        order, places = _picture_entries(listing)
        if any(struct.unpack_from(order + "I", listing, at)[0] >> 16 & 0xFF != _PREVIEW for at in places[1:]):
            return True
    return False


def _picture_entries(listing: bytes) -> tuple[str, range]:
    """Return the byte order of a list of pictures, and where each entry is: its kind, its length and its offset."""
    place = exif.place_of(listing, _PICTURE_LIST)
    return "<" if listing.startswith(b"II") else ">", range(place.start or 0, min(place.stop, len(listing)) - 15, 16)


def _blocks(path: Path) -> list[Block]:
    whole = path.read_bytes()
    segments, _, trailer = _dissect(whole)
    is_listed = lists_other_pictures(segments)
    preview_bytes = 0 if is_listed else max(0, _listed_end(whole, segments) - (len(whole) - len(trailer)))
    previews, trailer = trailer[:preview_bytes], trailer[preview_bytes:]
    blocks = [Block(OfOldGrid("its preview"), previews, None)]
    in_force = [next((data for _, data in segments if data.startswith(name)), None) for name in (_EXIF, _XMP)]
    for marker, data in segments:
        segment, name = packed([(marker, data)]), f"its APP{marker - _APP0} segment"
        if marker == _COMMENT:
            blocks += [] if _is_text(data) else [Block("its comment", segment, "jpeg")]
        elif data.startswith(_ABOUT_PICTURES):
            blocks += [Block(name, segment, "jpeg", has_pictures=True)] if is_listed else []
        elif data in in_force or data.startswith((_EXTENDED_XMP, _PHOTOSHOP, b"JFXX\0")):
            # These have been read, but a thumbnail or a copy in them may hold a location of its own.
            blocks.append(Block(OfOldGrid(name), data, None))
        elif data.startswith((_EXIF, _XMP)):
            blocks.append(Block("its second segment of EXIF or XMP", data, None))
        elif not data.startswith((_JFIF, _ICC, _ADOBE)):
            blocks.append(Block(name, segment, "jpeg"))
    if resources := iptc.other_resources(b"".join(contents(segments, _APP13, _PHOTOSHOP))):
        blocks.append(Block("Photoshop's resources", packed(_resource_segments(resources)), "jpeg"))
    if trailer.strip(b"\0\xff\r\n "):
        blocks.append(Block(_TRAILER, trailer, "jpeg", is_listed or b"\xff\xd8\xff" in trailer or b"ftyp" in trailer))
    return blocks


def _listed_end(whole: bytes, segments: list[Segment]) -> int:
    """Return where the last of the further pictures that a file lists ends, or 0 if it lists none."""
    ends = [0]
    for listing in contents(segments, _APP2, _PICTURES)[:1]:
        (order, places), start = _picture_entries(listing), whole.index(_PICTURES + listing) + len(_PICTURES)
        ends += [start + sum(struct.unpack_from(order + "II", listing, at + 4)) for at in places[1:]]
    return max(ends)


def _is_text(comment: bytes) -> bool:
    """Tell whether a comment is UTF-8. One in another encoding is carried as it is."""
    return comment.decode(errors="replace").encode() == comment


def _dissect(data: bytes) -> tuple[list[Segment], bytes, bytes]:
    """Return a file's segments of metadata, wherever they are, then the rest of its picture, and what follows that."""
    file, metadata, picture, end = BytesIO(data), [], [], 0
    count = 0
    while True:
        try:
            segments = list(until_scan(file))
        except PastLimitError:
            raise
        except ResizeError:  # some programs leave out the end marker
            break
        check_count(count := count + len(segments), "segments")
        metadata += [each for each in segments if _is_metadata(each[0])]
        if segments[-1][0] != _SCAN:
            end = file.tell()
            break
        found = re.compile(_END_OF_SCAN).search(data, file.tell())
        end = found.start() if found else len(data)
        picture += [packed([each for each in segments if not _is_metadata(each[0])]), data[file.tell() : end]]
        file.seek(end)
    return metadata, b"".join([*picture, END]), data[end:]


def _is_metadata(marker: int) -> bool:
    return marker >> 4 == _APP0 >> 4 or marker == _COMMENT


def with_metadata(data: bytes, metadata: Metadata) -> bytes:
    if len(metadata.exif or b"") > LONGEST_EXIF or len(metadata.icc or b"") > LONGEST_ICC:
        raise ResizeError("its EXIF or colour profile does not fit in a JPEG; use .png")
    old, picture, _ = _dissect(data)
    # Decoders tell from JFIF's segment and from Adobe's how the colours are coded.
    segments, trailer = pack(metadata, jfif=bool(contents(old, _APP0, _JFIF)))
    adobe = packed([(_APP14, _ADOBE + fields[:7]) for fields in contents(old, _APP14, _ADOBE)[-1:]])
    new = bytearray().join([START, segments, adobe, picture, trailer])
    for listing in contents(old, _APP2, _PICTURES)[:1]:
        if (start := new.find(_PICTURES + listing, 0, len(segments) + 2)) >= 0:
            moved_up = data.index(_PICTURES + listing) - start
            _update_picture_list(new, start + len(_PICTURES), listing, len(data), moved_up)
    return bytes(new)


def _update_picture_list(new: bytearray, start: int, listing: bytes, old_length: int, moved_up: int) -> None:
    """Give the first picture its new length. The others' offsets count from the list, which is now at `start`."""
    (order, places), growth = _picture_entries(listing), len(new) - old_length
    for at in places:
        length, offset = struct.unpack_from(order + "II", listing, at + 4)
        length, offset = (length, offset + growth + moved_up) if offset else (length + growth, 0)
        struct.pack_into(order + "II", new, start + at + 4, length % 2**32, offset % 2**32)


def pack(metadata: Metadata, jfif: bool) -> tuple[bytes, bytes]:
    """Return the segments that go before the picture, and what goes after it."""
    segments: list[Segment] = []
    if jfif:
        x, y = (min(max(round(value), 1), 65535) for value in metadata.dpi or (1, 1))
        segments.append((_APP0, _JFIF + struct.pack(">BBBHH2x", 1, 1, bool(metadata.dpi), x, y)))
    elif metadata.dpi and not metadata.exif:
        segments.append((_APP1, _EXIF + exif.holding_dpi(metadata.dpi)))
    if metadata.exif:
        segments.append((_APP1, _EXIF + metadata.exif))
    if metadata.xmp:
        segments += _xmp_segments(metadata.xmp)
    if metadata.icc:
        parts = _split(metadata.icc, _ICC_PART)
        segments += [(_APP2, _ICC + bytes([number, len(parts)]) + part) for number, part in enumerate(parts, 1)]
    if comment := metadata.text.get("Comment"):
        segments += [(_COMMENT, part) for part in _split(comment.encode(errors="replace"), _LONGEST)]
    if metadata.iptc:
        segments += _resource_segments(iptc.as_resource(metadata.iptc))
    blocks = metadata.blocks()
    trailer = b"".join(block.data for block in blocks if block.name == _TRAILER)
    return packed(segments) + b"".join(block.data for block in blocks if block.name != _TRAILER), trailer


def _xmp_segments(xmp: bytes) -> list[Segment]:
    """Return a packet's segments. What does not fit in one becomes extended XMP (XMP's specification, part 3)."""
    room = _LONGEST - len(_XMP)
    if len(xmp) <= room:
        return [(_APP1, _XMP + xmp)]
    from hashlib import md5

    from resizecli.metadata.xmp_packet import split

    def name_of(packet: bytes) -> str:
        return md5(packet, usedforsecurity=False).hexdigest().upper()

    first, second = split(xmp, room, name_of)
    if len(first) > room:
        raise ResizeError("its XMP does not fit in a JPEG; use .png")
    start, length = _EXTENDED_XMP + name_of(second).encode(), _LONGEST - len(_EXTENDED_XMP) - _XMP_PART_START
    parts = (struct.pack(">II", len(second), at) + second[at : at + length] for at in range(0, len(second), length))
    return [(_APP1, _XMP + first), *((_APP1, start + part) for part in parts)]


def _resource_segments(resources: bytes) -> list[Segment]:
    return [(_APP13, _PHOTOSHOP + part) for part in _split(resources, _LONGEST - len(_PHOTOSHOP))]


def _split(data: bytes, length: int) -> list[bytes]:
    return [data[start : start + length] for start in range(0, len(data), length)]
