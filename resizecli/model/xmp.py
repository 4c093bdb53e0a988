"""Reading and patching XMP as text, so that all the rest of it stays byte for byte.

A property is either an attribute or an element, under its customary prefix.
"""

import re

from resizecli.model.placement import Placement

# Previews of the old picture, and pointers to gain maps and videos that followed it in the old file.
_STALE = (
    rb"(?:xmp|xap):Thumbnails|G?Container:Directory|(?:hdrgm|HDRGainMap):\w+"
    rb"|G?Camera:(?:MotionPhoto|MicroVideo)\w*|Device:Container"
)
_VIDEO = rb"""(?:Camera:(?:MotionPhoto|MicroVideo)|Item:Mime)\s*(?:=\s*["']|>)\s*(?:1|video/)"""
_REGIONS = rb"(?:mwg-rs|acdsee-rs):Regions|MP:RegionInfo|Iptc4xmpExt:ImageRegion"
# What is laid over the whole frame, and so outlasts scaling but not a crop or a turn.
_TIED_TO_FRAME = {
    "the depth map or second picture": rb"G(?:Depth|Image|Focus):\w+|Device:Cameras",
    "the lens's calibration": rb"Camera:(?:PrincipalPoint|PerspectiveDistortion|FisheyeAffineMatrix)",
}
_CAMERA_RAW = rb"crs:(?:HasCrop|Crop\w+|\w+BasedCorrections|Retouch(?:Areas|Info)|RedEyeInfo)"
_CAMERA_RAW_IN_USE = rb"""crs:(?:HasCrop\s*(?:=\s*["']|>)\s*[Tt]|\w+BasedCorrections|RetouchAreas)"""
_IN_PIXELS = rb"drone-dji:(?:Calibrated\w+|DewarpData)|Camera:Vignetting(?:Center|Polynomial)"
_PANORAMA = (
    b"GPano:CroppedAreaImageWidthPixels",
    b"GPano:CroppedAreaImageHeightPixels",
    b"GPano:FullPanoWidthPixels",
    b"GPano:FullPanoHeightPixels",
    b"GPano:CroppedAreaLeftPixels",
    b"GPano:CroppedAreaTopPixels",
)
_FOCAL_PLANE = (b"exif:FocalPlaneXResolution", b"exif:FocalPlaneYResolution")
_DPI = (b"tiff:XResolution", b"tiff:YResolution")


def orientation(xmp: bytes) -> int:
    """Return 1 to 8, or 0 when there is no such property."""
    return int(_get(xmp, b"tiff:Orientation"))


def upright(xmp: bytes, transposed: bool) -> bytes:
    """Reset the orientation, for pixels that have been turned the right way up."""
    if transposed:
        xmp = re.sub(rb"tiff:([XY])Resolution", lambda found: _DPI[found[1] == b"X"], xmp)
    return _update(xmp, b"tiff:Orientation", 1)


def without_dpi(xmp: bytes) -> bytes:
    return _properties(b"|".join(_DPI)).sub(b"", xmp)


def announces_video(xmp: bytes) -> bool:
    """Tell whether this is a motion photo's packet."""
    return re.search(_VIDEO, xmp) is not None


def following(xmp: bytes, placement: Placement, lost: list[str]) -> bytes:
    """Make the properties that count pixels true. The names of those that must go are added to `lost`."""
    if not placement.keeps_pixels:
        stated = placement.counted_in(_get(xmp, b"exif:PixelXDimension"), _get(xmp, b"exif:PixelYDimension"))
        xmp = _with_moved_details(xmp, stated, lost)
        xmp = _with_moved_regions(xmp, placement, lost)
        xmp = _with_moved_panorama(xmp, placement, lost)
        xmp = _without(xmp, _IN_PIXELS, "the lens's calibration", lost)
    if not placement.keeps_frame:
        for what, names in _TIED_TO_FRAME.items():
            xmp = _without(xmp, names, what, lost)
        # Edits that are already applied are only a record of how the picture was made.
        if re.search(_CAMERA_RAW_IN_USE, xmp) and not re.search(rb"""crs:AlreadyApplied\W+[Tt]rue""", xmp):
            xmp = _without(xmp, _CAMERA_RAW, "Camera Raw's crop and local edits", lost)
    xmp = _update(xmp, b"tiff:ImageWidth|exif:PixelXDimension|GDepth:ImageWidth", placement.size[0])
    xmp = _update(xmp, b"tiff:ImageLength|(?:tiff|GDepth):ImageHeight|exif:PixelYDimension", placement.size[1])
    return _properties(_STALE).sub(b"", xmp)


def _with_moved_details(xmp: bytes, placement: Placement, lost: list[str]) -> bytes:
    """Move XMP's copies of EXIF's tags."""

    def subject(found: re.Match[bytes]) -> bytes:
        number = rb"(?<=>)\s*\d{1,10}\s*(?=<)"
        old = [int(each) for each in re.findall(number, found[0])]
        new = placement.subject(old)
        if new is None:
            if placement.was_in_view(old):
                lost.append("the subject's place")
            return b""
        return re.sub(number, lambda _: b"%d" % new.pop(0), found[0])

    if b"exif:FocalPlane" in xmp:
        old = [_get(xmp, name) for name in _FOCAL_PLANE]
        for name, value in zip(_FOCAL_PLANE, placement.lengths(old[0] or old[1], old[1] or old[0]), strict=True):
            xmp = re.sub(_number(name), rb"\g<1>%d/1000" % round(1000 * value), xmp)
    return _properties(b"exif:Subject(?:Area|Location)").sub(subject, xmp) if b"exif:Subject" in xmp else xmp


def _with_moved_regions(xmp: bytes, placement: Placement, lost: list[str]) -> bytes:
    def moved(found: re.Match[bytes]) -> bytes:
        from resizecli.model import xmp_regions

        fragment, is_complete = xmp_regions.moved(found[0], placement)
        if not is_complete:
            lost.append("a marked face or region")
        return fragment

    return _properties(_REGIONS).sub(moved, xmp) if b"Region" in xmp else xmp


def _with_moved_panorama(xmp: bytes, placement: Placement, lost: list[str]) -> bytes:
    """Say which part of the sphere the picture shows, after Google's Photo Sphere schema."""
    if b"GPano:" not in xmp:
        return xmp
    width, height, full_width, full_height, left, top = (_get(xmp, name) for name in _PANORAMA)
    if placement.is_turned or placement.is_padded:
        return _without(xmp, rb"GPano:\w+", "the panorama's projection", lost)
    placement = placement.counted_in(width, height)
    corner = placement.point(-left, -top)  # of the full panorama
    new = (*placement.size, *placement.lengths(full_width, full_height), -corner[0], -corner[1])
    for name, value in zip(_PANORAMA, new, strict=True):
        xmp = _update(xmp, name, round(value))
    return _properties(rb"GPano:LargestValidInteriorRect\w+").sub(b"", xmp)  # only the stitcher's own record


def _without(xmp: bytes, names: bytes, what: str, lost: list[str]) -> bytes:
    xmp, count = _properties(names).subn(b"", xmp)
    if count:
        lost.append(what)
    return xmp


def blanked(xmp: bytes, names: bytes) -> bytes:
    """Replace the properties whose names match a pattern with as many spaces."""
    return _properties(names).sub(lambda found: b" " * len(found[0]), xmp)


def _properties(names: bytes) -> re.Pattern[bytes]:
    element = rb"<(%b)(?:\s[^<>]*?)?(?:/>|>.*?</\1\s*>)" % names
    attribute = rb"""\s(?!xmlns:)(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % names
    return re.compile(element + b"|" + attribute, re.DOTALL)


def _number(names: bytes) -> bytes:
    return rb"""([<\s](?:%b)\s*(?:=\s*["']|>)\s*)(-?\d{1,12}(?:\.\d+)?)(?:/(\d{1,12}))?""" % names


def _get(xmp: bytes, names: bytes) -> float:
    """Return a property's number or fraction, or 0."""
    found = re.search(_number(names), xmp)
    return float(found[2]) / (int(found[3] or 1) or 1) if found else 0


def _update(xmp: bytes, names: bytes, value: int) -> bytes:
    return re.sub(_number(names), rb"\g<1>%d" % value, xmp)
