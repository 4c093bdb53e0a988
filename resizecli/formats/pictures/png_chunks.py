"""PNG's chunks, and the metadata in them."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from resizecli.formats.binary import damaged, decode_text, dots_per_inch, take, unpack
from resizecli.model import profiles
from resizecli.model.raster import Metadata

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_XMP_KEYWORD = "XML:com.adobe.xmp"
_LONGEST_INFLATED = 64 << 20
_INCHES_PER_METRE = 1 / 0.0254
_FIXED_POINT = 100_000
_ANCILLARY = {
    **dict.fromkeys((b"iCCP", b"cICP", b"sRGB", b"gAMA", b"cHRM"), "colour profile"),
    **dict.fromkeys((b"tEXt", b"zTXt", b"iTXt"), "text"),
    b"pHYs": "DPI",
    b"eXIf": "EXIF",
    b"tRNS": "transparency",
}


class Chunk(NamedTuple):
    kind: bytes
    start: int
    length: int

    def read(self, file: BinaryIO) -> bytes:
        data = self.read_if_sound(file)
        if data is None:
            raise damaged(f"the checksum of its {self.kind.decode()} chunk is wrong")
        return data

    def read_if_sound(self, file: BinaryIO) -> bytes | None:
        file.seek(self.start)
        data = take(file, self.length)
        return data if unpack(file, ">I") == (zlib.crc32(data, zlib.crc32(self.kind)),) else None


class Ancillary(NamedTuple):
    """The chunks that a picture can do without. Like libpng, we pass over those that are damaged."""

    found: dict[bytes, bytes]  # the profile is inflated
    text: dict[str, str]
    damaged: list[str]  # what they were to hold


def walk(file: BinaryIO) -> Iterator[Chunk]:
    start = len(SIGNATURE)
    while True:
        file.seek(start)
        length, kind = unpack(file, ">I4s")
        if kind == b"IEND":
            return
        if not kind.isalpha():
            raise damaged("its chunks are out of step")
        yield Chunk(kind, start + 8, length)
        start += length + 12


def pack(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)


def read_ancillary(file: BinaryIO, chunks: list[Chunk]) -> Ancillary:
    found, text, spoilt = result = Ancillary({}, {}, [])
    for chunk in chunks:
        if chunk.kind not in _ANCILLARY:
            continue
        data = chunk.read_if_sound(file)
        with suppress(ValueError, zlib.error):
            if data is not None:
                if _ANCILLARY[chunk.kind] == "text":
                    keyword, value = _unpack_text(chunk.kind, data)
                    text[keyword] = f"{text[keyword]}\n{value}" if keyword in text else value
                else:
                    found[chunk.kind] = _inflate(data.partition(b"\0")[2][1:]) if chunk.kind == b"iCCP" else data
                continue
        spoilt.append(_ANCILLARY[chunk.kind])
    return result


def metadata_of(ancillary: Ancillary, grey: bool, depth: int) -> Metadata:
    found, text = ancillary.found, dict(ancillary.text)
    icc = found.get(b"iCCP")
    if len(found.get(b"cICP", b"")) == 4:
        primaries, transfer, _, full_range = found[b"cICP"]
        if full_range:
            icc = profiles.from_code_points(primaries, transfer, grey, icc)
        else:
            icc = profiles.for_narrow_range(primaries, transfer, grey, depth)
    gamma = int.from_bytes(found.get(b"gAMA", b"")[:4]) / _FIXED_POINT or None
    chromaticities = None
    if len(found.get(b"cHRM", b"")) == 32:
        chromaticities = tuple(value / _FIXED_POINT for value in struct.unpack(">8I", found[b"cHRM"]))
    if b"sRGB" in found or (b"cICP" in found and not icc):
        gamma, chromaticities = profiles.SRGB_GAMMA, profiles.SRGB_CHROMATICITIES
    dpi = None
    if len(found.get(b"pHYs", b"")) == 9:
        x, y, in_metres = struct.unpack(">IIB", found[b"pHYs"])
        dpi = (dots_per_inch(x), dots_per_inch(y)) if in_metres and x and y else None

    raw_exif, raw_app1, raw_xmp = (_pop_raw_profile(text, name) for name in ("exif", "APP1", "xmp"))
    exif = (found.get(b"eXIf") or raw_exif or raw_app1).removeprefix(b"Exif\0\0")
    xmp = text.pop(_XMP_KEYWORD, "").encode() or raw_xmp
    # ImageMagick's copies of EXIF tags, which would go stale.
    text = {keyword: value for keyword, value in text.items() if not (exif and keyword.startswith("exif:"))}
    return Metadata(icc, exif or None, xmp or None, dpi, gamma, chromaticities, text)


def pack_metadata(metadata: Metadata, srgb_intent: bytes | None) -> Iterator[bytes]:
    if fields := profiles.cicp(metadata.icc):
        yield pack(b"cICP", bytes([*fields[:2], 0, bool(fields[3])]))
    if metadata.icc:
        yield pack(b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc))
    elif srgb_intent and metadata.gamma == profiles.SRGB_GAMMA:
        yield pack(b"sRGB", srgb_intent)
    if metadata.gamma:
        yield pack(b"gAMA", _integers(_FIXED_POINT, metadata.gamma))
    if metadata.chromaticities:
        yield pack(b"cHRM", _integers(_FIXED_POINT, *metadata.chromaticities))
    if metadata.dpi:
        yield pack(b"pHYs", _integers(_INCHES_PER_METRE, *metadata.dpi) + b"\1")
    if metadata.exif:
        yield pack(b"eXIf", metadata.exif)
    if metadata.xmp:
        yield pack(b"iTXt", _XMP_KEYWORD.encode() + bytes(5) + metadata.xmp.rstrip(b"\0"))
    for keyword, value in metadata.text.items():
        name = keyword.encode("latin-1", "replace")[:79]
        if value.isascii():
            yield pack(b"tEXt", name + b"\0" + value.encode())
        else:
            yield pack(b"iTXt", name + bytes(5) + value.encode(errors="replace"))


def _integers(scale: float, *values: float) -> bytes:
    return b"".join(min(round(value * scale), 2**31 - 1).to_bytes(4) for value in values)


def _inflate(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _LONGEST_INFLATED)


def _unpack_text(kind: bytes, data: bytes) -> tuple[str, str]:
    keyword, value = data.split(b"\0", 1)
    if kind == b"zTXt":
        value = _inflate(value[1:])
    elif kind == b"iTXt":
        _language, _translated_keyword, content = value[2:].split(b"\0", 2)
        value = _inflate(content) if any(value[:1]) else content
    return keyword.decode("latin-1"), decode_text(value)


def _pop_raw_profile(text: dict[str, str], name: str) -> bytes:
    """ImageMagick's way to store bytes as text: a name, a length, then hexadecimal."""
    with suppress(ValueError):
        return bytes.fromhex("".join(text.pop(f"Raw profile type {name}", "").split()[2:]))
    return b""
