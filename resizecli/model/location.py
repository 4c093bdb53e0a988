"""Finding and removing where a photo was taken: GPS data and place names, in EXIF, XMP, IPTC and text."""

import binascii
import re
from contextlib import suppress
from dataclasses import replace

from resizecli.model import exif, xmp
from resizecli.model.raster import Raster

# Local names under any prefix, from the EXIF, Photoshop, IPTC, Dynamic Media, Darwin Core and drone makers' schemas.
_PLACE_NAMES = (
    r"(?i:\w*(?:GPS|Latitude|Longt?itude|Altitude)\w*|LRFTarget(?:Lon|Lat|Alt|AbsAlt)|City|State|ProvinceState"
    r"|Country(?:Code|Name)?|WorldRegion|(?:Sub|Shot|dcterms)?Location(?:Created|Shown|Name)?|coverage)"
)
_XMP_PROPERTIES = rf"[\w.-]+:{_PLACE_NAMES}".encode()
_TEXT_KEY = re.compile(rf"(?:.*[:. ])?(?:{_PLACE_NAMES}|(?i:GPS.*))")
_RAW_PROFILE = "raw profile type "  # how ImageMagick's keys for bytes in hexadecimal start
# IPTC's content location code and name, city, sublocation, province, country code and country, all in record 2.
_IPTC_PLACES = (26, 27, 90, 92, 95, 100, 101)
_IPTC_MARKER = 0x1C
_EXIF_START = rb"II\*\0|MM\0\*"
# A value in base64 that starts as a JPEG, PNG, WebP or TIFF does, such as the original of a phone's portrait.
_EMBEDDED_PICTURE = re.compile(rb"""(?<=["'>\s])(?:/9j/|iVBORw0K|UklGR|SUkqA|TU0AK)(?:[A-Za-z0-9+/=\s]++|&#\w+;)*+""")


def has_location(image: Raster) -> bool:
    metadata = image.metadata
    return (
        _exif_tells_place(metadata.exif or b"")
        or _xmp_tells_place(metadata.xmp or b"")
        or any(_text_tells_place(key, value) for key, value in metadata.text.items())
        or (image.header is not None and image.header.without_location() is not image.header)
    )


def without_location(image: Raster) -> Raster:
    """Remove the location, with a note on whatever else has to go with it."""
    old = image.metadata
    text = {key: value for key, value in old.text.items() if not _text_tells_place(key, value)}
    lost = [f"the text '{key}'" for key in old.text if key not in text and key.lower().startswith(_RAW_PROFILE)]
    cleaned = old.exif and xmp_without_location(exif.without_location(old.exif))  # EXIF may hold XMP
    if cleaned and _iptc_tells_place(exif.iptc(cleaned)):
        cleaned = exif.without_iptc(cleaned)
        lost.append("the IPTC data inside the EXIF")
    if lost:
        image = image.noting("metadata-dropped", f"dropped whole, for naming a place: {', '.join(lost)}")
    if old.exif and exif.may_hide_places(old.exif):
        image = image.noting("metadata-dropped", "the camera maker's own EXIF notes may name places, and are dropped")
    metadata = replace(old, exif=cleaned, xmp=old.xmp and xmp_without_location(old.xmp), text=text)
    return replace(image, metadata=metadata, header=image.header and image.header.without_location())


def xmp_without_location(packet: bytes) -> bytes:
    """Blank the properties that tell a place. The length is kept, since a packet may be split at stated offsets."""
    return xmp.blanked(_EMBEDDED_PICTURE.sub(_embedded_without_location, packet), _XMP_PROPERTIES)


def _embedded_without_location(found: re.Match[bytes]) -> bytes:
    """Erase the location inside a JPEG in base64. One that cannot be cleaned in place, or another kind, is blanked."""
    text = re.sub(rb"&#\w+;|[\s=]", b"", found[0])
    picture = binascii.a2b_base64(text[: len(text) - (len(text) % 4 == 1)] + b"==")
    cleaned = xmp.blanked(picture, _XMP_PROPERTIES) if b"<rdf:" in picture else picture
    for start in (each.start() for each in re.finditer(_EXIF_START, picture)):
        if exif.has_gps(cleaned[start:]):
            cleaned = cleaned[:start] + exif.without_location(cleaned[start:])
    iptc = picture.partition(b"8BIM\x04\x04")[2]
    is_unclean = _iptc_tells_place(iptc[6 : 6 + int.from_bytes(iptc[2:6])]) or b"Raw profile type" in picture
    if is_unclean or (cleaned != picture and not picture.startswith(b"\xff\xd8")):  # others have checksums
        return b" " * len(found[0])
    return found[0] if cleaned == picture else binascii.b2a_base64(cleaned, newline=False).ljust(len(found[0]))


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


def _xmp_tells_place(packet: bytes) -> bool:
    return xmp_without_location(packet) != packet


def _iptc_tells_place(data: bytes) -> bool:
    """Tell whether a dataset that names a place starts anywhere in the data."""
    return any(bytes([_IPTC_MARKER, 2, number]) in data for number in _IPTC_PLACES)


def _exif_tells_place(data: bytes) -> bool:
    return exif.has_gps(data) or _xmp_tells_place(data) or _iptc_tells_place(exif.iptc(data))


def _text_tells_place(key: str, value: str) -> bool:
    if key.lower().startswith(_RAW_PROFILE):
        with suppress(ValueError):
            data = bytes.fromhex("".join(value.split()[2:]))  # it follows a name and a length
            # Photoshop's resources may hold all three kinds, so EXIF is sought by how it starts.
            starts = (found.start() for found in re.finditer(_EXIF_START, data))
            return _iptc_tells_place(data) or _xmp_tells_place(data) or any(exif.has_gps(data[at:]) for at in starts)
    return _TEXT_KEY.fullmatch(key) is not None
