"""The files that put a picture on a map: a world file with its .prj, and GDAL's .aux.xml."""

import re
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

import numpy as np

from resizecli.arrays import Array
from resizecli.failures import errors_prefixed_with
from resizecli.formats.companions import text_of
from resizecli.formats.sidecars.change import Change
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Companion, OfOldGrid, Raster
from resizecli.model.space import OnMap, compose, solve

# A world file counts from the centre of the first pixel, as we do. GDAL's XML counts from its corner.
_CORNER_TO_CENTRE = np.array([[1, 0, 0, -0.5], [0, 1, 0, -0.5], [0, 0, 1, 0], [0, 0, 0, 1]])
_STALE_ITEMS = re.compile(r"STATISTICS_|EXIF_(?:Pixel|FocalPlane|Subject[AL])")
_OF_COORDINATES = ("RPC", "xml:ESRI")  # domains of metadata
_OF_VALUES = ("Scale", "Offset", "UnitType", "CategoryNames", "ColorTable", "GDALRasterAttributeTable")
_PIXEL_COUNTS = "1"  # the usage of a column in a table of attributes


def world_file_for(data: bytes, change: Change) -> bytes | None:
    """Return the output's world file, or None if it is to have no coordinates."""
    if not _keeps_coordinates(change):
        return None
    if change.keeps_grid:
        return data
    return _world_file(place_in(data).moved(change.to_input).matrix)


def place_in(world_file: bytes) -> OnMap:
    numbers = _numbers(text_of(world_file).replace(",", ".").split()[:6])  # GDAL too reads a decimal comma
    return OnMap(numbers.reshape(3, 2).T)


def _world_file(to_map: Array) -> bytes:
    return "".join(f"{_spell(value)}\n" for value in to_map.T.flat).encode()


def projection_for(data: bytes, change: Change) -> bytes | None:
    return data if _keeps_coordinates(change) else None


def markers_in(data: bytes) -> dict[int, float]:
    """Return the nodata markers in an .aux.xml, by the index of their band. They overrule the image's own."""
    try:
        bands = _parse(data).iterfind("PAMRasterBand[NoDataValue]")
        return {int(band.get("band", 1)) - 1: float(band.findtext("NoDataValue", "")) for band in bands}
    except (ResizeError, ValueError):
        return {}


def place_in_aux(data: bytes) -> OnMap | None:
    element = _parse(data).find("GeoTransform")
    return None if element is None else _corners_place(element).moved(solve(_CORNER_TO_CENTRE, np.eye(4)))


def _corners_place(transform: Element) -> OnMap:
    return OnMap(np.roll(_numbers((transform.text or "").split(",")).reshape(2, 3), -1, axis=1))  # the origin is first


def aux_file_for(data: bytes, change: Change) -> bytes | None:
    """Return the output's .aux.xml, or None if nothing is left of it."""
    root = _parse(data)
    before = tostring(root)
    if not change.adapted.stored:
        _follow_samples(root, change)
    if not change.keeps_grid:
        _follow_grid(root, change)
    _apply_policy(root, change)
    if tostring(root) == before:
        return data
    _remove(root, lambda each: each.tag == "Metadata" and not len(each))
    _remove(root, lambda each: each.tag == "PAMRasterBand" and not len(each))
    return _to_bytes(root) if len(root) else None


def with_world_file(image: Raster, to_map: Array) -> Raster:
    """Give an input a world file in place of any that it has, as GDAL prefers a header's coordinates."""
    others = (each for each in image.companions if each.kind != "world")
    return replace(image, companions=(*others, Companion("world", "", _world_file(to_map))))


def with_coordinate_system(image: Raster, name: str) -> Raster:
    """Name a coordinate system in an input's .aux.xml, unless that has one."""

    def add_system(root: Element) -> None:
        if root.find("SRS") is None:
            SubElement(root, "SRS").text = name

    return _with_aux_edited(image, add_system)


def with_marker(image: Raster, marker: float, bands: int) -> Raster:
    """Give a nodata marker to each band that has none in an input's .aux.xml."""

    def add_markers(root: Element) -> None:
        for number in range(1, bands + 1):
            band = root.find(f"PAMRasterBand[@band='{number}']")
            if band is None:
                band = SubElement(root, "PAMRasterBand", band=str(number))
            if band.find("NoDataValue") is None:
                SubElement(band, "NoDataValue").text = f"{marker:.17g}"

    return _with_aux_edited(image, add_markers)


def _with_aux_edited(image: Raster, edit: Callable[[Element], None]) -> Raster:
    old = next((each for each in image.companions if each.kind == "aux"), Companion("aux", "", b""))
    with errors_prefixed_with(old.name):
        root = _parse(old.data or b"")
    before = tostring(root)
    edit(root)
    if tostring(root) == before:
        return image
    others = (each for each in image.companions if each is not old)
    return replace(image, companions=(*others, old._replace(data=_to_bytes(root))))


def _to_bytes(root: Element) -> bytes:
    return tostring(root, encoding="unicode").encode() + b"\n"


def _keeps_coordinates(change: Change) -> bool:
    return not (change.options.strip or change.options.strip_location)


def _parse(data: bytes) -> Element:
    try:
        text = text_of(data)
        if "<!DOCTYPE" in text:
            raise ParseError("it has a document type")
        root = fromstring(text.strip() or "<PAMDataset/>")
        tostring(root)
    except (ParseError, ValueError, RecursionError) as error:
        raise ResizeError(f"it is not XML as GDAL writes it ({error}); mend it, or remove it") from error
    return root


def _remove(root: Element, is_unwanted: Callable[[Element], object]) -> bool:
    """Remove some elements at any depth, and tell whether there were any."""
    count = 0
    for parent in list(root.iter()):
        kept = [child for child in parent if not is_unwanted(child)]
        count += len(parent) - len(kept)
        parent[:] = kept
    return count > 0


def _follow_samples(root: Element, change: Change) -> None:
    """Drop what told of the old values or their encoding, and give each band the output's nodata marker."""
    old, new = change.original, change.adapted
    _remove(root, lambda each: each.tag == "Histograms" or _STALE_ITEMS.match(each.get("key", "")))
    _remove(root, lambda each: each.get("domain") == "IMAGE_STRUCTURE")
    for table in root.iter("GDALRasterAttributeTable"):
        _remove_pixel_counts(table)
    has_same_bands = (old.channels, old.colour) == (new.channels, new.colour) and not change.options.recipe.argmax
    is_rescaled = new.colour and new.samples.dtype != old.samples.dtype and new.samples.dtype.kind == "u"
    if not has_same_bands or is_rescaled or change.options.recipe.window:
        tags = _OF_VALUES if has_same_bands else (*_OF_VALUES, "Description", "ColorInterp")
        if _remove(root, lambda each: each.tag in tags):
            change.lost.append("what the .aux.xml says of the bands' values")
        if not has_same_bands:
            _remove(root, lambda each: each.tag == "PAMRasterBand" and each.get("band") != "1")
    has_same_values = (change.resized.channels, change.resized.samples.dtype) == (new.channels, new.samples.dtype)
    marker = change.resized.nodata if has_same_values else None
    if marker is not None and change.resized.measurement.white_is_zero and not new.measurement.white_is_zero:
        marker = np.iinfo(new.samples.dtype).max - marker  # the samples were inverted
    for element in root.iter("NoDataValue") if old.nodata is not None and marker is not None else ():
        element.text, element.attrib = f"{marker:.17g}", {}
    if marker is None or old.nodata is None:
        had_marker = _remove(root, lambda each: each.tag == "NoDataValue")
        if had_marker and change.options.recipe.nodata != "none" and not new.mask:
            change.lost.append("the nodata value in the .aux.xml")


def _remove_pixel_counts(table: Element) -> None:
    columns = table.findall("FieldDefn")
    kept = [column.findtext("Usage") != _PIXEL_COUNTS for column in columns]
    for row in table.iter("Row"):
        row[:] = [cell for cell, is_kept in zip(row, kept, strict=False) if is_kept]
    _remove(table, lambda each: each.findtext("Usage") == _PIXEL_COUNTS)
    for index, column in enumerate(table.iter("FieldDefn")):
        column.set("index", str(index))


def _follow_grid(root: Element, change: Change) -> None:
    to_old = solve(_CORNER_TO_CENTRE, compose(change.to_input, _CORNER_TO_CENTRE))
    for element in root.iter("GeoTransform"):
        new = _corners_place(element).moved(to_old).matrix
        element.text = ", ".join(map(_spell, np.roll(new, 1, axis=1).flat))
    to_new = solve(to_old, np.eye(4))
    for point in root.iter("GCP"):
        old = _numbers([point.get("Pixel", ""), point.get("Line", ""), "0", "1"], 4)
        column, row = compose(to_new, old[:, None])[:2, 0]
        point.attrib |= {"Pixel": _spell(column), "Line": _spell(row)}
    is_upright = (change.to_input.diagonal() > 0).all()
    for name, axis in (("SAMP", 0), ("LINE", 1)) if is_upright else ():  # these count from the first pixel's centre
        for part, start in (("OFF", change.to_input[axis, 3]), ("SCALE", 0)):
            for item in root.iterfind(f"Metadata[@domain='RPC']/MDI[@key='{name}_{part}']"):
                (value,) = _numbers((item.text or "").split()[:1], 1)
                item.text = _spell((value - start) / change.to_input[axis, axis])
    if not is_upright and _remove(root, lambda each: each.get("domain") == "RPC"):
        change.lost.append("the satellite's rational polynomials")
    if _remove(root, lambda each: each.get("domain") == "GEOLOCATION"):
        change.lost.append("the geolocation arrays that the .aux.xml names")
    if _remove(root, lambda each: each.tag == "GeodataXform" and each.find(".//SourceGCPs") is not None):
        change.lost.append("ArcGIS's control points in the .aux.xml")
    if _remove(root, lambda each: each.get("domain") == "OVERVIEWS"):
        change.lost.append(OfOldGrid("the overviews that the .aux.xml names"))


def _apply_policy(root: Element, change: Change) -> None:
    policy = change.options.policy
    if not _keeps_coordinates(change):  # any item may be a place, under a name of its writer's choosing
        _remove(root, lambda each: each.tag in ("SRS", "GeoTransform", "GCPList", "Metadata"))
    for parent in (root, *root.findall("PAMRasterBand")):
        parent[:] = [each for each in parent if policy.keeps("gdal element", each.tag)]
        for group in parent.findall("Metadata"):
            if group.get("domain") not in _OF_COORDINATES:
                group[:] = [item for item in group if policy.keeps("gdal item", item.get("key"))]
            elif group.get("domain") != "RPC" and policy.level != "everything":
                group[:] = group.findall("GeodataXform")


def _numbers(words: Iterable[str], count: int = 6) -> Array:
    try:
        numbers = np.array(list(words), float)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise ResizeError("its coordinates are not all there, or are not numbers; mend it, or remove it")
    return numbers


def _spell(value: float) -> str:
    return np.format_float_positional(float(f"{value + 0.0:.15g}"), trim="0")
