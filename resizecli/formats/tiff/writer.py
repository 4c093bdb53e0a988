"""Writing an adapted image, a strip at a time."""

import json
import math
from collections.abc import Iterator
from itertools import chain, cycle
from typing import Any

import imagecodecs
import numpy as np
from tifffile import EXTRASAMPLE, TiffWriter, imagej_metadata_tag

from resizecli.arrays import Array
from resizecli.formats.atomic import Destination
from resizecli.formats.options import WriteOptions
from resizecli.formats.tiff import imagej, ome, tags
from resizecli.formats.tiff.header import Header, is_big
from resizecli.model.raster import Raster
from resizecli.sources.source import Resources, regrouped
from resizecli.sources.views import Rearranged
from resizecli.threads import ordered_map

# Deflate is the one compression that every reader has. There is no predictor: ImageJ would ignore it.
_LEVEL = 4
_STRIP_BYTES = 256 << 10


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    header = image.header
    assert isinstance(header, Header)
    file, big = destination.open(), is_big(image)
    level = _LEVEL if options.compression is None else options.compression
    extra = tags.extra(image.metadata, None if options.strip else header.iptc, big)
    if header.kind == "imagej":
        extra += imagej_metadata_tag(imagej.valid_extras(image, header, options.strip), "<")
    rows, strips = _strips(image, header, level, resources)
    with TiffWriter(file, bigtiff=big, byteorder="<", ome=False, shaped=False) as tiff:
        tiff.write(
            strips,
            shape=_stored_shape(image.samples.shape, header),
            dtype=image.samples.dtype,
            compression="zlib" if level else None,
            rowsperstrip=rows if level else None,
            iccprofile=image.metadata.icc,
            software=False,
            metadata=None,
            extratags=extra,
            **_colour_tags(image, header),
            **_layout_tags(image, header, options.strip),
        )
    next(strips, None)  # the source checks itself at its end
    if not big:
        tags.append_directories(file, image.metadata)


def _strips(image: Raster, header: Header, level: int, resources: Resources) -> tuple[int, Iterator[bytes]]:
    """Return the rows in a strip, and the bytes of each strip."""
    samples = image.samples
    if header.planar:
        samples = Rearranged(samples, _stored_shape(tuple(range(len(samples.shape))), header))
    height, *columns = samples.shape[-3 if image.axes.endswith("S") and not header.planar else -2 :]
    row = math.prod(columns)
    rows = min(height, max(1, _STRIP_BYTES // (row * samples.dtype.itemsize)))
    shapes = cycle([(min(rows, height - top), row) for top in range(0, height, rows)])

    def encode(strip: Array) -> bytes:
        stored = strip.astype(strip.dtype.newbyteorder("<"), copy=False).tobytes()
        return bytes(imagecodecs.deflate_encode(stored, level)) if level else stored

    strips = ordered_map(encode, regrouped(samples.chunks(resources), shapes), resources.threads if level else 1)
    return rows, chain(strips)  # tifffile would close a bare generator after the last strip


def _stored_shape(shape: tuple[int, ...], header: Header) -> tuple[int, ...]:
    return (*shape[:-3], shape[-1], *shape[-3:-1]) if header.planar else shape


def _colour_tags(image: Raster, header: Header) -> dict[str, Any]:
    if image.axes.endswith("S"):
        model, inks = {"rgb": ("rgb", 3), "cmyk": ("separated", 4)}.get(str(image.colour), ("minisblack", 1))
        extras = [EXTRASAMPLE.UNSPECIFIED] * (image.samples.shape[-1] - inks - image.alpha)
        return {
            "photometric": model,
            "planarconfig": "separate" if header.planar else "contig",
            "extrasamples": extras + [EXTRASAMPLE.UNASSALPHA] * image.alpha,
        }
    entries = 1 << 8 * image.samples.dtype.itemsize
    if image.palette is not None:
        colormap = np.zeros((3, entries), np.uint16)
        colormap[:, : len(image.palette)] = image.palette[:entries, :3].T.astype(np.uint16) * 257
        return {"photometric": "palette", "colormap": colormap}
    if header.colormap is not None and image.samples.dtype == header.dtype and header.colormap.shape[1] == entries:
        return {"photometric": "palette", "colormap": header.colormap}
    return {"photometric": "miniswhite" if header.inverted else "minisblack"}


def _layout_tags(image: Raster, header: Header, strip: bool) -> dict[str, Any]:
    """The description and resolution, which together carry axes and calibration."""
    if header.kind == "ome":
        text, resolution = ome.description(image, header, strip)
        unit = "centimeter"
    else:
        fields, resolution = imagej.calibration(image, header)
        unit = "none"
        if header.kind == "imagej":
            text = imagej.description(image, header, fields)
        elif header.kind == "shaped":
            text = json.dumps(_shaped(image, header, fields, strip)).encode()
        else:
            text = (tags.description(image.metadata) or "").encode()
    if resolution is None and image.metadata.dpi:
        resolution, unit = image.metadata.dpi, "inch"
    return {"description": text or None, "resolution": resolution, "resolutionunit": resolution and unit}


def _shaped(image: Raster, header: Header, fields: dict[str, Any], strip: bool) -> dict[str, Any]:
    """tifffile's JSON, in which axes of length 1 and the user's own keys survive."""
    if strip:
        fields = {key: value for key, value in fields.items() if key in imagej.CALIBRATION_KEYS | {"axes"}}
    shape = list(_stored_shape(image.samples.shape, header))
    if header.squeezed is None:
        axes = image.axes[:-3] + "SYX" if header.planar else image.axes
        return fields | {"shape": shape, "axes": axes}
    for at in header.squeezed:
        shape.insert(at, 1)
    return fields | {"shape": shape}
