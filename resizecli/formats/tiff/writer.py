"""Writing an adapted image, a strip or a few tiles at a time."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import DATATYPE, EXTRASAMPLE, FILETYPE, TiffWriter, imagej_metadata_tag

from resizecli.formats.interface import Destination, WriteOptions, WritePlan
from resizecli.formats.tiff import encoding, geo, imagej, ome, tags
from resizecli.formats.tiff.header import TiffHeader, header_of
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.sources.source import Rearranged, Resources
from resizecli.steps import pyramid, validity

_PAGE_NUMBER = 297
_FOR_ALL_BANDS = 2  # GDAL's flag for a mask
_SHIFTED_LEVELS = Note(
    "geometry-dropped",
    "this convention shifts the smaller levels by up to half a pixel, which a TIFF cannot record; a .zarr can",
)
_LARGEST_TERM = 2**32 - 1  # of a fraction


def plan_write(image: Raster, options: WriteOptions, resources: Resources, disk: int) -> WritePlan:
    """Plan for the first level of each page, since any others are smaller and come after it."""
    pages = (image, *image.further_pages)
    memory, sizes = max(_memory(page, options, resources) for page in pages), [page.samples.nbytes for page in pages]
    disk = disk * sum(sizes) // sizes[0]
    # The levels add a third, and two at a time wait unencoded beside the output.
    return WritePlan(memory, disk * 4 // 3 + max(sizes) * 5 // 4 if options.pyramid else disk)


def _memory(image: Raster, options: WriteOptions, resources: Resources) -> int:
    if tile := encoding.tile_of(image, options):
        return encoding.Tiling(image.samples, image.axes.index("Y"), tile, resources).memory()
    return image.samples.plan(resources).memory


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    file, big, pages = destination.open(), encoding.is_big(image, options), (image, *image.further_pages)
    share = resources._replace(advance=lambda done: resources.advance(done / len(pages)))
    with TiffWriter(file, bigtiff=big, byteorder="<", ome=False, shaped=False) as tiff:
        for number, (page, layout) in enumerate(zip(pages, _layout_tags(image), strict=True)):
            keywords = _own_tags(page, with_directories=not big and not number) | layout
            if image.further_pages and not image.is_scene:
                keywords["subfiletype"] = FILETYPE.PAGE
                keywords["extratags"].append((_PAGE_NUMBER, DATATYPE.SHORT, 2, (number, len(pages)), True))
            if options.pyramid:
                _write_pyramid(tiff, page, keywords, options, share, destination.path.parent)
            else:
                _write_samples(tiff, page, keywords, options, share)
    if not big:
        tags.append_directories(file, image.metadata)


def _write_pyramid(
    tiff: TiffWriter, image: Raster, keywords: dict[str, Any], options: WriteOptions, resources: Resources, folder: Path
) -> None:
    """Write the image and its levels. Each waits for the next, unencoded, in a nameless file in `folder`."""
    header, chunk = header_of(image), dict(zip("YX", encoding.tile_of(image, options) or (), strict=True))
    resolution, unit = keywords["resolution"], keywords["resolutionunit"]
    # Viewers take one factor for both x and y, so neither may wait for the other on account of its spacing.
    level = replace(image, geometry=None, to_input=np.eye(4), further_pages=())
    planned = pyramid.levels(level, chunk, options.recipe)
    count = len(planned) - 1
    if not _shares_corner(planned[-1]):
        resources.note(_SHIFTED_LEVELS)
    if header.kind != "plain":  # OpenSlide looks for a plain file's levels among its pages
        keywords["subifds"] = count or None
    with ExitStack() as files:
        before = None
        for _ in range(count):
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
            recorded = encoding.Recorded(level.samples, file)
            _write_samples(tiff, replace(level, samples=recorded), keywords, options, resources)
            if before:
                before.close()
            before = file
            level = replace(level, samples=recorded.recording())
            level = pyramid.halved(level, chunk, options.recipe, keeps_extent=header.is_map)  # as GDAL assumes
            resources = Resources(resources.threads, resources.memory)  # progress and notes are about the first level
            keywords = {
                "subfiletype": FILETYPE.REDUCEDIMAGE,
                "resolution": resolution and tuple(np.divide(resolution, level.to_input.diagonal()[:2]).tolist()),
                "resolutionunit": unit,
                "extratags": geo.to_write({}, image.nodata),
            }
            if header.kind == "shaped":  # tifffile expects each level to state its shape
                keywords["description"] = json.dumps({"shape": level.samples.shape, "axes": level.axes})
        _write_samples(tiff, level, keywords, options, resources)


def _shares_corner(level: Raster) -> bool:
    """Tell whether a level's first pixel starts where the image's does, as viewers assume."""
    return np.allclose(level.to_input[:2, 3], (level.to_input.diagonal()[:2] - 1) / 2)


def _write_samples(
    tiff: TiffWriter, image: Raster, keywords: dict[str, Any], options: WriteOptions, resources: Resources
) -> None:
    header, samples = header_of(image), image.samples
    at = len(image.axes.removesuffix("S")) - 2  # the axis of a page's rows
    if header.planar:
        samples, at = Rearranged(samples, _stored_order(range(len(samples.shape)), header)), at + 1
    encoder, rows = encoding.encoder_for(image, options), None
    if tile := encoding.tile_of(image, options):
        segments = encoding.Tiling(samples, at, tile, resources).encoded(encoder)
    else:
        rows, segments = encoding.strips(samples, at, encoder, resources)
    tiff.write(
        segments,
        shape=samples.shape,
        dtype=samples.dtype,
        tile=tile,
        rowsperstrip=rows if encoder.tags["compression"] else None,
        metadata=None,
        **{"software": False, **encoder.tags, **_colour_tags(image, header), **keywords},
    )
    next(segments, None)  # the source checks itself at its end
    if image.mask and image.mask.is_internal:
        is_level = keywords["subfiletype"] == FILETYPE.REDUCEDIMAGE
        kind = FILETYPE.MASK | FILETYPE.REDUCEDIMAGE if is_level else FILETYPE.MASK
        _write_mask(tiff, image, resources, bool, photometric="mask", subfiletype=kind)  # one bit for each pixel


def mask_file(image: Raster, resources: Resources) -> bytes:
    """Return the .msk file of an image. It is compressed as it is made, so it takes little memory."""
    bands = image.samples.nbytes // image.samples.bytes_in(tuple(image.size.values()))
    flags = (f'<Item name="INTERNAL_MASK_FLAGS_{band + 1}">{_FOR_ALL_BANDS}</Item>' for band in range(bands))
    with BytesIO() as file:
        with TiffWriter(file, byteorder="<", ome=False, shaped=False) as tiff:
            _write_mask(tiff, image, resources, np.uint8, photometric="minisblack", extratags=geo.items_to_write(flags))
        return file.getvalue()


def _write_mask(tiff: TiffWriter, image: Raster, resources: Resources, dtype: type, **keywords: Any) -> None:
    mask = validity.aligned(image)
    deflate = encoding.encoder_for(mask, WriteOptions())
    packing = deflate._replace(encode=lambda rows: deflate.encode(np.packbits(rows, axis=-1)))
    unwatched = Resources(resources.threads, resources.memory)  # progress and notes are about the image itself
    rows, strips = encoding.strips(mask.samples, 1, packing if dtype is bool else deflate, unwatched)
    shape = mask.samples.shape[mask.size["Z"] == 1 :]
    keywords |= deflate.tags
    tiff.write(strips, shape=shape, dtype=dtype, rowsperstrip=rows, metadata=None, software=False, **keywords)
    next(strips, None)  # the source checks itself at its end


def _own_tags(image: Raster, with_directories: bool) -> dict[str, Any]:
    """Return, as tifffile's keywords, the tags that the image has and its levels do not repeat."""
    header = header_of(image)
    extra = tags.extra_tags(image.metadata, with_directories)
    extra = tags.with_marks(extra, labels=image.labels, spacing=bool(header.tag_unit))
    extra += geo.to_write(header.geo_tags, image.nodata)
    if header.kind == "imagej":
        extra += imagej_metadata_tag(imagej.valid_extras(image, header), "<")
    return {
        "iccprofile": image.metadata.icc,
        "subfiletype": FILETYPE.PAGE if header.is_document else None,
        "extratags": extra,
    }


def _stored_order(by_axis: Sequence[Any], header: TiffHeader) -> list[Any]:
    """Return a value for each axis in the order of the file, which may have the samples before the rows."""
    return [*by_axis[:-3], by_axis[-1], *by_axis[-3:-1]] if header.planar else list(by_axis)


def _colour_tags(image: Raster, header: TiffHeader) -> dict[str, Any]:
    if image.axes.endswith("S"):
        colour, visible = image.picture.visible_bands or (image.colour, (image.channels - 1,) if image.alpha else ())
        model, inks = {"rgb": ("rgb", 3), "cmyk": ("separated", 4)}.get(str(colour), ("minisblack", 1))
        extras = range(inks, image.channels)
        return {
            "photometric": model,
            "planarconfig": "separate" if header.planar else "contig",
            "extrasamples": [EXTRASAMPLE.UNASSALPHA if at in visible else EXTRASAMPLE.UNSPECIFIED for at in extras],
        }
    entries = 1 << 8 * image.samples.dtype.itemsize
    if image.picture.palette is not None:
        colormap = np.zeros((3, entries), np.uint16)
        colormap[:, : len(image.picture.palette)] = image.picture.palette[:entries, :3].T.astype(np.uint16) * 257
        return {"photometric": "palette", "colormap": colormap}
    if header.colormap is not None and image.samples.dtype == header.dtype and header.colormap.shape[1] == entries:
        return {"photometric": "palette", "colormap": header.colormap}
    return {"photometric": "miniswhite" if header.inverted else "minisblack"}


def _layout_tags(image: Raster) -> Iterator[dict[str, Any]]:
    """Yield the description and resolution of each page or scene, which together carry axes and calibration."""
    pages = (image, *image.further_pages)
    if header_of(image).kind == "ome":
        xml, resolutions = ome.description(image)
        for page, resolution in zip(pages, resolutions, strict=True):
            yield _described(page, xml if page is image else b"", resolution, "centimeter")
        return
    for page in pages:
        header = header_of(page)
        fields, resolution = imagej.calibration(page, header)
        if header.kind == "imagej":
            text = imagej.description(page, header, fields)
        elif header.kind == "shaped":
            text = json.dumps(_shaped(page, header, fields)).encode()
        else:
            text = (tags.description(page.metadata) or "").encode()
        yield _described(page, text, resolution, header.tag_unit or "none")


def _described(image: Raster, text: bytes, resolution: tuple[float, float] | None, unit: str) -> dict[str, Any]:
    if resolution is None and image.metadata.dpi:
        resolution, unit = image.metadata.dpi, "inch"
    if resolution and not all(1 / _LARGEST_TERM < value < _LARGEST_TERM for value in resolution):
        raise ResizeError("its spacing or DPI is beyond what TIFF can hold; correct it with ", option("input_spacing"))
    return {"description": text or None, "resolution": resolution, "resolutionunit": resolution and unit}


def _shaped(image: Raster, header: TiffHeader, fields: dict[str, Any]) -> dict[str, Any]:
    """Return tifffile's JSON, in which axes of length 1 and the user's own keys survive."""
    shape = _stored_order(image.samples.shape, header)
    if header.squeezed is None:
        return fields | {"shape": shape, "axes": "".join(_stored_order(image.axes, header))}
    for at in header.squeezed:
        shape.insert(at, 1)
    return fields | {"shape": shape}
