"""OME-XML (schema 2016-06). It is edited in place, so whatever resizing does not touch survives."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from xml.dom import minidom
from xml.parsers import expat

from resizecli.failures import MOST_LEVELS, check_count, decoding
from resizecli.formats.tiff.header import TiffHeader, geometry, measured, step, with_unit_warnings
from resizecli.frozen import replace
from resizecli.messages import Note, damaged
from resizecli.model.raster import Channel, Raster
from resizecli.model.units import millimetres, seconds

TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")},
    "float32": "float",
    "float64": "double",
    "complex64": "complex",
    "complex128": "double-complex",
}
_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_NOT_IN_XML = re.compile("[\\x00-\\x1f\\ud800-\\udfff\\ufffe\\uffff]")
_POSITIONS = ("PositionX", "PositionY", "PositionXUnit", "PositionYUnit")


def check_structure(xml: str) -> None:
    """Refuse XML that is nested too deeply for minidom, or that may define entities, which expand."""
    parser, open_tags = expat.ParserCreate(), []

    def start(tag: str, _: object) -> None:
        open_tags.append(tag)
        check_count(len(open_tags), "levels in its OME-XML", MOST_LEVELS)

    def refuse(*_: object) -> None:
        raise damaged("its OME-XML has a document type")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: open_tags.pop()
    parser.StartDoctypeDeclHandler = refuse
    with decoding("the OME-XML"):
        parser.Parse(xml, True)


def least_samples(xml: str) -> int:
    """Return how many planes the largest image claims, counting each sample of a pixel as a plane."""
    document = _parsed(xml)
    sizes = [[pixels.getAttribute(f"Size{axis}").strip() for axis in "ZCT"] for pixels in _all(document, "Pixels")]
    # tifffile makes room for each plane that these claim.
    counts = (data.getAttribute(name) for data in _all(document, "TiffData") for name in ("PlaneCount", "NumPlanes"))
    sizes += [[count.strip()] for count in counts if count]
    if not all(size.isdecimal() and len(size) < 20 for each in sizes for size in each):
        raise damaged("the OME-XML lacks a size")
    return max((math.prod(map(int, each)) for each in sizes), default=0)


def names_other_files(xml: str, own_name: str) -> bool:
    """Tell whether some planes are in a file other than this one, which is known by its UUID or else by its name."""
    document = _parsed(xml)
    own = next((root.getAttribute("UUID") for root in _all(document, "OME")), "")
    for link in (link for data in _all(document, "TiffData") for link in _all(data, "UUID")):
        uuid = "".join(node.data for node in link.childNodes if isinstance(node, minidom.Text))
        if not own and link.getAttribute("FileName").lower() == own_name.lower():
            own = uuid
        if uuid != own:
            return True
    return False


def image_count(xml: str) -> int:
    return len(_pixels(xml))


def channels(xml: str) -> list[Channel]:
    """Return the names and colours of the first image's channels."""

    def channel(element: minidom.Element) -> Channel:
        rgba = re.fullmatch("-?[0-9]{1,10}", element.getAttribute("Color"))  # a signed integer
        return Channel(element.getAttribute("Name") or None, int(rgba[0]) >> 8 & 0xFFFFFF if rgba else None)

    return [channel(element) for pixels in _pixels(xml)[:1] for element in _all(pixels, "Channel")]


def without_images(xml: str, indices: Collection[int]) -> str:
    if not indices:
        return xml
    document = minidom.parseString(xml)
    gone = [image for index, image in enumerate(_all(document, "Image")) if index in indices]
    _remove_with_links(gone, _all(document, "ImageRef"))
    return document.toxml()


def losses(image: Raster, header: TiffHeader) -> list[str]:
    """Return the names of what the XML holds and the resize has made untrue."""
    if not header.xml or header.has_grid_of(image):
        return []
    document = minidom.parseString(header.xml)
    planes = _all(document, "Plane")
    lost = ["OME's regions of interest"] if _all(document, "ROI") else []
    if not header.has_grid_of(image, "Z") and any(plane.attributes.length > len("ZCT") for plane in planes):
        lost.append("the times and positions of OME's planes")
    elif not header.has_corner_of(image) and any(plane.hasAttribute(name) for plane in planes for name in _POSITIONS):
        lost.append("OME's stage positions")
    return lost


def calibrated(image: Raster, xml: str) -> Raster:
    """Give the image the spacing and time step that the XML records."""
    every = _pixels(xml)
    image = with_unit_warnings(image, (every[0].getAttribute(f"PhysicalSize{axis}Unit") for axis in image.size))
    first, *others = map(_spacing, every)
    if any(other != first for other in others):
        warning = Note("spacings-disagree", "its images have different pixel sizes")
        return replace(image, header_warnings=(*image.header_warnings, warning))
    time_unit = seconds(every[0].getAttribute("TimeIncrementUnit") or "s")
    interval = measured(every[0].getAttribute("TimeIncrement"), time_unit)
    image = image.with_measurement(time_step=interval if "T" in image.axes else None)
    return replace(image, geometry=geometry(first, image.axes))


def description(image: Raster, header: TiffHeader) -> tuple[bytes, tuple[float, float] | None]:
    """Return the XML for the image's samples, and the resolution in samples per centimetre."""
    document = minidom.parseString(header.xml or _outline(image))
    root = document.documentElement
    assert root
    if not header.xml:
        _name_channels(root, header.named_channels)
    _unset(root, "UUID")  # it names the old file
    if not header.has_grid_of(image):
        _remove(_all(root, "ROI", "ROIRef"))
    maps = _all(root, "MapAnnotation")
    old_levels = [each for each in maps if each.getAttribute("Namespace").endswith("PyramidResolution")]
    _remove_with_links(old_levels, _all(root, "AnnotationRef"))
    every = _all(root, "Pixels")
    paged = zip(image.axes, image.samples.shape, strict=True)
    planes = math.prod(length for axis, length in paged if axis not in "YXS") // len(every)
    for index, pixels in enumerate(every):
        _update(pixels, image, header)
        data = document.createElementNS(pixels.namespaceURI, pixels.tagName.replace("Pixels", "TiffData"))
        data.setAttribute("IFD", str(index * planes))
        data.setAttribute("PlaneCount", str(planes))
        pixels.insertBefore(data, next(iter(_all(pixels, "Plane")), None))  # the schema fixes the order
    x, y, _ = _spacing(every[0]).values()
    return document.toxml("UTF-8"), (10 / x, 10 / y) if x and y else None


def _update(pixels: minidom.Element, image: Raster, header: TiffHeader) -> None:
    """Bring a Pixels element up to date with the image's size, type and spacing."""
    _remove(_all(pixels, "TiffData", "BinData", "MetadataOnly"))
    if not header.has_grid_of(image, "Z"):
        _remove(_all(pixels, "Plane"))
    if not header.has_corner_of(image):
        for plane, name in product(_all(pixels, "Plane"), _POSITIONS):
            _unset(plane, name)
    if header.samples > 1 and not header.planar and pixels.hasAttribute("Interleaved"):
        pixels.setAttribute("Interleaved", "true")
    _unset(pixels, "SignificantBits")  # filters overshoot
    pixels.setAttribute("PixelType" if pixels.hasAttribute("PixelType") else "Type", TYPES[image.samples.dtype.name])
    pixels.setAttribute("BigEndian", "false")
    before = {axis: measured(pixels.getAttribute(f"PhysicalSize{axis}")) for axis in "XYZ"}
    for axis, length in image.size.items():
        # OME may fold another axis into Z.
        folded = int(pixels.getAttribute("SizeZ")) // header.length("Z") if axis == "Z" else 1
        pixels.setAttribute(f"Size{axis}", str(length * folded))
        name = f"PhysicalSize{axis}"
        spacing = step(image, axis, _unit(pixels, axis), before)
        _unset(pixels, name)
        if spacing:
            pixels.setAttribute(name, repr(spacing))
    if image.measurement.time_step and "T" in image.axes and not pixels.hasAttribute("TimeIncrement"):
        pixels.setAttribute("TimeIncrement", repr(image.measurement.time_step))
        pixels.setAttribute("TimeIncrementUnit", "s")


def _outline(image: Raster) -> str:
    """Make XML for an image that had none. Its axes are any Qs, then T, Z and C in any order, then YX or YXS."""
    length = dict.fromkeys("ZCTS", 1) | dict(zip(image.axes, image.samples.shape, strict=True))
    order = "".join(dict.fromkeys(axis for axis in image.axes[::-1] + "CZT" if axis in "CZT"))
    calibrated_axes = image.geometry.calibrated if image.geometry else ""
    units = "".join(f' PhysicalSize{axis}Unit="µm"' for axis in calibrated_axes if axis in image.axes)
    sizes = f'SizeZ="{length["Z"]}" SizeC="{length["C"] * length["S"]}" SizeT="{length["T"]}"'
    images = ""
    for index in range(math.prod(image.samples.shape[: image.axes.count("Q")])):
        images += f'<Image ID="Image:{index}"><Pixels ID="Pixels:{index}" DimensionOrder="XY{order}" {sizes}{units}>'
        for channel in range(length["C"]):
            images += f'<Channel ID="Channel:{index}:{channel}" SamplesPerPixel="{length["S"]}"/>'
        images += "</Pixels></Image>"
    return f'<OME xmlns="{_NAMESPACE}">{images}</OME>'


def _name_channels(root: minidom.Element, named: Sequence[Channel]) -> None:
    for pixels in _all(root, "Pixels"):
        for element, (name, colour) in zip(_all(pixels, "Channel"), named, strict=False):
            if name:
                element.setAttribute("Name", _NOT_IN_XML.sub(" ", name))
            if colour is not None:
                element.setAttribute("Color", str(int.from_bytes(colour.to_bytes(3) + b"\xff", signed=True)))


def _spacing(pixels: minidom.Element) -> dict[str, float | None]:
    """Return the spacings of x, y and z in millimetres."""
    return {axis: measured(pixels.getAttribute(f"PhysicalSize{axis}"), _unit(pixels, axis)) for axis in "XYZ"}


def _unit(pixels: minidom.Element, axis: str) -> float | None:
    return millimetres(pixels.getAttribute(f"PhysicalSize{axis}Unit") or "µm")


def _pixels(xml: str) -> list[minidom.Element]:
    return _all(_parsed(xml), "Pixels")


def _parsed(xml: str) -> minidom.Document:
    with decoding("the OME-XML"):
        return minidom.parseString(xml)


def _all(node: minidom.Document | minidom.Element, *names: str) -> list[minidom.Element]:
    return [element for name in names for element in node.getElementsByTagNameNS("*", name)]


def _remove(elements: Iterable[minidom.Element]) -> None:
    """Remove elements with one pass over each parent. `removeChild` would search the siblings for each."""
    gone = set(elements)
    for parent in {element.parentNode for element in gone}:
        if isinstance(parent, minidom.Element):
            parent.childNodes[:] = [child for child in parent.childNodes if child not in gone]


def _remove_with_links(elements: list[minidom.Element], links: list[minidom.Element]) -> None:
    """Remove elements, and those of `links` that lead to them."""
    names = {element.getAttribute("ID") for element in elements}
    _remove([*elements, *(link for link in links if link.getAttribute("ID") in names)])


def _unset(element: minidom.Element, attribute: str) -> None:
    if element.hasAttribute(attribute):
        element.removeAttribute(attribute)
