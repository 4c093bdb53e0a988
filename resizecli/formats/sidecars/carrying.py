"""Reading an input's companion files, and making those of an output from them."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from resizecli.failures import errors_prefixed_with
from resizecli.formats import companions
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.formats.registry import by_content
from resizecli.formats.sidecars import bids, maps
from resizecli.formats.sidecars.change import Change
from resizecli.formats.volumes import gradients
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.metadata.carrying import notes_on_untrue
from resizecli.model.raster import Companion, Kind, Mask, Raster
from resizecli.steps import validity

_REWRITERS = {
    "bvec": gradients.bvec_for,
    "bval": lambda data, change: data,
    "bids": bids.sidecar_for,
    "world": maps.world_file_for,
    "projection": maps.projection_for,
    "aux": maps.aux_file_for,
}


def attach(image: Raster, own: Path, found: list[tuple[Kind, Path]]) -> Raster:
    """Return the image with the companion files that were found beside it, and what they say of missing data."""
    read, aux = [], b""
    for kind, path in found:
        with errors_prefixed_with(path.name):
            data = companions.contents(path) if kind in _REWRITERS else None
            if kind == "mask" and image.mask is None:  # GDAL too prefers a mask inside the file
                image = _with_mask(image, path)
        with suppress(ResizeError):  # A damaged companion is refused only when it is to be written.
            if data and kind == "world" and image.on_map is None:
                image = replace(image, on_map=maps.place_in(data))
            elif data and kind == "aux":
                aux, image = data, replace(image, on_map=maps.place_in_aux(data) or image.on_map)
        read.append(Companion(kind, path.name, data))
    return replace(_with_markers(image, own, maps.markers_in(aux)), companions=(*image.companions, *read))


def _with_markers(image: Raster, path: Path, markers: dict[int, float]) -> Raster:
    """Apply the bands' nodata markers. Those that differ, or that are indices into a palette, make a validity mask."""
    if len(set(map(str, markers.values()))) == 1 and not image.picture.from_palette:
        return replace(image, nodata=next(iter(markers.values())))
    if not markers or image.mask or image.axes not in ("YX", "YXS") or (image.picture.from_palette and image.alpha):
        return image
    stored = image
    if image.picture.from_palette:
        stored = import_module(by_content(path).module).read(path, ReadOptions(labels=True))
    return validity.masking_markers(image, stored, markers)


def _with_mask(image: Raster, path: Path) -> Raster:
    from resizecli.formats.tiff import reader

    mask = reader.read_mask(path)
    lengths = abs(image.to_input[:3, :3]) @ image.space.lengths  # as they are stored, before any turn
    if list(mask.shape[::-1]) != lengths.tolist() or image.further_pages:
        raise ResizeError("this mask has another size than its image; make it again, or remove it")
    return replace(image, mask=Mask(mask, image.to_input), levels=())


def with_map_beside(image: Raster, format: str, suffix: str, options: WriteOptions) -> Raster:
    """Move a map's coordinates and nodata marker from its header to companions, if GDAL would not find them there."""
    if format in ("tiff", *companions.SCAN_FORMATS) or options.strip or options.strip_location:
        return image
    assert image.stored
    original = image.stored.image
    if getattr(image.header, "geo_tags", None) and suffix != ".jp2":
        image = _with_coordinates_beside(image)
    is_map = image.is_map or any(each.kind == "aux" for each in image.companions)
    if not is_map or original.nodata is None or image.nodata is None:
        return image
    return maps.with_marker(image, original.nodata, original.channels - original.alpha)


def _with_coordinates_beside(image: Raster) -> Raster:
    """Move a GeoTIFF's place from its tags to a world file, and the coordinate system to an .aux.xml."""
    from resizecli.formats.tiff import geo
    from resizecli.formats.tiff.header import header_of

    header = header_of(image)
    if (place := geo.on_map(header.geo_tags)) is None:
        return image
    image = maps.with_world_file(image, place.matrix)
    if code := place.system:
        image = maps.with_coordinate_system(image, f"EPSG:{code}")
    return replace(image, header=replace(header, geo_tags=geo.without_place(header.geo_tags, keeps_keys=not code)))


def prepare(image: Raster, format: str) -> Raster:
    """Return what a format is to be given of an image, where companions will hold the rest."""
    if format in ("nifti", "mgh") and gradients.keys_of(image):
        return gradients.as_series(image)
    if image.colour is None and image.samples.dtype.itemsize > 1:  # a window may need the marker, to leave it out
        return image
    markers = (maps.markers_in(each.data) for each in image.companions if each.kind == "aux" and each.data)
    if format != "tiff" and format not in companions.SCAN_FORMATS and any(markers):
        return replace(image, nodata=None)
    return image


def carry(image: Raster, adapted: Raster, name: str, format: str, options: WriteOptions) -> Raster:
    """Return the adapted image with the companion files of an output called `name`."""
    assert image.stored
    change, source = Change(image.stored.image, image, adapted, format, options), Path(image.stored.path)
    made: dict[str, Companion] = {}
    # In place and on the same grid, what a scan inherits still applies, and is still true.
    may_inherit = companions.is_bids_name(source.name) and not (options.in_place and change.keeps_grid)
    inherited = bids.inherited_by(source) if may_inherit else []
    for old in (*bids.with_inherited(inherited, image.companions), *gradients.files_from_header(change)):
        with errors_prefixed_with(old.name):
            new = _for_output(old, source, change)
        if new:
            new_name = companions.name_beside(name, old.kind, old.name, source.name)
            made.setdefault(new_name, new._replace(name=new_name))
    if options.in_place and inherited:
        _refuse_stale_inheritance(inherited, list(made.values()), options)
    if adapted.mask and not adapted.stored and not _holds_mask(adapted, format):
        adapted = replace(adapted, mask=adapted.mask._replace(is_internal=False))
        made[f"{name}.msk"] = Companion("mask", f"{name}.msk")
    notes = notes_on_untrue(change.lost, options.policy)
    return replace(adapted, companions=tuple(made.values()), notes=(*adapted.notes, *notes))


def _refuse_stale_inheritance(inherited: list[Companion], made: list[Companion], options: WriteOptions) -> None:
    """A scan's own sidecar can overrule a field that it inherits, but cannot take it away."""
    keys = bids.fields_of(inherited).keys() - bids.fields_of(made).keys()
    if stale := sorted(key for key in keys if options.policy.keeps("bids key", key)):
        cause = f"in place, it would still inherit {', '.join(stale)}, which would no longer be true"
        raise ResizeError(f"{cause}; choose another output")


def _for_output(old: Companion, source: Path, change: Change) -> Companion | None:
    if old.data is not None:
        rewrite = _REWRITERS[old.kind]
        data, whole = rewrite(old.data, change), rewrite(old.data, change.keeping_everything())
        return None if data is None else old._replace(data=data, is_unchanged=whole == old.data)
    if not change.adapted.stored:  # a mask is then made anew, and overviews would show the old picture
        return None
    if change.options.in_place:
        return old._replace(is_unchanged=True)
    return old._replace(data=source.with_name(old.name).read_bytes()) if old.kind == "mask" else None


def _holds_mask(image: Raster, format: str) -> bool:
    """Tell whether a mask that lay inside the input can lie inside the output too."""
    if not (format == "tiff" and image.mask and image.mask.is_internal):
        return False
    from resizecli.formats.tiff.header import is_plain_picture

    return is_plain_picture(image)
