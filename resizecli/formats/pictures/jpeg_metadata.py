"""The metadata in a JPEG's marker segments."""

import struct
from collections.abc import Callable

from resizecli.formats.binary import decode_text
from resizecli.formats.pictures.jpeg_segments import Segment, contents, packed
from resizecli.model import exif
from resizecli.model.raster import Metadata

_APP0, _APP1, _APP2, _APP13, _COMMENT = 0xE0, 0xE1, 0xE2, 0xED, 0xFE
_JFIF, _EXIF, _ICC = b"JFIF\0", b"Exif\0\0", b"ICC_PROFILE\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_PHOTOSHOP, _IPTC = b"Photoshop 3.0\0", b"8BIM\x04\x04\0\0"
_LONGEST = 65533
LONGEST_EXIF, LONGEST_XMP = _LONGEST - len(_EXIF), _LONGEST - len(_XMP)
_ICC_PART = _LONGEST - len(_ICC) - 2
LONGEST_ICC = 255 * _ICC_PART


def read_metadata(segments: list[Segment]) -> Metadata:
    exif_data = next(iter(contents(segments, _APP1, _EXIF)), None)
    dpi = None
    for jfif in contents(segments, _APP0, _JFIF):
        unit, x, y = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
        if unit in (1, 2) and x and y:
            dpi = (float(x), float(y)) if unit == 1 else (x * 2.54, y * 2.54)
    comment = "\n".join(decode_text(text.rstrip(b"\0")) for text in contents(segments, _COMMENT, b""))
    return Metadata(
        icc=b"".join(part[2:] for part in sorted(contents(segments, _APP2, _ICC))) or None,
        exif=exif_data,
        xmp=next(iter(contents(segments, _APP1, _XMP)), None),
        dpi=dpi or exif.dpi(exif_data or b""),
        text={"Comment": comment} if comment else {},
    )


def pixel_aspect(segments: list[Segment]) -> tuple[int, ...]:
    """JFIF's densities, when they have no unit and so only give a ratio."""
    jfif = next(iter(contents(segments, _APP0, _JFIF)), b"")
    return struct.unpack_from(">HH", jfif, 3) if len(jfif) >= 7 and not jfif[2] else (1, 1)


def private_segments(segments: list[Segment]) -> list[Segment]:
    """What only another JPEG can carry: extended XMP, and IPTC without the thumbnail stored beside it."""
    kept = [(_APP1, _EXTENDED_XMP + part) for part in contents(segments, _APP1, _EXTENDED_XMP)]
    _, found, rest = b"".join(contents(segments, _APP13, _PHOTOSHOP)).partition(_IPTC)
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
    for block in contents(private, _APP13, _PHOTOSHOP + _IPTC):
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
    return packed(segments)


def _split(data: bytes, length: int) -> list[bytes]:
    return [data[start : start + length] for start in range(0, len(data), length)]
