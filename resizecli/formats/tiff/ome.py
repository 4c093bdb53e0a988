"""OME-XML (schema 2016-06). It is edited in place, so whatever resizing does not touch survives."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from xml.dom import minidom
from xml.parsers import expat

from resizecli.failures import MOST_LEVELS, check_count, decoding
from resizecli.formats.tiff.header import (
    TiffHeader,
    defining_axes,
    geometry,
    header_of,
    listed_xml,
    measured,
    step,
    with_unit_warnings,
)
from resizecli.frozen import replace
from resizecli.messages import damaged
from resizecli.metadata.privacy import Policy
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
_SAME_CORNER = 1e-3  # of a sample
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


def claims_more_planes(xml: str, pages: int, samples: int) -> bool:
    """Tell whether an image claims more planes than so many pages hold. The first has `samples` in each pixel."""

    def count(text: str) -> int:
        if not (text.strip().isdecimal() and len(text.strip()) < 20):
            raise damaged("the OME-XML lacks a size")
        return int(text)

    document, claims = _parsed(xml), []
    for number, pixels in enumerate(_all(document, "Pixels")):
        z, c, t = (count(pixels.getAttribute(f"Size{axis}")) for axis in "ZCT")
        # A later image may be in colour although the first is grey.
        own = [each.getAttribute("SamplesPerPixel") for each in _all(pixels, "Channel")[:1] if number]
        claims.append(z * c * t > pages * max([samples, *(min(c, count(each)) for each in own if each)]))
    # tifffile makes room for each plane that these claim.
    counts = (data.getAttribute(name) for data in _all(document, "TiffData") for name in ("PlaneCount", "NumPlanes"))
    return any([*claims, *(count(each) > pages * samples for each in counts if each)])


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


def has_one_spacing(xml: str) -> bool:
    return len({tuple(_spacing(pixels).values()) for pixels in _pixels(xml)}) == 1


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


def split(xml: str) -> list[str]:
    """Return XML for each image alone. The first has all that they share, and each has what defines its axes."""
    root = _root(xml)
    _, *later = _all(root, "Image")
    _remove(later)
    defining = {each.getAttribute("ID"): each for each in defining_axes(root)}
    texts = [root.toxml()]
    for image in later:
        own = _copy(root, deep=False)
        own.appendChild(_copy(image, deep=True))
        names = (link.getAttribute("ID") for link in _all(image, "AnnotationRef"))
        for annotation in filter(None, map(defining.get, names)):
            _annotations(own).appendChild(_copy(annotation, deep=True))
        texts.append(own.toxml())
    return texts


def _copy(element: minidom.Element, deep: bool) -> minidom.Element:
    copy = element.cloneNode(deep)
    assert copy
    return copy


def _join(root: minidom.Element, later: list[minidom.Element]) -> None:
    """Undo `split`. Links to what went with a scene's old XML are removed."""
    for name, value in (pair for each in later for pair in each.attributes.items()):
        if name.startswith("xmlns:"):  # An outline lacks the prefixes that the other scenes use.
            root.setAttribute(name, value)
    images = [image for each in later for image in _all(each, "Image")]
    at = root.childNodes.index(_all(root, "Image")[-1]) + 1  # the schema fixes the order
    root.childNodes[at:at] = images
    for image in images:
        image.parentNode = root
    known = {each.getAttribute("ID") for each in defining_axes(root)}
    for name, annotation in {each.getAttribute("ID"): each for own in later for each in defining_axes(own)}.items():
        if name not in known:
            _annotations(root).appendChild(annotation)
    every = _all(root, "*")
    links = {each for each in every if each.tagName.endswith(("Ref", "Settings")) and each.hasAttribute("ID")}
    names = {each.getAttribute("ID") for each in every if each not in links}
    _remove(link for link in links if link.getAttribute("ID") not in names)


def _annotations(root: minidom.Element) -> minidom.Element:
    """Return the element that holds the annotations, which is added if need be."""
    if found := _all(root, "StructuredAnnotations"):
        return found[0]
    return _add(root, "StructuredAnnotations", before="ROI")


def _add(parent: minidom.Element, name: str, before: str) -> minidom.Element:
    """Add a child ahead of those called `before`, as the schema fixes the order."""
    assert parent.ownerDocument
    child = parent.ownerDocument.createElementNS(
        parent.namespaceURI, f"{parent.prefix}:{name}" if parent.prefix else name
    )
    parent.insertBefore(child, next(iter(_all(parent, before)), None))
    return child


def _has_old_grids(image: Raster) -> bool:
    return all(header_of(scene).has_grid_of(scene) for scene in (image, *image.further_pages))


def losses(image: Raster, header: TiffHeader) -> list[str]:
    """Return the names of what the XML holds and the resize has made untrue."""
    if not header.xml or _has_old_grids(image):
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
    pixels = _pixels(xml)[0]
    image = with_unit_warnings(image, (pixels.getAttribute(f"PhysicalSize{axis}Unit") for axis in image.size))
    time_unit = seconds(pixels.getAttribute("TimeIncrementUnit") or "s")
    interval = measured(pixels.getAttribute("TimeIncrement"), time_unit)
    image = image.with_measurement(time_step=interval if "T" in image.axes else None)
    return replace(image, geometry=geometry(_spacing(pixels), image.axes))


def description(image: Raster) -> tuple[bytes, list[tuple[float, float] | None]]:
    """Return the XML for an image and its further scenes, and the resolution of each in samples per centimetre."""
    roots, resolutions, page = [], [], 0
    for number, scene in enumerate((image, *image.further_pages)):
        header = header_of(scene)
        roots.append(root := _root(header.xml or _outline(scene, f"scene{number}:" if scene.is_scene else "")))
        if not header.xml:
            _name_channels(root, header.named_channels)
        every = _all(root, "Pixels")
        paged = zip(scene.axes, scene.samples.shape, strict=True)
        planes = math.prod(length for axis, length in paged if axis not in "YXS") // len(every)
        for pixels in every:
            _update(pixels, scene, header)
            data = _add(pixels, "TiffData", before="Plane")
            data.setAttribute("IFD", str(page))
            data.setAttribute("PlaneCount", str(planes))
            page += planes
        page += bool(scene.mask and scene.mask.is_internal)
        x, y, _ = _spacing(every[0]).values()
        resolutions.append((10 / x, 10 / y) if x and y else None)
    root, *later = roots
    if later:
        _join(root, later)
    _unset(root, "UUID")  # it names the old file
    if not _has_old_grids(image):
        _remove(_all(root, "ROI", "ROIRef"))
    maps = _all(root, "MapAnnotation")
    old_levels = [each for each in maps if each.getAttribute("Namespace").endswith("PyramidResolution")]
    _remove_with_links(old_levels, _all(root, "AnnotationRef"))
    assert root.ownerDocument
    return root.ownerDocument.toxml("UTF-8"), resolutions


def for_store(data: bytes, images: Sequence[Raster], policy: Policy) -> tuple[bytes | None, list[str]]:
    """Return a store's OME-XML for its resized images, if it describes them, and the names of what is not kept.

    The `to_input` of each image leads to the old one.
    """
    xml = data.decode("utf-8-sig", "replace")
    check_structure(xml)
    root = _root(xml if policy.level == "everything" else listed_xml(xml, policy))
    every, lost = _all(root, "Pixels"), []
    channels = (
        math.prod(n for axis, n in zip(each.axes, each.samples.shape, strict=True) if axis in "CS") for each in images
    )
    if [each.getAttribute("SizeC").strip() for each in every] != list(map(str, channels)):
        return None, ["its OME-XML, which would not describe the images"]
    for pixels, image in zip(every, images, strict=True):
        steps, shifts = image.to_input.diagonal()[:3], image.to_input[:3, 3]
        keeps_planes = steps[2] == 1 and pixels.getAttribute("SizeZ").strip() == str(image.size.get("Z", 1))
        if _all(pixels, "Plane") and not (keeps_planes and abs(shifts - (steps - 1) / 2).max() < _SAME_CORNER):
            _remove(_all(pixels, "Plane"))
            lost.append("the times and positions of OME's planes")
        if _all(root, "ROI") and ((steps != 1).any() or shifts.any()):
            _remove(_all(root, "ROI", "ROIRef"))
            lost.append("OME's regions of interest")
        _unset(pixels, "SignificantBits")  # Filters overshoot.
        if (kind := TYPES.get(image.samples.dtype.name, "bit" * (image.samples.dtype == bool))) == "":
            return None, [f"its OME-XML, which has no name for {image.samples.dtype}"]
        pixels.setAttribute("Type", kind)
        before = {axis: measured(pixels.getAttribute(f"PhysicalSize{axis}")) for axis in "XYZ"}
        for axis, length in image.size.items():
            pixels.setAttribute(f"Size{axis}", str(length))
            _set_spacing(pixels, image, axis, before)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + root.toxml().encode(), lost


def _set_spacing(pixels: minidom.Element, image: Raster, axis: str, before: Mapping[str, float | None]) -> None:
    spacing = step(image, axis, _unit(pixels, axis), before)
    _unset(pixels, name := f"PhysicalSize{axis}")
    if spacing:
        pixels.setAttribute(name, repr(spacing))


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
        _set_spacing(pixels, image, axis, before)
    if image.measurement.time_step and "T" in image.axes and not pixels.hasAttribute("TimeIncrement"):
        pixels.setAttribute("TimeIncrement", repr(image.measurement.time_step))
        pixels.setAttribute("TimeIncrementUnit", "s")


def _outline(image: Raster, prefix: str) -> str:
    """Make XML for an image that had none. Its axes are any Qs, then T, Z and C in any order, then YX or YXS.

    `prefix` sets its IDs apart from those of other scenes.
    """
    length = dict.fromkeys("ZCTS", 1) | dict(zip(image.axes, image.samples.shape, strict=True))
    order = "".join(dict.fromkeys(axis for axis in image.axes[::-1] + "CZT" if axis in "CZT"))
    calibrated_axes = image.geometry.calibrated if image.geometry else ""
    units = "".join(f' PhysicalSize{axis}Unit="µm"' for axis in calibrated_axes if axis in image.axes)
    sizes = f'SizeZ="{length["Z"]}" SizeC="{length["C"] * length["S"]}" SizeT="{length["T"]}"'
    images = ""
    for number in range(math.prod(image.samples.shape[: image.axes.count("Q")])):
        index = f"{prefix}{number}"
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


def _root(xml: str) -> minidom.Element:
    root = _parsed(xml).documentElement
    assert root
    return root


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
