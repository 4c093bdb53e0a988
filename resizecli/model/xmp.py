"""Reading and patching XMP as text, so that all the rest of it stays byte for byte.

A property is either an attribute or an element, under its customary prefix.
"""

import re

# Previews of the old picture, and pointers to gain maps and videos that followed it in the old file.
_STALE = (
    rb"(?:xmp|xap):Thumbnails|G?Container:Directory|(?:hdrgm|HDRGainMap):\w+"
    rb"|G?Camera:(?:MotionPhoto|MicroVideo)\w*"
)


def orientation(xmp: bytes) -> int:
    """1 to 8, or 0 when there is no such property."""
    match = re.search(_number(b"tiff:Orientation"), xmp)
    return int(match[2]) if match else 0


def upright(xmp: bytes) -> bytes:
    return _update(xmp, b"tiff:Orientation", 1)


def resized(xmp: bytes, width: int, height: int) -> bytes:
    xmp = _update(xmp, b"tiff:ImageWidth|exif:PixelXDimension", width)
    xmp = _update(xmp, b"tiff:ImageLength|tiff:ImageHeight|exif:PixelYDimension", height)
    return _properties(_STALE).sub(b"", xmp)


def blanked(xmp: bytes, names: bytes) -> bytes:
    """Replace the properties whose names match a pattern with as many spaces."""
    return _properties(names).sub(lambda found: b" " * len(found[0]), xmp)


def _properties(names: bytes) -> re.Pattern[bytes]:
    element = rb"<(%b)(?:\s[^<>]*?)?(?:/>|>.*?</\1\s*>)" % names
    attribute = rb"""\s(?!xmlns:)(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % names
    return re.compile(element + b"|" + attribute, re.DOTALL)


def _number(names: bytes) -> bytes:
    return rb"""([<\s](?:%b)\s*(?:=\s*["']|>)\s*)(\d{1,10})""" % names


def _update(xmp: bytes, names: bytes, value: int) -> bytes:
    return re.sub(_number(names), rb"\g<1>%d" % value, xmp)
