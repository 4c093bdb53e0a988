"""PNG's ancillary chunks. Like libpng, we pass over those that are damaged or too long."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from resizecli.failures import MOST_METADATA_BYTES
from resizecli.formats.binary import decode_text
from resizecli.formats.pictures.png_stream import CHANNELS, END, INDEXED, Chunk, PngHeader, pack
from resizecli.formats.pictures.reading import LABELS_IN_TEXT, dots_per_inch
from resizecli.frozen import replace
from resizecli.messages import Note
from resizecli.metadata import iptc, profiles
from resizecli.metadata.carrying import trailer_of
from resizecli.model.raster import UNREAD, Block, Metadata, OfOldGrid, Raster

_XMP_KEYWORD = "XML:com.adobe.xmp"
_NODATA_KEYWORD = "resizecli:nodata"
_INFLATED_AT_ONCE = 256  # Small steps let a stream that proves damaged count against the limit too.
_INCHES_PER_METRE = 1 / 0.0254
_FIXED_POINT = 100_000
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_ANCILLARY = {
    **dict.fromkeys((b"iCCP", b"cICP", b"sRGB", b"gAMA", b"cHRM"), "colour profile"),
    **dict.fromkeys(_TEXT, "text"),
    b"pHYs": "DPI",
    b"eXIf": "EXIF",
    b"tRNS": "transparency",
}
# These describe the old file's pixels: its frames, place, scale, gain map, depth, palette and layout.
_ABOUT_OLD_PIXELS = {*b"acTL fcTL fdAT oFFs sCAL sTER gmAP gdAT vpAg caNv orNT sBIT bKGD hIST sPLT iDOT".split()}
_OUTDATED = {
    b"oFFs": "its position on the page",
    b"sCAL": "its pixels' physical size",
    b"sTER": "its stereo layout",
    b"gdAT": "its gain map",
}
_ALWAYS_TRUE = (b"tIME", b"mDCV", b"cLLI")  # although their names mark them as unsafe to copy
_RAW_PROFILE = "raw profile type "


def read(path: Path, file: BinaryIO, chunks: list[Chunk], header: PngHeader) -> tuple[PngHeader, Metadata, list[Note]]:
    """Return the header with what the ancillary chunks add to it, their metadata, and notes on those left out."""
    found, text, notes = _read_chunks(file, chunks)
    kinds = [chunk.kind for chunk in chunks]
    leading = kinds[: kinds.index(b"IDAT")]
    transparency, srgb_intent = (found.get(kind, b"") if kind in leading else b"" for kind in (b"tRNS", b"sRGB"))
    # libpng ignores a key of the wrong length.
    is_indexed = header.colour_type == INDEXED
    lengths = range(len(header.palette) // 3 + 1) if is_indexed else [2 * CHANNELS[header.colour_type]]
    is_labels, nodata = bool(text.pop(LABELS_IN_TEXT, None)), text.pop(_NODATA_KEYWORD, "")
    x, y, in_metres = struct.unpack(">IIB", found[b"pHYs"]) if len(found.get(b"pHYs", b"")) == 9 else (0, 0, 0)
    dpi = (dots_per_inch(x), dots_per_inch(y)) if in_metres and x and y else None
    header = replace(
        header,
        transparency=transparency if len(transparency) in lengths else b"",
        srgb_intent=srgb_intent,
        densities=() if dpi else (x, y),
        is_labels=is_labels,
        nodata=float(nodata) if nodata.isdecimal() and len(nodata) < 6 else None,
        outdated=tuple(name for kind, name in _OUTDATED.items() if kind in kinds),
    )
    raw = _pop_raw_profiles(text)
    metadata = _with_tags(_colours(found, header), found.get(b"eXIf"), text, raw)
    return header, replace(metadata, dpi=dpi, blocks=partial(_blocks, path, chunks, bool(notes), raw)), notes


class _TooLongError(Exception):
    pass


class _Allowance:
    """What is left of the bytes that a file's metadata may take."""

    def __init__(self) -> None:
        self.left = MOST_METADATA_BYTES

    def take(self, count: int) -> None:
        if count > self.left:
            raise _TooLongError
        self.left -= count

    def inflate(self, data: bytes) -> bytes:
        stream, pieces = zlib.decompressobj(), []
        for start in range(0, len(data), _INFLATED_AT_ONCE):
            if not stream.eof:
                pieces.append(stream.decompress(data[start : start + _INFLATED_AT_ONCE], self.left + 1))
                self.left -= len(pieces[-1])
                self.take(0)
        if not stream.eof:
            raise zlib.error("the stream is cut short")
        return b"".join(pieces)


def _read_chunks(file: BinaryIO, chunks: list[Chunk]) -> tuple[dict[bytes, bytes], dict[str, str], list[Note]]:
    """Return the contents of the chunks that we interpret, the text, and notes on what was passed over."""
    found: dict[bytes, bytes] = {}
    lines: dict[str, list[str]] = {}
    left_out: dict[str, list[str]] = {}  # for each cause, what the chunks were to hold
    allowance = _Allowance()
    # Text comes last, and whatever inflates after the rest, so that neither can crowd out the colours.
    ancillary = (each for each in chunks if each.kind in _ANCILLARY)
    for chunk in sorted(ancillary, key=lambda each: (each.kind in _TEXT, each.kind in (b"iCCP", b"zTXt", b"iTXt"))):
        try:
            allowance.take(chunk.length)
            data = chunk.read_if_sound(file)
            if data is None:
                raise ValueError("the checksum is wrong")
            if chunk.kind in _TEXT:
                keyword, value = _unpack_text(chunk.kind, data, allowance)
                lines.setdefault(keyword, []).append(value)
            else:
                found[chunk.kind] = allowance.inflate(data.partition(b"\0")[2][1:]) if chunk.kind == b"iCCP" else data
        except (ValueError, zlib.error, _TooLongError) as error:
            cause = "too long" if isinstance(error, _TooLongError) else "damaged"
            left_out.setdefault(cause, []).append(_ANCILLARY[chunk.kind])
    notes = [
        Note("metadata-dropped", f"{cause}, and so left out: its {', '.join(dict.fromkeys(names))}")
        for cause, names in left_out.items()
    ]
    return found, {keyword: "\n".join(values) for keyword, values in lines.items()}, notes


def _colours(found: dict[bytes, bytes], header: PngHeader) -> Metadata:
    icc, grey = found.get(b"iCCP"), header.channels < 3
    if len(found.get(b"cICP", b"")) == 4:
        primaries, transfer, _, full_range = found[b"cICP"]
        if full_range:
            icc = profiles.from_code_points(primaries, transfer, grey, icc)
        else:
            icc = profiles.for_narrow_range(primaries, transfer, grey, header.depth)
    gamma = int.from_bytes(found.get(b"gAMA", b"")[:4]) / _FIXED_POINT or None
    chromaticities = None
    if len(found.get(b"cHRM", b"")) == 32:
        chromaticities = tuple(value / _FIXED_POINT for value in struct.unpack(">8I", found[b"cHRM"]))
    if b"sRGB" in found or (b"cICP" in found and not icc):
        gamma, chromaticities = profiles.SRGB_GAMMA, profiles.SRGB_CHROMATICITIES
    return Metadata(icc, gamma=gamma, chromaticities=chromaticities)


def _with_tags(metadata: Metadata, exif: bytes | None, text: dict[str, str], raw: dict[str, bytes]) -> Metadata:
    """Add the EXIF, XMP and IPTC, wherever a program has put them, and the rest of the text."""
    app1_exif, _, app1_xmp = raw.get("app1", b"").partition(b"http://ns.adobe.com/xap/1.0/\0")
    resource = partial(iptc.in_resources, raw.get("8bim", b""))
    exif = exif or raw.get("exif") or app1_exif or resource(iptc.EXIF_RESOURCE) or b""
    xmp = text.pop(_XMP_KEYWORD, "").encode() or raw.get("xmp") or app1_xmp or resource(iptc.XMP_RESOURCE)
    datasets = iptc.in_resources(raw.get("iptc", b"")) or raw.get("iptc") or resource(iptc.IPTC_RESOURCE)
    # ImageMagick's copies of EXIF tags would go stale.
    copies = [keyword for keyword in text if exif and keyword.startswith("exif:")]
    raw["copies"] = "".join(keyword + text.pop(keyword) for keyword in copies).encode()
    exif = exif.removeprefix(b"Exif\0\0")
    return replace(metadata, exif=exif or None, xmp=xmp or None, iptc=datasets or None, text=text)


def _blocks(path: Path, chunks: list[Chunk], has_unread: bool, raw: dict[str, bytes]) -> list[Block]:
    blocks = ([UNREAD] if has_unread else []) + trailer_of(path, chunks[-1].end + len(END))
    kinds = [chunk.kind for chunk in chunks]
    if b"acTL" in kinds and b"fcTL" not in kinds[: kinds.index(b"IDAT")]:
        blocks.append(Block("the still picture that stands in for its animation", b"", None))
    known = _ANCILLARY.keys() | _ABOUT_OLD_PIXELS
    with path.open("rb") as file:
        for chunk in (each for each in chunks if each.kind[:1].islower() and each.kind not in known):
            data = chunk.read_if_sound(file)
            # By the standard, a capital last letter says that the chunk depends on the pixels.
            can_copy = data is not None and (chunk.kind[3:].islower() or chunk.kind in _ALWAYS_TRUE)
            name = f"its {chunk.kind.decode()} chunk"
            blocks.append(Block(name, pack(chunk.kind, data or b""), "png" if can_copy else None))
    for name, data in raw.items():
        blocks.append(Block(OfOldGrid("a copy of other metadata"), data, None))
        rest = iptc.other_resources(data) if name == "8bim" else data
        if rest and name not in ("exif", "app1", "xmp", "iptc", "copies"):
            blocks.append(Block(f"ImageMagick's profile '{name}'", _pack_raw_profile(name, rest), "png"))
    return blocks


def packed(image: Raster, marks_labels: bool) -> Iterator[bytes]:
    metadata, srgb_intent = image.metadata, image.header.srgb_intent if isinstance(image.header, PngHeader) else None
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
    if metadata.iptc:
        yield _pack_raw_profile("iptc", iptc.as_resource(metadata.iptc))
    yield from (block.data for block in metadata.blocks())
    for keyword, value in metadata.text.items():
        name = keyword.encode("latin-1", "replace")[:79]
        if value.isascii():
            yield pack(b"tEXt", name + b"\0" + value.encode())
        else:
            yield pack(b"iTXt", name + bytes(5) + value.encode(errors="replace"))
    if marks_labels:
        yield pack(b"tEXt", f"{LABELS_IN_TEXT}\0true".encode())
    if image.nodata is not None:
        yield pack(b"tEXt", f"{_NODATA_KEYWORD}\0{image.nodata:g}".encode())


def _integers(scale: float, *values: float) -> bytes:
    return b"".join(min(round(value * scale), 2**31 - 1).to_bytes(4) for value in values)


def _unpack_text(kind: bytes, data: bytes, allowance: _Allowance) -> tuple[str, str]:
    keyword, value = data.split(b"\0", 1)
    if kind == b"zTXt":
        value = allowance.inflate(value[1:])
    elif kind == b"iTXt":
        _language, _translated_keyword, content = value[2:].split(b"\0", 2)
        value = allowance.inflate(content) if any(value[:1]) else content
    return keyword.decode("latin-1"), decode_text(value)


def _pop_raw_profiles(text: dict[str, str]) -> dict[str, bytes]:
    """Take out what ImageMagick stores as text, by name. Each has a line of name, one of length, then hexadecimal."""
    found = {}
    for keyword in [each for each in text if each.lower().startswith(_RAW_PROFILE)]:
        lines = text.pop(keyword).removeprefix("\n").split("\n", 2)
        with suppress(ValueError):
            found[keyword[len(_RAW_PROFILE) :].lower()] = bytes.fromhex("".join(lines[2:]).replace("\n", ""))
    return found


def _pack_raw_profile(name: str, data: bytes) -> bytes:
    text = f"\n{name}\n{len(data):8}\n{data.hex(chr(10), -36)}\n".encode()
    keyword = f"{_RAW_PROFILE.capitalize()}{name}"[:79].encode("latin-1", "replace")
    return pack(b"zTXt", keyword + bytes(2) + zlib.compress(text))
