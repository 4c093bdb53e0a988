"""Reading and patching EXIF in place.

Nothing is moved, because makers' notes hold absolute offsets that rewriting would break. Whatever cannot be
parsed is left as it is.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

_WIDTH, _HEIGHT, _ORIENTATION = 0x0100, 0x0101, 0x0112
_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 0x011A, 0x011B, 0x0128
_THUMBNAIL_START, _THUMBNAIL_LENGTH = 0x0201, 0x0202
_EXIF_DIRECTORY, _PIXEL_WIDTH, _PIXEL_HEIGHT = 0x8769, 0xA002, 0xA003
_SHORT, _LONG, _RATIONAL, _SIGNED_LONG, _DIRECTORY = 3, 4, 5, 9, 13
_MAKE, _GPS_DIRECTORY, _MAKER_NOTE = 0x010F, 0x8825, 0x927C
_IPTC_HOLDERS = (0x83BB, 0x8649)
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
_ENTRY_BYTES = 12
# The makers whose notes have tags for place names, going by ExifTool's lists of tags.
_MAKERS_WITH_PLACES = (b"casio", b"leica", b"nikon", b"panasonic", b"pentax", b"ricoh", b"samsung")


class _Directory:
    """One table of tags. An offset that leads nowhere gives an empty one."""

    def __init__(self, data: bytearray, offset: int | None = None) -> None:
        self.data = data
        self.order = "<" if data.startswith(b"II") else ">"
        self.entries: dict[int, int] = {}
        if offset is None:
            offset = self.number("I", 4) if data.startswith((b"II*\0", b"MM\0*")) else 0
        count = self.number("H", offset) if offset else 0
        self.start = offset
        self.link = offset + 2 + count * _ENTRY_BYTES
        if self.link + 4 <= len(data):
            self.entries = {self.number("H", at): at for at in range(offset + 2, self.link, _ENTRY_BYTES)}

    def number(self, code: str, at: int) -> int:
        with suppress(struct.error):
            return int(struct.unpack_from(self.order + code, self.data, at)[0])
        return 0

    def get(self, tag: int) -> float:
        """Return a tag's one number, or 0."""
        if tag not in self.entries:
            return 0
        at = self.entries[tag]
        kind = self.number("H", at + 2)
        if kind == _RATIONAL:
            at = self.number("I", at + 8)
            return self.number("I", at) / (self.number("I", at + 4) or float("inf"))
        code = {_SHORT: "H", _LONG: "I", _SIGNED_LONG: "i", _DIRECTORY: "I"}.get(kind)
        return self.number(code, at + 8) if code else 0

    def value(self, tag: int) -> slice:
        """Return where a tag's bytes are."""
        if tag not in self.entries:
            return slice(0)
        at = self.entries[tag]
        length = _TYPE_BYTES.get(self.number("H", at + 2), 1) * self.number("I", at + 4)
        start = at + 8 if length <= 4 else self.number("I", at + 8)
        return slice(start, start + length)

    def child(self, tag: int) -> "_Directory":
        return _Directory(self.data, max(0, int(self.get(tag))))

    def remove(self, tag: int) -> None:
        """Erase a tag and its value. The later entries move up, and nothing else moves."""
        if tag in self.entries:
            self.data[self.value(tag)] = bytes(len(self.data[self.value(tag)]))
            at, end = self.entries[tag], self.link + 4
            self.data[at:end] = self.data[at + _ENTRY_BYTES : end] + bytes(_ENTRY_BYTES)
            struct.pack_into(self.order + "H", self.data, self.start, (self.link - self.start) // _ENTRY_BYTES - 1)
            self.link -= _ENTRY_BYTES
            self.entries = {
                other: place - _ENTRY_BYTES * (place > at) for other, place in self.entries.items() if other != tag
            }

    def update(self, tag: int, value: int) -> None:
        if tag in self.entries:
            kind, layout = (_SHORT, "HIHxx") if value < 1 << 16 else (_LONG, "HII")
            struct.pack_into(self.order + layout, self.data, self.entries[tag] + 2, kind, 1, value)


def orientation(exif: bytes) -> int:
    """Return 1 to 8, or 0 when there is no such tag."""
    return int(_Directory(bytearray(exif)).get(_ORIENTATION))


def dpi(exif: bytes) -> tuple[float, float] | None:
    main = _Directory(bytearray(exif))
    per_inch = {0: 1.0, 2: 1.0, 3: 2.54}.get(int(main.get(_RESOLUTION_UNIT)), 0.0)
    x, y = main.get(_X_RESOLUTION) * per_inch, main.get(_Y_RESOLUTION) * per_inch
    return (x, y) if x > 0 and y > 0 else None


def upright(exif: bytes, transposed: bool) -> bytes:
    """Reset the orientation, for pixels that have been turned the right way up."""
    data = bytearray(exif)
    main = _Directory(data)
    main.update(_ORIENTATION, 1)
    if transposed and {_X_RESOLUTION, _Y_RESOLUTION} <= main.entries.keys():
        x, y = (slice(at + 2, at + 12) for at in (main.entries[_X_RESOLUTION], main.entries[_Y_RESOLUTION]))
        data[x], data[y] = data[y], data[x]
    return bytes(data)


def resized(exif: bytes, width: int, height: int) -> bytes:
    """Set the new size, and drop the thumbnail of the old picture."""
    data = bytearray(exif)
    main = _Directory(data)
    if not main.entries:
        return exif
    details = main.child(_EXIF_DIRECTORY)
    main.update(_WIDTH, width)
    main.update(_HEIGHT, height)
    details.update(_PIXEL_WIDTH, width)
    details.update(_PIXEL_HEIGHT, height)

    thumbnail = _Directory(data, main.number("I", main.link))
    start, length = int(thumbnail.get(_THUMBNAIL_START)), int(thumbnail.get(_THUMBNAIL_LENGTH))
    data[main.link : main.link + 4] = bytes(4)
    if start > 0 and length > 0 and data.startswith(b"\xff\xd8", start):
        is_last = not data[start + length :].strip(b"\0\xff")
        data[start:] = b"" if is_last else bytes(length) + data[start + length :]
    return bytes(data)


def has_gps(exif: bytes) -> bool:
    """Tell whether there is any GPS data. Many cameras write only its version, which is tag 0."""
    return any(any(owner.child(_GPS_DIRECTORY).entries) for owner in _possible_gps_owners(bytearray(exif)))


def _possible_gps_owners(data: bytearray) -> Iterator[_Directory]:
    """Yield the main directory, where the GPS pointer belongs, and the two where some programs put it too."""
    yield _Directory(data)
    main = _Directory(data)  # the caller may have moved its entries
    yield main.child(_EXIF_DIRECTORY)
    if main.entries:
        yield _Directory(data, main.number("I", main.link))  # the thumbnail's


def iptc(exif: bytes) -> bytes:
    """Return the IPTC data, bare or among Photoshop's resources, that EXIF copied from a TIFF may hold."""
    main = _Directory(bytearray(exif))
    return b"".join(exif[main.value(tag)] for tag in _IPTC_HOLDERS)


def without_iptc(exif: bytes) -> bytes:
    data = bytearray(exif)
    for tag in _IPTC_HOLDERS:
        _Directory(data).remove(tag)
    return bytes(data)


def may_hide_places(exif: bytes) -> bool:
    main = _Directory(bytearray(exif))
    maker = exif[main.value(_MAKE)].lower()
    return maker.startswith(_MAKERS_WITH_PLACES) and _MAKER_NOTE in main.child(_EXIF_DIRECTORY).entries


def without_location(exif: bytes) -> bytes:
    """Erase the GPS data, and a maker's note that may name places."""
    data = bytearray(exif)
    for owner in _possible_gps_owners(data):
        gps = owner.child(_GPS_DIRECTORY)
        for tag in list(gps.entries):
            gps.remove(tag)
        owner.remove(_GPS_DIRECTORY)
    if may_hide_places(exif):
        _Directory(data).child(_EXIF_DIRECTORY).remove(_MAKER_NOTE)
    return bytes(data)


def holding_dpi(dpi: tuple[float, float]) -> bytes:
    """Make new EXIF, for a format that has no other place for a resolution."""
    values_at = 8 + 2 + 3 * _ENTRY_BYTES + 4
    x, y = (min(round(value * 100), 2**32 - 1) for value in dpi)
    return (
        struct.pack(">4sIH", b"MM\0*", 8, 3)
        + struct.pack(">HHII", _X_RESOLUTION, _RATIONAL, 1, values_at)
        + struct.pack(">HHII", _Y_RESOLUTION, _RATIONAL, 1, values_at + 8)
        + struct.pack(">HHIHxx", _RESOLUTION_UNIT, _SHORT, 1, 2)
        + struct.pack(">5I", 0, x, 100, y, 100)
    )
