"""Finding and removing where a photo was taken: GPS data and place names, in EXIF, XMP, IPTC and text."""

import binascii
import re
from contextlib import suppress
from functools import partial
from itertools import islice, starmap

from resizecli.frozen import replace
from resizecli.messages import HarmlessNote
from resizecli.metadata import exif, iptc
from resizecli.metadata.privacy import is_caption
from resizecli.model.raster import UNREAD, Metadata, Raster

# Local names under any prefix, from the EXIF, Photoshop, IPTC, Dynamic Media, Darwin Core and drone makers' schemas.
_IN_PLACE_NAMES = r"(?i)GPS|Latitude|Longt?itude|Altitude"
_PLACE_NAMES = (
    r"(?i)LRFTarget(?:Lon|Lat|Alt|AbsAlt)|City|State|ProvinceState|Country(?:Code|Name)?|WorldRegion"
    r"|(?:Sub|Shot|dcterms)?Location(?:Created|Shown|Name)?|coverage"
)
# IPTC's content location code and name, city, sublocation, province, country code and country.
_IPTC_PLACES = ("2:26", "2:27", "2:90", "2:92", "2:95", "2:100", "2:101", iptc.UNREAD)
# What shows a place in bytes that are not parsed: XMP's names, a video's, text that a PNG has compressed, a thermal
# camera's record, and IPTC's datasets.
_SIGNS_OF_PLACE = (
    rb"GPS[A-Z59]|[Ll]atitude|:(?:City|State|Country|Location)|\xa9xyz|ISO6709|\0loci|zTXt|FLIR\0"
    rb"|\x1c\x02[\x1a\x1b\x5a\x5c\x5f\x64\x65]\0"
)
_EXIF_START = rb"II\*\0|MM\0\*"
_FEW_EXIF_STARTS, _LONGEST_EXIF = 8, 1 << 16
_PICTURE_IN_BASE64 = r"/9j/|iVBORw0K|UklGR|SUkqA|TU0AK"  # how a JPEG, PNG, WebP or TIFF starts


def has_location(image: Raster) -> bool:
    """Tell whether the metadata or the header holds a place. A maker's own data is not looked into."""
    if any(each.kind == "world" or re.search(rb"<(GeoTransform|GCP)\b", each.data or b"") for each in image.companions):
        return True
    return names_place(image.metadata) or bool(image.header and image.header.without_location() is not image.header)


def names_place(metadata: Metadata) -> bool:
    return (
        exif.has_gps(metadata.exif or b"")
        or _may_hold_place(exif.nested(metadata.exif or b""))
        or any(name in _IPTC_PLACES for name, _ in iptc.datasets(metadata.iptc or b""))
        or any(starmap(_text_names_place, metadata.text.items()))
        or _xmp_names_place(metadata)
    )


def without_location(image: Raster) -> Raster:
    """Remove the location, with a note on whatever else has to go with it. Return this very image if it has none."""
    old, header = image.metadata, image.header and image.header.without_location()
    new = replace(old, text={key: value for key, value in old.text.items() if not _text_names_place(key, value)})
    dropped = []
    if old.exif and (exif.has_gps(old.exif) or exif.may_hide_places(old.exif)):
        dropped += ["the camera maker's own EXIF notes"] if exif.may_hide_places(old.exif) else []
        new = replace(new, exif=exif.without_location(old.exif))
    if new.exif and _may_hold_place(exif.nested(new.exif)):
        dropped.append("the XMP or IPTC inside the EXIF")
        new = replace(new, exif=exif.without(new.exif, *exif.NESTED))
    if any(name in _IPTC_PLACES for name, _ in iptc.datasets(old.iptc or b"")):
        new = replace(new, iptc=iptc.with_only(old.iptc or b"", lambda name: name not in _IPTC_PLACES))
    if old.xmp:
        new = _without_place_in_xmp(new, dropped)

    blocks = old.blocks()
    telling = [block for block in blocks if block is UNREAD or _may_hold_place(block.data)]
    dropped += [block.name for block in telling if block.format and not block.has_pictures]
    if any(block.has_pictures for block in telling):  # further pictures go together with the lists of them
        telling += [block for block in blocks if block.has_pictures]
    in_thumbnail = _may_hold_place((old.exif or b"")[4:])  # the thumbnail is dropped later, whatever it holds
    if new == old and header is image.header and not (telling or in_thumbnail):
        return image
    unwanted = set(telling)
    kept = [block for block in blocks if block not in unwanted]
    image = replace(image, metadata=replace(new, blocks=partial(tuple, kept)), header=header)
    if any(block.has_pictures for block in telling):
        image = image.noting("pictures-dropped", "the pictures or video behind the main one may tell the place too")
    if not dropped:
        return image
    cause = f"dropped whole, as it may name a place: {', '.join(dict.fromkeys(dropped))}"
    return replace(image, notes=(*image.notes, HarmlessNote("metadata-dropped", cause)))


def _without_place_in_xmp(metadata: Metadata, dropped: list[str]) -> Metadata:
    from resizecli.metadata.xmp_packet import Packet, UnreadableError

    try:
        packet = Packet(metadata.xmp or b"", metadata.extended_xmp)
    except UnreadableError as error:
        dropped.append(f"the XMP, which is {error}")
        return replace(metadata, xmp=None, extended_xmp=None)
    has_names = packet.remove_where(lambda name, _: _is_place_name(name))
    if has_pictures := packet.remove_where(lambda _, value: _is_picture_with_place(value)):
        dropped.append("a picture inside the XMP")
    return replace(metadata, xmp=packet.to_bytes(), extended_xmp=None) if has_names or has_pictures else metadata


def _xmp_names_place(metadata: Metadata) -> bool:
    if not metadata.xmp:
        return False
    from resizecli.metadata.xmp_packet import Packet, UnreadableError

    with suppress(UnreadableError):
        packet = Packet(metadata.xmp, metadata.extended_xmp)
        return packet.remove_where(lambda name, value: _is_place_name(name) or _is_picture_with_place(value))
    return _may_hold_place(metadata.xmp)


def _text_names_place(key: str, value: str) -> bool:
    """Tell it by the key, or by what a program has recorded in the text, as libvips does with all of EXIF."""
    return _is_place_name(key) or (not is_caption(value) and _may_hold_place(value.encode(errors="replace")))


def _is_place_name(name: str) -> bool:
    """Tell whether an XMP property or the key of a text names a place, whatever its prefix is."""
    last_word = re.split(r"[:. ]", name)[-1]
    return bool(re.search(_IN_PLACE_NAMES, name) or re.fullmatch(_PLACE_NAMES, last_word))


def holds_picture(text: str) -> bool:
    return re.search(rf"(?:{_PICTURE_IN_BASE64})[A-Za-z0-9+/]{{12}}", text) is not None


def _is_picture_with_place(text: str) -> bool:
    if not re.match(rf"\s*(?:{_PICTURE_IN_BASE64})", text):
        return False
    letters = re.sub(r"[^A-Za-z0-9+/]", "", text)
    return _may_hold_place(binascii.a2b_base64(letters[: len(letters) // 4 * 4]))


def _may_hold_place(data: bytes) -> bool:
    most = _FEW_EXIF_STARTS + len(data) // _LONGEST_EXIF  # Any more are not searched, and so count as a sign.
    starts = [found.start() for found in islice(re.finditer(_EXIF_START, data), most + 1)]
    if len(starts) > most or re.search(_SIGNS_OF_PLACE, data):
        return True
    return any(exif.has_gps(data[at : at + _LONGEST_EXIF]) for at in starts)
