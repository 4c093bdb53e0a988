"""Moving the regions that XMP marks in a picture, such as faces: MWG's and ACDSee's, Microsoft's, and IPTC's.

All are taken to be on the picture as it is stored, as the Metadata Working Group's guidelines have it.
"""

from collections.abc import Callable
from xml.dom import expatbuilder
from xml.dom.minidom import Attr, Document, Element, Node, Text
from xml.parsers.expat import ExpatError

from resizecli.model.placement import Placement, Point, Rectangle


class _Structure:
    """The fields of an RDF structure by their local names, whether they are attributes or elements."""

    def __init__(self, element: Element) -> None:
        self.element = element
        self.fields: dict[str, Attr | Element] = {}
        for holder in (element, *(child for child in _children(element) if _name(child) == "Description")):
            nodes = (*holder.attributes.values(), *holder.childNodes)
            self.fields |= {_name(node): node for node in nodes if isinstance(node, Attr | Element)}

    def text(self, name: str) -> str:
        return str(self._text_node(name).nodeValue).strip() if name in self.fields else ""

    def numbers(self, *names: str) -> list[float]:
        return [float(self.text(name) or 0) for name in names]

    def set_text(self, name: str, text: str) -> None:
        self._text_node(name).nodeValue = text

    def update(self, **numbers: float) -> None:
        for name in numbers.keys() & self.fields.keys():
            self.set_text(name, _decimal(numbers[name]))

    def parts(self, *names: str) -> list["_Structure"]:
        return [_Structure(part) for name in names if isinstance(part := self.fields.get(name), Element)]

    def items(self) -> list["_Structure"]:
        return [_Structure(item) for array in self.parts("Bag", "Seq") for item in _children(array.element)]

    def _text_node(self, name: str) -> Attr | Text:
        field = self.fields[name]
        node = field if isinstance(field, Attr) else field.firstChild
        if not isinstance(node, Attr | Text):
            raise ValueError(f"{name} is not a simple value")
        return node


def moved(fragment: bytes, placement: Placement) -> tuple[bytes, bool]:
    """Return a property with its regions moved, and whether all are left. One that cannot be understood is removed."""
    try:
        root = _Structure(_children(expatbuilder.parseString(fragment, namespaces=False))[0])
        for size in root.parts("AppliedToDimensions"):
            placement = placement.counted_in(*size.numbers("w", "h"))
            size.update(w=placement.size[0], h=placement.size[1])
        move, holders = _MOVERS[_name(root.element)], root.parts("RegionList", "Regions") or [root]
        gone = [region.element for each in holders for region in each.items() if not move(region, placement)]
        for element in gone:
            assert element.parentNode
            element.parentNode.removeChild(element)
        return root.element.toxml().encode(), not gone
    except (ExpatError, ValueError, RecursionError):
        return b"", False


def _move_centred(region: _Structure, placement: Placement) -> bool:
    for area in region.parts("Area", "DLYArea", "ALGArea"):
        is_relative = area.text("unit") != "pixel"
        x, y, width, height, diameter = area.numbers("x", "y", "w", "h", "d")
        shown = _rectangle(placement, (x - width / 2, y - height / 2, width, height), is_relative)
        if shown is None:
            return False
        left, top, width, height = shown
        diameter *= min(placement.lengths(1, 1))
        if is_relative:  # to the shorter side
            diameter *= min(placement.old_size) / min(placement.size)
        area.update(x=left + width / 2, y=top + height / 2, w=width, h=height, d=diameter)
    return True


def _move_microsoft(region: _Structure, placement: Placement) -> bool:
    if not region.text("Rectangle"):  # a person may be named without a place
        return True
    left, top, width, height = map(float, region.text("Rectangle").split(","))
    shown = _rectangle(placement, (left, top, width, height), is_relative=True)
    region.set_text("Rectangle", ", ".join(map(_decimal, shown or ())))
    return shown is not None


def _move_iptc(region: _Structure, placement: Placement) -> bool:
    for boundary in region.parts("RegionBoundary"):
        is_relative = boundary.text("rbUnit") == "relative"
        vertices = [vertex for array in boundary.parts("rbVertices") for vertex in array.items()]
        for part in vertices or [boundary]:
            left, top, width, height, radius = part.numbers("rbX", "rbY", "rbW", "rbH", "rbRx")
            shown = _rectangle(placement, (left, top, width, height), is_relative)
            if shown is None:
                return False
            radius *= min(placement.lengths(1, 1))
            if is_relative:  # to the width
                radius *= placement.old_size[0] / placement.size[0]
            part.update(**dict(zip(("rbX", "rbY", "rbW", "rbH"), shown, strict=True)), rbRx=radius)
    return True


_MOVERS: dict[str, Callable[[_Structure, Placement], bool]] = {
    "Regions": _move_centred,
    "RegionInfo": _move_microsoft,
    "ImageRegion": _move_iptc,
}


def _rectangle(placement: Placement, old: Rectangle, is_relative: bool) -> Rectangle | None:
    if not is_relative:
        return placement.rectangle(*old)
    shown = placement.rectangle(*_scaled(old, placement.old_size))
    return shown and _scaled(shown, (1 / placement.size[0], 1 / placement.size[1]))


def _scaled(rectangle: Rectangle, by: Point) -> Rectangle:
    left, top, width, height = rectangle
    return left * by[0], top * by[1], width * by[0], height * by[1]


def _decimal(number: float) -> str:
    return f"{number + 0.0:.6f}".rstrip("0").rstrip(".")


def _children(element: Element | Document) -> list[Element]:
    return [child for child in element.childNodes if isinstance(child, Element)]


def _name(node: Node) -> str:
    return str(node.nodeName).rpartition(":")[2]
