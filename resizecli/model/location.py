"""Finding and removing where a photo was taken: GPS data and place names, in EXIF, XMP, IPTC and text."""

import re
from contextlib import suppress
from dataclasses import replace

from resizecli.model import exif, xmp
from resizecli.model.raster import Metadata, Raster

# Local names under any prefix, from the EXIF, Photoshop, IPTC, Dynamic Media and drone makers' schemas.
_XMP_PROPERTIES = (
    rb"[\w.-]+:(?i:\w*(?:GPS|Latitude|Longt?itude|Altitude)\w*|LRFTarget(?:Lon|Lat|Alt|AbsAlt)"
    rb"|City|State|ProvinceState|Country(?:Code|Name)?|WorldRegion|(?:Sub|Shot)?Location(?:Created|Shown|Name)?|coverage)"
)
_TEXT_KEY = re.compile(r"(?i)(?:.*[:. ])?(?:GPS.*|Latitude|Longitude|City|State|Country|(?:Sub)?Location)")
_RAW_PROFILES = ("Raw profile type iptc", "Raw profile type 8bim")  # ImageMagick's, in hexadecimal
# IPTC's content location code and name, city, sublocation, province, country code and country, all in record 2.
_IPTC_PLACES = (26, 27, 90, 92, 95, 100, 101)
_IPTC_MARKER = 0x1C


def has_location(image: Raster) -> bool:
    metadata = image.metadata
    return (
        exif.has_gps(metadata.exif or b"")
        or xmp_without_location(metadata.xmp or b"") != (metadata.xmp or b"")
        or _text_without_location(metadata) != metadata.text
        or (image.header is not None and image.header.without_location() is not image.header)
    )


def without_location(image: Raster) -> Raster:
    old = image.metadata
    if old.exif and exif.may_hide_places(old.exif):
        image = image.noting("metadata-dropped", "the camera maker's own EXIF notes may name places, and are dropped")
    metadata = replace(
        old,
        exif=old.exif and exif.without_location(old.exif),
        xmp=old.xmp and xmp_without_location(old.xmp),
        text=_text_without_location(old),
    )
    return replace(image, metadata=metadata, header=image.header and image.header.without_location())


def xmp_without_location(packet: bytes) -> bytes:
    """Blank the properties that tell a place. The length is kept, since a packet may be split at stated offsets."""
    return xmp.blanked(packet, _XMP_PROPERTIES)


def iptc_without_location(data: bytes) -> bytes:
    """Remove the datasets that name a place from IPTC data in the IIM format."""
    kept, at = [], 0
    while at + 5 <= len(data) and data[at] == _IPTC_MARKER:
        start, length = at + 5, int.from_bytes(data[at + 3 : at + 5])
        if length & 0x8000:  # the low bits count the bytes of a longer length
            start += length & 0x7FFF
            length = int.from_bytes(data[at + 5 : start])
        if data[at + 1] != 2 or data[at + 2] not in _IPTC_PLACES:
            kept.append(data[at : start + length])
        at = start + length
    return b"".join(kept) + data[at:]


def _text_without_location(metadata: Metadata) -> dict[str, str]:
    return {key: value for key, value in metadata.text.items() if not _tells_place(key, value)}


def _tells_place(key: str, value: str) -> bool:
    if key in _RAW_PROFILES:
        with suppress(ValueError):
            data = bytes.fromhex("".join(value.split()[2:]))
            return b"GPS" in data or any(bytes([_IPTC_MARKER, 2, number]) in data for number in _IPTC_PLACES)
    return _TEXT_KEY.fullmatch(key) is not None
