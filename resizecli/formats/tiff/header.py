"""What the TIFF reader tells the TIFF writer, and how stacks are calibrated."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, Literal
from xml.dom import Node, minidom

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.tiff import geo
from resizecli.formats.volumes import affines
from resizecli.frozen import record, replace
from resizecli.messages import Note
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import Channel, FormatHeader, OfOldGrid, Raster
from resizecli.model.space import Geometry
from resizecli.model.units import millimetres, sets_scale

Kind = Literal["plain", "shaped", "imagej", "ome"]

NO_UNITS = ("", "pixel", "pixels")

# ImageJ's display ranges, and its calibration function with the coefficients and the unit.
_ABOUT_VALUES = ("min", "max", "Ranges", "cf", "c0", "c1", "c2", "c3", "c4", "vunit")
_ITEMS_ABOUT_VALUES = ("role:scale", "role:offset", "role:unittype")  # of GDAL's metadata


@record(eq=False)
class TiffHeader(FormatHeader):
    kind: Kind
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fields: Mapping[str, Any] = field(default_factory=dict)  # ImageJ's description, or tifffile's JSON
    extras: Mapping[str, Any] = field(default_factory=dict)  # ImageJ's binary metadata: LUTs, labels...
    xml: str | None = None
    named_channels: Sequence[Channel] = ()  # OME's
    samples: int = 1  # per stored pixel
    resolution: tuple[float, float] = (1.0, 1.0)  # samples per unit
    tag_unit: str | None = None  # the unit of `resolution`, if those tags alone hold the pixel size
    is_document: bool = False  # its pages are not slices
    geo_tags: geo.Tags = field(default_factory=dict)
    planar: bool = False
    inverted: bool = False  # the samples were left as WhiteIsZero stores them
    colormap: Array | None = None  # the look-up table through which intensities are shown
    squeezed: tuple[int, ...] | None = None  # where the JSON's shape has further axes, of length 1

    @property
    def format_only_metadata(self) -> tuple[str, ...]:
        names = tuple(geo.names(self.geo_tags))
        if self.xml:
            return ("the OME metadata", *names)
        return ("ImageJ's labels and colours", *names) if self.extras or self.colormap is not None else names

    @property
    def is_map(self) -> bool:
        return bool(self.geo_tags)

    def made_true(self, image: Raster) -> tuple["TiffHeader", Sequence[str]]:
        if self.has_grid_of(image):
            return self, ()
        moved, lost = geo.moved(self.geo_tags, image.to_input) if self.geo_tags else (self.geo_tags, [])
        # Bio-Formats copies an instrument's whole record into ImageJ's info, one setting to a line.
        lines = str(self.extras.get("Info", "")).splitlines(keepends=True)
        info = [line for line in lines if not sets_scale(*line.partition("=")[::2])]
        # A spacing that is one number lies along z, and the writer brings it up to date.
        own = ["spacing"] if isinstance(self.fields.get("spacing"), int | float) else []
        fields = {key: value for key, value in self.fields.items() if key in own or not sets_scale(key, value)}
        if len(info) < len(lines) or len(fields) < len(self.fields):
            lost = [*lost, OfOldGrid("what its description says of the old pixel size")]
        extras = {**self.extras, "Info": "".join(info)} if lines else self.extras
        return replace(self, geo_tags=moved, fields=fields, extras=extras), lost

    def keeping(self, policy: Policy) -> "TiffHeader":
        extras = {key: value for key, value in self.extras.items() if policy.keeps("imagej extra", key)}
        if labels := extras.get("Labels"):  # ImageJ puts a slice's whole DICOM header below its label
            extras["Labels"] = [str(each).partition("\n")[0] for each in np.ravel(labels)]
        is_listed = policy.level == "listed"
        return replace(
            self,
            fields={key: value for key, value in self.fields.items() if policy.keeps("imagej key", key)},
            extras=extras,
            xml=self.xml and listed_xml(self.xml, policy),
            named_channels=self.named_channels if is_listed else (),
            geo_tags=geo.with_items(self.geo_tags, partial(policy.keeps, "gdal item")) if is_listed else {},
        )

    def without_location(self) -> "TiffHeader":
        kept = geo.without_location(self.geo_tags)
        return self if kept == self.geo_tags else replace(self, geo_tags=kept)

    def windowed(self) -> "TiffHeader":
        return replace(
            self,
            fields={key: value for key, value in self.fields.items() if key not in _ABOUT_VALUES},
            extras={key: value for key, value in self.extras.items() if key not in _ABOUT_VALUES},
            geo_tags=geo.with_items(self.geo_tags, lambda name: name not in _ITEMS_ABOUT_VALUES),
        )

    def length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def describes(self, image: Raster) -> bool:
        """Tell whether `image` differs from what was read only along space."""
        return self.axes == image.axes and all(
            axis in "XYZ" or old == new
            for axis, old, new in zip(self.axes, self.shape, image.samples.shape, strict=True)
        )

    def has_grid_of(self, image: Raster, axes: str = "XYZ") -> bool:
        """Tell whether the samples along `axes` are still where they were."""
        rows = ["XYZ".index(axis) for axis in axes]
        return (
            not image.on_reference_grid
            and np.allclose(image.to_input[rows], np.eye(4)[rows])
            and all(image.size.get(axis, 1) == self.length(axis) for axis in axes)
        )

    def has_corner_of(self, image: Raster) -> bool:
        """Tell whether each plane still starts where it did, and runs the same way."""
        steps = image.to_input.diagonal()[:2]
        return bool((steps > 0).all() and (np.abs(image.to_input[:2, 3] - (steps - 1) / 2) <= steps / 2).all())


def header_of(image: Raster) -> TiffHeader:
    assert isinstance(image.header, TiffHeader)
    return image.header


def is_plain_picture(image: Raster) -> bool:
    """Tell whether a TIFF's image is one plain picture, whose file can take further pages for levels or a mask."""
    return header_of(image).kind == "plain" and image.axes in ("YX", "YXS")


def measured(value: object, unit: float | None = 1.0) -> float | None:
    """Return `value` times `unit`, or None if that is not a usable length or interval."""
    try:
        product = float(str(value)) * (unit or 0.0)
    except ValueError:
        return None
    return product if 0 < product < math.inf else None


def with_unit_warnings(image: Raster, units: Iterable[str]) -> Raster:
    """Warn of each unit of length that is not known."""
    unknown = sorted({unit for unit in units if unit not in NO_UNITS and not millimetres(unit)})
    warnings = (Note("unusual-unit", f"the unit '{unit}' is unknown, so it gives no spacing") for unit in unknown)
    return replace(image, header_warnings=(*image.header_warnings, *warnings))


def geometry(spacing: Mapping[str, float | None], axes: str) -> Geometry | None:
    """Make a geometry from the spacings, in millimetres, that are known for these axes."""
    return affines.unplaced([(spacing.get(axis) or 0) if axis in axes else 0 for axis in "XYZ"])


def step(image: Raster, axis: str, unit: float | None, before: Mapping[str, float | None]) -> float | None:
    """Return the new spacing along `axis`, in a unit that is `unit` mm long. `before` are the header's spacings."""
    if unit and image.geometry and axis in image.geometry.calibrated:
        return float(f"{image.geometry.spacing[axis] / unit:.12g}")  # without the noise of changing units
    column = np.abs(image.to_input[:3, "XYZ".index(axis)])
    old = before["XYZ"[column.argmax()]]
    return None if old is None or image.on_reference_grid else old * float(column.max())


def defining_axes(root: minidom.Element) -> list[minidom.Element]:
    """Return OME's annotations that fold a further axis into Z, C or T."""
    every = root.getElementsByTagNameNS("*", "XMLAnnotation")
    return [element for element in every if element.getAttribute("Namespace").endswith("modulo")]


def listed_xml(xml: str, policy: Policy) -> str:
    """Return OME-XML without whatever is not listed. Of its annotations, only those that define an axis stay."""
    root = minidom.parseString(xml).documentElement
    assert root
    defining = set(defining_axes(root))
    names = {element.getAttribute("ID") for element in defining}

    def is_kept(node: Node) -> bool:
        if not isinstance(node, minidom.Element):
            return isinstance(node, minidom.Text)
        if node.localName == "AnnotationRef":
            return node.getAttribute("ID") in names
        return policy.keeps("ome element", node.localName) or node in defining

    waiting = [root]
    while waiting:
        element = waiting.pop()
        for name in list(element.attributes.keys()):
            if not (name.startswith("xmlns") or policy.keeps("ome attribute", name)):
                element.removeAttribute(name)
        element.childNodes[:] = filter(is_kept, element.childNodes)
        waiting += (node for node in element.childNodes if isinstance(node, minidom.Element) and node not in defining)
    return root.toxml()
